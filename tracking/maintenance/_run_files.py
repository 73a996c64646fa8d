"""Lists a run's files for a pack or a merge, and tells which of them only ever grow."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._store import layout
from .._support import disk

_APPENDED = {("stats", ".bin"), ("logs", ".log")}  # by a file's top folder and suffix


def is_appended(name: Path) -> bool:
    return (name.parts[0], name.suffix) in _APPENDED and not name.name.startswith("published-")


def is_growing(name: Path) -> bool:
    """Tells by its path in a run whether a file's later versions start with its earlier ones.

    An import's records usually do.
    """
    return is_appended(name) or name.name == layout.IMPORTED_RECORDS


def list_files(folder: Path, within: Path = Path()) -> Iterator[Path]:
    """Yields the files under a folder, less locks and unfinished writes. Links are not followed."""
    for name in sorted(os.listdir(folder / within), key=lambda name: name != "channel.json"):
        if name.startswith(disk.TEMPORARY) or (name.startswith(".") and name.endswith(".lock")):
            continue
        path = folder / within / name
        if path.is_dir() and not path.is_symlink():
            yield from list_files(folder, within / name)
        elif path.is_symlink() or path.is_file():
            yield within / name
