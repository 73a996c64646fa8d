"""Stores a run's source code as `archive.tar.gz`, and reads, unpacks and compares it.

docs/tracking.md is the guide.
"""

from __future__ import annotations

import dataclasses
import difflib
import io
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ._errors import MALFORMED, DamagedError, NotFoundError, TrackingError
from ._store.files import archives, file_kinds, source_trees
from ._store.files.archives import Archived
from ._store.runs import catalog
from ._store.secrets import find_known
from ._support import disk
from ._support.arguments import find_near_name

__all__ = ["Archived", "archive", "diff", "extract", "left_out", "ls", "show"]


class _Source(str):
    """Text that Jupyter shows highlighted."""

    name = ""

    def with_name(self, name: str) -> _Source:
        self.name = name
        return self

    def _repr_html_(self) -> str:
        from pygments import formatters, highlight, lexers, util

        try:
            lexer = lexers.get_lexer_for_filename(self.name)
        except util.ClassNotFound:
            lexer = lexers.TextLexer()
        return highlight(str(self), lexer, formatters.HtmlFormatter(noclasses=True))


def archive(
    run: str | int,
    folder: str | os.PathLike[str] = ".",
    *,
    max_bytes: float = archives.MAX_BYTES,
    max_total_bytes: float = archives.MAX_TOTAL,
    replace: bool = False,
) -> Archived:
    """Stores the present source code in a run.

    In a git repository, that is the whole working tree: the tracked files with their uncommitted
    edits, and the untracked ones that are not ignored. Outside one, it is `folder` itself, less
    hidden folders, virtual environments and caches.

    Files of secrets such as `.env`, files that hold a private key or a secret variable's value, and
    files over `max_bytes` are left out, with a warning. Stores are left out without one. The rest
    is stored as it is, and a pack hides any secrets in its copy.

    Submodules are included, and links are stored as links. An archive that unpacks to over 1 GB,
    and to over 100 times its size, is not read back.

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
    place, source = catalog.find_writable(run), Path(folder).expanduser().absolute()
    if not source.is_dir():
        raise NotFoundError(f"{source} is not a folder; name the one to archive.")
    # A job may need a file such as `secrets.yaml`, but a record does not.
    entries = (
        dataclasses.replace(entry, left_out=entry.left_out or "a key, .env or secrets file")
        if file_kinds.is_for_secrets(entry.name)
        else entry
        for entry in source_trees.list_working_tree(source, place.parent.parent)
    )
    with disk.scratch(place) as draft:
        draft.mkdir()
        made = archives.store_entries(draft, entries, find_known(), max_bytes, max_total_bytes)
        kept = not replace and (place / archives.FILE).exists()
        if kept and archives.read_contents(draft) != archives.read_contents(place):
            raise TrackingError(
                f"Run {place.name} has an archive of other code; pass replace=True to lose it."
            )
        for name in (archives.NOTES, archives.FILE):
            os.replace(draft / name, place / name)
    if notable := archives.describe_left_out(made.left_out):
        warnings.warn(f"Left out of the archive: {notable}.", stacklevel=2)
    return Archived(place / archives.FILE, made.files, made.left_out)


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
    return archives.verify(catalog.find_folder(run) / archives.FILE)


def left_out(run: str | int) -> dict[str, str]:
    """Returns what was left out of a run's archive, and why.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        The reason for each file or folder, by its path. It is empty if the run has no archive.

    Raises:
        DamagedError: The run's `archive.json` cannot be read.
    """
    notes = catalog.find_folder(run) / archives.NOTES
    with suppress(*MALFORMED):
        reasons = json.loads(disk.read(notes))["left_out"] if notes.exists() else {}
        if isinstance(reasons, dict):
            return reasons
    raise DamagedError(f"{notes} is damaged; restore it from a backup.")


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
    name, contents = Path(name).as_posix(), archives.read_contents(catalog.find_folder(run))
    if name not in contents:
        why, near = left_out(run).get(name), find_near_name(name, contents)
        hint = f"did you mean {near!r}?" if near else "archive.ls lists its files."
        raise NotFoundError(f"The archive has no {name!r}; {f'left out: {why}.' if why else hint}")
    return _Source(contents[name].decode(errors="replace")).with_name(name)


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
    return archives.unpack(catalog.find_folder(run) / archives.FILE, Path(target).expanduser())


def _diff_file(name: str, old: bytes | None, new: bytes | None) -> Iterator[str]:
    """Yields the lines of one file's unified diff. None means that a side lacks the file."""
    source = "/dev/null" if old is None else f"a/{name}"
    target = "/dev/null" if new is None else f"b/{name}"
    if b"\0" in (old or b"") + (new or b"") or not (old or new):
        yield f"Files {source} and {target} differ\n"
        return
    before, after = (
        [line.decode(errors="replace") for line in io.BytesIO(data or b"")] for data in (old, new)
    )
    for line in difflib.unified_diff(before, after, source, target):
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
    old, new = (archives.read_contents(catalog.find_folder(run)) for run in (a, b))
    changed = (name for name in sorted(old | new) if old.get(name) != new.get(name))
    lines = (line for name in changed for line in _diff_file(name, old.get(name), new.get(name)))
    return _Source("".join(lines)).with_name("code.diff")
