"""Says what the values in a job's row and in an attempt's files may be."""

from __future__ import annotations

import datetime
import signal
from collections.abc import Callable, Mapping
from typing import Any

from .._store import layout
from .._support import nesting

MAX_DEPTH = 100
Test = Callable[[Any], bool]


def _text(value: Any) -> bool:
    return isinstance(value, str)


def _texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_text, value))


def _time(value: Any) -> bool:
    try:
        return datetime.datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _whole(least: int, most: int = 2**63 - 1) -> Test:
    return lambda value: type(value) is int and least <= value <= most


def _optional(test: Test) -> Test:
    return lambda value: value is None or test(value)


_exit_code = _optional(_whole(1 - signal.NSIG, 255))

JOB: dict[str, Test] = {
    "command": lambda value: _texts(value) and bool(value),
    "params": lambda value: isinstance(value, dict) and not nesting.too_deep(value, MAX_DEPTH),
    "description": _text,
    "template": _texts,
    "cpus": _whole(1),
    "gpus": _whole(0),
    "cwd": _text,
    "archive": _optional(layout.is_name),
    "submitted": _optional(_time),
    "attempt": _whole(0),
    "started": _optional(_time),
    "ended": _optional(_time),
    "exit_code": _exit_code,
    "reason": _text,
    "backend": lambda value: value in (None, "local", "slurm"),
    "host": _optional(_text),
    "devices": _texts,
    "warnings": _texts,
}
_ENDING: dict[str, Test] = {
    "ended": _time,
    "code": _exit_code,
    "cancelled": lambda value: value is None or isinstance(value, bool),
    "reason": _optional(_text),
}
# By the file's suffix.
ATTEMPT: dict[str, dict[str, Test]] = {
    "json": {"command": _texts, "grace": lambda value: type(value) in (int, float)},
    "started": {  # empty from when it is claimed until the wrapper fills it in
        "started": _optional(_time),
        "host": _optional(_text),
        "group": _optional(_whole(2, 2**31 - 1)),
        "slurm": _optional(_text),
    },
    "slurm": {"slurm": _text},
    "stopped": _ENDING,
    "exit": _ENDING,
}


def fault(record: Any, tests: Mapping[str, Test]) -> str | None:
    """Says what is wrong with a JSON object, or returns None. A missing key counts as null."""
    if not isinstance(record, dict):
        return "it is not a JSON object"
    wrong = (key for key, test in tests.items() if not test(record.get(key)))
    return next((f"{key!r} is missing or invalid" for key in wrong), None)
