"""Checks and converts the values, steps and times that users log."""

from __future__ import annotations

import datetime
import math
import time
from collections.abc import Iterable
from typing import Any

from .._errors import TrackingError
from .._store import codec
from .._support.params import is_instance
from ._channel import EARLIEST, LATEST, NO_STEP

EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class NotNumericError(TrackingError, TypeError):
    """A logged value that is not one real number."""


def is_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor")


def check_number(name: str, value: Any) -> float:
    """Returns a Python, NumPy or torch scalar as a float. `name` is the channel's, for errors."""
    if type(value) is float:
        return value
    shape = getattr(value, "shape", None)
    if shape is not None and math.prod(shape) != 1:
        raise NotNumericError(
            f"Channel {name!r} takes one number, not shape {tuple(shape)}; reduce it first."
        )
    plain = value if shape is None else value.item()
    try:
        if not isinstance(plain, str | bytes | bytearray):
            return float(plain)
    except (TypeError, ValueError, OverflowError):
        pass
    raise NotNumericError(
        f"Channel {name!r} takes a number, not the {type(plain).__name__} {plain!r:.60}."
    )


def encode_step(value: Any) -> int:
    return NO_STEP if value is None else codec.check_step(value)


def check_rows(name: str, rows: Iterable[Any]) -> list[tuple[float, ...]]:
    """Turns rows of `(at, step, values)` into the numbers of their records."""
    return [
        (to_microseconds(at), encode_step(step), *(check_number(name, v) for v in values))
        for at, step, values in rows
    ]


def to_microseconds(at: Any) -> int:
    """Returns a datetime, ISO text or Unix seconds as microseconds since 1970.

    A time with no zone is UTC, and None is now.
    """
    if at is None:
        return time.time_ns() // 1000
    try:
        value = at
        if getattr(getattr(at, "dtype", None), "kind", "") == "M":
            value = at.astype("datetime64[us]").item()
        elif isinstance(at, str):
            value = datetime.datetime.fromisoformat(at)
        if isinstance(value, datetime.datetime):
            zoned = value if value.tzinfo else value.replace(tzinfo=datetime.UTC)
            result = (zoned - EPOCH) // datetime.timedelta(microseconds=1)
        else:
            result = round(float(value) * 1e6)
        if EARLIEST <= result <= LATEST:
            return result
    except (TypeError, ValueError, OverflowError):
        pass
    raise TrackingError(
        f"at= takes a datetime, ISO text or Unix seconds from 1900 to 2200, not {at!r:.60}."
    )
