"""Reads any channel of some runs: as each run's points, or in bins that suit their records."""

from __future__ import annotations

import datetime
import functools
import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracking import DamagedError, DamageWarning, NotFoundError, stats, storage

from ..._errors import ArenaError
from .run_tables import warn_of_left_out
from .table_columns import COUNTERS
from .x_axes import CHANNEL_LABELS

Points = dict[str, np.ndarray]  # as `tracking.stats.points` returns them
_COMPUTE = ("flops", "samples")
# A run with no more records than this, as with one for each snapshot, does not lengthen the bins.
FEW_RECORDS = 40
_BINS = 240  # about the most that a curve is given
_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800)
# These kinds are wrong, or undefined, in a bin that holds only a record or two.
POOLED_KINDS, _POOLED_RECORDS = ("rate", "period", "duty", "std"), 4


class ComputeScale:
    """Gives the FLOPs and samples at any point of a run, from those that its snapshots record."""

    def __init__(self, run: str, created: datetime.datetime, forked: bool) -> None:
        self._run, self._created, self._forked = run, created, forked
        self._pairs: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = {}

    @functools.cached_property
    def _known(self) -> dict[str, np.ndarray]:
        """The snapshots' value on each axis, with NaN for those that lack it."""
        keys = {"step": "step", **{axis: COUNTERS[axis] for axis in _COMPUTE}}
        rows: dict[str, list[Any]] = {axis: [] for axis in CHANNEL_LABELS}
        for about in storage.snapshots(self._run).values():
            rows["time"].append((pd.Timestamp(about["_created"]) - self._created).total_seconds())
            for axis, key in keys.items():
                rows[axis].append(about[key] if type(about.get(key)) in (int, float) else np.nan)
        return {axis: np.array(values, float) for axis, values in rows.items()}

    def _find_basis(self, points: Points) -> tuple[str, str]:
        """Returns the channel's axis that the snapshots share, and what they call it."""
        known = self._known
        if np.isnan(points["step"]).any() or np.isnan(points["time"]).any():
            return "time", "time"
        if np.isfinite(known["step"]).any():
            return "step", "step"
        # eelo's trainer counts its steps in samples. Another may count them in batches.
        reached = np.interp(known["time"][-1], points["time"], points["step"])
        in_samples = reached / 2 <= known["samples"][-1] <= reached * 2
        return ("step", "samples") if in_samples else ("time", "time")

    def _pair_places(self, basis: str) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Returns, for FLOPs and samples, the snapshots' places on another axis and on that."""
        places, found = self._known[basis], {}
        for axis in _COMPUTE:
            usable = np.isfinite(places) & np.isfinite(self._known[axis])
            xs, first, counts = np.unique(places[usable], return_index=True, return_counts=True)
            if basis == "time":  # files that were copied together do not say when each was saved
                xs, first = xs[counts == 1], first[counts == 1]
            values = self._known[axis][usable][first]
            if len(xs) and xs[0] > 0 and (basis != "time" or not self._forked):
                xs, values = np.append(0, xs), np.append(0, values)
            if len(xs) > 1:
                found[axis] = xs, values
        return found

    def locate(self, points: Points) -> Points:
        """Returns the points' `flops` and `samples`, or as many of those as the run records."""
        if not len(points["time"]) or not len(self._known["time"]):
            return {}
        (own, basis), found = self._find_basis(points), {}
        if basis not in self._pairs:
            self._pairs[basis] = self._pair_places(basis)
        for axis, (xs, values) in self._pairs[basis].items():
            # Past the last snapshot, it goes on at the mean slope so far.
            at, slope = points[own], (values[-1] - values[0]) / (xs[-1] - xs[0])
            found[axis] = np.interp(at, xs, values, np.nan) + slope * np.maximum(at - xs[-1], 0)
        return found


def read_points(
    table: pd.DataFrame, channel: str, field: str | None, x: str
) -> tuple[dict[str, Points], dict[str, str]]:
    """Returns the points of each run that has any, and for each other the reason to skip it."""
    found = {}
    by: Any = "time" if x == "time" else "step"
    for run, created, parent in table[["_created", "parent"]].itertuples():
        try:
            points = stats.points(run, channel, field, by=by) if stats.exists(run, channel) else {}
        except DamagedError as error:
            warnings.warn(f"Skipped run {run}: {error}", DamageWarning, 3)
            continue
        except NotFoundError as error:  # of the field
            raise ArenaError(str(error)) from None
        if len(points.get("value", ())):
            found[run] = points
            if x in _COMPUTE:
                found[run] = points | ComputeScale(run, created, bool(parent)).locate(points)
    return found, {run: f"no {channel}" for run in table.index if run not in found}


def warn_of_skipped(skipped: Mapping[str, str]) -> None:
    for reason in dict.fromkeys(skipped.values()):
        warn_of_left_out(f"the runs with {reason}", [r for r in skipped if skipped[r] == reason])


def tabulate_bins(
    places: Mapping[str, np.ndarray], channel: str, field: str | None, rule: Any, by: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a column for each run, and a mask of the bins in which it has records.

    `places` has the times or steps of each run's records. A run is interpolated between those, but
    a NaN that was logged stays, and no run is extended.
    """
    curves = stats.compare(list(places), channel, field, rule, by=by)
    if by == "step" and rule is None:
        curves = curves.groupby(level=0).mean()
    index, values = curves.index, curves.to_numpy(copy=True)
    xs = (index.total_seconds() if isinstance(index, pd.TimedeltaIndex) else index).to_numpy()
    held = ~np.isnan(values)
    for run, ys, own in zip(curves.columns, values.T, held.T, strict=True):
        own |= find_records(xs, places[run])
        if own.any():
            ys[~own] = np.interp(xs[~own], xs[own], ys[own], np.nan, np.nan)
    return pd.DataFrame(values, index, curves.columns), pd.DataFrame(held, index, curves.columns)


def locate_records(run: str, channel: str) -> dict[str, np.ndarray]:
    """Returns where a channel's records are, in order: by `time`, in seconds, and by `step`.

    A mean of no values is left out, and records that have no step are left out of `step`.
    """
    records = stats.records(run, channel)
    if {"total", "count"} <= set(records):
        records = records[records["count"] != 0]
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


def _round_up(length: float) -> float:
    """Returns the least of 1, 2 and 5 times a power of ten that is at least `length`."""
    power = 10 ** math.floor(math.log10(length))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= length)


def choose_width(places: Iterable[np.ndarray], by: str, kind: str = "") -> float:
    """Returns a bin that is short beside the longest run, but leaves no run mostly gaps.

    `places` are each run's, from `locate_records`. The bin is a rule for `tracking.stats.pandas`:
    seconds, or an int of steps.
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
        least = max((last - min(first, 0)) / _BINS, spacing)
        return next((s for s in _SECONDS if s >= least), 3600 * math.ceil(least / 3600))
    if not pooled and len(np.unique(np.concatenate(filled))) <= _BINS:
        return 1
    return int(_round_up(max((last - first) / _BINS, spacing, 1)))
