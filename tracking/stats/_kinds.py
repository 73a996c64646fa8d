"""The logging calls, one for each kind of channel, and `replace` for derived records."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import write
from time import time_ns
from typing import Any, Never, SupportsFloat, SupportsIndex

from .._errors import TrackingError
from .._store.runs import catalog
from . import _counting, _values
from ._writing import MEAN_BYTES, get_writer, innermost, pack_mean, publish, record, record_any

_ONE = 1
_get_innermost: Any = innermost.get

Number = SupportsFloat
Step = SupportsIndex | None
Time = datetime.datetime | str | float | None


def _describe_unnamed(kind: str) -> TrackingError:
    """Returns the error for a third argument, which is a step in some trackers, or a count."""
    return TrackingError(
        f"stats.{kind} cannot tell whether its third argument is a step or a count; name it, as in "
        f"stats.{kind}(name, value, step=step) or stats.{kind}(name, value, count=count)."
    )


def last(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a level, such as a learning rate. A bin shows the last value logged by its end.

    A NaN counts as a value. By step, a bin's last value is that of its highest step.

    Args:
        name: The channel's name.
        x: The value.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("last", name, step, at, x)


def silent(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value as `last` does, in a channel that summaries such as `tracking show` leave out.

    Args:
        name: The channel's name.
        x: The value.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("silent", name, step, at, x)


def max(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value. A bin shows the largest.

    Args:
        name: The channel's name.
        x: The value.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("max", name, step, at, x)


def max_percent(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a fraction as `max` does. `tracking show` prints it as a percentage.

    Args:
        name: The channel's name.
        x: The fraction, where 1 is 100%.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("max_percent", name, step, at, x)


def mean(
    name: str,
    total: Number,
    *_unnamed: Never,
    count: Number = 1,
    step: Step = None,
    at: Time = None,
) -> None:
    """Logs a value, or the total of several. A bin shows their mean, Σ total / Σ count.

    Args:
        name: The channel's name.
        total: The value, or the sum of `count` values.
        count: How many values `total` is the sum of.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.

    Example:
        ```python
        from tracking import runs, stats

        run = runs.new_run()
        with stats.to_run(run):
            stats.mean("loss", 2.0, step=0)
            stats.mean("loss", 3.0, count=3, step=0)  # three values that add up to 3
        print(stats.pandas(run, "loss", by="step")[0])  # 1.25
        ```
    """
    if _unnamed:
        raise _describe_unnamed("mean")
    # The commonest call of all is written here, since going through `record` costs an eighth more.
    if type(total) is float and count is _ONE and at is None and step is not None:
        try:
            stream = _get_innermost().means[name]
            if write(stream.fd, pack_mean(time_ns() // 1000, step, total, 1.0)) == MEAN_BYTES:
                return
            _get_innermost().abandon(name, stream)
        except OSError:
            raise
        except Exception:  # no open file, or a bad argument: `record` deals with both
            pass
    record("mean", name, step, at, total, count)


def mean_percent(
    name: str,
    total: Number,
    *_unnamed: Never,
    count: Number = 1,
    step: Step = None,
    at: Time = None,
) -> None:
    """Logs a fraction as `mean` does. `tracking show` prints it as a percentage.

    Args:
        name: The channel's name.
        total: The fraction, where 1 is 100%, or the sum of `count` fractions.
        count: How many fractions `total` is the sum of.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    if _unnamed:
        raise _describe_unnamed("mean_percent")
    record("mean_percent", name, step, at, total, count)


