"""The logging calls, one for each kind of stat.

Each takes `step=`, a whole number, and `at=`, a datetime, ISO text or Unix seconds (default: now).
"""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from typing import Any, SupportsFloat, SupportsIndex

from .._errors import TrackingError
from .._store import catalog
from . import _values
from ._writing import current, publish, record, record_any

Number = SupportsFloat
Step = SupportsIndex | None
Time = datetime.datetime | str | float | None


def last(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a level. A bin shows its last value, which holds until the next."""
    record("last", name, step, at, x)


def silent(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs as `last` does, but is left out of summaries."""
    record("silent", name, step, at, x)


def max(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value. A bin shows the largest."""
    record("max", name, step, at, x)


def max_percent(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a fraction as `max` does. Summaries show it as a percentage."""
    record("max_percent", name, step, at, x)


def mean(
    name: str, total: Number, count: Number = 1, *, step: Step = None, at: Time = None
) -> None:
    """Logs a value, or the total of `count` values. A bin shows their mean."""
    record("mean", name, step, at, total, count)


def mean_percent(
    name: str, total: Number, count: Number = 1, *, step: Step = None, at: Time = None
) -> None:
    """Logs a fraction as `mean` does. Summaries show it as a percentage."""
    record("mean_percent", name, step, at, total, count)


def std(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value. A bin shows the sample standard deviation."""
    record("std", name, step, at, x)


def cumsum(name: str, total: Number = 1, *, step: Step = None, at: Time = None) -> None:
    """Logs an increase. A bin shows the running total."""
    record("cumsum", name, step, at, total)


def timeaverage(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value. A bin weighs each by the time since the record before it."""
    record("timeaverage", name, step, at, x)


def duty(name: str, duration: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs seconds spent on something. A bin shows the share of time that it took."""
    record("duty", name, step, at, duration)


def maxrate(
    name: str, duration: Number, count: Number = 1, *, step: Step = None, at: Time = None
) -> None:
    """Logs `count` things done in `duration` seconds. A bin shows things per busy second."""
    record("maxrate", name, step, at, duration, count)


def rate(name: str, count: Number = 1, *, step: Step = None, at: Time = None) -> None:
    """Logs `count` events. A bin shows events per second."""
    record("rate", name, step, at, count)


def period(name: str, count: Number = 1, *, step: Step = None, at: Time = None) -> None:
    """Logs `count` events. A bin shows seconds per event."""
    record("period", name, step, at, count)


def mean_std(name: str, mu: Number, sigma: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs an estimate and its standard error. A bin weighs each by 1/σ²."""
    record("mean_std", name, step, at, mu, sigma)


def _several(name: str, values: Any) -> list[Any]:
    try:
        if not isinstance(values, str | bytes):
            return list(values)
    except TypeError:
        pass
    raise _values.NotNumericError(f"Channel {name!r} takes a list of numbers, not {values!r:.60}.")


def quantiles(name: str, qs: Iterable[Number], *, step: Step = None, at: Time = None) -> None:
    """Logs evenly spaced quantiles, from least to greatest. A bin shows the mean of each."""
    record_any("quantiles", name, step, at, _several(name, qs))


def line(
    name: str, xs: Iterable[Number], ys: Iterable[Number], *, step: Step = None, at: Time = None
) -> None:
    """Logs ys against xs, in place of the channel's earlier line."""
    xs, ys = _several(name, xs), _several(name, ys)
    if len(xs) != len(ys):
        raise TrackingError(f"Channel {name!r} got {len(xs)} xs but {len(ys)} ys.")
    when = _values.microseconds(at) / 1e6
    if folder := current().folder:
        publish(folder, name, "line", "line", [(when, step, xy) for xy in zip(xs, ys, strict=True)])


def replace(
    run: str | int,
    name: str,
    kind: str,
    rows: Iterable[tuple[Time, Step, Sequence[Number]]],
    *,
    source: str,
) -> None:
    """Stores derived records, such as ratings, in place of those that `source` stored before.

    A row is (at, step, values). Logged records and other sources' stay, and so does the run's
    status. A reader sees the old rows or the new ones, never a mixture.
    """
    publish(catalog.writable(run), name, kind, source, rows)
