"""Turns records into pandas objects."""

from __future__ import annotations

import functools
import numbers
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .._errors import NotFoundError, TrackingError
from .._store.runs import catalog
from . import _histograms, _records, _resampling, _values
from ._channel import NEED_BINS, NO_STEP, SUMMARY, Channel
from ._resampling import VALUE, Columns, bin_by_step, bin_by_time, evaluate_records, resample

DEFAULT_RULE = "60s"
_MAX_CELLS = 500_000_000
_STRETCHES = 200
_MAIN_FIELD = {"mean_std": "μ", "histogram": "mean"}
_ALIASES = {"mu": "μ", "sigma": "σ", "mu-": "μ-", "mu+": "μ+", "\u00b5": "μ"}


@functools.lru_cache(typed=True)
def parse_time_rule(rule: Any) -> int:
    """Returns the width of a bin by time. A bare number is seconds, and `"min"` is `"1min"`."""
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(rule, str) and rule[:1].isalpha():
            rule = f"1{rule}"
        bare = isinstance(rule, numbers.Real) or (isinstance(rule, str) and rule[-1:].isdigit())
        length = pd.Timedelta(seconds=float(rule)) if bare else pd.Timedelta(rule)
        width = length // pd.Timedelta(microseconds=1)
        if width >= 1:
            return int(width)
    raise TrackingError(f"A rule is a time of 1us or more, such as '60s' or '5min', not {rule!r}.")


def _measure_ages(channel: Channel, records: _records.Records) -> np.ndarray:
    """Returns each record's time in microseconds since the run's creation."""
    created = catalog.parse_created(catalog.read(channel.folder.parent.parent))
    return records.times - _values.to_microseconds(created)


def _make_time_index(microseconds: np.ndarray) -> pd.TimedeltaIndex:
    return pd.TimedeltaIndex(microseconds.astype("m8[us]"), name="time", copy=False)


def _check_axis(by: str) -> None:
    if by not in ("time", "step"):
        raise TrackingError(f"by is 'time' or 'step', not {by!r}.")


def _read_columns(channel: Channel, rule: Any, by: str) -> tuple[pd.Index, Columns]:
    """Reads a channel, and returns its index and each field's values, in bins of `rule`."""
    _check_axis(by)
    # A sum over a bin is no better for holding the clock still, and a rate would be worse.
    records = _records.load(channel, steady=rule is None or channel.kind in ("last", "silent"))
    if channel.kind == "line":
        xs, ys = records.values[np.argsort(records.values[:, 0], kind="stable")].T
        return pd.Index(xs, name="x"), {VALUE: ys}
    if by == "time":
        times = _measure_ages(channel, records)
        if rule is None:
            return _make_time_index(times), evaluate_records(channel.kind, records.values)
        bins = bin_by_time(times, parse_time_rule(rule))
        return _make_time_index(bins.labels), resample(channel.kind, records.values, bins)

    stepped = records.steps != NO_STEP
    if len(stepped) and not stepped.any():
        raise TrackingError(f"Channel {channel.name!r} was logged without step=; read it by time.")
    records = records if stepped.all() else records.take(stepped)
    if rule is None:
        if (records.steps[1:] < records.steps[:-1]).any():
            records = records.take(np.argsort(records.steps, kind="stable"))
        return pd.Index(records.steps, name="step"), evaluate_records(channel.kind, records.values)
    width = 1 if rule == DEFAULT_RULE else rule
    if not (isinstance(width, numbers.Integral) and 1 <= int(width) < 2**63):
        raise TrackingError(f"With by='step', a rule is a number of steps or None, not {rule!r}.")
    bins = bin_by_step(_measure_ages(channel, records), records.steps, int(width))
    return pd.Index(bins.labels, name="step"), resample(channel.kind, records.values, bins)


def _find_field(channel: Channel, columns: Columns, field: str | None) -> str:
    key = VALUE if field is None else _ALIASES.get(field, str(field))
    if key not in columns:
        fault = "has several fields" if field is None else f"has no field {field!r}"
        raise NotFoundError(f"Channel {channel.name!r} {fault}; pick from {', '.join(columns)}.")
    return key


def read_curve(channel: Channel, field: str | None, rule: Any, by: str) -> pd.Series | pd.DataFrame:
    index, columns = _read_columns(channel, rule, by)
    if field is None and len(columns) > 1:
        return pd.DataFrame(columns, index=index)
    key = _find_field(channel, columns, field)
    return pd.Series(columns[key], index, name=channel.name if key == VALUE else key)


def read_column(
    channel: Channel, field: str | None, rule: Any, by: str
) -> tuple[pd.Index, np.ndarray]:
    """Returns the index and values of one run's column in `stats.compare`."""
    index, columns = _read_columns(channel, rule, by)
    field = _MAIN_FIELD.get(channel.kind) if field is None else field
    return index, columns[_find_field(channel, columns, field)]


