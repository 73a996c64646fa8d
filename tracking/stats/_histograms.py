"""Reads histograms' records: their counts and edges, and summaries of several pooled."""

from __future__ import annotations

import numpy as np

from ._channel import BINS, SUMMARY
from ._counting import compute_edge

_PERCENTILES = (5, 25, 50, 75, 95)
_HALVINGS = 40


def get_counts(values: np.ndarray) -> np.ndarray:
    """Returns (records, BINS) counts, given `values` of shape (records, fields)."""
    return values[:, len(SUMMARY) :]


@np.errstate(all="ignore")
def compute_edges(values: np.ndarray) -> np.ndarray:
    """Returns (records, BINS + 1) edges. They are NaN in a record with no finite value."""
    low, high = values[:, :1], values[:, 1:2]
    return np.hstack([low, compute_edge(low, high, np.arange(1, BINS)), high])


def _find_percentile(
    values: np.ndarray, of: np.ndarray, low: np.ndarray, high: np.ndarray, share: float
) -> np.ndarray:
    """Finds by bisection, in each pool, the value that `share` of the pool does not exceed.

    A bin's values are taken to be spread evenly over it.
    """
    rows, inside = np.arange(len(values)), get_counts(values)
    through = inside.cumsum(axis=1)
    wanted = share * np.bincount(of, through[:, -1], len(low))
    start, end = values[:, 0] / 2, values[:, 1] / 2
    for _ in range(_HALVINGS):
        middle = low / 2 + high / 2
        x = middle[of] / 2
        place = np.where(x >= end, 1, np.nan_to_num((x - start) / (end - start))).clip(0, 1) * BINS
        i = np.minimum(place.astype(int), BINS - 1)
        below = through[rows, i] - inside[rows, i] * (i + 1 - place)
        enough = np.bincount(of, below, len(low)) >= wanted
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high


@np.errstate(all="ignore")
def pool_records(values: np.ndarray, of: np.ndarray, size: int) -> dict[str, np.ndarray]:
    """Summarises `size` pools of records. `of` gives each record's pool."""
    n = get_counts(values).sum(axis=1)
    columns = {
        "count": np.bincount(of, n, size),
        "nonfinite": np.bincount(of, values[:, SUMMARY.index("nonfinite")], size),
    }
    # Only pools with a finite value go on, since bins of time may be nearly all empty.
    filled, of = np.unique(of[n > 0], return_inverse=True)
    values, weight = values[n > 0], n[n > 0] / columns["count"][filled][of]
    lows, highs, means, stds = values[:, :4].T
    low, high = np.full(len(filled), np.inf), np.full(len(filled), -np.inf)
    np.minimum.at(low, of, lows)
    np.maximum.at(high, of, highs)
    mean = np.bincount(of, weight * means).clip(low, high)
    found = {
        "mean": mean,
        "std": np.sqrt(np.bincount(of, weight * (stds**2 + (means - mean[of]) ** 2))),
        "min": low,
        **{str(p): _find_percentile(values, of, low, high, p / 100) for p in _PERCENTILES},
        "max": high,
    }
    for name, column in found.items():
        columns[name] = np.full(size, np.nan)
        columns[name][filled] = column
    return columns
