"""Reads a metrics.jsonl."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._errors import TrackingError
from .._support import decoding
from ..stats import _channel, _values

_RECORD = _channel.layout(2)
_TIME_KEYS, _STEP_KEYS = ("timestamp", "_timestamp"), ("step", "global_step", "_step")
_VALIDATION = {"val", "valid", "validation"}
_ELAPSED = 10**14  # microseconds: a time under three years counts from the start, not from 1970
_WRAPPERS = ("metrics", "config", "params")


@dataclass
class Metrics:
    """What a metrics.jsonl holds. Each of a channel's `points` is (microseconds, step, value)."""

    lines: list[str]
    """The complete lines that are not blank."""
    params: dict[str, Any] = field(default_factory=dict)
    first: int | None = None  # the first date given, in microseconds
    timed: bool = False
    points: dict[str, list[tuple[int, int, float]]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def packed(self, name: str, start: int) -> bytes:
        """Returns a channel's points as the packed records of a `mean`.

        Elapsed times count from `start`, in microseconds since 1970. Points that come before any
        timestamp are at `start`.
        """
        rows = (
            (start + at if at < _ELAPSED else at, step, x, 1) for at, step, x in self.points[name]
        )
        return b"".join(_RECORD.pack(*row) for row in rows)


def _time(value: Any, zone: datetime.tzinfo, number: int) -> int:
    """Returns the timestamp on line `number` in microseconds. Text with no zone is in `zone`."""
    try:
        if isinstance(value, str) and not re.fullmatch(r"[\d.]+", text := value.strip()):
            when = datetime.datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
            return _values.microseconds(when if when.tzinfo else when.replace(tzinfo=zone))
        seconds = float(value)
        while 1e11 < seconds < 1e20:  # milliseconds, microseconds or nanoseconds
            seconds /= 1000
        return _values.microseconds(seconds)
    except (ValueError, TypeError, OverflowError):
        raise TrackingError(
            f"the timestamp {value!r:.40} on line {number} is neither Unix time nor ISO 8601; "
            "write it as 2024-05-01T10:00:30"
        ) from None


def _take(entry: dict[str, Any], keys: tuple[str, ...]) -> Any:
    """Pops the first of `keys` that `entry` has. A missing, empty or NaN value gives None."""
    value = next((entry.pop(key) for key in keys if key in entry), None)
    return None if value == "" or value != value else value


def _flat(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested values under names such as `grad/norm`, less any outer key in _WRAPPERS."""
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flat(value, "" if not prefix and key in _WRAPPERS else f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def _channel_name(kind: str, key: str) -> str:
    """Returns the channel for a key on a line of type `kind`, such as `val/loss` for `loss`.

    The key stays as it is on a training line, or if it names the type already, as `val_loss` does.
    """
    words = re.split(r"[/_.-]", key)
    says_so = kind in words or (kind in _VALIDATION and not _VALIDATION.isdisjoint(words))
    return key if kind in ("", "train") or says_so else f"{kind}/{key}"


class _Reader:
    """Gathers a file's lines into `found`. A line with no timestamp keeps the last one seen."""

    def __init__(self, zone: datetime.tzinfo) -> None:
        self.zone, self.found = zone, Metrics([])
        self.at = 0
        self.unusable: dict[str, int] = {}

    def _step(self, step: Any, number: int) -> int:
        try:
            return _values.step(int(step) if isinstance(step, str) and step.isdecimal() else step)
        except TrackingError:
            self.found.problems.append(
                f"line {number} keeps its values, but not its step {step!r:.40}"
            )
            return _channel.NO_STEP

    def line(self, entry: dict[str, Any], number: int) -> None:
        found, kind = self.found, str(entry.pop("type", None) or "").strip().lower()
        if (given := _take(entry, _TIME_KEYS)) is not None:
            self.at, found.timed = _time(given, self.zone, number), True
            if found.first is None and self.at >= _ELAPSED:
                found.first = self.at
        if kind == "config":
            for key in _WRAPPERS:
                entry |= entry.pop(key) if isinstance(entry.get(key), dict) else {}
            found.params |= {key: value for key, value in entry.items() if key != "step"}
            return
        step, values = self._step(_take(entry, _STEP_KEYS), number), dict(_flat(entry))
        for key, value in values.items():
            try:
                name, x = _channel_name(kind, key), float(value)
                name = f"{name} (unprefixed)" if name != key and name in values else name
                _channel.check_name(name)
            except (ValueError, TypeError, OverflowError):
                self.unusable.setdefault(key, number)
                continue
            found.points.setdefault(name, []).append((self.at, step, x))


def read(data: bytes, zone: datetime.tzinfo) -> Metrics:
    reader = _Reader(zone)
    # Files that were joined have a byte-order mark at the start of each.
    lines = [line.removeprefix("\ufeff").strip() for line in decoding.decode(data).split("\n")]
    found = reader.found
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            if number == len(lines):
                found.problems.append(
                    f"line {number} is half written, and waits for a later import"
                )
                break
            entry = None
        found.lines.append(line)
        if isinstance(entry, dict):
            reader.line(entry, number)
        else:
            found.problems.append(f"line {number} is no JSON object, and was left out")
    for key, number in reader.unusable.items():
        found.problems.append(f"{key!r:.60} is no number, first on line {number}, and was left out")
    return found
