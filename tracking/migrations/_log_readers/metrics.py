"""Turns lines of metrics into params and channels. It knows nothing of files or runs."""

from __future__ import annotations

import datetime
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._errors import TrackingError
from ..._store import codec
from ..._store.secrets import redaction
from ...stats import _channel
from ...stats._channel import NO_STEP
from .keys import (
    STANDARD,
    VALIDATION,
    Entry,
    Keys,
    is_blank,
    is_config,
    parse_step,
    parse_time,
    parse_word,
)

MAX_CHANNELS = 10_000
_MAX_PROBLEMS = 20  # that are spelt out, about a file's lines and again about its keys
ELAPSED = 10**14  # microseconds: a time under three years counts from the start, not from 1970
_WRAPPERS = ("metrics", "config", "params")


class Point(NamedTuple):
    line: int
    at: int  # microseconds, since 1970 or elapsed
    step: int
    value: float


@dataclass
class Metrics:
    keys: Keys
    params: dict[str, Any] = field(default_factory=dict)
    first: int | None = None  # the first date given, in microseconds
    timed: bool = False
    points: dict[str, list[Point]] = field(default_factory=dict)
    superseded: dict[str, list[Point]] = field(default_factory=dict)  # by resuming
    resumed: list[int] = field(default_factory=list)  # the lines on which training resumed
    problems: list[str] = field(default_factory=list)
    extent: dict[str, Any] = field(default_factory=dict)  # of JSON Lines: which lines were read

    def count_points(self) -> int:
        return sum(map(len, (*self.points.values(), *self.superseded.values())))

    def describe(self) -> str:
        step, time, kind = (" and ".join(f"{key!r:.40}" for key in keys) for keys in self.keys[:3])
        parts = [
            f"steps from {step}" if step else "no steps" if time else "steps by counting lines",
            f"times from {time}" if time else "no times, so read it by step",
            *([f"types from {kind}"] if kind else []),
            *([f"names from {self.keys.name!r:.40}"] if self.keys.name else []),
        ]
        if self.resumed:
            more = f" and {len(self.resumed) - 1:,} more" if len(self.resumed) > 1 else ""
            parts.append(f"resumed on line {self.resumed[0]}{more}")
        if hidden := sum(map(len, self.superseded.values())):
            parts.append(f"superseded values: {hidden:,}")
        return "; ".join(parts)


