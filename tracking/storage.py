"""Saves and loads a run's numbered snapshots, and its one latest state.

Both are safetensors files, so loading never runs code from a file.
"""

from __future__ import annotations

import copy
import datetime
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from ._errors import DamagedError, DamageWarning, NotFoundError, TrackingError
from ._store import planning
from ._store.runs import catalog
from ._store.secrets import find_known
from ._store.snapshots import snapshot_files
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
    if reserved := [key for key in metadata if key.startswith("_")]:
        raise TrackingError(f"Metadata names that start with _ are eelo's; rename {reserved[0]!r}.")


def save_snapshot(run: str | int, state: Any, /, **metadata: Any) -> int:
    """Stores a state as the run's next snapshot.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        state: Any nesting of dicts, lists, tuples, tensors, NumPy arrays and plain values.
        **metadata: Values that `snapshots` returns without loading the state, such as `n_samples`.
            They are stored as a run's params are, and may take up to 1 MB.

    Returns:
        The snapshot's number. Numbers count from 0, and are never reused.

    Raises:
        TrackingError: Something would need pickling, or a metadata name starts with `_`.

    Example:
        ```python
        import torch
        from tracking import runs, storage

        run, network = runs.new_run(), torch.nn.Linear(2, 2)
        idx = storage.save_snapshot(run, {"agent": network.state_dict()}, n_samples=1000)
        network.load_state_dict(storage.load_snapshot(run, idx)["agent"])
        ```
    """
    _refuse_own_keys(metadata)
    folder, now = catalog.find_writable(run), datetime.datetime.now(datetime.UTC)
    return snapshot_files.save(folder, state, metadata, now, None)


def snapshots(run: str | int) -> dict[int, dict[str, Any]]:
    """Returns the metadata of a run's snapshots, without loading any state.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        Each snapshot's metadata by its number, in rising order. Besides what was given, it has
        `_created` (ISO 8601), and the `_sha256` and `_bytes` of the state's file. A snapshot whose
        metadata is damaged is left out, with a `DamageWarning`.
    """
    folder = catalog.find_folder(run)
    found = {}
    for idx in snapshot_files.list_numbers(folder, "json"):
        try:
            found[idx] = snapshot_files.read_metadata(folder, idx)
        except NotFoundError:  # thinned since the listing
            continue
        except DamagedError as error:
            warnings.warn(f"Skipped a snapshot: {error}", DamageWarning, 2)
    if plan := planning.get_plan(folder):
        return {idx: metadata | plan.annotations.get(idx, {}) for idx, metadata in found.items()}
    return found


def load_snapshot(run: str | int, idx: int = -1, device: str | torch.device = "cpu") -> Any:
    """Loads a snapshot's state, after checking its checksum.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        idx: The snapshot's number. A negative one counts from the end, so -1 is the newest.
        device: The torch device to put the tensors on.

    Returns:
        The state that `save_snapshot` was given.

    Raises:
        NotFoundError: The run has no such snapshot.
        DamagedError: One of the snapshot's files is damaged, or its state is missing.
    """
    from ._store.snapshots import tensor_files

    folder = catalog.find_folder(run)
    with snapshot_files.open_state(folder, snapshot_files.resolve_number(folder, idx)) as file:
        return tensor_files.load(file, device)


def annotate(
    run: str | int, idx: int | Mapping[int, Mapping[str, Any]], /, **metadata: Any
) -> None:
    """Adds to a snapshot's metadata.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        idx: The snapshot's number, with -1 for the newest. To annotate several at once, give a dict
            from each one's number to the metadata for that snapshot.
        **metadata: Values to store, in place of any of the same name, in every snapshot given.
            `rated=True` or `keep=True` makes `thin` spare a snapshot.

    Raises:
        NotFoundError: The run has no such snapshot.
        TrackingError: A name starts with `_`, or a value cannot be stored.
    """
    several = idx if isinstance(idx, Mapping) else {idx: {}}
    changes = {number: {**own, **metadata} for number, own in several.items()}
    for change in changes.values():
        _refuse_own_keys(change)
    if plan := planning.get_plan(catalog.find_folder(run)):
        for given, change in changes.items():
            number = snapshot_files.find_number(plan.folder.name, given)
            plan.annotations.setdefault(number, {}).update(copy.deepcopy(change))
        return
    folder, secrets = catalog.find_writable(run), find_known()
    with disk.hold_lock(folder, "snapshots"):
        for given, change in changes.items():
            number = snapshot_files.resolve_number(folder, given)
            stored = snapshot_files.read_metadata(folder, number)
            encoded = snapshot_files.encode(stored | change, stored, secrets)
            disk.write(snapshot_files.get_paths(folder, number)[0], encoded)


