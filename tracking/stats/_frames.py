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
from . import _histograms, _records, _values
from ._channel import NO_STEP, SUMMARY, Channel
from ._resampling import VALUE, Columns, bin_by_step, bin_by_time, evaluate_records, resample

DEFAULT_RULE = "60s"
_MAX_CELLS = 500_000_000
MAIN_FIELD = {"mean_std": "μ", "histogram": "mean"}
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


def measure_ages(channel: Channel, records: _records.Records) -> np.ndarray:
    """Returns each record's time in microseconds since the run's creation."""
    created = catalog.parse_created(catalog.read(channel.folder.parent.parent))
    return records.times - _values.to_microseconds(created)


def _make_time_index(microseconds: np.ndarray) -> pd.TimedeltaIndex:
    return pd.TimedeltaIndex(microseconds.astype("m8[us]"), name="time", copy=False)


def check_axis(by: str) -> None:
    if by not in ("time", "step"):
        raise TrackingError(f"by is 'time' or 'step', not {by!r}.")


def _read_columns(channel: Channel, rule: Any, by: str) -> tuple[pd.Index, Columns]:
    """Reads a channel, and returns its index and each field's values, in bins of `rule`."""
    check_axis(by)
    # A sum over a bin is no better for holding the clock still, and a rate would be worse.
    records = _records.load(channel, steady=rule is None or channel.kind in ("last", "silent"))
    if channel.kind == "line":
        xs, ys = records.values[np.argsort(records.values[:, 0], kind="stable")].T
        return pd.Index(xs, name="x"), {VALUE: ys}
    if by == "time":
        times = measure_ages(channel, records)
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
    bins = bin_by_step(measure_ages(channel, records), records.steps, int(width))
    return pd.Index(bins.labels, name="step"), resample(channel.kind, records.values, bins)


def find_field(channel: Channel, columns: Columns, field: str | None) -> str:
    key = VALUE if field is None else _ALIASES.get(field, str(field))
    if key not in columns:
        fault = "has several fields" if field is None else f"has no field {field!r}"
        raise NotFoundError(f"Channel {channel.name!r} {fault}; pick from {', '.join(columns)}.")
    return key


def read_curve(channel: Channel, field: str | None, rule: Any, by: str) -> pd.Series | pd.DataFrame:
    index, columns = _read_columns(channel, rule, by)
    if field is None and len(columns) > 1:
        return pd.DataFrame(columns, index=index)
    key = find_field(channel, columns, field)
    return pd.Series(columns[key], index, name=channel.name if key == VALUE else key)


def read_column(
    channel: Channel, field: str | None, rule: Any, by: str
) -> tuple[pd.Index, np.ndarray]:
    """Returns the index and values of one run's column in `stats.compare`."""
    index, columns = _read_columns(channel, rule, by)
    field = MAIN_FIELD.get(channel.kind) if field is None else field
    return index, columns[find_field(channel, columns, field)]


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
    return pd.DataFrame(columns, index=_make_time_index(measure_ages(channel, records)))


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
