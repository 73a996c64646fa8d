"""Chooses which keys of a file of metrics give a line's step, time and type, and reads them."""

from __future__ import annotations

import datetime
import itertools
import re
import zoneinfo
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..._errors import TrackingError
from ...stats import _values

# A line's number, and its object, or else the reason why it has none.
Entry = tuple[int, dict[str, Any] | str]

VALIDATION = frozenset({"val", "valid", "validation"})
_SPLITS = {"train", "test", "eval", *VALIDATION}
_YEAR_2001 = 10**15  # in microseconds: any smaller `time` is probably a duration
TOTALS = ("time/total_timesteps", "timesteps_total")  # Stable-Baselines3's step, and Ray's
_COUNTING = re.compile(
    r"steps?(?![a-z])|(?<![a-z])(iter(ation)?|itr|epoch|episode|update|frame|gen(eration)?)s?(?![a-z])"
)


class Options(NamedTuple):
    """What the user has said about how to read a run's logs."""

    step_columns: Sequence[str] = ()  # the keys that a table's step may have; "" allows none
    # The keys of a metrics.jsonl under "step", "time" and "type", and "resumes" if that is off.
    # None, which a stored run may have, means `STANDARD` and no resuming.
    named: Mapping[str, Any] | None = {}
    timezone: str = "UTC"  # of a metrics.jsonl's times that give none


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
COUNTERS = (*STANDARD.step, "iter", "iteration", "update", "episode", "epoch")
_CLOCKS = (*STANDARD.time, "time", "wall_time", "datetime", "ts")
_TYPES = (*STANDARD.type, "split", "phase", "mode")
_NAMES = ("metric", "metric_name", "tag", "variable", "key", "name")
_VALUES = ("value", "metric_value")


def parse_step(value: Any) -> int | None:
    """Returns a whole number, which may be in quotes, as an int. Anything else gives None."""
    try:
        number = int(value) if isinstance(value, str) and value.isdecimal() else value
        return None if number is None else _values.encode_step(number)
    except ValueError:
        return None


def parse_time(value: Any, zone: datetime.tzinfo) -> int | None:
    """Returns ISO text, Unix time or elapsed seconds in microseconds. Anything else gives None."""
    try:
        if isinstance(value, str) and not re.fullmatch(r"[\d.]+", text := value.strip()):
            when = datetime.datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
            return _values.to_microseconds(when if when.tzinfo else when.replace(tzinfo=zone))
        seconds = float(value)
        while 1e11 < seconds < 1e20:  # milliseconds, microseconds or nanoseconds
            seconds /= 1000
        return _values.to_microseconds(seconds)
    except (ValueError, TypeError, OverflowError):
        return None


def find_zone(name: str) -> datetime.tzinfo:
    try:
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise TrackingError(f"No timezone {name!r}; give one such as Europe/London.") from None


def parse_word(value: Any) -> str:
    """Returns the value of a type key as it is written in a channel's name."""
    return "" if value is None or value is False else str(value).strip().lower()


def is_blank(value: Any) -> bool:
    return value is None or value == "" or value != value


