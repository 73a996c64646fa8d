"""Joins a run's log files into channels, and those with what an earlier import stored."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...._errors import TrackingError
from ...._support import disk
from ....stats import _channel
from ....stats._channel import NO_STEP
from ... import _jsonl
from ..._log_readers import csv_logs, events, metrics
from ..._log_readers.keys import Keys
from ..._log_readers.metrics import Metrics, Point
from ..._reports import Problem, out_of_room
from . import names
from .finding import File, Group

_RECORD = _channel.layout(2)


class _Channels:
    """The channels of one kind of log. As in TensorBoard, going back hides the later steps."""

    def __init__(self) -> None:
        self.standing = defaultdict[str, list[Point]](list)
        self.hidden = defaultdict[str, list[Point]](list)
        self.doubled = set[str]()  # those to which two writers at once gave other values at a step
        self._until = dict[str, int]()  # when each one's writers so far were last heard of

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

    def _replay(self, name: str, scalars: events.Scalars) -> None:
        points = scalars.points.get(name, [])
        for number, step in scalars.restarts:
            self.extend(name, [point for point in points if point.line < number])
            self.rewind(name, step)
            points = [point for point in points if point.line > number]
        self.extend(name, points)

    def add_events(self, scalars: events.Scalars, earlier: set[str]) -> None:
        """Adds an event file. `earlier` are the channels that its writer's restarts may purge.

        A writer that began while another was still logging is no restart of it.
        """
        times = [point.at for points in scalars.points.values() for point in points]
        first, last = min(times), max(times)
        for name in earlier | set(scalars.points):
            if first < self._until.get(name, 0):
                (own := _Channels())._replay(name, scalars)
                theirs = {point.step: point.value.hex() for point in self.standing[name]}
                if any(theirs.get(p.step) not in (None, p.value.hex()) for p in own.standing[name]):
                    self.doubled.add(name)
                both = self.standing[name] + own.standing[name]
                self.standing[name] = sorted(both, key=lambda point: point.step)
                self.hidden[name] += own.hidden[name]
            else:
                self._replay(name, scalars)
            if name in scalars.points:
                self._until[name] = max(last, self._until.get(name, 0))


class Logs:
    """What a run's log files hold.

    Attributes:
        found: The channels, and any params that the logs give.
        faulty: The files that could not be read at all.
        remarks: How the files were read.
        steps_from: The key of each table's steps, or `""` if it has none.
    """

    def __init__(
        self, files: list[File], problems: list[Problem], step_columns: Sequence[str] = ()
    ) -> None:
        self.found, self.problems, self.step_columns = (
            Metrics(Keys((), (), ())),
            problems,
            step_columns,
        )
        self.faulty, self.remarks, self.steps_from = list[Path](), list[str](), list[str]()
        for kind in names.LOGS:
            if some := [file for file in files if file.kind == kind]:
                self._take(self._events(some) if kind == names.EVENTS else self._tables(some), some)
        if len(self.found.points) > metrics.MAX_CHANNELS:
            raise TrackingError(f"its logs have over {metrics.MAX_CHANNELS:,} channels")
        every = (*self.found.points.values(), *self.found.superseded.values())
        dates = (point.at for points in every for point in points if point.at >= metrics._ELAPSED)
        self.found.first = min(dates, default=None)

    def _fault(self, file: File, error: Exception) -> None:
        if out_of_room(error):
            raise error
        torn = "it is half written or damaged: " if isinstance(error, json.JSONDecodeError) else ""
        said = str(error) if isinstance(error, ValueError | OSError) else f"{error!r:.200}"
        self.problems.append(Problem(file.path, torn + csv_logs.advised(said)))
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
            read.append((min(firsts, default=math.inf), file, scalars))
        read.sort(key=lambda entry: entry[0])
        prefixes = self._take_hparams({file: scalars for _, file, scalars in read})
        own = {tag for _, file, scalars in read if not file.prefix for tag in scalars.points}
        by_writer = defaultdict[str, set[str]](set)
        for first, file, scalars in read:
            if first < math.inf:  # a restart that has logged nothing yet hides nothing
                prefix, points = prefixes.get(file, file.prefix), {}
                for tag, some in scalars.points.items():
                    clashes = file in prefixes and tag in own  # a final `loss`, at step 0
                    points[events.name_channel("hparams" if clashes else prefix, tag)] = some
                channels.add_events(scalars._replace(points=points), by_writer[file.prefix])
                by_writer[file.prefix].update(points)
        if channels.doubled:
            reason = (
                f"it and another writer logged {min(channels.doubled)!r:.60} at the same time and "
                "steps, and the run has both values; if they are two runs, give each its own folder"
            )
            self.problems.append(Problem(read[-1][1].path, reason))
        self.found.timed |= any(by_writer.values())
        return channels

    def _take_hparams(self, read: dict[File, events.Scalars]) -> dict[File, str]:
        """Takes params from `add_hparams`, and returns its files, whose folders name no channel."""
        given = {file: s.hparams for file, s in read.items() if s.hparams is not None}
        calls = [file for file in given if file.prefix]
        if len({repr(given[file]) for file in calls}) > 1:
            reason = (
                "its hparams were not read, as the same writer added others too, so they are "
                "several trials'; give each trial a folder of its own"
            )
            self.problems.append(Problem(calls[0].path, reason))
            calls = []
        for file, params in given.items():
            twice = (file.path.parent / "hparams.yaml").exists()  # Lightning's, with its nesting
            self.found.params |= params if file in calls or not (file.prefix or twice) else {}
        return dict.fromkeys(calls, "")

    def _tables(self, files: list[File]) -> _Channels:
        read, channels = {}, _Channels()
        for file in files:
            try:
                read[file] = found = csv_logs.read(file, self.step_columns)
            except (ValueError, OSError, RecursionError) as error:
                self._fault(file, error)
                continue
            self.problems += [Problem(file.path, csv_logs.advised(p)) for p in found.problems]
            self.steps_from += found.keys.step or [""]
        if files[0].kind == names.TRAINER and read:  # each has the whole history up to its step
            ends = {f: max(map(_last_step, read[f].points.values()), default=0) for f in read}
            last = max(reversed(ends), key=ends.__getitem__)
            read = {last: read[last]}
        sources = defaultdict(set, {name: {""} for name in self.found.points})
        for file, found in read.items():
            for name in found.points:
                sources[name].add(file.path.stem)
        for file, found in read.items():
            for key, points in found.points.items():
                # `val.csv` is no restart of `train.csv`, nor a copy of the event files.
                shared = file.kind == names.NAMED and len(sources[key]) > 1
                name = f"{file.path.stem}/{key}" if shared else key
                channels.hidden[name] += found.superseded.get(key, [])
                if key in found.superseded and name not in channels.standing:
                    channels.standing[name] = points  # its own reader has dealt with resuming
                else:
                    channels.extend(name, points)
            self.found.params |= found.params
            self.found.timed |= found.timed
        latest = {file.path.name: found for file, found in read.items() if found.points}
        self.remarks += [f"{name}: {found.summary()}" for name, found in latest.items()][:3]
        return channels

    def match_old_steps(self, run: Path) -> dict[str, set[Point]]:
        """Returns what `run` has of these very values at other steps, by another key.

        They count as superseded until `forget`, so that `keep_earlier` does not keep them.
        """
        moved = {}
        for name, folder in _jsonl.locate_channels(run).items():
            hidden = self.found.superseded.get(name, [])
            now = [*self.found.points.get(name, []), *hidden]
            stored = _stored(folder, _jsonl._STANDING) if folder else []
            old = _lost(stored, Counter((point.step, point.value.hex()) for point in now))
            if old and Counter(p.value.hex() for p in stored) <= Counter(
                p.value.hex() for p in now
            ):
                moved[name] = set(old)
                hidden += old
        return moved

    def forget(self, moved: dict[str, set[Point]]) -> None:
        for name, old in moved.items():
            self.found.superseded[name] = [p for p in self.found.superseded[name] if p not in old]

    def _take(self, channels: _Channels, files: list[File]) -> None:
        """Adds one kind of log. To a channel that another kind has, it adds only earlier steps."""
        points, path, passed = self.found.points, files[-1].path, []
        for name, standing in channels.standing.items():
            if not 0 < len(name) <= _channel.MAX_NAME:
                reason = f"the name {name!r:.60} is empty or too long, and was left out"
                self.problems.append(Problem(path, reason))
            elif name not in points:
                points[name], self.found.superseded[name] = standing, channels.hidden[name]
            elif points[name]:
                first = points[name][0].step
                points[name] = [p for p in standing if NO_STEP < p.step < first] + points[name]
                if {p.step for p in standing} - {p.step for p in points[name]}:
                    passed.append(name)
        if passed:
            reason = (
                f"some steps of {passed[0]!r:.60} were not read, as another log has that channel"
            )
            self.problems.append(Problem(path, reason))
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


def _count_values(points: list[Point]) -> Counter[tuple[int, str]]:
    return Counter((point.step, point.value.hex()) for point in points)


def _starts_again(old: list[Point], old_hidden: list[Point], name: str, found: Metrics) -> bool:
    """Tells whether a channel's first records have been logged anew.

    With the same seed the very first may be equal. The last may have been half written.
    """
    new, head = found.points[name], old[: max(2, len(old) // 20)][: max(len(old) - 1, 1)]
    (first,) = _count_values(old[:1])
    if _count_values(found.superseded.get(name, []))[first] > _count_values(old_hidden)[first]:
        return True
    return bool(_count_values(head) - _count_values(new))


def compare_starts(run: Path, found: Metrics) -> tuple[list[str], list[str]]:
    """Returns the channels whose logs still start as a run's do, and those that start again.

    Only the longest can start again, since a short one may be an evaluation that was repeated.
    """
    stored = {
        name: (_stored(folder, _jsonl._STANDING), _stored(folder, _jsonl._SUPERSEDED))
        for name, folder in _jsonl.locate_channels(run).items()
        if folder and found.points.get(name)
    }
    longest, same, again = max((len(old) for old, _ in stored.values()), default=0), [], []
    for name, (old, hidden) in stored.items():
        if old and found.points[name][0].step <= old[0].step:
            if not _starts_again(old, hidden, name, found):
                same.append(name)
            elif old[0].step != NO_STEP and 2 * len(old) > longest:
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
        now = _count_values([*new, *gone])
        first = min((point.step for point in new), default=math.inf)
        last = max((p.at if p.at >= metrics._ELAPSED else math.inf for p in new), default=0)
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
            differ |= metrics.packed(before, start) != metrics.packed(after[name], start)
    return differ or bool(unmatched)
