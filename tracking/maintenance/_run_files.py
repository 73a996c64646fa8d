"""Lists a run's files for a pack or a merge, and tells which only grow or have been cleaned."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .._store import layout
from .._support import disk

_APPENDED = {("stats", ".bin"), ("logs", ".log")}  # by a file's top folder and suffix
CLEANED = "cleaned.json"  # the SHA-256 of each file that a pack cleaned, by its path in the run


def is_appended(name: Path) -> bool:
    return (name.parts[0], name.suffix) in _APPENDED and not name.name.startswith("published-")


def is_growing(name: Path) -> bool:
    """Tells whether a file's later versions start with its earlier ones, as an import's may."""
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


def encode_cleaned(checksums: Mapping[str, str]) -> bytes:
    return json.dumps(checksums, indent=1, sort_keys=True).encode() + b"\n"


def keep_cleaned(run: Path, checksums: Mapping[str, str]) -> dict[str, str]:
    """Drops the files that are no longer the cleaned copies, and any that is not in the run."""
    paths = {name: run / name for name in checksums if ".." not in name and name[:1] != "/"}
    found = {name: disk.sha256(path) for name, path in paths.items() if path.is_file()}
    return {name: checksum for name, checksum in found.items() if checksum == checksums[name]}


def read_cleaned(run: Path) -> dict[str, str]:
    """Returns the checksums of a run's files that are still as some pack cleaned them."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return keep_cleaned(run, dict(json.loads(disk.read(run / CLEANED))))
    return {}
