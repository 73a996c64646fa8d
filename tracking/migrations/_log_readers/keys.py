"""Chooses which keys of a file of metrics give a line's step, time and type, and reads them."""

from __future__ import annotations

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..._errors import TrackingError
from ...stats import _values
from .json_lines import Entry

VALIDATION = frozenset({"val", "valid", "validation"})
_SPLITS = {"train", "test", "eval", *VALIDATION}
_YEAR_2001 = 10**15  # in microseconds: any smaller `time` is probably a duration


class Keys(NamedTuple):
    """The keys to read. A line's step or time is the first that it has; its type is all of them.

    `name` is the key that says what a line's `value` is, in a log with one value to a line.
    """

    step: tuple[str, ...]
    time: tuple[str, ...]
    type: tuple[str, ...]
    name: str | None = None
    value: str | None = None


# These mean what they say in any file. Those below are used only if their values look right.
STANDARD = Keys(("step", "global_step", "_step"), ("timestamp", "_timestamp"), ("type",))
_COUNTERS = (*STANDARD.step, "iter", "iteration", "update", "episode", "epoch")
_CLOCKS = (*STANDARD.time, "time", "wall_time", "datetime", "ts")
_TYPES = (*STANDARD.type, "split", "phase", "mode")
_NAMES = ("metric", "metric_name", "tag", "variable", "key", "name")
_VALUES = ("value", "metric_value")


def step(value: Any) -> int | None:
    """Returns a whole number, which may be in quotes, as an int. Anything else gives None."""
    try:
        number = int(value) if isinstance(value, str) and value.isdecimal() else value
        return None if number is None else _values.step(number)
    except ValueError:
        return None


def time(value: Any, zone: datetime.tzinfo) -> int | None:
    """Returns ISO text, Unix time or elapsed seconds in microseconds. Anything else gives None."""
    try:
        if isinstance(value, str) and not re.fullmatch(r"[\d.]+", text := value.strip()):
            when = datetime.datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
            return _values.microseconds(when if when.tzinfo else when.replace(tzinfo=zone))
        seconds = float(value)
        while 1e11 < seconds < 1e20:  # milliseconds, microseconds or nanoseconds
            seconds /= 1000
        return _values.microseconds(seconds)
    except (ValueError, TypeError, OverflowError):
        return None


def word(value: Any) -> str:
    """Returns the value of a type key as it is written in a channel's name."""
    return "" if value is None or value is False else str(value).strip().lower()


def is_blank(value: Any) -> bool:
    return value is None or value == "" or value != value


def is_config(entry: dict[str, Any], type_keys: Iterable[str]) -> bool:
    return any(word(entry.get(key)) == "config" for key in ("type", *type_keys))