def _pop_first(entry: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Pops the first of `keys` that `entry` has. A missing, empty or NaN value gives None."""
    value = next((entry.pop(key) for key in keys if key in entry), None)
    return None if is_blank(value) else value


def _flatten(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested values under names such as `grad/norm`, less any outer key in _WRAPPERS."""
    for key, value in entry.items():
        if isinstance(value, dict) and len(prefix) + len(key) < _channel.MAX_NAME:
            yield from _flatten(value, "" if not prefix and key in _WRAPPERS else f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def name_channel(kinds: tuple[str, ...], key: str) -> str:
    """Returns the channel for a key on a line of some types, such as `val/loss` for `loss`.

    A type is left out if the key names it already, as `val_loss` does.
    """
    if not kinds:
        return key
    words = set(re.split(r"[/_.-]", key))
    if not words.isdisjoint(VALIDATION):
        words |= VALIDATION
    return "/".join([*(kind for kind in kinds if kind not in words), key])


def _cap_problems(problems: list[str]) -> list[str]:
    more = len(problems) - _MAX_PROBLEMS
    return problems[:_MAX_PROBLEMS] + [f"there are {more:,} more such problems"] * (more > 0)


class _Reader:
    """Gathers lines into `found`. A line with no timestamp keeps the last one seen."""

    def __init__(self, keys: Keys, zone: datetime.tzinfo, resumes: bool) -> None:
        self.keys, self.zone, self.resumes, self.found = keys, zone, resumes, Metrics(keys)
        self.at = 0
        self.step = NO_STEP
        self.earlier_attempts = 0  # the microseconds that they took, if times are elapsed ones
        self.counted: Counter[tuple[str, ...]] = Counter()
        self.training: set[str] = set()  # the channels of training lines
        self.unusable: dict[str, int] = {}

    def _set_time(self, given: Any, number: int, went_back: bool) -> None:
        if (at := parse_time(given, self.zone)) is None:
            raise TrackingError(
                f"the timestamp {given!r:.40} on line {number} is neither Unix time nor ISO 8601; "
                "write it as 2024-05-01T10:00:30, or give `migrate jsonl` another --time-key"
            )
        if at < ELAPSED:
            if self.resumes and went_back and at + self.earlier_attempts < self.at < ELAPSED:
                self.earlier_attempts = self.at - at
            at += self.earlier_attempts
        elif self.found.first is None:
            self.found.first = at
        self.at, self.found.timed = at, True

    def _take_step(self, entry: dict[str, Any], kinds: tuple[str, ...], number: int) -> int:
        if not (self.keys.step or self.keys.time):
            self.counted[kinds] += 1
            return self.counted[kinds]
        given = _pop_first(entry, self.keys.step)
        if given is None and not self.keys.time:  # with neither, a channel would be one point
            return max(self.step, 0)
        if (step := parse_step(given)) is None and given is not None:
            problem = f"line {number} keeps its values, but not its step {given!r:.40}"
            self.found.problems.append(problem)
        return NO_STEP if step is None else step

    def _add_config(self, entry: dict[str, Any], number: int) -> None:
        for key in ("type", *self.keys.type):
            if parse_word(entry.get(key)) == "config":
                del entry[key]
        # A key that is called `time` may be a param here, though it is a date on other lines.
        dated = {key for key in self.keys.time if parse_time(entry.get(key), self.zone) is not None}
        clocks = tuple(key for key in self.keys.time if key in STANDARD.time or key in dated)
        if (given := _pop_first(entry, clocks)) is not None:
            self._set_time(given, number, False)
        for key in _WRAPPERS:
            entry |= entry.pop(key) if isinstance(entry.get(key), dict) else {}
        entry.pop("step", None)
        for key, value in entry.items():
            try:
                codec.dumps({"params": {key: value}}, "it", max_bytes=redaction.MAX_BYTES)
                self.found.params[key] = value
            except TrackingError as error:
                self.found.problems.append(f"line {number} loses the param {key!r:.60}: {error}")

    def add_line(self, entry: dict[str, Any], number: int) -> None:
        if is_config(entry, self.keys.type):
            self._add_config(entry, number)
            return
        words = (parse_word(entry.pop(key, None)) for key in self.keys.type)
        kinds = tuple(dict.fromkeys(word for word in words if word not in ("", "train")))
        metric = {}  # in a log with one value to a line
        if self.keys.name and self.keys.value and not is_blank(entry.get(self.keys.name)):
            metric[entry.pop(self.keys.name).strip()] = entry.pop(self.keys.value, None)
        step = self._take_step(entry, (*kinds, *metric), number)
        if (given := _pop_first(entry, self.keys.time)) is not None:
            self._set_time(given, number, NO_STEP < step < self.step)
        self.step = self.step if step == NO_STEP else step
        values, points = dict(_flatten(entry | metric)), self.found.points
        for key, value in values.items():
            try:
                name, x = name_channel(kinds, key), float(value)
                name = f"{name} (unprefixed)" if name != key and name in values else name
                _channel.check_name(name)
            except (ValueError, TypeError, OverflowError):
                self.unusable.setdefault(key, number)
                continue
            points.setdefault(name, []).append(Point(number, self.at, step, x))
            if not kinds:
                self.training.add(name)
        if len(points) > MAX_CHANNELS:
            raise TrackingError(
                f"by line {number} it has over {MAX_CHANNELS:,} channels, which is the limit; "
                "remove the keys that are not metrics, or give `migrate jsonl` another --type-key"
            )


def _find_falls(points: list[Point]) -> list[Point]:
    """Returns the points whose step is lower than the one before."""
    stepped = [point for point in points if point.step != NO_STEP]
    return [b for a, b in itertools.pairwise(stepped) if b.step < a.step]


def _split_superseded(points: list[Point], resumes: list[Point], since: int) -> list[list[Point]]:
    """Returns one channel's standing points, and those that resuming has superseded.

    As in a live run, a later attempt hides the steps that it logs again, and all after the step
    that it resumed from. `resumes` reach back only to line `since`, where their channel began.
    """
    standing: list[Point] = []
    hidden: list[Point] = []
    starts = sorted({point.line for point in (*resumes, *_find_falls(points))})
    pending, floor = list(resumes), math.inf
    redone: set[int] = set()
    attempt: set[int] = set()
    for point in reversed(points):
        while starts and starts[-1] > point.line:
            starts.pop()
            redone |= attempt
            attempt = set()
        while pending and pending[-1].line > point.line:
            floor = min(floor, pending.pop().step)
        gone = point.step in redone or (point.step > floor and point.line >= since)
        (hidden if gone else standing).append(point)
        if not gone and point.step != NO_STEP:
            attempt.add(point.step)
    return [standing[::-1], hidden[::-1]]


def _set_aside_abandoned(found: Metrics, training: set[str]) -> None:
    """Moves the points of abandoned attempts to `found.superseded`.

    Training has resumed where its longest channel goes back to an earlier step. Other channels may
    go back by themselves, as late evaluations do, and then hide only their own repeated steps.
    """

    def weight(name: str) -> tuple[bool, int]:
        count = sum(point.step != NO_STEP for point in found.points[name])
        return name in training and count > 1, count

    longest = found.points[leader := max(found.points, key=weight)]
    resumes = _find_falls(longest)
    found.resumed = [point.line for point in resumes]
    since = longest[0].line
    for name, points in found.points.items():
        found.points[name], found.superseded[name] = _split_superseded(points, resumes, since)
    if (hidden := len(found.superseded[leader])) > len(found.points[leader]):
        found.problems.append(
            f"going back on line {found.resumed[0]} is read as resuming, which hides {hidden:,} of "
            f"the {len(longest):,} values of {leader!r:.60}; to keep them all, import it again "
            "with `migrate jsonl --afresh --no-resumes`"
        )


def read(
    entries: Iterable[Entry], keys: Keys, zone: datetime.tzinfo, *, resumes: bool = True
) -> Metrics:
    """Reads lines by the keys that `choose_keys` gave. It uses up the lines' objects.

    Timestamps that give no zone are in `zone`. Unless `resumes`, no point is superseded.
    """
    reader = _Reader(keys, zone, resumes)
    found = reader.found
    for number, entry in entries:
        if isinstance(entry, dict):
            reader.add_line(entry, number)
        else:
            found.problems.append(f"line {number} {entry}, and was left out")
    unusable = [
        f"{key!r:.60} is no number, first on line {number}, and was left out"
        for key, number in reader.unusable.items()
    ]
    found.problems = _cap_problems(found.problems) + _cap_problems(unusable)
    if resumes and found.points:
        _set_aside_abandoned(found, reader.training)
    return found


def read_params(entries: Iterable[Entry], type_keys: tuple[str, ...]) -> dict[str, Any]:
    """Returns what the config lines hold, with any times among it."""
    configs = ((n, e) for n, e in entries if isinstance(e, dict) and is_config(e, type_keys))
    return read(configs, Keys((), (), type_keys), datetime.UTC).params
