"""Joins a run's log files into channels, and those with what an earlier import stored."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from pathlib import Path

from ..._errors import TrackingError
from ..._support import disk
from ...stats import _channel
from ...stats._channel import NO_STEP
from .. import _jsonl, _metrics
from .._keys import Keys
from .._metrics import Metrics, Point
from .._running import Problem, out_of_room
from . import events, names, tables
from .finding import File, Group

_TABLES = {
    names.WANDB: tables.read_wandb,
    names.JSONL: tables.read_jsonl,
    names.CSV: tables.read_csv,
    names.TRAINER: tables.read_trainer_state,
}
_RECORD = _channel.layout(2)


class _Channels:
    """The channels of one kind of log. As in TensorBoard, going back hides the later steps."""

    def __init__(self) -> None:
        self.standing = defaultdict[str, list[Point]](list)
        self.hidden = defaultdict[str, list[Point]](list)

    def rewind(self, name: str, step: int) -> None:
        """Hides a channel's points from `step` on."""
        standing, gone = self.standing[name], []
        while standing and standing[-1].step >= step:
            gone.append(standing.pop())
        self.hidden[name] += gone[::-1]

    def extend(self, name: str, points: list[Point]) -> None:
        """Adds one file's points. Those that repeat a step without going back all stand."""
        before = math.inf
        for point in points:
            if NO_STEP < point.step < before:
                self.rewind(name, point.step)
            self.standing[name].append(point)
            before = before if point.step == NO_STEP else point.step

    def add_events(self, scalars: events.Scalars, earlier: set[str]) -> None:
        """Adds an event file. `earlier` are the channels that its writer's restarts may purge."""
        for name in earlier | set(scalars.points):
            points = scalars.points.get(name, [])
            for number, step in scalars.restarts:
                self.extend(name, [point for point in points if point.line < number])
                self.rewind(name, step)
                points = [point for point in points if point.line > number]
            self.extend(name, points)


class Logs:
    """What a run's log files hold.

    Attributes:
        found: The channels, and any params that a `metrics.jsonl` gives.
        faulty: The files that could not be read at all.
        remarks: How the files were read.
    """

    def __init__(self, files: list[File], problems: list[Problem]) -> None:
        self.found, self.problems = Metrics(Keys((), (), ())), problems
        self.faulty, self.remarks = list[Path](), list[str]()
        for kind in names.LOGS:
            if some := [file for file in files if file.kind == kind]:
                self._take(self._events(some) if kind == names.EVENTS else self._tables(some), some)
        if len(self.found.points) > _metrics.MAX_CHANNELS:
            raise TrackingError(f"its logs have over {_metrics.MAX_CHANNELS:,} channels")
        every = (*self.found.points.values(), *self.found.superseded.values())
        dates = (point.at for points in every for point in points if point.at >= _metrics._ELAPSED)
        self.found.first = min(dates, default=None)

    def _fault(self, file: File, error: Exception) -> None:
        if out_of_room(error):
            raise error
        torn = "it is half written or damaged: " if isinstance(error, json.JSONDecodeError) else ""
        said = str(error) if isinstance(error, ValueError | OSError) else f"{error!r:.200}"
        self.problems.append(Problem(file.path, torn + tables.advised(said)))
        self.faulty.append(file.path)

    def _events(self, files: list[File]) -> _Channels:
        read, channels = [], _Channels()
        for file in files:
            try:
                scalars = events.read(file)
            except Exception as error:  # TensorBoard and protobuf have kinds of their own
                self._fault(file, error)
                continue
            if scalars.unread:
                reason = f"its last {scalars.unread:,} bytes are half written or damaged"
                self.problems.append(Problem(file.path, f"{reason}; the rest was read"))
            firsts = [points[0].at for points in scalars.points.values()]
            read.append((min(firsts, default=math.inf), file.prefix, scalars))
        by_writer = defaultdict[str, set[str]](set)
        for first, prefix, scalars in sorted(read, key=lambda entry: entry[0]):
            if first < math.inf:  # a restart that has logged nothing yet hides nothing
                channels.add_events(scalars, by_writer[prefix])
                by_writer[prefix].update(scalars.points)
        self.found.timed |= any(by_writer.values())
        return channels

    def _tables(self, files: list[File]) -> _Channels:
        read, channels = [], _Channels()
        for file in files:
            try:
                found = _TABLES[file.kind](file.path)
            except (ValueError, OSError, RecursionError) as error:
                self._fault(file, error)
                continue
            self.problems += [Problem(file.path, tables.advised(p)) for p in found.problems]
            read.append(found)
        if files[0].kind == names.TRAINER:  # each has the whole history up to its step
            read = sorted(
                read, key=lambda found: max(map(_last_step, found.points.values()), default=0)
            )[-1:]
        for found in read:
            for name, points in found.points.items():
                channels.hidden[name] += found.superseded.get(name, [])
                if files[0].kind == names.JSONL and name not in channels.standing:
                    channels.standing[name] = points  # its own reader has dealt with resuming
                else:
                    channels.extend(name, points)
            self.found.params |= found.params
            self.found.timed |= found.timed
        if read and read[-1].points:
            self.remarks.append(f"{files[0].path.name}: {read[-1].summary()}")
        return channels

    def _take(self, channels: _Channels, files: list[File]) -> None:
        """Adds one kind of log. To a channel that another kind has, it adds only earlier steps."""
        points, path = self.found.points, files[-1].path
        for name, standing in channels.standing.items():
            if not 0 < len(name) <= _channel.MAX_NAME:
                reason = f"the name {name!r:.60} is empty or too long, and was left out"
                self.problems.append(Problem(path, reason))
            elif name not in points:
                points[name], self.found.superseded[name] = standing, channels.hidden[name]
            elif points[name]:
                first = points[name][0].step
                points[name] = [p for p in standing if NO_STEP < p.step < first] + points[name]
        hidden = sum(map(len, channels.hidden.values()))
        if hidden > (kept := sum(map(len, channels.standing.values()))):
            reason = (
                f"going back to an earlier step is read as a restart, which hides {hidden:,} of "
                f"{hidden + kept:,} values; if these are separate runs, give each its own folder"
            )
            self.problems.append(Problem(path, reason))
        elif hidden and files[0].kind != names.JSONL:
            self.remarks.append(f"superseded values: {hidden:,}")