def std(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value. A bin shows the sample standard deviation of its values.

    Args:
        name: The channel's name.
        x: The value.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("std", name, step, at, x)


def cumsum(name: str, total: Number = 1, *, step: Step = None, at: Time = None) -> None:
    """Logs an increase. A bin shows the running total.

    Args:
        name: The channel's name.
        total: The amount to add.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("cumsum", name, step, at, total)


def timeaverage(name: str, x: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs a value. A bin shows the mean, weighting each by the time since the record before it.

    Args:
        name: The channel's name.
        x: The value.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("timeaverage", name, step, at, x)


def duty(name: str, duration: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs time spent on an activity. A bin shows the fraction of its length that this took.

    Read by time, the first bin is NaN, since it includes the run's start-up.

    Args:
        name: The channel's name.
        duration: The time spent, in seconds.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("duty", name, step, at, duration)


def maxrate(
    name: str,
    duration: Number,
    *_unnamed: Never,
    count: Number = 1,
    step: Step = None,
    at: Time = None,
) -> None:
    """Logs work done and how long it took. A bin shows the rate while busy, Σ count / Σ duration.

    Args:
        name: The channel's name.
        duration: The time that the work took, in seconds.
        count: How many things were done in that time.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    if _unnamed:
        raise _describe_unnamed("maxrate")
    record("maxrate", name, step, at, duration, count)


def rate(name: str, count: Number = 1, *, step: Step = None, at: Time = None) -> None:
    """Logs events. A bin shows events per second.

    Args:
        name: The channel's name.
        count: How many events have happened since the last record.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("rate", name, step, at, count)


def period(name: str, count: Number = 1, *, step: Step = None, at: Time = None) -> None:
    """Logs events. A bin shows seconds per event.

    Args:
        name: The channel's name.
        count: How many events have happened since the last record.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("period", name, step, at, count)


def mean_std(name: str, mu: Number, sigma: Number, *, step: Step = None, at: Time = None) -> None:
    """Logs an estimate with its standard error. A bin weights each estimate by w = 1/σ².

    A bin has four fields: `μ` = Σwμ / Σw, `σ` = 1 / √mean(w), and `μ-` and `μ+` at 2σ either side.
    `σ` does not shrink as a bin fills, since successive estimates may not be independent.

    Args:
        name: The channel's name.
        mu: The estimate.
        sigma: Its standard error.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record("mean_std", name, step, at, mu, sigma)


def _list_values(name: str, values: Any) -> list[Any]:
    with suppress(TypeError):
        if not isinstance(values, str | bytes):
            return list(values)
    raise _values.NotNumericError(f"Channel {name!r} takes a list of numbers, not {values!r:.60}.")


def quantiles(name: str, qs: Iterable[Number], *, step: Step = None, at: Time = None) -> None:
    """Logs evenly spaced quantiles. A bin shows the mean of each, in a field named by percentile.

    Args:
        name: The channel's name.
        qs: From 2 to 1,001 quantiles, from the least value to the greatest. Values in any other
            order are read back sorted. Five give the fields `"0"`, `"25"`, `"50"`, `"75"` and
            `"100"`. Every record of a channel needs the same number.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    record_any("quantiles", name, step, at, _list_values(name, qs))


def histogram(name: str, values: Any, *, step: Step = None, at: Time = None) -> None:
    """Logs how values are distributed, as counts in 64 equal bins from the least to the greatest.

    `records` gives each call's `counts` and `edges`. `pandas` pools the values of the calls in a
    bin of time or steps, and gives their `count`, `mean`, `std`, `min` and `max`, and estimates of
    the percentiles `"5"`, `"25"`, `"50"`, `"75"` and `"95"`. NaN and ±inf are only in `nonfinite`.

    Percentiles are good to the widest bin, so one far outlier makes them vague; `quantiles` stores
    exact ones.

    Args:
        name: The channel's name.
        values: A list, array or tensor of any shape, or a list of those. Tensors are counted on
            their device, and inside `defer` without waiting for it.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.

    Example:
        ```python
        from tracking import runs, stats

        run = runs.new_run()
        with stats.to_run(run):
            stats.histogram("lengths", [9, 11, 11, 25], step=0)
        record = stats.records(run, "lengths").iloc[-1]
        print(record["counts"].sum(), record["edges"][:3])  # 4 [9. 9.25 9.5]
        print(stats.pandas(run, "lengths", "mean", by="step")[0])  # 14.0
        ```
    """
    record_any("histogram", name, step, at, _counting.count_values(name, values))


def line(
    name: str, xs: Iterable[Number], ys: Iterable[Number], *, step: Step = None, at: Time = None
) -> None:
    """Logs a whole curve, in place of the channel's earlier one. It is read back without bins.

    Args:
        name: The channel's name.
        xs: The points' x values.
        ys: Their y values, one for each x.
        step: The training step, a whole number. None logs the record without one.
        at: The time: a datetime, ISO text or Unix seconds, in UTC if it has no zone. None is now.
    """
    xs, ys = _list_values(name, xs), _list_values(name, ys)
    if len(xs) != len(ys):
        raise TrackingError(f"Channel {name!r} got {len(xs)} xs but {len(ys)} ys.")
    when = _values.to_microseconds(at) / 1e6
    if folder := get_writer().folder:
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

    It needs no `to_run` block. Logged records and other sources' records stay, and so does the
    run's status. A reader sees the old rows or the new ones, never a mixture.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The channel's name.
        kind: The channel's kind, which is the name of a logging call, such as `"mean_std"`.
        rows: An `(at, step, values)` for each record. `at` and `step` are as for the logging calls,
            and `values` has all of the kind's values, such as `(total, count)` for a mean. For a
            histogram it has the values to count. With no rows, the source's records are removed.
        source: A name for whatever derived the records: up to 40 of a-z, 0-9, `_` and `-`.

    Raises:
        TrackingError: The channel is of another kind, or a row does not suit the kind.
    """
    if kind == "histogram":
        rows = ((at, step, _counting.count_values(name, values)) for at, step, values in rows)
    publish(catalog.find_writable(run), name, kind, source, rows)
