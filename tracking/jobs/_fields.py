"""Says what the values in a job's row and in an attempt's files may be."""

from __future__ import annotations

import datetime
import signal
from collections.abc import Callable, Mapping
from typing import Any

from .._store import layout
from .._support.params import is_too_deep

MAX_DEPTH = 100
Test = Callable[[Any], bool]


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_time(value: Any) -> bool:
    try:
        return datetime.datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _allow_whole(least: int, most: int = 2**63 - 1) -> Test:
    return lambda value: type(value) is int and least <= value <= most


def _allow_none(test: Test) -> Test:
    return lambda value: value is None or test(value)


_is_exit_code = _allow_none(_allow_whole(1 - signal.NSIG, 255))

JOB: dict[str, Test] = {
    "command": lambda value: _is_texts(value) and bool(value),
    "params": lambda value: isinstance(value, dict) and not is_too_deep(value, MAX_DEPTH),
    "description": _is_text,
    "template": _is_texts,
    "cpus": _allow_whole(1),
    "gpus": _allow_whole(0),
    "cwd": _is_text,
    "archive": _allow_none(layout.is_name),
    "submitted": _allow_none(_is_time),
    "attempt": _allow_whole(0),
    "started": _allow_none(_is_time),
    "ended": _allow_none(_is_time),
    "exit_code": _is_exit_code,
    "reason": _is_text,
    "backend": lambda value: value in (None, "local", "slurm"),
    "host": _allow_none(_is_text),
    "devices": _is_texts,
    "warnings": _is_texts,
}
_ENDING: dict[str, Test] = {
    "ended": _is_time,
    "code": _is_exit_code,
    "cancelled": lambda value: value is None or isinstance(value, bool),
    "reason": _allow_none(_is_text),
}
# By the file's suffix.
ATTEMPT: dict[str, dict[str, Test]] = {
    "json": {"command": _is_texts, "grace": lambda value: type(value) in (int, float)},
    "started": {  # empty from when it is claimed until the wrapper fills it in
        "started": _allow_none(_is_time),
        "host": _allow_none(_is_text),
        "group": _allow_none(_allow_whole(2, 2**31 - 1)),
        "slurm": _allow_none(_is_text),
    },
    "slurm": {"slurm": _is_text},
    "stopped": _ENDING,
    "exit": _ENDING,
}


def find_fault(record: Any, tests: Mapping[str, Test]) -> str | None:
    """Says what is wrong with a JSON object, or returns None. A missing key counts as null."""
    if not isinstance(record, dict):
        return "it is not a JSON object"
    wrong = (key for key, test in tests.items() if not test(record.get(key)))
    return next((f"{key!r} is missing or invalid" for key in wrong), None)