def _last_step(points: list[Point]) -> int:
    return max(point.step for point in points)


def files_of(group: Group) -> list[File]:
    """Returns a run's logs in order. Of the many `trainer_state.json`, only the last few count."""
    logs = sorted(group.of(*names.LOGS), key=lambda file: names.natural(file.path))
    outdated = [file for file in logs if file.kind == names.TRAINER and file.step_folder][:-2]
    return [file for file in logs if file not in outdated]


def _stored(folder: Path, file: str) -> list[Point]:
    data = disk.read(folder / file) if (folder / file).exists() else b""
    rows = _RECORD.iter_unpack(data[: len(data) - len(data) % _RECORD.size])
    return [Point(0, at, step, value) for at, step, value, _ in rows]


def _lost(earlier: list[Point], now: Counter[tuple[int, str]]) -> list[Point]:
    """Returns the earlier points that `now` does not count, and takes the others out of it."""
    lost = []
    for point in earlier:
        now[key := (point.step, point.value.hex())] -= 1
        lost += [point] * (now[key] < 0)
    return lost


def compare_starts(run: Path, found: Metrics) -> tuple[list[str], list[str]]:
    """Returns the channels whose logs still start as a run's do, and those that start again."""
    same, again = [], []
    for name, folder in _jsonl.locate_channels(run).items():
        new, old = found.points.get(name), _stored(folder, _jsonl._STANDING) if folder else []
        if new and old and new[0].step <= old[0].step <= new[-1].step:
            if any((p.step, p.value.hex()) == (old[0].step, old[0].value.hex()) for p in new):
                same.append(name)
            elif old[0].step != NO_STEP:
                again.append(name)
        elif new and old and new[-1].step < old[0].step:  # it has not yet got so far
            again.append(name)
    return same, again


def keep_earlier(run: Path, found: Metrics, start: int) -> bool:
    """Adds to `found` what `run` has from files since removed or rewritten. Tells if they differ.

    Such a point stands if it comes before the logs' first step, or after their last time.
    """
    homes, differ = _jsonl.locate_channels(run, found.points), False
    unmatched = {name for name in found.points if homes[name]}
    for name, folder in homes.items():
        standing = _stored(folder, _jsonl._STANDING) if folder else []
        hidden = _stored(folder, _jsonl._SUPERSEDED) if folder else []
        if not (standing or hidden):
            continue
        unmatched.discard(name)
        new, gone = found.points.get(name, []), found.superseded.get(name, [])
        now = Counter((point.step, point.value.hex()) for point in (*new, *gone))
        first = min((point.step for point in new), default=math.inf)
        last = max((p.at if p.at >= _metrics._ELAPSED else math.inf for p in new), default=0)
        lost = _lost(standing, now)
        later = [point for point in lost if point.step >= first and point.at > last]
        replaced = [point for point in lost if point.step >= first and point.at <= last]
        kept = [p for p in new if p.step < later[0].step] if later else new
        found.points[name] = [point for point in lost if point.step < first] + kept + later
        # A killed import may have left a point in both files.
        twice = set(lost)
        extra = [point for point in _lost(hidden, now) if point not in twice]
        found.superseded[name] = sorted(
            [*extra, *replaced, *gone, *new[len(kept) :]], key=lambda point: point[1:3]
        )
        for before, after in ((standing, found.points), (hidden, found.superseded)):
            differ |= _metrics.packed(before, start) != _metrics.packed(after[name], start)
    return differ or bool(unmatched)
