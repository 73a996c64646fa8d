"""A .tar.gz of source code, as runs and jobs keep one: writing, reading and unpacking it."""

from __future__ import annotations

import dataclasses
import gzip
import json
import os
import tarfile
import warnings
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from ..._errors import DamagedError, NotFoundError, TrackingError
from ..._support import disk
from . import file_kinds, source_trees

FILE, NOTES = "archive.tar.gz", "archive.json"
TRACKED = "tracked"  # in the notes: the documents that git tracked, which a pack may hold
MAX_BYTES, MAX_TOTAL = 5_000_000, 200_000_000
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


def store_entries(
    folder: Path,
    entries: Iterable[source_trees.Entry],
    secrets: list[str],
    max_bytes: float = MAX_BYTES,
    max_total: float = MAX_TOTAL,
) -> Archived:
    """Packs `entries` into an archive in `folder`, beside a note of what was left out."""
    with disk.scratch(folder) as draft:
        kept, skipped = source_trees.pack(entries, draft, secrets, max_bytes, max_total)
        tracked = [name for name, in_git in kept if in_git and file_kinds.is_document(name)]
        notes = {"left_out": skipped, **({TRACKED: tracked} if tracked else {})}
        disk.write(folder / NOTES, json.dumps(notes, indent=1).encode())
        os.replace(draft, folder / FILE)
    return Archived(folder / FILE, [name for name, _ in kept], skipped)


def describe_left_out(skipped: dict[str, str]) -> str:
    """Lists left-out files with their reasons, for a warning. Stores are not worth a mention."""
    notable = [f"{name} ({why})" for name, why in skipped.items() if why != source_trees.STORE]
    return ", ".join(notable[:8]) + (f" and {len(notable) - 8} more" if len(notable) > 8 else "")


def read_entries(path: Path) -> Iterator[source_trees.Entry]:
    """Yields an archive's files and links, and then checks its gzip checksum."""
    if not path.exists():
        raise NotFoundError(f"Run {path.parent.name} has no archive; archive.archive makes one.")
    limit = max(_ALWAYS_READ, _MAX_RATIO * path.stat().st_size)
    try:
        with tarfile.open(path, "r:gz") as tar:
            for member in tar:
                if member.offset_data + member.size > limit:
                    raise DamagedError(
                        f"{path} unpacks to over {limit:,} bytes, which is too much for source "
                        "code; open it with tar if you trust it."
                    )
                name = member.name.removeprefix("./")
                if member.issym():
                    yield source_trees.Entry(name, link=member.linkname)
                elif member.isfile() or member.islnk():
                    try:
                        data = tar.extractfile(member).read()  # type: ignore[union-attr]
                    except (KeyError, AttributeError):  # a hard link to no file of the archive
                        continue
                    read = partial(bytes, data)
                    yield source_trees.Entry(name, len(data), member.mode, int(member.mtime), read)
            while tar.fileobj.read(1 << 20):  # gzip checks its checksum only at the end
                continue
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, IsADirectoryError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None


def read_contents(folder: Path) -> dict[str, bytes]:
    """Returns the bytes of each file in the folder's archive. A link is a line with its target."""
    return {
        entry.name: entry.read() if entry.link is None else os.fsencode(f"link to {entry.link}\n")
        for entry in read_entries(folder / FILE)
    }


def verify(path: Path) -> list[str]:
    """Reads a whole archive, which raises if it is damaged, and returns its files' names."""
    return [entry.name for entry in read_entries(path)]


def unpack(path: Path, target: Path) -> Path:
    """Unpacks an archive into a new or empty folder, less anything that would leave it."""
    entries = list(read_entries(path))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise TrackingError(f"{target} is not an empty folder; extract into a new one.")
    target.mkdir(parents=True, exist_ok=True)
    inside, unsafe = target.resolve(), []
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
