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
    stem = folder / "snapshots" / f"{idx:06d}"
    return stem.with_suffix(".json"), stem.with_suffix(".safetensors")


def numbers(folder: Path, *suffixes: str) -> list[int]:
    parts = (name.partition(".") for name in disk.listdir(folder / "snapshots"))
    return sorted({int(stem) for stem, _, end in parts if stem.isdecimal() and end in suffixes})


def encode(metadata: dict[str, Any], stored: dict[str, Any]) -> bytes:
    return redaction.dumps(metadata, "metadata", stored)


def read_metadata(folder: Path, idx: int, *, removed_too: bool = False) -> dict[str, Any]:
    path = paths(folder, idx)[0]
    if removed_too and path.with_suffix(".removed").exists():
        path = path.with_suffix(".removed")
    try:
        metadata = codec.loads(disk.read(path))
    except FileNotFoundError:
        held = numbers(folder, "json")
        raise NotFoundError(
            f"Run {folder.name} has no snapshot {idx}; it has {held or 'none'}."
        ) from None
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict) or any(key not in metadata for key in _OWN_KEYS):
        raise DamagedError(f"{path} is damaged; restore it from a backup.")
    return metadata


def number(folder: Path, idx: int) -> int:
    try:
        idx = operator.index(idx)
    except TypeError:
        raise TrackingError(f"A snapshot's number is an integer, not {idx!r}.") from None
    held = numbers(folder, "json") if idx < 0 else []
    return held[idx] if -len(held) <= idx < 0 else idx


def existing(run: str, idx: int) -> int:
    folder = catalog.run_folder(run)
    read_metadata(folder, idx := number(folder, idx))
    return idx


def verified(folder: Path, idx: int) -> bytes:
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
            about, data = paths(folder, idx)
            # This way, data with no metadata of any kind is damage, and never the trace of a kill.
            disk.write(about.with_suffix(".pending"), encoded)
            os.replace(draft, data)
            os.replace(about.with_suffix(".pending"), about)
    return idx
