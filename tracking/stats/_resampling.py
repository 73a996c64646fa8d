"""What each kind shows for a bin of records, or for one record."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._errors import TrackingError
from . import _histograms
from ._channel import SUMMARY

MAX_BINS = 10_000_000
VALUE = "value"

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Bins:
    """Which bin each record falls in, with sums and means per bin that skip NaNs."""

    labels: np.ndarray  # (bins,) each bin's first microsecond or step
    of: np.ndarray  # (records,) each record's bin
    seconds: np.ndarray  # (bins,) the time that each bin covers
    gaps: np.ndarray  # (records,) seconds since the record before
    last: np.ndarray  # (bins,) the last record by each bin's end, or -1 if there is none yet
    order: np.ndarray | None  # (records,) the records in order of step, or None if binned by time

    def sum(self, x: np.ndarray) -> np.ndarray:
        return np.bincount(self.of, np.where(np.isnan(x), 0, x), len(self.labels))

    def ratio(self, top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
        """Returns each bin's Σtop / Σbottom, over the records in which neither is NaN."""
        both = ~(np.isnan(top) | np.isnan(bottom))
        return self.sum(np.where(both, top, 0)) / self.sum(np.where(both, bottom, 0))

    def mean(self, x: np.ndarray) -> np.ndarray:
        return self.ratio(x, np.ones_like(x))

    def show_nans(self, binned: np.ndarray, nan: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """Makes a bin NaN if it has only NaNs, or one that the channel never recovers from.

        `nan` and `valid` are masks of the records. One that holds no values is in neither.
        """
        if not nan.any():
            return binned
        order = np.arange(len(nan)) if self.order is None else self.order
        tail = order[np.flatnonzero(valid[order]).max(initial=-1) + 1 :]
        broken = (self.sum(nan) > 0) & (self.sum(valid) == 0)
        broken[self.of[tail[nan[tail]]]] = True
        return np.where(broken, np.nan, binned)


def _measure_gaps(times: np.ndarray) -> np.ndarray:
    """Returns the seconds since each record's predecessor, or for the first since the run began."""
    return np.diff(times, prepend=np.minimum(times[:1], 0)) / 1e6


def bin_by_time(times: np.ndarray, width: int) -> Bins:
    """Bins records by time. `times` are sorted microseconds since the run's creation."""
    of = times // width
    first, last = (min(int(of[0]), 0), int(of[-1])) if len(of) else (0, -1)
    if last - first >= MAX_BINS:
        raise TrackingError(
            f"That rule makes {last - first + 1:,} bins, and the limit is {MAX_BINS:,}; "
            "use a longer rule, or rule=None for the records themselves."
        )
    seconds = np.full(last - first + 1, width / 1e6)
    if len(of):
        # The last bin is only partly over, so its length runs to its last record: from the last
        # record of the bin before, or from its own start if that bin is empty.
        earlier = int(np.searchsorted(of, last))
        # Records that are dated before the run's creation have no start but their first.
        since = times[earlier - 1] if earlier else last * width if last >= 0 else times[0]
        if since < (last - 1) * width:
            since = last * width
        if times[-1] > since:
            seconds[-1] = min(times[-1] - since, width) / 1e6
    numbers = np.arange(first, last + 1)
    newest = np.searchsorted(of, numbers, "right") - 1
    return Bins(numbers * width, of - first, seconds, _measure_gaps(times), newest, None)


def bin_by_step(times: np.ndarray, steps: np.ndarray, width: int) -> Bins:
    """Bins records by step. Only bins that hold a record are made; each ends at its top step."""
    order = np.argsort(steps, kind="stable")
    starts = steps[order] // width * width
    ends = np.flatnonzero(np.append(starts[1:] != starts[:-1], True)[: len(starts)])
    of, gaps = np.empty_like(order), _measure_gaps(times)
    of[order] = np.repeat(np.arange(len(ends)), np.diff(ends, prepend=-1))
    return Bins(starts[ends], of, np.bincount(of, gaps, len(ends)), gaps, order[ends], order)


def _bin_max(bins: Bins, x: np.ndarray) -> np.ndarray:
    largest = np.full(len(bins.labels), np.nan)
    np.fmax.at(largest, bins.of, x)
    return largest


def _bin_std(bins: Bins, x: np.ndarray) -> np.ndarray:
    count = bins.sum(~np.isnan(x))
    mean = bins.mean(x)
    squares = bins.sum((x - mean[bins.of]) ** 2)
    return np.where((count > 1) & np.isfinite(mean), np.sqrt(squares / (count - 1)), np.nan)


def _bin_duty(bins: Bins, duration: np.ndarray) -> np.ndarray:
    share = bins.sum(duration) / bins.seconds
    # The first bin includes the run's start-up, so its share says little.
    return np.where(bins.labels == 0, np.nan, share) if bins.order is None else share


_BINNED: dict[str, Callable[..., np.ndarray]] = {
    "last": lambda bins, x: np.append(x, np.nan)[bins.last],  # even if that is NaN
    "max": _bin_max,
    "mean": Bins.ratio,
    "std": _bin_std,
    "cumsum": lambda bins, total: bins.sum(total).cumsum(),
    "timeaverage": lambda bins, x: bins.ratio(x * bins.gaps, bins.gaps),
    "duty": _bin_duty,
    "maxrate": lambda bins, duration, count: bins.ratio(count, duration),
    "rate": lambda bins, count: bins.sum(count) / bins.seconds,
    "period": lambda bins, count: bins.seconds / bins.sum(count),
}
_SINGLE: dict[str, Callable[..., np.ndarray]] = {
    "mean": np.divide,
    "cumsum": lambda total: np.where(np.isnan(total), np.nan, np.nancumsum(total)),
    "maxrate": lambda duration, count: count / duration,
}
_SAME_AS = {"silent": "last", "max_percent": "max", "mean_percent": "mean"}


def _make_band(mu: np.ndarray, sigma: np.ndarray) -> Columns:
    return {"μ": mu, "σ": sigma, "μ-": mu - 2 * sigma, "μ+": mu + 2 * sigma}


def _sort_quantiles(values: np.ndarray) -> np.ndarray:
    """Sorts each record, since sorted values are their own quantiles. NaNs keep their places."""
    result, ordered = values.copy(), np.sort(values)
    result[~np.isnan(values)] = ordered[~np.isnan(ordered)]
    return result


def _name_percentiles(columns: list[np.ndarray]) -> Columns:
    """Names evenly spaced quantiles by their percentiles, from "0" to "100"."""
    digits = 0 if len(columns) <= 101 else 1
    return {f"{100 * i / (len(columns) - 1):.{digits}f}": x for i, x in enumerate(columns)}


def is_empty(kind: str, values: np.ndarray) -> np.ndarray:
    """Returns a mask of the records that are the mean of no values, as when no game has ended."""
    if _SAME_AS.get(kind, kind) != "mean":
        return np.zeros(len(values), bool)
    total, count = values.T
    return np.asarray((count == 0) & ~(np.abs(total) > 0))


@np.errstate(all="ignore")
def resample(kind: str, values: np.ndarray, bins: Bins) -> Columns:
    """Returns each field's value per bin, given `values` of shape (records, fields)."""
    if kind == "quantiles":
        fields = _sort_quantiles(values).T
        means = [bins.show_nans(bins.mean(x), np.isnan(x), x == x) for x in fields]
        return _name_percentiles(means)
    if kind == "histogram":
        columns = _histograms.pool_records(values, bins.of, len(bins.labels))
        valid = _histograms.get_counts(values).sum(axis=1) > 0
        nan = ~valid & (values[:, SUMMARY.index("nonfinite")] > 0)
    else:
        if kind == "mean_std":
            mu, sigma = values.T
            # The floor lets an exact value (σ = 0) outweigh the rest without making ∞/∞.
            weight = np.where(np.isnan(mu), np.nan, 1 / np.maximum(sigma**2, 1e-200))
            error = bins.mean(weight) ** -0.5
            columns = _make_band(bins.ratio(weight * mu, weight), np.where(error < 1e-90, 0, error))
        else:
            columns = {VALUE: _BINNED[_SAME_AS.get(kind, kind)](bins, *values.T)}
        if not np.isnan(values).any():
            return columns
        nan, empty = np.isnan(values).any(axis=1), is_empty(kind, values)
        nan, valid = nan & ~empty, ~nan & ~empty
    return {
        key: x if key in ("count", "nonfinite") else bins.show_nans(x, nan, valid)
        for key, x in columns.items()
    }


@np.errstate(all="ignore")
def evaluate_records(kind: str, values: np.ndarray) -> Columns:
    """Returns each field's value per record, for reading without bins."""
    if kind == "quantiles":
        return _name_percentiles(list(_sort_quantiles(values).T))
    if kind == "histogram":
        return _histograms.pool_records(values, np.arange(len(values)), len(values))
    if kind == "mean_std":
        return _make_band(*values.T)
    return {VALUE: _SINGLE.get(_SAME_AS.get(kind, kind), np.array)(*values.T)}
