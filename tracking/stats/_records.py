"""Reads a channel's files into arrays."""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._errors import DamagedError, DamageWarning
from .._support import disk, ratings
from ._channel import EARLIEST, LATEST, NO_STEP, Channel, published_file


class Records(NamedTuple):
    """A channel's records in order of time."""

    times: np.ndarray  # (n,) microseconds since 1970
    steps: np.ndarray  # (n,) NO_STEP where none was given
    values: np.ndarray  # (n, fields)

    def take(self, index: np.ndarray) -> Records:
        return Records(self.times[index], self.steps[index], self.values[index])


def read_file(path: Path, n_fields: int) -> tuple[np.ndarray, int]:
    """Returns a file's intact records as rows of int64, and the number of damaged ones."""
    data = disk.read(path)
    width = 2 + n_fields
    rows = np.frombuffer(data, "<i8", len(data) // (8 * width) * width).reshape(-1, width)
    # All zeros is what a power cut leaves in the blocks that it never wrote.
    intact = (rows[:, 0] >= EARLIEST) & (rows[:, 0] <= LATEST)
    if not rows[:, 0].all():
        intact &= rows.any(axis=1)
    damaged = len(rows) - int(np.count_nonzero(intact))
    return (rows[intact] if damaged else rows), damaged


def read_rewind(path: Path) -> tuple[int, tuple[int, int]]:
    """Reads a `.resume` file, and returns `(attempt, (step, until))`.

    The attempt resumed from `step`. That hides earlier attempts' records of later steps, if they
    were logged no later than `until`, in microseconds since 1970.
    """
    try:
        marker = json.loads(disk.read(path))
        return int(path.stem), (int(marker["step"]), int(marker["until"] or LATEST))
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"{path} is damaged, so the steps that it hid will show.") from None


def _rewinds(run: Path) -> dict[int, tuple[int, int]]:
    """Returns `(step, until)`, as `read_rewind` gives it, for each attempt that resumed the run."""
    found = []
    for name in disk.listdir(run / "writers"):
        if name.endswith(".resume"):
            try:
                found.append(read_rewind(run / "writers" / name))
            except DamagedError as error:
                warnings.warn(str(error), DamageWarning, 2)
    return dict(found)


def _standing(
    attempts: dict[int, np.ndarray], rewinds: dict[int, tuple[int, int]]
) -> list[np.ndarray]:
    """Returns each attempt's rows, less those that a later attempt hides.

    A later attempt hides a record by logging its step again, or by resuming from an earlier step.
    """
    kept: list[np.ndarray] = []
    redone = np.empty(0, np.int64)
    for attempt in sorted(attempts, reverse=True):
        rows = attempts[attempt]
        for later, (step, until) in rewinds.items():
            if later > attempt:
                rows = rows[(rows[:, 1] <= step) | (rows[:, 0] > until)]
        if len(redone):
            rows = rows[~np.isin(rows[:, 1], redone)]
        kept.insert(0, rows)
        if len(kept) < len(attempts):
            redone = np.union1d(redone, rows[rows[:, 1] != NO_STEP, 1])
    return kept


def _not_rated_since(logged: np.ndarray, channel: Channel) -> np.ndarray:
    """Drops each rating logged in training that has the time or step of a tournament's rating."""
    path = published_file(channel.folder.parent.parent, channel.name, ratings.SOURCE)
    if not path.exists():
        return logged
    times, steps = read_file(path, len(channel.fields))[0].T[:2]
    return logged[~np.isin(logged[:, 0], times) & ~np.isin(logged[:, 1], steps[steps != NO_STEP])]


def load(channel: Channel, *, superseded: bool = False) -> Records:
    """Reads all of a channel's files. Hidden records are left out, unless `superseded`."""
    logged: dict[int, list[np.ndarray]] = {}
    parts = [np.empty((0, 2 + len(channel.fields)), np.int64)]
    for name in disk.listdir(channel.folder):
        if not name.endswith(".bin"):
            continue
        path = channel.folder / name
        rows, damaged = read_file(path, len(channel.fields))
        if damaged:
            warnings.warn(f"Skipped {damaged} damaged records in {path}.", DamageWarning, 3)
        attempt = name.partition("-")[0]
        if attempt.isdecimal() and not superseded:
            logged.setdefault(int(attempt), []).append(rows)
        else:
            parts.append(rows)
    if logged:
        attempts = {attempt: np.concatenate(files) for attempt, files in logged.items()}
        standing = _standing(attempts, _rewinds(channel.folder.parent.parent))
        if ratings.is_channel(channel.name):
            standing = [_not_rated_since(np.concatenate(standing), channel)]
        parts += standing
    rows = np.concatenate(parts)
    if (rows[1:, 0] < rows[:-1, 0]).any():
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
    return Records(rows[:, 0], rows[:, 1], rows.view("<f8")[:, 2:])
