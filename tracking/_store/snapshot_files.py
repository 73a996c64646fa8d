"""A run's snapshots on disk: their numbers, their metadata and their checked contents."""

from __future__ import annotations

import datetime
import hashlib
import operator
import os
from pathlib import Path
from typing import Any

from .._errors import DamagedError, NotFoundError, TrackingError
from .._support import disk, ratings
from . import catalog, codec, redaction

LATEST = "latest.safetensors"
SPARING = ("keep", ratings.KEY)  # the keys of metadata that spare a snapshot from thinning
_OWN_KEYS = ("_created", "_sha256", "_bytes")


def paths(folder: Path, idx: int) -> tuple[Path, Path]:
    """Returns the paths of a snapshot's metadata and of its state."""
    stem = folder / "snapshots" / f"{idx:06d}"
    return stem.with_suffix(".json"), stem.with_suffix(".safetensors")


def numbers(folder: Path, *suffixes: str) -> list[int]:
    """Returns, in order, the snapshot numbers that have a file with one of these suffixes."""
    parts = (name.partition(".") for name in disk.listdir(folder / "snapshots"))
    return sorted({int(stem) for stem, _, end in parts if stem.isdecimal() and end in suffixes})


def encode(metadata: dict[str, Any], stored: dict[str, Any]) -> bytes:
    return redaction.dumps(metadata, "metadata", stored)


def read_metadata(folder: Path, idx: int, *, removed_too: bool = False) -> dict[str, Any]:
    """Returns a snapshot's metadata. With `removed_too`, it reads a thinned snapshot's as well."""
    path = paths(folder, idx)[0]
    if removed_too and path.with_suffix(".removed").exists():
        path = path.with_suffix(".removed")
    try:
        metadata = codec.loads(disk.read(path))
    except FileNotFoundError:
        present = numbers(folder, "json")
        raise NotFoundError(
            f"Run {folder.name} has no snapshot {idx}; it has {present or 'none'}."
        ) from None
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict) or any(key not in metadata for key in _OWN_KEYS):
        raise DamagedError(f"{path} is damaged; restore it from a backup.")
    return metadata


def number(folder: Path, idx: int) -> int:
    """Turns a position such as -1 into a snapshot's number, without checking that it exists."""
    try:
        idx = operator.index(idx)
    except TypeError:
        raise TrackingError(f"A snapshot's number is an integer, not {idx!r}.") from None
    present = numbers(folder, "json") if idx < 0 else []
    return present[idx] if -len(present) <= idx < 0 else idx


def existing(run: str, idx: int) -> int:
    """Returns a snapshot's number as `number` does, and raises if there is no such snapshot."""
    folder = catalog.run_folder(run)
    read_metadata(folder, idx := number(folder, idx))
    return idx


def verified(folder: Path, idx: int) -> bytes:
    """Returns the bytes of a snapshot's state, after checking their checksum."""
    expected = read_metadata(folder, idx)["_sha256"]
    path = paths(folder, idx)[1]
    try:
        data = disk.read(path)
        if hashlib.sha256(data).hexdigest() == expected:
            return data
        fault = "is damaged: its checksum is wrong"
    except FileNotFoundError:
        fault = "is missing"
    raise DamagedError(
        f"Snapshot {idx} of run {folder.name} {fault}; restore {path} from a backup."
    )


def save(
    folder: Path, state: Any, metadata: dict[str, Any], made: datetime.datetime, idx: int | None
) -> int:
    """Stores a snapshot dated `made`, and returns its number: `idx`, or for None the next one."""
    from . import tensor_files

    (folder / "snapshots").mkdir(exist_ok=True)
    with disk.scratch(folder / "snapshots") as draft:
        tensor_files.save(draft, state)
        disk.sync(draft)
        own = {
            "_created": made.isoformat(timespec="microseconds"),
            "_sha256": disk.sha256(draft),
            "_bytes": draft.stat().st_size,
        }
        encoded = encode(own | metadata, own)
        with disk.locked(folder, "snapshots"):
            if idx is None:
                used = numbers(folder, "json", "safetensors", "removed", "pending")
                idx = max(used, default=-1) + 1
            json_path, data = paths(folder, idx)
            # `.pending` is written first, so a kill never leaves a state with no metadata file.
            # `maintenance.check` can then report any such state as damage.
            disk.write(json_path.with_suffix(".pending"), encoded)
            os.replace(draft, data)
            os.replace(json_path.with_suffix(".pending"), json_path)
    return idx