class _Survey:
    """What a file's lines of metrics show about the keys that might be its step, time or type."""

    def __init__(self) -> None:
        self.lines = 0
        self.seen: Counter[str] = Counter()  # how many lines have each key
        self.unfit: set[str] = set()  # keys whose values do not suit what their names suggest
        self.moving: set[str] = set()
        self.cycling: set[str] = set()  # counters that start again in each epoch or episode
        self.words: dict[str, Counter[str]] = defaultdict(Counter)
        self._latest: dict[tuple[str, ...], dict[str, float]] = {}

    def line(self, entry: dict[str, Any]) -> None:
        self.lines += 1
        counts, kinds = dict[str, float](), []
        for key, value in entry.items():
            if is_blank(value):
                continue
            self.seen[key] += 1
            name, fits = _plain(key), True
            if name in _COUNTERS:
                if (count := step(value)) is not None or isinstance(value, float):
                    counts[key] = value if count is None else count
                fits = count is not None or name in STANDARD.step
            elif name in _CLOCKS and name not in STANDARD.time:
                fits = (time(value, datetime.UTC) or 0) >= _YEAR_2001
            elif name in (*_TYPES, *_NAMES) and (fits := isinstance(value, str)):
                self.words[key][word(value)] += 1
                if name in _TYPES or any(_plain(other) in _VALUES for other in entry):
                    kinds.append(word(value))
            if not fits:
                self.unfit.add(key)
        # Lines of another sort may lag behind, so each is compared with the last of its own.
        sort = (*kinds, *counts)
        before, self._latest[sort] = self._latest.get(sort, counts), counts
        self.moving.update(key for key in counts if counts[key] != before[key])
        if any(counts[key] > before[key] for key in counts):
            self.cycling.update(key for key in counts if counts[key] < before[key])

    def _spelt(self, names: tuple[str, ...]) -> list[str]:
        """Returns the file's fit keys that spell one of `names`, in the order of `names`."""
        fit = [key for key in self.seen if _plain(key) in names and key not in self.unfit]
        return sorted(fit, key=lambda key: names.index(_plain(key)))

    def step_keys(self) -> tuple[str, ...]:
        found = self._spelt(_COUNTERS)
        if found and found[0] in self.cycling:
            lines = self.seen[found[0]]
            found = [k for k in found if k not in self.cycling and self.seen[k] >= lines]
        if standard := tuple(key for key in found if _plain(key) in STANDARD.step):
            return standard
        return tuple([key for key in found if key in self.moving] or found)[:1]

    def time_keys(self) -> tuple[str, ...]:
        return tuple(self._spelt(STANDARD.time) or self._spelt(_CLOCKS)[:1])

    def type_keys(self) -> tuple[str, ...]:
        def marks_lines(words: Counter[str]) -> bool:  # unlike `"mode": "fp16"` on every line
            return max(words.values()) < self.lines or not _SPLITS.isdisjoint(words)

        others = [k for k in self._spelt(_TYPES) if k != "type" and marks_lines(self.words[k])]
        return ("type", *others) if "type" in self.seen else tuple(others)

    def pair_keys(self, taken: Iterable[str]) -> tuple[str, str] | tuple[None, None]:
        """Returns the keys of a metric's name and its value, as in `step,name,value`."""
        names, values = [k for k in self._spelt(_NAMES) if k not in taken], self._spelt(_VALUES)
        if not (names and values):
            return None, None
        usual = (*_COUNTERS, *_CLOCKS, *_TYPES, *_NAMES, *_VALUES)
        others = [key for key in self.seen if _plain(key) not in usual and key not in taken]
        # Beside other metrics, a name that never changes or never repeats is that of a run or a
        # checkpoint, and `value` is its value loss.
        is_title = others and not 1 < len(self.words[names[0]]) < self.seen[names[0]]
        return (None, None) if is_title else (names[0], values[0])


def _plain(key: str) -> str:
    return key.strip().lower().replace(" ", "_")


def choose(entries: Iterable[Entry], named: dict[str, str], preferred: Sequence[str] = ()) -> Keys:
    """Returns the keys to read a file by.

    `named` has the user's choices, under `"step"`, `"time"` or `"type"`, where "" means no key.
    The first of `preferred` that the file has is its step, in place of any that is usual.
    """
    survey, config_clocks = _Survey(), set[str]()
    for _, entry in entries:
        if isinstance(entry, dict) and is_config(entry, [named.get("type", "type")]):
            config_clocks.update(entry.keys() & STANDARD.time)
        elif isinstance(entry, dict):
            survey.line(entry)
    for role, key in named.items():
        if key and survey.lines and key not in survey.seen:
            raise TrackingError(
                f"no line has the {role} key {key!r}; give --{role}-key one of "
                + ", ".join(f"{other!r:.40}" for other in list(survey.seen)[:20])
            )
    times = survey.time_keys()
    chosen = {
        "step": tuple(key for key in preferred if key and key in survey.seen)[:1]
        or survey.step_keys(),
        "time": (*times, *sorted(config_clocks.difference(times))),
        "type": survey.type_keys(),
    }
    chosen |= {role: (key,) if key else () for role, key in named.items()}
    name, value = survey.pair_keys([key for keys in chosen.values() for key in keys])
    return Keys(chosen["step"], chosen["time"], chosen["type"], name, value)
