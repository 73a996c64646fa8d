"""A run's snapshots on disk: their numbers, their metadata and their checked contents."""

from __future__ import annotations

import datetime
import hashlib
import io
import operator
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..._errors import DamagedError, NotFoundError, TrackingError
from ..._extension import stored_ratings
from ..._support import disk
from .. import codec
from ..runs import catalog
from ..secrets import redaction

LATEST = "latest.safetensors"
SPARING = ("keep", stored_ratings.KEY)  # the keys of metadata that spare a snapshot from thinning


def get_paths(folder: Path, idx: int) -> tuple[Path, Path]:
    """Returns the paths of a snapshot's metadata and of its state."""
    stem = folder / "snapshots" / f"{idx:06d}"
    return stem.with_suffix(".json"), stem.with_suffix(".safetensors")


def get_absence_mark(folder: Path, idx: int) -> Path:
    """Returns the path of the empty file which says that a pack left out a snapshot's state."""
    return get_paths(folder, idx)[0].with_suffix(".absent")


def is_absent(folder: Path, idx: int) -> bool:
    """Tells whether a snapshot came in a pack without its state, and still lacks it."""
    return get_absence_mark(folder, idx).exists() and not get_paths(folder, idx)[1].exists()


def list_numbers(folder: Path, *suffixes: str) -> list[int]:
    """Returns, in order, the snapshot numbers that have a file with one of these suffixes."""
    parts = (name.partition(".") for name in disk.listdir(folder / "snapshots"))
    return sorted({int(stem) for stem, _, end in parts if stem.isdecimal() and end in suffixes})


def _is_rating(rating: Any, unit: str) -> bool:
    if not isinstance(rating, dict):
        return False
    source = rating.get("source") or {"player": None, "anchor": None}
    # A rating that a user gave, unlike a tournament's, may be an eElo alone.
    defaults = {} if rating.keys() & {"source", stored_ratings.RULES} else {"stderr": 0, "nodes": 0}
    figures = [(defaults | rating).get(key) for key in (unit, "stderr", "nodes")]
    return (
        all(isinstance(figure, int | float) for figure in figures)
        and isinstance(rating.get(stored_ratings.RULES), str | None)
        and isinstance(source, dict)
        and all(isinstance(source.get(key, 0), str | None) for key in ("player", "anchor"))
    )


def decode(data: bytes) -> dict[str, Any]:
    """Returns the metadata in a file's bytes, or raises ValueError with what is wrong."""
    metadata = codec.load_record(data)
    if not codec.is_time(metadata.get("_created")):
        raise ValueError("'_created' must be an ISO time with a zone, in the years 1900 to 2200")
    digest = metadata.get("_sha256")
    if not isinstance(digest, str) or not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("'_sha256' must be a checksum")
    if not isinstance(metadata.get("_bytes"), int):
        raise ValueError("'_bytes' must be a whole number")
    for channel, some in stored_ratings.read_stored(metadata).items():
        unit = stored_ratings.unit_of(channel)
        if not (isinstance(some, list) and all(_is_rating(rating, unit) for rating in some)):
            raise ValueError(f"{channel!r} in {stored_ratings.KEY!r} must be a list of ratings")
    return metadata


def encode(
    metadata: dict[str, Any], stored: dict[str, Any], secrets: Sequence[str] | None = None
) -> bytes:
    """Encodes metadata as `redaction.dumps` does, and refuses what would not read back."""
    data = redaction.dumps(metadata, "metadata", stored, secrets)
    try:
        decode(data)
    except ValueError as error:
        raise TrackingError(f"Cannot store this snapshot's metadata: {error}.") from None
    return data


def read_metadata(folder: Path, idx: int, *, removed_too: bool = False) -> dict[str, Any]:
    """Returns a snapshot's metadata. With `removed_too`, it reads a thinned snapshot's as well."""
    path = get_paths(folder, idx)[0]
    if removed_too and path.with_suffix(".removed").exists():
        path = path.with_suffix(".removed")
    try:
        return decode(disk.read(path))
    except FileNotFoundError:
        present = list_numbers(folder, "json") or "none"
        raise NotFoundError(f"Run {folder.name} has no snapshot {idx}; it has {present}.") from None
    except (ValueError, IsADirectoryError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None


def resolve_number(folder: Path, idx: int) -> int:
    """Turns a position such as -1 into a snapshot's number, without checking that it exists."""
    try:
        idx = operator.index(idx)
    except TypeError:
        raise TrackingError(f"A snapshot's number is an integer, not {idx!r}.") from None
    present = list_numbers(folder, "json") if idx < 0 else []
    return present[idx] if -len(present) <= idx < 0 else idx


def find_number(run: str, idx: int) -> int:
    """Returns a snapshot's number as `resolve_number` does, and raises if it does not exist."""
    folder = catalog.find_folder(run)
    read_metadata(folder, idx := resolve_number(folder, idx))
    return idx


@contextmanager
def open_state(folder: Path, idx: int) -> Iterator[io.BufferedReader]:
    """Yields the file of a snapshot's state, open at its start, after checking its checksum."""
    expected = read_metadata(folder, idx)["_sha256"]
    path, fault = get_paths(folder, idx)[1], "is missing"
    if path.is_file():
        with open(path, "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == expected:
                file.seek(0)
                yield file
                return
        fault = "is damaged: its checksum is wrong"
    elif is_absent(folder, idx):
        raise NotFoundError(
            f"Snapshot {idx} of run {folder.name} was packed without its weights; "
            "`tracking merge` a pack or a store that has them."
        )
    raise DamagedError(
        f"Snapshot {idx} of run {folder.name} {fault}; restore {path} from a backup."
    )


def verify(folder: Path, idx: int) -> None:
    """Checks a snapshot's checksum, without holding its state in memory."""
    with open_state(folder, idx):
        pass


def read_state(folder: Path, idx: int) -> bytes:
    with open_state(folder, idx) as file:
        return file.read()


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
        with disk.hold_lock(folder, "snapshots"):
            if idx is None:
                used = list_numbers(folder, "json", "safetensors", "removed", "pending")
                idx = max(used, default=-1) + 1
            json_path, data = get_paths(folder, idx)
            # `.pending` is written first, so a kill never leaves a state with no metadata file.
            # `maintenance.check` can then report any such state as damage.
            disk.write(json_path.with_suffix(".pending"), encoded)
            os.replace(draft, data)
            os.replace(json_path.with_suffix(".pending"), json_path)
    return idx
