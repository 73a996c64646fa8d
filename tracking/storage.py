"""Numbered snapshots, and one latest state, per run. Loading never runs code from a file."""

from __future__ import annotations

import datetime
import hashlib
import operator
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _catalog, _codec, _disk, _secrets, _store
from ._errors import DamagedError, DamageWarning, NotFoundError, TrackingError

if TYPE_CHECKING:
    import torch

__all__ = [
    "annotate",
    "load_latest",
    "load_snapshot",
    "save_latest",
    "save_snapshot",
    "snapshots",
    "thin",
]

_LATEST = "latest.safetensors"
_OWN_KEYS = ("_created", "_sha256", "_bytes")


def _paths(folder: Path, idx: int) -> tuple[Path, Path]:
    stem = folder / "snapshots" / f"{idx:06d}"
    return stem.with_suffix(".json"), stem.with_suffix(".safetensors")


def _numbers(folder: Path, *suffixes: str) -> list[int]:
    parts = (name.partition(".") for name in _disk.listdir(folder / "snapshots"))
    return sorted({int(stem) for stem, _, end in parts if stem.isdecimal() and end in suffixes})


def _encode(metadata: dict[str, Any], stored: dict[str, Any]) -> bytes:
    return _secrets.dumps(metadata, "metadata", stored)


def _refuse_own_keys(metadata: dict[str, Any]) -> None:
    if own := [key for key in metadata if key.startswith("_")]:
        raise TrackingError(f"Metadata names that start with _ are eelo's; rename {own[0]!r}.")


def _metadata(folder: Path, idx: int, *, removed_too: bool = False) -> dict[str, Any]:
    path = _paths(folder, idx)[0]
    if removed_too and path.with_suffix(".removed").exists():
        path = path.with_suffix(".removed")
    try:
        metadata = _codec.loads(_disk.read(path))
    except FileNotFoundError:
        held = _numbers(folder, "json")
        raise NotFoundError(
            f"Run {folder.name} has no snapshot {idx}; it has {held or 'none'}."
        ) from None
    except ValueError:
        metadata = None
    if not isinstance(metadata, dict) or any(key not in metadata for key in _OWN_KEYS):
        raise DamagedError(f"{path} is damaged; restore it from a backup.")
    return metadata


def _number(folder: Path, idx: int) -> int:
    try:
        idx = operator.index(idx)
    except TypeError:
        raise TrackingError(f"A snapshot's number is an integer, not {idx!r}.") from None
    held = _numbers(folder, "json") if idx < 0 else []
    return held[idx] if -len(held) <= idx < 0 else idx


def _existing(run: str, idx: int) -> int:
    folder = _store.run_folder(run)
    _metadata(folder, idx := _number(folder, idx))
    return idx


def _verified(folder: Path, idx: int) -> bytes:
    expected = _metadata(folder, idx)["_sha256"]
    path = _paths(folder, idx)[1]
    try:
        data = _disk.read(path)
        if hashlib.sha256(data).hexdigest() == expected:
            return data
        fault = "is damaged: its checksum is wrong"
    except FileNotFoundError:
        fault = "is missing"
    raise DamagedError(
        f"Snapshot {idx} of run {folder.name} {fault}; restore {path} from a backup."
    )


def _save(
    folder: Path, state: Any, metadata: dict[str, Any], made: datetime.datetime, idx: int | None
) -> int:
    from . import _tensors

    (folder / "snapshots").mkdir(exist_ok=True)
    with _disk.scratch(folder / "snapshots") as draft:
        _tensors.save(draft, state)
        _disk.sync(draft)
        own = {
            "_created": made.isoformat(timespec="microseconds"),
            "_sha256": _disk.sha256(draft),
            "_bytes": draft.stat().st_size,
        }
        encoded = _encode(own | metadata, own)
        with _disk.locked(folder, "snapshots"):
            if idx is None:
                used = _numbers(folder, "json", "safetensors", "removed", "pending")
                idx = max(used, default=-1) + 1
            about, data = _paths(folder, idx)
            # This way, data with no metadata of any kind is damage, and never the trace of a kill.
            _disk.write(about.with_suffix(".pending"), encoded)
            os.replace(draft, data)
            os.replace(about.with_suffix(".pending"), about)
    return idx


def save_snapshot(run: str | int, state: Any, /, **metadata: Any) -> int:
    """Stores `state` under the run's next number, and returns the number.

    `state` is any nesting of dicts, lists, tuples, tensors, arrays and plain values. `metadata`
    comes back from `snapshots` without loading the state.
    """
    _refuse_own_keys(metadata)
    return _save(_catalog.writable(run), state, metadata, datetime.datetime.now(datetime.UTC), None)