def _bin_stretches(kind: str, times: np.ndarray) -> _resampling.Bins:
    """Bins records by their count, so that each bin has a value of a kind that needs several."""
    size = max(-(-len(times) // _STRETCHES), 2 if kind == "std" else 1)
    numbers = np.minimum(np.arange(len(times)) // size, max(len(times) // size - 1, 0))
    if kind != "std":  # records of one instant stay together, since a rate needs time to pass
        numbers = np.maximum.accumulate(numbers * (np.diff(times, prepend=times[:1]) > 0))
    return bin_by_step(times, numbers, 1)


def read_points(channel: Channel, field: str | None, by: str) -> dict[str, np.ndarray]:
    _check_axis(by)
    if channel.kind == "line":
        xs, ys = read_column(channel, field, None, "time")
        return {"time": np.full(len(ys), np.nan), "step": xs.to_numpy(), "value": ys}
    records = _records.load(channel)
    if (empty := _resampling.is_empty(channel.kind, records.values)).any():
        records = records.take(~empty)
    times, steps = _measure_ages(channel, records), records.steps
    if channel.kind in (*NEED_BINS, "duty"):
        bins = _bin_stretches(channel.kind, times)
        columns = resample(channel.kind, records.values, bins)
        times, steps = times[bins.last], steps[bins.last]
    else:
        columns = evaluate_records(channel.kind, records.values)
        may_repeat = by == "step" and not (steps[1:] > steps[:-1]).all() and NO_STEP not in steps
        if may_repeat and len(np.unique(steps)) < len(steps):
            bins = bin_by_step(times, steps, 1)
            # A bin passes over a NaN that the channel recovers from, which a curve must show.
            columns = {
                key: np.where(bins.sum(np.isnan(columns[key])), np.nan, binned)
                for key, binned in resample(channel.kind, records.values, bins).items()
            }
            times, steps = times[bins.last], steps[bins.last]
    middle = list(columns)[len(columns) // 2]
    key = _find_field(channel, columns, field or _MAIN_FIELD.get(channel.kind, middle))
    found = {"time": times / 1e6, "step": np.where(steps == NO_STEP, np.nan, steps)}
    return found | {"value": columns[key]} | ({"stderr": columns["σ"]} if key == "μ" else {})


def read_records(channel: Channel, superseded: bool) -> pd.DataFrame:
    records = _records.load(channel, superseded=superseded)
    values, histogram = records.values, channel.kind == "histogram"
    columns: dict[str, Any] = {
        "at": pd.to_datetime(records.stamps.astype("M8[us]"), utc=True),
        "step": pd.arrays.IntegerArray(records.steps.copy(), records.steps == NO_STEP),
        **dict(zip(SUMMARY if histogram else channel.fields, values.T, strict=False)),
    }
    if histogram:
        with np.errstate(invalid="ignore"):  # a damaged count may be NaN
            counts = _histograms.get_counts(values).astype(np.int64)
        columns["counts"] = np.fromiter(counts, object, len(values))
        columns["edges"] = np.fromiter(_histograms.compute_edges(values), object, len(values))
    return pd.DataFrame(columns, index=_make_time_index(_measure_ages(channel, records)))


def join_curves(curves: dict[str, tuple[pd.Index, np.ndarray]]) -> pd.DataFrame:
    """Joins runs' curves on their sorted times or steps. Records that share one each keep a row."""
    indices, columns = zip(*curves.values(), strict=True)
    runs, labels = pd.Index(list(curves), name="run"), [index.to_numpy() for index in indices]
    if all(np.array_equal(labels[0], other) for other in labels):
        return pd.DataFrame(np.stack(columns).T, indices[0], runs, copy=False)
    position, distinct = pd.factorize(np.concatenate(labels), sort=True)
    # The k-th record with a label goes in that label's k-th row.
    rank = np.concatenate([np.arange(len(x)) - np.searchsorted(x, x) for x in labels])
    repeats = np.zeros(len(distinct), np.int64)
    np.maximum.at(repeats, position, rank + 1)
    if (cells := len(curves) * int(repeats.sum())) > _MAX_CELLS:
        raise TrackingError(
            f"These runs share too few labels, and would make a table of {cells:,} cells; "
            "give a longer rule, or by='step'."
        )
    values = np.full((len(curves), repeats.sum()), np.nan)
    run = np.repeat(np.arange(len(curves)), [len(x) for x in labels])
    values[run, (repeats.cumsum() - repeats)[position] + rank] = np.concatenate(columns)
    index = pd.Index(np.repeat(distinct, repeats), name=indices[0].name)
    return pd.DataFrame(values.T, index, runs, copy=False)
