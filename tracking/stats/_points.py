"""Reads a channel of any kind as one curve: all at once, or as it grows."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._store import layout
from .._support import disk
from . import _channel, _frames, _records
from ._channel import MEANS, NEED_BINS, NO_STEP, Channel
from ._records import Records
from ._resampling import Columns, bin_by_step, evaluate_records, is_empty, resample

_STRETCHED, _STRETCHES = (*NEED_BINS, "duty"), 200
_WEIGHTS = {**dict.fromkeys(MEANS, 1), "maxrate": 0}  # the field that a ratio is divided by
_OPEN = 16  # the last points of a growing curve, which a slower writer may still add to


def _drop_empty(kind: str, records: Records) -> Records:
    return records.take(~empty) if (empty := is_empty(kind, records.values)).any() else records


def _size_stretches(kind: str, count: int) -> int:
    """Returns the records in a stretch. A rate of very few would jump with each writer's turn."""
    return max(-(-count // _STRETCHES), min(count // 10, 20), 2 if kind == "std" else 1)


def _number_stretches(kind: str, times: np.ndarray, size: int) -> np.ndarray:
    """Groups records by their count, so that each group has a value of a kind that needs many."""
    numbers = np.minimum(np.arange(len(times)) // size, max(len(times) // size - 1, 0))
    if kind == "std":
        return numbers
    # Records of one instant stay together, since a rate needs time to pass.
    return np.maximum.accumulate(numbers * (np.diff(times, prepend=times[:1]) > 0))


def _needs_joining(kind: str, steps: np.ndarray) -> bool:
    """Tells whether records share steps, or make a total that has to run in order of step."""
    may_repeat = not (steps[1:] > steps[:-1]).all() and NO_STEP not in steps
    return may_repeat and (kind == "cumsum" or len(np.unique(steps)) < len(steps))


def _make_points(
    channel: Channel, records: Records, field: str | None, groups: np.ndarray | None, since: int = 0
) -> Columns:
    """Returns a point for each record, or for each number in `groups`.

    The records' times count from the run's creation, and `since` is that of the record before them.
    """
    times, steps = records.times, records.steps
    if groups is None:
        columns = evaluate_records(channel.kind, records.values)
    else:
        bins = bin_by_step(times - since, groups, 1)
        columns = resample(channel.kind, records.values, bins)
        if channel.kind not in _STRETCHED:
            # A bin passes over a NaN that the channel recovers from, which a curve must show.
            each = evaluate_records(channel.kind, records.values)
            broken = {key: bins.sum(np.isnan(values)) for key, values in each.items()}
            columns = {key: np.where(broken[key], np.nan, columns[key]) for key in columns}
        times, steps = times[bins.last], steps[bins.last]
        if channel.kind == "cumsum":  # a total is reached only once all its parts are logged
            times = np.maximum.accumulate(times)
    middle = list(columns)[len(columns) // 2]
    key = _frames.find_field(
        channel, columns, field or _frames.MAIN_FIELD.get(channel.kind, middle)
    )
    found = {"time": times / 1e6, "step": np.where(steps == NO_STEP, np.nan, steps)}
    found |= {"value": columns[key]} | ({"stderr": columns["σ"]} if key == "μ" else {})
    if channel.kind in _WEIGHTS:
        weights = records.values[:, _WEIGHTS[channel.kind]]
        if not 0 < (weights := weights.copy()).min(initial=1) <= weights.max(initial=1) < np.inf:
            weights = np.where((weights > 0) & (weights < np.inf), weights, 1)
        found["weight"] = weights if groups is None else bins.sum(weights)
    return found


def read_points(channel: Channel, field: str | None, by: str) -> Columns:
    _frames.check_axis(by)
    if channel.kind == "line":
        xs, ys = _frames.read_column(channel, field, None, "time")
        return {"time": np.full(len(ys), np.nan), "step": xs.to_numpy(), "value": ys}
    records = _drop_empty(channel.kind, _records.load(channel))
    records, groups = records._replace(times=_frames.measure_ages(channel, records)), None
    if channel.kind in _STRETCHED:
        size = _size_stretches(channel.kind, len(records.times))
        groups = _number_stretches(channel.kind, records.times, size)
    elif by == "step" and _needs_joining(channel.kind, records.steps):
        groups = records.steps
    return _make_points(channel, records, field, groups)


class Growth(NamedTuple):
    """What a curve has gained since it was last read."""

    is_afresh: bool  # whether all the points that were given before are void
    settled: Columns  # points to add after the settled ones that were given before
    open: Columns  # the points after those, in place of the open ones that were given before


class Follower:
    """Reads a growing channel at a cost in proportion to its new records.

    It holds only the records of its open points. Whatever would change a settled point, such as a
    resumption from an earlier step, makes it read the channel afresh. Points are in order of step
    if every record has one, and a rate's stretches are laid out again each time that they double.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sizes: dict[str, int] = {}  # of the writers' files, as far as they have been read
        self._rest: object = None  # a stamp of all else that decides the points

    def _stamp_files(self) -> tuple[dict[str, int], object]:
        run, sizes = self._folder.parent.parent, {}
        rest: list[object] = [n for n in disk.listdir(run / "writers") if n.endswith(".resume")]
        rest.append(os.stat(run / layout.INFO).st_ctime_ns)  # ratings depend on params
        for name in disk.listdir(self._folder):
            with suppress(FileNotFoundError):
                about = os.stat(f"{self._folder}/{name}")
                sizes[name] = about.st_size
                rest.append((name, about.st_ino, name[0].isdecimal() or about.st_ctime_ns))
        return sizes, rest

    def _start_afresh(self, sizes: dict[str, int]) -> Records:
        channel = self._channel = _channel.read(self._folder)
        records = _drop_empty(channel.kind, _records.load(channel, sizes=sizes))
        ages = _frames.measure_ages(channel, records)
        self._created = int(records.times[0] - ages[0]) if len(ages) else None
        self._by_step = channel.kind not in _STRETCHED and NO_STEP not in records.steps
        self._size, self._room = _size_stretches(channel.kind, len(ages)), len(ages)
        self._since, self._total, self._settled_step = 0, 0.0, NO_STEP
        sources = {name.partition("-")[0] for name in sizes if name.endswith(".bin")}
        # A record hides those of its step that earlier attempts logged.
        self._hidden_step = records.steps.max(initial=NO_STEP) if len(sources) > 1 else NO_STEP
        self._attempt = max(filter(str.isdecimal, sources), key=int, default="")
        return records._replace(times=ages)

    def _read_appended(self, sizes: dict[str, int]) -> Records | None:
        """Returns the open records and the new ones, or None if those do not simply follow on."""
        channel, parts = self._channel, []
        width = _channel.make_layout(len(channel.fields)).size
        for name, size in sizes.items():
            if size != self._sizes[name]:
                if size < self._sizes[name] or not name.startswith(f"{self._attempt}-"):
                    return None
                with open(self._folder / name, "rb") as file:
                    start = file.seek(self._sizes[name] // width * width)
                    rows, damaged = _records.parse_rows(
                        file.read(size - start), len(channel.fields)
                    )
                if damaged or (np.diff(rows[:, 0]) < 0).any():
                    return None
                parts.append(rows)
        if self._created is None:
            return None
        rows = np.concatenate(parts)
        new = Records(rows[:, 0] - self._created, rows[:, 0], rows[:, 1], rows.view("<f8")[:, 2:])
        stepped = new.steps[new.steps != NO_STEP]
        if (stepped <= max(self._hidden_step, self._settled_step)).any():
            return None
        if len(stepped) < len(rows) if self._by_step else (new.times < self._since).any():
            return None
        new = _drop_empty(channel.kind, new)
        self._room -= len(new.times)
        if channel.kind in _STRETCHED and self._room < 0:
            return None
        both = Records(*map(np.concatenate, zip(self._open, new, strict=True)))
        return both.take(np.argsort(both.times, kind="stable"))

    def _settle_points(self, records: Records) -> tuple[Columns, Columns]:
        """Returns the records' settled points and their open ones, whose records it keeps."""
        kind, groups, count = self._channel.kind, None, len(records.times)
        if kind in _STRETCHED:
            groups = _number_stretches(kind, records.times, self._size)
        elif self._by_step and not (records.steps[1:] > records.steps[:-1]).all():
            groups = records.steps
        points = _make_points(self._channel, records, None, groups, self._since)
        if kind == "cumsum":
            points["value"] += self._total
        settled = max(len(points["value"]) - _OPEN, 0)
        parts = (slice(settled), slice(settled, None))
        if groups is None or not count:
            closed, self._open = (Records(*(a[part] for a in records)) for part in parts)
            self._open = Records(*map(np.copy, self._open))  # so that the rest can be freed
        else:
            is_open = groups >= np.unique(groups)[settled]
            closed, self._open = records.take(~is_open), records.take(is_open)
        if settled:
            self._since = int(closed.times[-1])
            if self._by_step:
                self._settled_step = closed.steps.max()
            if kind == "cumsum":
                self._total += np.nansum(closed.values)
        first, second = ({key: column[part] for key, column in points.items()} for part in parts)
        return first, second

    def read(self) -> Growth | None:
        """Returns what the curve has gained, or None if its files are as they were."""
        sizes, rest = self._stamp_files()
        if (sizes, rest) == (self._sizes, self._rest):
            return None
        was_same, self._rest = rest == self._rest, None  # so that after an error it starts afresh
        appended = self._read_appended(sizes) if was_same else None
        records = self._start_afresh(sizes) if appended is None else appended
        if self._channel.kind == "line":
            whole = read_points(self._channel, None, "step")
            points = whole, {key: column[:0] for key, column in whole.items()}
        else:
            points = self._settle_points(records)
        self._sizes, self._rest = sizes, rest
        return Growth(appended is None, *points)