def snapshots(run: str | int) -> dict[int, dict[str, Any]]:
    """Returns each snapshot's metadata, with its `_created`, `_sha256` and `_bytes`, by number."""
    folder = _store.run_folder(run)
    found = {}
    for idx in _numbers(folder, "json"):
        try:
            found[idx] = _metadata(folder, idx)
        except NotFoundError:  # thinned since the listing
            continue
        except DamagedError as error:
            warnings.warn(f"Skipped a snapshot: {error}", DamageWarning, 2)
    return found


def load_snapshot(run: str | int, idx: int = -1, device: str | torch.device = "cpu") -> Any:
    """Returns a snapshot's state, after checking its checksum. -1 is the newest."""
    from . import _tensors

    folder = _store.run_folder(run)
    idx = _number(folder, idx)
    return _tensors.load(_paths(folder, idx)[1], _verified(folder, idx), device)


def annotate(run: str | int, idx: int, /, **metadata: Any) -> None:
    """Adds to a snapshot's metadata. `rated=True` or `keep=True` makes `thin` spare it."""
    _refuse_own_keys(metadata)
    _annotate(run, {idx: metadata})


def _annotate(run: str | int, changes: dict[int, dict[str, Any]]) -> None:
    """Adds to the metadata of several snapshots, by number."""
    folder, secrets = _catalog.writable(run), _secrets.known()
    with _disk.locked(folder, "snapshots"):
        for idx, metadata in changes.items():
            stored = _metadata(folder, idx := _number(folder, idx))
            encoded = _secrets.dumps(stored | metadata, "metadata", stored, secrets)
            _disk.write(_paths(folder, idx)[0], encoded)


def _forked_from(folder: Path, held: dict[int, dict[str, Any]]) -> set[int]:
    """Returns the snapshots that other runs start from: all, if a child does not say which."""
    root = folder.parent.parent
    everyone = [*_catalog.scan(root / "runs").values(), *_catalog.scan(root / "trash").values()]
    starts = {about.get("parent_snapshot") for about in everyone if about["parent"] == folder.name}
    return set(held) if None in starts else starts & set(held)  # type: ignore[return-value]


def thin(run: str | int, keep: int | Iterable[int], *, dry_run: bool = False) -> list[int]:
    """Removes snapshots for good, and returns their numbers, which are never used again.

    `keep` is the numbers to keep, or how many to keep, evenly spread and ending with the newest.
    Snapshots that are rated, are marked `keep` or are another run's parent are spared too.
    """
    folder = _catalog.writable(run)
    with _disk.locked(folder, "snapshots"):
        held = snapshots(folder.name)
        numbers = list(held)
        if isinstance(keep, Iterable):
            spared = set(keep)
            if unknown := spared - set(held):
                raise NotFoundError(f"Run {folder.name} has no snapshot {unknown.pop()!r} to keep.")
        elif keep < 1:
            raise TrackingError(f"keep must be at least 1, not {keep}; pass [] to keep none.")
        else:
            count = min(keep, len(numbers))
            gap = (len(numbers) - 1) / max(count - 1, 1)
            spared = {numbers[-1 - round(i * gap)] for i in range(count)}
        spared |= {idx for idx, about in held.items() if about.get("rated") or about.get("keep")}
        spared |= _forked_from(folder, held)
        doomed = [idx for idx in numbers if idx not in spared]
        if not dry_run:
            for idx in doomed:
                about = _paths(folder, idx)[0]
                os.replace(about, about.with_suffix(".removed"))
            for idx in _numbers(folder, "removed"):  # with any that a killed call left
                _paths(folder, idx)[1].unlink(missing_ok=True)
    return doomed


def save_latest(run: str | int, state: Any) -> None:
    """Replaces the run's latest state. A reader gets the old one or the new one, whole."""
    from . import _tensors

    with _disk.replacing(_catalog.writable(run) / _LATEST) as path:
        _tensors.save(path, state)


def load_latest(run: str | int, device: str | torch.device = "cpu") -> Any:
    """Returns what `save_latest` last stored."""
    from . import _tensors

    path = _store.run_folder(run) / _LATEST
    try:
        data = _disk.read(path)
    except FileNotFoundError:
        raise NotFoundError(
            f"Run {path.parent.name} has no latest state; storage.save_latest stores one."
        ) from None
    return _tensors.load(path, data, device)
