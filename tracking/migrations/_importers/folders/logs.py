"""Joins a run's log files into channels."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from ...._errors import TrackingError
from ....stats import _channel
from ....stats._channel import NO_STEP
from ..._log_readers import FORMATS, JSONL, NAMED, TRACKED, TRAINER, events, metrics
from ..._log_readers.keys import Keys, Options
from ..._log_readers.metrics import Metrics, Point
from ..._log_readers.tracked import History
from ..._reports import Problem, raise_if_out_of_room
from . import configs, names, series
from .finding import File, Group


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
    """What a run's log files hold: in `found`, their channels and any params that they give.

    `offsets` has what earlier imports added to the steps of each start of a tracker's run.
    """

    def __init__(
        self,
        files: list[File],
        problems: list[Problem],
        options: Options,
        kinds: Sequence[str],
        offsets: dict[str, int],
    ) -> None:
        self.found, self.problems, self.options = Metrics(Keys((), (), ())), problems, options
        self.faulty = list[Path]()  # the files that could not be read at all
        self.remarks = list[str]()  # on how the files were read
        self.steps_from = list[str]()  # the key of each table's steps, or "" if it has none
        self.dates = list[int]()  # the first in each table, which may be that of a config line
        self.history: History | None = None  # of a tracker's run, if it was read
        self.offsets = dict(offsets)
        for kind in kinds:
            some = [file for file in files if file.kind == kind]
            if some and kind == TRACKED:
                self._add_kind(self._read_tracked(some[0]), some)
            elif some:
                read = FORMATS[kind].read
                channels = self._join_tables(some, read) if read else self._join_events(some)
                self._add_kind(channels, some)
        if len(self.found.points) > metrics.MAX_CHANNELS:
            raise TrackingError(f"its logs have over {metrics.MAX_CHANNELS:,} channels")
        every = (*self.found.points.values(), *self.found.superseded.values())
        dates = (point.at for points in every for point in points if point.at >= metrics.ELAPSED)
        self.found.first = min(dates, default=None)

    def _add_fault(self, file: File, error: Exception) -> None:
        raise_if_out_of_room(error)
        torn = "it is half written or damaged: " if isinstance(error, json.JSONDecodeError) else ""
        said = str(error) if isinstance(error, ValueError | OSError) else f"{error!r:.200}"
        self.problems.append(Problem(file.path, torn + said))
        self.faulty.append(file.path)

    def _read_tracked(self, file: File) -> _Channels:
        assert file.tracked
        channels = _Channels()
        try:
            self.history = history = file.tracked.read(self.offsets)
        except Exception as error:  # protobuf has kinds of its own
            self._add_fault(file, error)
            return channels
        found = history.found
        channels.standing |= found.points
        channels.hidden |= found.superseded
        self.problems += [Problem(file.path, problem) for problem in history.list_problems()]
        found.params, _ = configs.keep_storable(found.params, file.path, self.problems)
        self.found.timed |= any(point.at for points in found.points.values() for point in points)
        self.remarks += history.remarks
        return channels

    def _join_events(self, files: list[File]) -> _Channels:
        read, channels = [], _Channels()
        for file in files:
            try:
                scalars = events.read(file.path)
            except Exception as error:  # TensorBoard and protobuf have kinds of their own
                self._add_fault(file, error)
                continue
            if scalars.unread:
                reason = f"its last {scalars.unread:,} bytes are half written or damaged"
                self.problems.append(Problem(file.path, f"{reason}; the rest was read"))
            if scalars.undated is not None:
                reason = f"the time {scalars.undated!r} is not a date, and was left out"
                self.problems.append(Problem(file.path, reason))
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

    def _join_tables(
        self, files: list[File], reader: Callable[[Path, Options], Metrics]
    ) -> _Channels:
        read, channels = {}, _Channels()
        for file in files:
            try:
                read[file] = found = reader(file.path, self.options)
            except (ValueError, OSError, RecursionError) as error:
                self._add_fault(file, error)
                continue
            self.problems += [Problem(file.path, p) for p in found.problems]
            self.steps_from += found.keys.step or [""]
        if files[0].kind == TRAINER and read:  # each has the whole history up to its step
            steps = {f: [p.step for some in read[f].points.values() for p in some] for f in read}
            last = max(reversed(read), key=lambda file: max(steps[file], default=0))
            read = {last: read[last]}
        sources = defaultdict(set, {name: {""} for name in self.found.points})
        for file, found in read.items():
            for name in found.points:
                sources[name].add(file.path.stem)
        for file, found in read.items():
            for key, points in found.points.items():
                # `val.csv` is no restart of `train.csv`, nor a copy of the event files.
                shared = file.kind == NAMED and len(sources[key]) > 1
                name = f"{file.path.stem}/{key}" if shared else key
                channels.hidden[name] += found.superseded.get(key, [])
                is_settled = file.kind == JSONL or key in found.superseded
                if is_settled and name not in channels.standing:
                    channels.standing[name] = points  # its own reader has dealt with resuming
                else:
                    channels.extend(name, points)
            self.found.params |= found.params
            self.found.timed |= found.timed
            self.found.extent |= found.extent if file.kind == JSONL else {}
            self.dates += filter(None, [found.first])
        latest = {file.path.name: found for file, found in read.items() if found.points}
        self.remarks += [f"{name}: {found.describe()}" for name, found in latest.items()][:3]
        return channels

    def _add_kind(self, channels: _Channels, files: list[File]) -> None:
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
        for name in passed[:1]:
            reason = f"some steps of {name!r:.60} were not read, as another log has that channel"
            self.problems.append(Problem(path, reason))
        if [file.kind for file in files] == [JSONL]:  # its reader has said what it hides
            return
        hidden = sum(map(len, channels.hidden.values()))
        if hidden > (kept := sum(map(len, channels.standing.values()))):
            reason = (
                f"going back to an earlier step is read as a restart, which hides {hidden:,} of "
                f"{hidden + kept:,} values; if these are separate runs, give each its own folder"
            )
            self.problems.append(Problem(path, reason))
        elif hidden and files[0].kind != JSONL:
            self.remarks.append(f"superseded values: {hidden:,}")


def stamp_log(file: File) -> list[int]:
    return file.tracked.stamp() if file.tracked else series.stamp_file(file.path)


def list_files(group: Group) -> list[File]:
    """Returns a run's logs in order. Of the many `trainer_state.json`, only the last few count."""
    logs = sorted(group.list_files(*names.LOGS), key=lambda file: names.make_sort_key(file.path))
    outdated = [file for file in logs if file.kind == TRAINER and file.step_folder][:-2]
    return [file for file in logs if file not in outdated]
