"""Chooses bins of time or of steps that suit the records of some runs."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from tracking import stats

BINS = 240
# A run with no more records than this, as with one for each snapshot, does not lengthen the bins.
FEW_RECORDS = 40
_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
# These kinds are wrong, or undefined, in a bin that holds only a record or two.
POOLED_KINDS, _POOLED_RECORDS = ("rate", "period", "duty", "std"), 4


def locate_records(run: str, channel: str, *, broken: bool = False) -> dict[str, np.ndarray]:
    """Returns where a channel's records are, in order: by `time`, in seconds, and by `step`.

    A mean of no values is left out, and records that have no step are left out of `step`.
    `broken` keeps only those with a NaN, or in a histogram an infinity.
    """
    records = stats.records(run, channel)
    if {"total", "count"} <= set(records):
        records = records[records["count"] != 0]
    if broken and "nonfinite" in records:
        records = records[records["nonfinite"] > 0]
    elif broken:
        records = records[records.drop(columns="step").isna().any(axis=1)]
    steps = np.sort(records["step"].dropna().to_numpy(np.int64))
    return {"time": records.index.total_seconds().to_numpy(), "step": steps}


def find_records(labels: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Returns a mask of a table's rows that hold a run's records: a NaN there is not a mere gap.

    `labels` are the rows' starts, and `places` the records' positions, both in order. Of rows that
    share a label, the k-th holds the k-th record, as in `tracking.stats.compare`.
    """
    rows = np.searchsorted(labels, places, "right") - 1
    held, firsts = labels[rows[rows >= 0]], np.searchsorted(labels, labels)
    counts = np.searchsorted(held, labels, "right") - np.searchsorted(held, labels)
    return np.asarray(np.arange(len(labels)) - firsts < counts)


def round_up(length: float) -> float:
    """Returns the least of 1, 2 and 5 times a power of ten that is at least `length`."""
    power = 10 ** math.floor(math.log10(length))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= length)


def choose_width(places: Iterable[np.ndarray], by: str, kind: str = "", count: int = BINS) -> float:
    """Returns a bin that is short beside the longest run, but leaves no run mostly gaps.

    `places` are each run's, from `locate_records`, and `count` is about the most bins to make. The
    bin is a rule for `tracking.stats.pandas`: seconds, or an int of steps.
    """
    filled = [xs for xs in places if len(xs)]
    if not filled:
        return 1
    # By step, a rate is divided by the time that its own records took, so any bin is right.
    pooled = kind in POOLED_KINDS if by == "time" else kind == "std"
    dense = [xs for xs in filled if len(xs) > (1 if pooled else FEW_RECORDS)]
    spacing = max((float(np.median(np.diff(xs))) for xs in dense), default=0.0)
    spacing *= _POOLED_RECORDS if pooled else 0.99  # a clock's jitter must not double the bin
    first, last = min(float(xs[0]) for xs in filled), max(float(xs[-1]) for xs in filled)
    if by == "time":  # whose bins start at the run's creation
        least = max((last - min(first, 0)) / count, spacing)
        return next((s for s in _SECONDS if s >= least), 3600 * math.ceil(least / 3600))
    if not pooled and len(np.unique(np.concatenate(filled))) <= count:
        return 1
    return int(round_up(max((last - first) / count, spacing, 1)))
