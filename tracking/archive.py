"""Stores a run's source code as `archive.tar.gz`, and reads, unpacks and compares it.

docs/archives.md is the guide.
"""

from __future__ import annotations

import dataclasses
import difflib
import gzip
import io
import json
import os
import tarfile
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ._errors import DamagedError, NotFoundError, TrackingError
from ._store.files import file_kinds, source_trees
from ._store.runs import catalog
from ._store.secrets import redaction
from ._support import disk

__all__ = ["Archived", "archive", "diff", "extract", "left_out", "ls", "show"]

_FILE, _NOTES = "archive.tar.gz", "archive.json"
_TRACKED = "tracked"  # in the notes: the documents that git tracked, which a pack may hold
_MAX_BYTES, _MAX_TOTAL = 5_000_000, 200_000_000
# An archive is refused if it unpacks to over 1 GB and to over this many times its own size.
_ALWAYS_READ, _MAX_RATIO = 10**9, 100


@dataclasses.dataclass(frozen=True)
class Archived:
    """What an archive holds.

    Attributes:
        path: The `archive.tar.gz` file.
        files: The files and links in it, by their paths from the top of the archived tree.
        left_out: The reason for each file or folder that was left out, by its path.
    """

    path: Path
    files: list[str]
    left_out: dict[str, str]


class _Source(str):
    """Text that Jupyter shows highlighted."""

    name = ""

    def _repr_html_(self) -> str:
        from pygments import formatters, highlight, lexers, util

        try:
            lexer = lexers.get_lexer_for_filename(self.name)
        except util.ClassNotFound:
            lexer = lexers.TextLexer()
        return highlight(str(self), lexer, formatters.HtmlFormatter(noclasses=True))


def _source(text: str, name: str) -> str:
    source = _Source(text)
    source.name = name
    return source


def _store_entries(
    folder: Path,
    entries: Iterable[source_trees.Entry],
    secrets: list[str],
    max_bytes: float = _MAX_BYTES,
    max_total: float = _MAX_TOTAL,
) -> Archived:
    """Packs `entries` into an archive in `folder`, beside a note of what was left out."""
    tracked: list[str] = []

    def note_tracked(entry: source_trees.Entry) -> source_trees.Entry:
        if entry.tracked and file_kinds.is_document(entry.name):
            tracked.append(entry.name)
        return entry

    with disk.scratch(folder) as draft:
        entries = map(note_tracked, entries)
        kept, skipped = source_trees.pack(entries, draft, secrets, max_bytes, max_total)
        notes = {"left_out": skipped, **({_TRACKED: tracked} if tracked else {})}
        disk.write(folder / _NOTES, json.dumps(notes, indent=1).encode())
        os.replace(draft, folder / _FILE)
    return Archived(folder / _FILE, kept, skipped)


def _describe(skipped: dict[str, str]) -> str:
    """Lists left-out files with their reasons, for a warning. Stores are not worth a mention."""
    notable = [f"{name} ({why})" for name, why in skipped.items() if why != source_trees.STORE]
    return ", ".join(notable[:8]) + (f" and {len(notable) - 8} more" if len(notable) > 8 else "")


def _mark_if_for_secrets(entry: source_trees.Entry) -> source_trees.Entry:
    """Leaves out a file such as `secrets.yaml`. A job may need one, but a record does not."""
    if entry.left_out or not file_kinds.is_for_secrets(entry.name):
        return entry
    return dataclasses.replace(entry, left_out="a key, .env or secrets file")


