"""Reads a channel's files into arrays."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._errors import MALFORMED, DamagedError, DamageWarning
from .._extension import stored_ratings
from .._store import layout
from .._support import disk
from . import _basis, _values
from ._channel import EARLIEST, LATEST, NO_STEP, Channel, make_layout


class Records(NamedTuple):
    """A channel's records in order of time."""

    times: np.ndarray  # (n,) microseconds since 1970, which never go back
    stamps: np.ndarray  # (n,) the times as logged, which differ only where a clock stepped back
    steps: np.ndarray  # (n,) NO_STEP where none was given
    values: np.ndarray  # (n, fields)

    def take(self, index: np.ndarray) -> Records:
        return Records(*(array[index] for array in self))


class _File(NamedTuple):
    attempt: int | None  # None for published records
    rows: np.ndarray  # (n, 2 + fields) as `read_file` gives them

    def keep_rows(self, kept: np.ndarray) -> _File:
        count = np.count_nonzero(kept)
        if kept[:count].all():  # resuming usually hides only a file's end, which needs no copy
            return _File(self.attempt, self.rows[:count])
        return _File(self.attempt, self.rows.compress(kept, axis=0))


def read_file(path: Path, n_fields: int) -> tuple[np.ndarray, int]:
    """Returns a file's intact records as rows of int64, and the number of damaged ones."""
    return parse_rows(disk.read(path), n_fields)


def parse_rows(data: bytes, n_fields: int) -> tuple[np.ndarray, int]:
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
    with suppress(*MALFORMED):
        marker = json.loads(disk.read(path))
        step, until = marker["step"], LATEST if marker["until"] is None else marker["until"]
        if all(type(number) is int and NO_STEP <= number < 2**63 for number in (step, until)):
            return int(path.stem), (step, until)
    raise DamagedError(f"{path} is damaged, so the steps that it hid will show.")


def _drop_rewound(logged: list[_File], run: Path) -> list[_File]:
    """Drops the records that a later attempt hid by resuming from an earlier step."""
    rewinds, kept = [], []
    for name in disk.listdir(run / "writers"):
        if name.endswith(".resume"):
            try:
                rewinds.append(read_rewind(run / "writers" / name))
            except DamagedError as error:
                warnings.warn(str(error), DamageWarning, 2)
    rewinds.sort()
    lowest: dict[int, int] = {}  # for each `until`, the lowest step that was resumed from
    for file in reversed(logged):
        while rewinds and rewinds[-1][0] > (file.attempt or 0):
            step, until = rewinds.pop()[1]
            lowest[until] = min(step, lowest.get(until, step))
        for until, step in sorted(lowest.items(), key=lambda item: item[1]):
            if (early := file.rows[:, 1] <= step).all():
                break
            file = file.keep_rows(early if until == LATEST else early | (file.rows[:, 0] > until))
        kept.append(file)
    return kept[::-1]


def _drop_redone(logged: list[_File]) -> list[_File]:
    """Drops the records whose step a later attempt logged again."""
    if logged[0].attempt == logged[-1].attempt:
        return logged
    steps = np.concatenate([file.rows[:, 1] for file in logged])
    if (steps[1:] > steps[:-1]).all():
        return logged
    sizes = [len(file.rows) for file in logged]
    ranks = np.unique([file.attempt or 0 for file in logged], return_inverse=True)[1]
    # A stable sort merges the files' sorted stretches in about linear time, and leaves each step's
    # latest attempt last.
    order = np.argsort(steps, kind="stable")
    steps = steps[order]
    same = np.concatenate([[False], steps[1:] == steps[:-1], [False]])  # as the record before
    same[: np.searchsorted(steps, NO_STEP, "right")] = False
    repeated = np.flatnonzero(same[:-1] | same[1:])
    places = order[repeated]
    attempts = np.repeat(ranks.astype(np.min_scalar_type(len(ranks))), sizes)[places]
    ends = np.flatnonzero(~same[1:][repeated])
    kept = np.ones(len(steps), bool)
    kept[places] = attempts == np.repeat(attempts[ends], np.diff(ends, prepend=-1))
    parts = np.split(kept, np.cumsum(sizes)[:-1])
    return [file.keep_rows(part) for file, part in zip(logged, parts, strict=True)]


def _drop_rated_since(logged: list[_File], published: dict[str, _File]) -> list[_File]:
    """Drops each rating logged in training that is outdated, or has the step of a tournament's.

    Time decides only where either has no step, since imported snapshots may share a time.
    """
    if stored_ratings.SOURCE in published:
        times, steps = published[stored_ratings.SOURCE].rows.T[:2]
        stepped = steps != NO_STEP

        def is_rated(at: np.ndarray, step: np.ndarray) -> np.ndarray:
            alike = np.isin(step, steps[stepped]) | np.isin(at, times[~stepped])
            return np.where(step == NO_STEP, np.isin(at, times), alike)

        logged = [file.keep_rows(~is_rated(*file.rows.T[:2])) for file in logged]
    if stored_ratings.OUTDATED in published:
        hidden = set(map(tuple, published[stored_ratings.OUTDATED].rows.tolist()))
        kept = ([tuple(row) not in hidden for row in f.rows.tolist()] for f in logged)
        logged = [f.keep_rows(np.array(mask, bool)) for f, mask in zip(logged, kept, strict=True)]
    return logged


