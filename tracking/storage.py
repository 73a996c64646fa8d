"""Numbered snapshots, and one latest state, per run. Loading never runs code from a file."""

from __future__ import annotations

import datetime
import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ._errors import DamagedError, DamageWarning, NotFoundError, TrackingError
from ._store import catalog, redaction, snapshot_files
from ._support import disk

if TYPE_CHECKING:
    import torch

__all__ = [
    "annotate",
    "latest_saved",
    "load_latest",
    "load_snapshot",
    "save_latest",
    "save_snapshot",
    "snapshots",
    "thin",
]


def _refuse_own_keys(metadata: dict[str, Any]) -> None:
    if own := [key for key in metadata if key.startswith("_")]:
        raise TrackingError(f"Metadata names that start with _ are eelo's; rename {own[0]!r}.")


def save_snapshot(run: str | int, state: Any, /, **metadata: Any) -> int:
    """Stores `state` under the run's next number, and returns the number.

    `state` is any nesting of dicts, lists, tuples, tensors, arrays and plain values. `metadata`
    comes back from `snapshots` without loading the state.
    """
    _refuse_own_keys(metadata)
    return snapshot_files.save(
        catalog.writable(run), state, metadata, datetime.datetime.now(datetime.UTC), None
    )


def snapshots(run: str | int) -> dict[int, dict[str, Any]]:
    """Returns each snapshot's metadata, with its `_created`, `_sha256` and `_bytes`, by number."""
    folder = catalog.run_folder(run)
    found = {}
    for idx in snapshot_files.numbers(folder, "json"):
        try:
            found[idx] = snapshot_files.read_metadata(folder, idx)
        except NotFoundError:  # thinned since the listing
            continue
        except DamagedError as error:
            warnings.warn(f"Skipped a snapshot: {error}", DamageWarning, 2)
    return found


def load_snapshot(run: str | int, idx: int = -1, device: str | torch.device = "cpu") -> Any:
    """Returns a snapshot's state, after checking its checksum. -1 is the newest."""
    from ._store import tensor_files

    folder = catalog.run_folder(run)
    idx = snapshot_files.number(folder, idx)
    return tensor_files.load(
        snapshot_files.paths(folder, idx)[1], snapshot_files.verified(folder, idx), device
    )


def annotate(
    run: str | int, idx: int | Mapping[int, Mapping[str, Any]], /, **metadata: Any
) -> None:
    """Adds to a snapshot's metadata. `rated=True` or `keep=True` makes `thin` spare it.

    `idx` is the snapshot's number, or a dict from several numbers to what each is to be given.
    """
    several = idx if isinstance(idx, Mapping) else {idx: {}}
    changes = {number: {**own, **metadata} for number, own in several.items()}
    for change in changes.values():
        _refuse_own_keys(change)
    folder, secrets = catalog.writable(run), redaction.known()
    with disk.locked(folder, "snapshots"):
        for given, change in changes.items():
            number = snapshot_files.number(folder, given)
            stored = snapshot_files.read_metadata(folder, number)
            encoded = redaction.dumps(stored | change, "metadata", stored, secrets)
            disk.write(snapshot_files.paths(folder, number)[0], encoded)


def _forked_from(folder: Path, held: dict[int, dict[str, Any]]) -> set[int]:
    """Returns the snapshots that other runs start from: all, if a child does not say which."""
    root = folder.parent.parent
    everyone = [*catalog.scan(root / "runs").values(), *catalog.scan(root / "trash").values()]
    starts = {about.get("parent_snapshot") for about in everyone if about["parent"] == folder.name}
    return set(held) if None in starts else starts & set(held)  # type: ignore[return-value]


def thin(run: str | int, keep: int | Iterable[int], *, dry_run: bool = False) -> list[int]:
    """Removes snapshots for good, and returns their numbers, which are never used again.

    `keep` is the numbers to keep, or how many to keep, evenly spread and ending with the newest.
    Snapshots that are rated, are marked `keep` or are another run's parent are spared too.
    """
    folder = catalog.writable(run)
    with disk.locked(folder, "snapshots"):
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
        spared |= {
            idx for idx, about in held.items() if any(map(about.get, snapshot_files.SPARING))
        }
        spared |= _forked_from(folder, held)
        doomed = [idx for idx in numbers if idx not in spared]
        if not dry_run:
            for idx in doomed:
                about = snapshot_files.paths(folder, idx)[0]
                os.replace(about, about.with_suffix(".removed"))
            # These include any that a killed call left.
            for idx in snapshot_files.numbers(folder, "removed"):
                snapshot_files.paths(folder, idx)[1].unlink(missing_ok=True)
    return doomed


def save_latest(run: str | int, state: Any) -> None:
    """Replaces the run's latest state. A reader gets the old one or the new one, whole."""
    from ._store import tensor_files

    with disk.replacing(catalog.writable(run) / snapshot_files.LATEST) as path:
        tensor_files.save(path, state)


def latest_saved(run: str | int) -> datetime.datetime | None:
    """Returns when `save_latest` last stored the run's state, in UTC, or None if it never has."""
    path = catalog.run_folder(run) / snapshot_files.LATEST
    if not path.exists():
        return None
    return datetime.datetime.fromtimestamp(path.stat().st_mtime, datetime.UTC)


def load_latest(run: str | int, device: str | torch.device = "cpu") -> Any:
    """Returns what `save_latest` last stored."""
    from ._store import tensor_files

    path = catalog.run_folder(run) / snapshot_files.LATEST
    try:
        data = disk.read(path)
    except FileNotFoundError:
        raise NotFoundError(
            f"Run {path.parent.name} has no latest state; storage.save_latest stores one."
        ) from None
    return tensor_files.load(path, data, device)