def archive(
    run: str | int,
    folder: str | os.PathLike[str] = ".",
    *,
    max_bytes: float = _MAX_BYTES,
    max_total_bytes: float = _MAX_TOTAL,
    replace: bool = False,
) -> Archived:
    """Stores the present source code in a run.

    In a git repository, that is the whole working tree: the tracked files with their uncommitted
    edits, and the untracked ones that are not ignored. Outside one, it is `folder` itself, less
    hidden folders, virtual environments and caches.

    Files of secrets such as `.env`, files that hold a private key or a secret variable's value, and
    files over `max_bytes` are left out, with a warning. Stores are left out without one. The rest
    is stored as it is, and a pack hides any secrets in its copy.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        folder: Any folder in the working tree, or outside git the folder to archive.
        max_bytes: The size of the largest file to keep.
        max_total_bytes: The most that the kept files may add up to, before compression.
        replace: Whether to replace the run's present archive if that holds other code.

    Returns:
        The archive's path, what it holds and what was left out.

    Raises:
        NotFoundError: `folder` is not a folder.
        TrackingError: The source is over `max_total_bytes`, or the run has an archive of other code
            and `replace` is false, or `folder` is the home folder or `/` and is not in git, or git
            refuses the repository, as it does one that another user owns.
    """
    place, source = catalog.writable(run), Path(folder).expanduser().absolute()
    if not source.is_dir():
        raise NotFoundError(f"{source} is not a folder; name the one to archive.")
    entries = map(_mark_if_for_secrets, source_trees.working_tree(source, place.parent.parent))
    with disk.scratch(place) as draft:
        draft.mkdir()
        made = _store_entries(draft, entries, redaction.known(), max_bytes, max_total_bytes)
        if not replace and (place / _FILE).exists() and _contents(draft) != _contents(place):
            raise TrackingError(
                f"Run {place.name} has an archive of other code; pass replace=True to lose it."
            )
        for name in (_NOTES, _FILE):
            os.replace(draft / name, place / name)
    if notable := _describe(made.left_out):
        warnings.warn(f"Left out of the archive: {notable}.", stacklevel=2)
    return Archived(place / _FILE, made.files, made.left_out)


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    """Yields an open archive, and checks its gzip checksum when the block ends."""
    if not path.exists():
        raise NotFoundError(f"Run {path.parent.name} has no archive; archive.archive makes one.")
    try:
        with tarfile.open(path, "r:gz") as tar:
            yield tar
            while tar.fileobj.read(1 << 20):  # gzip checks its checksum only at the end
                continue
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, IsADirectoryError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None


def _entries(path: Path) -> Iterator[source_trees.Entry]:
    """Yields an archive's files and links."""
    with _opened(path) as tar:
        limit = max(_ALWAYS_READ, _MAX_RATIO * path.stat().st_size)
        for member in tar:
            if member.offset_data + member.size > limit:
                raise DamagedError(
                    f"{path} unpacks to over {limit:,} bytes, which is too much for source code; "
                    "open it with tar if you trust it."
                )
            name = member.name.removeprefix("./")
            if member.issym():
                yield source_trees.Entry(name, link=member.linkname)
            elif member.isfile() or member.islnk():
                try:
                    data = tar.extractfile(member).read()  # type: ignore[union-attr]
                except (KeyError, AttributeError):  # a hard link to no file of the archive
                    continue
                yield source_trees.Entry(
                    name, len(data), member.mode, int(member.mtime), partial(bytes, data)
                )


def _contents(folder: Path) -> dict[str, bytes]:
    """Returns the bytes of each file in the folder's archive. A link is a line with its target."""
    return {
        entry.name: entry.read() if entry.link is None else os.fsencode(f"link to {entry.link}\n")
        for entry in _entries(folder / _FILE)
    }


def _verify(path: Path) -> list[str]:
    """Reads a whole archive, which raises if it is damaged, and returns its files' names."""
    return [entry.name for entry in _entries(path)]


def ls(run: str | int) -> list[str]:
    """Lists the files in a run's archive.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        The paths of its files and links, from the top of the archived tree.

    Raises:
        NotFoundError: The run has no archive.
        DamagedError: The archive cannot be read to its end.
    """
    return _verify(catalog.run_folder(run) / _FILE)


def left_out(run: str | int) -> dict[str, str]:
    """Returns what was left out of a run's archive, and why.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        The reason for each file or folder, by its path. It is empty if the run has no archive.

    Raises:
        DamagedError: The run's `archive.json` cannot be read.
    """
    notes = catalog.run_folder(run) / _NOTES
    try:
        reasons = json.loads(disk.read(notes))["left_out"] if notes.exists() else {}
    except (ValueError, KeyError, TypeError, RecursionError, IsADirectoryError):
        reasons = None
    if not isinstance(reasons, dict):
        raise DamagedError(f"{notes} is damaged; restore it from a backup.")
    return reasons