def thin(run: str | int, keep: int | Iterable[int], *, dry_run: bool = False) -> list[int]:
    """Removes some of a run's snapshots for good.

    Besides those in `keep`, it spares snapshots that are rated, are annotated with `keep=True`, or
    are another run's `parent_snapshot`. A child run that names no snapshot spares them all.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        keep: The numbers of the snapshots to keep, or how many to keep, evenly spread and ending
            with the newest.
        dry_run: Whether only to say what would be removed.

    Returns:
        The numbers of the removed snapshots, in rising order. They are never used again.

    Raises:
        NotFoundError: `keep` lists a snapshot that the run does not have.
        TrackingError: `keep` is a count below 1. Pass `[]` to keep none.
    """
    folder = catalog.find_writable(run)
    with disk.hold_lock(folder, "snapshots"):
        stored = snapshots(folder.name)
        numbers = list(stored)
        if isinstance(keep, Iterable):
            spared = set(keep)
            if unknown := spared - set(stored):
                raise NotFoundError(f"Run {folder.name} has no snapshot {unknown.pop()!r} to keep.")
        elif keep < 1:
            raise TrackingError(f"keep must be at least 1, not {keep}; pass [] to keep none.")
        else:
            count = min(keep, len(numbers))
            gap = (len(numbers) - 1) / max(count - 1, 1)
            spared = {numbers[-1 - round(i * gap)] for i in range(count)}
        spared |= {idx for idx in stored if any(map(stored[idx].get, snapshot_files.SPARING))}
        for place in ("runs", "trash"):
            for info in catalog.scan(folder.parent.parent / place).values():
                if info["parent"] == folder.name:
                    start = info.get("parent_snapshot")
                    spared.update([start] if isinstance(start, int) else stored)
        doomed = [idx for idx in numbers if idx not in spared]
        if not dry_run:
            for idx in doomed:
                path = snapshot_files.get_paths(folder, idx)[0]
                os.replace(path, path.with_suffix(".removed"))
            # Deletes the state of every removed snapshot, including any that a killed call left.
            for idx in snapshot_files.list_numbers(folder, "removed"):
                snapshot_files.get_paths(folder, idx)[1].unlink(missing_ok=True)
    return doomed


def save_latest(run: str | int, state: Any) -> None:
    """Replaces a run's latest state, such as a checkpoint to resume from.

    A reader gets the old state or the new one, and never a part of either.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        state: Any nesting of dicts, lists, tuples, tensors, NumPy arrays and plain values.

    Raises:
        TrackingError: Something in the state would need pickling.
    """
    from ._store.snapshots import tensor_files

    with disk.replace_atomically(catalog.find_writable(run) / snapshot_files.LATEST) as path:
        tensor_files.save(path, state)


def latest_saved(run: str | int) -> datetime.datetime | None:
    """Returns when `save_latest` last stored a run's state.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.

    Returns:
        The time in UTC, or None if the run has no latest state.
    """
    path = catalog.find_folder(run) / snapshot_files.LATEST
    if not path.exists():
        return None
    return datetime.datetime.fromtimestamp(path.stat().st_mtime, datetime.UTC)


def load_latest(run: str | int, device: str | torch.device = "cpu") -> Any:
    """Loads a run's latest state.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        device: The torch device to put the tensors on.

    Returns:
        The state that `save_latest` last stored.

    Raises:
        NotFoundError: The run has no latest state.
        DamagedError: The file cannot be decoded. It has no checksum, so a changed value goes
            unnoticed.
    """
    from ._store.snapshots import tensor_files

    path = catalog.find_folder(run) / snapshot_files.LATEST
    if not path.exists():
        name = path.parent.name
        raise NotFoundError(f"Run {name} has no latest state; storage.save_latest stores one.")
    with open(path, "rb") as file:
        return tensor_files.load(file, device)