def is_config(entry: dict[str, Any], type_keys: Iterable[str]) -> bool:
    return any(parse_word(entry.get(key)) == "config" for key in ("type", *type_keys))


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

    def add_line(self, entry: dict[str, Any]) -> None:
        self.lines += 1
        counts, kinds = dict[str, float](), []
        for key, value in entry.items():
            if is_blank(value):
                continue
            self.seen[key] += 1
            name, fits = _normalise_key(key), True
            if name in COUNTERS:
                if (count := parse_step(value)) is not None or isinstance(value, float):
                    counts[key] = value if count is None else count
                fits = count is not None or name in STANDARD.step
            elif name in _CLOCKS and name not in STANDARD.time:
                fits = (parse_time(value, datetime.UTC) or 0) >= _YEAR_2001
            elif name in (*_TYPES, *_NAMES) and (fits := isinstance(value, str)):
                self.words[key][parse_word(value)] += 1
                if name in _TYPES or any(_normalise_key(other) in _VALUES for other in entry):
                    kinds.append(parse_word(value))
            if not fits:
                self.unfit.add(key)
        # Lines of another sort may lag behind, so each is compared with the last of its own.
        sort = (*kinds, *counts)
        before, self._latest[sort] = self._latest.get(sort, counts), counts
        self.moving.update(key for key in counts if counts[key] != before[key])
        if any(counts[key] > before[key] for key in counts):
            self.cycling.update(key for key in counts if counts[key] < before[key])

    def list_keys(self, names: tuple[str, ...]) -> list[str]:
        """Returns the file's fit keys that spell one of `names`, in the order of `names`."""
        fit = [key for key in self.seen if _normalise_key(key) in names and key not in self.unfit]
        return sorted(fit, key=lambda key: names.index(_normalise_key(key)))

    def choose_steps(self) -> tuple[str, ...]:
        found = self.list_keys(COUNTERS)
        if found and found[0] in self.cycling:
            lines = self.seen[found[0]]
            found = [k for k in found if k not in self.cycling and self.seen[k] >= lines]
        if standard := tuple(key for key in found if _normalise_key(key) in STANDARD.step):
            return standard
        return tuple([key for key in found if key in self.moving] or found)[:1]

    def choose_types(self) -> tuple[str, ...]:
        def marks_lines(words: Counter[str]) -> bool:  # unlike `"mode": "fp16"` on every line
            return max(words.values()) < self.lines or not _SPLITS.isdisjoint(words)

        others = [k for k in self.list_keys(_TYPES) if k != "type" and marks_lines(self.words[k])]
        return ("type", *others) if "type" in self.seen else tuple(others)

    def choose_pair(self, taken: Iterable[str]) -> tuple[str, str] | tuple[None, None]:
        """Returns the keys of a metric's name and its value, as in `step,name,value`."""
        names = [key for key in self.list_keys(_NAMES) if key not in taken]
        values = self.list_keys(_VALUES)
        if not (names and values):
            return None, None
        usual = (*COUNTERS, *_CLOCKS, *_TYPES, *_NAMES, *_VALUES)
        others = [key for key in self.seen if _normalise_key(key) not in usual and key not in taken]
        # Beside other metrics, a name that never changes or never repeats is that of a run or a
        # checkpoint, and `value` is its value loss.
        is_title = others and not 1 < len(self.words[names[0]]) < self.seen[names[0]]
        return (None, None) if is_title else (names[0], values[0])


def _normalise_key(key: str) -> str:
    return key.strip().lower().replace(" ", "_")


def _is_rising(counts: list[int]) -> bool:
    """Tells a counter, which falls only at a restart, from a metric such as an episode's length."""
    moves = [after > before for before, after in itertools.pairwise(counts) if after != before]
    return moves.count(True) > 3 * moves.count(False)


def _refuse_strange_steps(entries: Iterable[Entry]) -> None:
    """Raises if a log with no usual step has a counter of another name."""
    counts = defaultdict[str, list[int]](list)
    for _, row in entries:
        for key, value in row.items() if isinstance(row, dict) and not is_config(row, ()) else ():
            is_strange = _COUNTING.search(key.lower()) and _normalise_key(key) not in COUNTERS
            if is_strange and (count := parse_step(value)) is not None:
                counts[key].append(count)
    if likely := [key for key in counts if _is_rising(counts[key])]:
        raise TrackingError(
            f"it was not read, as its step may be {' or '.join(map(repr, likely[:5]))}; name it "
            "with --step-column (--step-key in `migrate jsonl`), or give '' there if it has none"
        )


def choose_keys(
    entries: Callable[[], Iterator[Entry]], named: dict[str, str], step_columns: Sequence[str]
) -> Keys:
    """Returns the keys to read a file by. `named` and `step_columns` are as `Options` has them."""
    survey, config_clocks = _Survey(), set[str]()
    for _, entry in entries():
        if isinstance(entry, dict) and is_config(entry, [named.get("type", "type")]):
            config_clocks.update(entry.keys() & STANDARD.time)
        elif isinstance(entry, dict):
            survey.add_line(entry)
    for role, key in named.items():
        if key and survey.lines and key not in survey.seen:
            raise TrackingError(
                f"no line has the {role} key {key!r}; give --{role}-key one of "
                + ", ".join(f"{other!r:.40}" for other in list(survey.seen)[:20])
            )
    times = survey.list_keys(STANDARD.time) or survey.list_keys(_CLOCKS)[:1]
    chosen = {
        "step": tuple(key for key in (*step_columns, *TOTALS) if key and key in survey.seen)[:1]
        or survey.choose_steps(),
        "time": (*times, *sorted(config_clocks.difference(times))),
        "type": survey.choose_types(),
    }
    chosen |= {role: (key,) if key else () for role, key in named.items()}
    if not (chosen["step"] or "step" in named or "" in step_columns):
        _refuse_strange_steps(entries())
    name, value = survey.choose_pair([key for keys in chosen.values() for key in keys])
    return Keys(chosen["step"], chosen["time"], chosen["type"], name, value)