def show(run: str | int, name: str | os.PathLike[str]) -> str:
    """Returns the text of one archived file.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The file's path, as `ls` lists it.

    Returns:
        The file read as UTF-8, in a string that Jupyter shows highlighted.

    Raises:
        NotFoundError: The run has no archive, or the archive has no such file.
    """
    name, contents = Path(name).as_posix(), _contents(catalog.run_folder(run))
    if name not in contents:
        why, near = left_out(run).get(name), difflib.get_close_matches(name, contents, 1)
        hint = f"did you mean {near[0]!r}?" if near else "archive.ls lists its files."
        raise NotFoundError(f"The archive has no {name!r}; {f'left out: {why}.' if why else hint}")
    return _source(contents[name].decode(errors="replace"), name)


def extract(run: str | int, target: str | os.PathLike[str]) -> Path:
    """Unpacks a run's archive into a folder.

    Anything that would land or point outside the folder is skipped, with a warning.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        target: A new or empty folder.

    Returns:
        The folder's path.

    Raises:
        NotFoundError: The run has no archive.
        TrackingError: `target` exists, and is not an empty folder.
    """
    return _unpack(catalog.run_folder(run) / _FILE, Path(target).expanduser())


def _unpack(path: Path, target: Path) -> Path:
    """Does the work of `extract`, for the archive at `path`."""
    _verify(path)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise TrackingError(f"{target} is not an empty folder; extract into a new one.")
    target.mkdir(parents=True, exist_ok=True)
    inside, unsafe = target.resolve(), []
    entries = list(_entries(path))
    # Links go last, and never under a link, so nothing is ever written through one.
    for entry in sorted(entries, key=lambda entry: entry.link is not None):
        place = inside / entry.name
        contained = ".." not in place.parts and inside in place.parents
        if not contained or os.path.realpath(place) != str(place) or place.is_dir():
            unsafe.append(entry.name)
            continue
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            if entry.link is not None:
                place.symlink_to(entry.link)
            else:
                place.write_bytes(entry.read())
                place.chmod(0o755 if entry.mode & 0o100 else 0o644)
        except (FileExistsError, NotADirectoryError):
            unsafe.append(entry.name)
    # A link may lead through another, so where each leads is known only once all are made.
    links = [inside / e.name for e in entries if e.link is not None and e.name not in unsafe]
    for link in [k for k in links if not Path(os.path.realpath(k)).is_relative_to(inside)]:
        link.unlink()
        unsafe.append(link.relative_to(inside).as_posix())
    if unsafe:
        warnings.warn(f"Skipped what would leave {target}: {', '.join(unsafe)}.", stacklevel=2)
    return target


def _difference(name: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    """Yields the lines of one file's unified diff. None means that a side lacks the file."""
    labels = [
        f"{side}/{name}" if data is not None else "/dev/null"
        for side, data in (("a", old), ("b", new))
    ]
    if b"\0" in (old or b"") + (new or b"") or not (old or new):
        yield f"Files {labels[0]} and {labels[1]} differ\n"
        return
    before, after = (
        [line.decode(errors="replace") for line in io.BytesIO(data or b"")] for data in (old, new)
    )
    for line in difflib.unified_diff(before, after, labels[0], labels[1]):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def diff(a: str | int, b: str | int) -> str:
    """Compares the archived code of two runs.

    Args:
        a: The run with the old code: a name, a unique part or glob of one, or a position.
        b: The run with the new code, given in the same way.

    Returns:
        A unified diff from `a` to `b`, in a string that Jupyter shows highlighted. It is empty if
        the code is the same.

    Raises:
        NotFoundError: One of the runs has no archive.
    """
    old, new = (_contents(catalog.run_folder(run)) for run in (a, b))
    changed = (name for name in sorted(old | new) if old.get(name) != new.get(name))
    lines = (line for name in changed for line in _difference(name, old.get(name), new.get(name)))
    return _source("".join(lines), "code.diff")
