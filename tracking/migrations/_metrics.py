"""Reads a metrics.jsonl."""

from __future__ import annotations

import codecs
import datetime
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._errors import TrackingError
from ..stats import _channel, _values

_RECORD = _channel.layout(2)
_TIME_KEYS, _STEP_KEYS = ("timestamp", "_timestamp"), ("step", "global_step", "_step")
_WRAPPERS = ("metrics", "config", "params")


@dataclass
class Metrics:
    lines: list[str]
    """The complete lines that are not blank."""
    params: dict[str, Any] = field(default_factory=dict)
    first: int | None = None  # the first time given, in microseconds
    points: dict[str, list[tuple[int | None, int, float]]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def packed(self, name: str, start: int) -> bytes:
        """Returns a channel as records of a mean. Points before any timestamp are at `start`."""
        rows = ((start if at is None else at, step, x, 1) for at, step, x in self.points[name])
        return b"".join(_RECORD.pack(*row) for row in rows)


def _text(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        # A decoder that waits for more input leaves out a character that is only half written.
        return codecs.getincrementaldecoder("utf-8-sig")().decode(data)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _time(value: Any, zone: datetime.tzinfo) -> int:
    try:
        if isinstance(value, str) and not re.fullmatch(r"[\d.]{9,}", value.strip()):
            when = datetime.datetime.fromisoformat(value.strip())
            return _values.microseconds(when if when.tzinfo else when.replace(tzinfo=zone))
        number = float(value)
        while 1e11 < number < 1e20:  # milliseconds, microseconds or nanoseconds
            number /= 1000
        return _values.microseconds(number)
    except (ValueError, TypeError):
        raise ValueError(f"its timestamp {value!r:.40} is neither ISO 8601 nor Unix time") from None


def _take(entry: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((entry.pop(key) for key in keys if key in entry), None)


def _flat(entry: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in entry.items():
        if isinstance(value, dict):
            yield from _flat(value, "" if not prefix and key in _WRAPPERS else f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value


def _channel_name(kind: str, key: str) -> str:
    """Keeps a validation line's `loss` apart from training's, unless its name does already."""
    says_so = re.search(rf"(^|[/_.-])({re.escape(kind)}|val|valid|validation)([/_.-]|$)", key)
    return key if kind in ("", "train") or says_so else f"{kind}/{key}"


class _Reader:
    def __init__(self, zone: datetime.tzinfo) -> None:
        self.zone, self.found = zone, Metrics([])
        self.at: int | None = None
        self.unusable: dict[str, int] = {}

    def line(self, entry: Any, number: int) -> None:
        if not isinstance(entry, dict):
            raise ValueError("it is not a JSON object")
        kind = str(entry.pop("type", None) or "").strip().lower()
        if (given := _take(entry, _TIME_KEYS)) is not None:
            self.at = _time(given, self.zone)
            self.found.first = self.at if self.found.first is None else self.found.first
        if kind == "config":
            for key in _WRAPPERS:
                entry |= entry.pop(key) if isinstance(entry.get(key), dict) else {}
            self.found.params |= {key: value for key, value in entry.items() if key != "step"}
            return
        step = _take(entry, _STEP_KEYS)
        step = _values.step(int(step) if isinstance(step, str) and step.isdecimal() else step)
        for key, value in _flat(entry):
            try:
                name, x = _channel_name(kind, key), float(value)
                _channel.check_name(name)
            except (ValueError, TypeError, OverflowError):
                self.unusable.setdefault(key, number)
                continue
            self.found.points.setdefault(name, []).append((self.at, step, x))


def read(data: bytes, zone: datetime.tzinfo) -> Metrics:
    reader, lines = _Reader(zone), re.split(r"\r\n?|\n", _text(data))
    found = reader.found
    for number, raw in enumerate(lines, 1):
        if not (line := raw.strip().removeprefix("\ufeff")):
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
        try:
            reader.line(entry, number)
        except (ValueError, TrackingError) as error:
            found.problems.append(f"line {number} was left out: {error}")
    for key, number in reader.unusable.items():
        found.problems.append(f"{key!r:.60} is no number, first on line {number}, and was left out")
    return found