def _hold_clock(files: list[_File]) -> np.ndarray:
    """Returns the records' times, holding the clock still wherever it stepped back.

    A file whose steps never fall is in the order of training, whatever its times say. So is an
    attempt that starts after the last step of the earlier ones.
    """
    parts, attempt = [], None
    earlier = reached = (EARLIEST, NO_STEP)  # the latest time and step: before this attempt; so far
    for file in files:
        times, steps = file.rows[:, 0], file.rows[:, 1]
        if file.attempt != attempt:
            attempt, earlier = file.attempt, reached
        if len(steps) and steps[0] != NO_STEP and (steps[1:] >= steps[:-1]).all():
            times = np.maximum.accumulate(times)
            if attempt is not None and steps[0] > earlier[1] > NO_STEP:
                times = np.maximum(times, earlier[0])
        if len(steps) and attempt is not None:
            reached = (max(reached[0], times.max()), max(reached[1], steps.max()))
        parts.append(times)
    return np.concatenate(parts)


def _is_imported(run: Path) -> bool:
    """Tells an import from a run in which `stats.replace` was given the source `jsonl`."""
    return any(run.glob(f"{layout.IMPORT_WRITER}.*"))


def _read_files(
    channel: Channel, sizes: Mapping[str, int] | None
) -> tuple[list[_File], dict[str, _File]]:
    """Reads a channel's files that hold any records: the logged, and the published by source.

    The logged are in order of attempt. An import's records are those of attempt 1.
    """
    logged, published, run = [], {}, channel.folder.parent.parent
    for name in disk.listdir(channel.folder) if sizes is None else sizes:
        if not name.endswith(".bin"):
            continue
        path, attempt = channel.folder / name, name.partition("-")[0]
        try:
            stored = disk.read(path)[: sizes[name] if sizes else None]
            rows, damaged = parse_rows(stored, len(channel.fields))
        except FileNotFoundError:  # published records that have just been withdrawn
            continue
        except IsADirectoryError:
            warnings.warn(f"Skipped {path}, which is a folder.", DamageWarning, 4)
            continue
        if damaged:
            warnings.warn(f"Skipped {damaged} damaged records in {path}.", DamageWarning, 4)
        if len(rows) and attempt.isdecimal():
            logged.append(_File(int(attempt), rows))
        elif len(rows) and name == layout.IMPORTED_RECORDS and _is_imported(run):
            logged.insert(0, _File(1, rows))
        elif len(rows):
            published[path.stem.removeprefix("published-")] = _File(None, rows)
    key = run.name, channel.name
    if substitute := (stored_ratings.substitutes.get() or {}).get(key):
        pack = make_layout(2).pack
        data = b"".join(pack(*row) for row in _values.check_rows(channel.name, substitute.rows))
        published[stored_ratings.SOURCE] = _File(None, np.frombuffer(data, "<i8").reshape(-1, 4))
        logged = logged if substitute.with_logged else []
    return sorted(logged, key=lambda file: file.attempt or 0), published


def find_last_step(channel: Channel, attempt: int) -> int:
    """Returns the highest step that the attempts before this one have left standing, or -1."""
    earlier = [file for file in _read_files(channel, None)[0] if (file.attempt or 0) < attempt]
    standing = _drop_rewound(earlier, channel.folder.parent.parent)
    return max((int(file.rows[:, 1].max(initial=-1)) for file in standing), default=-1)


def load(
    channel: Channel,
    *,
    superseded: bool = False,
    steady: bool = True,
    sizes: Mapping[str, int] | None = None,
) -> Records:
    """Reads all of a channel's files. Hidden records are left out, unless `superseded`.

    Unless `steady`, the records go by their times as logged, even where a clock stepped back.
    `sizes` names the files to read, and how many bytes of each.
    """
    logged, by_source = _read_files(channel, sizes)
    rating = stored_ratings.is_channel(channel.name, channel.folder)
    published = [f for s, f in by_source.items() if not (rating and s == stored_ratings.OUTDATED)]
    if not superseded and (logged if rating else published) and _basis.is_stale(channel.folder):
        logged, published = ([], published) if rating else (logged, [])
    if logged and not superseded:
        logged = _drop_redone(_drop_rewound(logged, channel.folder.parent.parent))
        if rating:
            logged = _drop_rated_since(logged, by_source)
    files = logged + published if superseded else published + logged
    empty = np.empty((0, 2 + len(channel.fields)), np.int64)
    rows = np.concatenate([empty, *(file.rows for file in files)])
    times = rows[:, 0]
    if (times[1:] < times[:-1]).any():
        times = _hold_clock(files) if steady else times
        order = np.argsort(times, kind="stable")
        rows, times = rows.take(order, axis=0), times[order]
    return Records(times, rows[:, 0], rows[:, 1], rows.view("<f8")[:, 2:])
