"""Reads any channel of some runs: as each run's points, or as a table with a column for each."""

from __future__ import annotations

import datetime
import functools
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tracking import DamagedError, DamageWarning, NotFoundError, stats, storage

from ..._errors import ArenaError
from ...ratings.diagnostics import abridge_names
from . import bins
from .table_columns import COUNTERS
from .x_axes import CHANNEL_LABELS

Points = dict[str, np.ndarray]  # as `tracking.stats.points` returns them
_COMPUTE = ("flops", "samples")


def _extrapolate(xs: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolates, and goes on past the last known point at the mean slope so far."""
    slope = (values[-1] - values[0]) / (known[-1] - known[0])
    return np.interp(xs, known, values, np.nan) + slope * np.maximum(xs - known[-1], 0)


class ComputeScale:
    """Gives the FLOPs and samples at any point of a run, from those that its snapshots record."""

    def __init__(self, run: str, created: datetime.datetime, forked: bool) -> None:
        self._run, self._created, self._forked = run, created, forked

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

    def _find_basis(self, points: Points) -> tuple[str, np.ndarray]:
        """Returns the axis that the channel shares with the snapshots, and their places on it."""
        known = self._known
        if np.isnan(points["step"]).any() or np.isnan(points["time"]).any():
            return "time", known["time"]
        if np.isfinite(known["step"]).any():
            return "step", known["step"]
        # eelo's trainer counts its steps in samples. Another may count them in batches.
        reached = np.interp(known["time"][-1], points["time"], points["step"])
        in_samples = reached / 2 <= known["samples"][-1] <= reached * 2
        return ("step", known["samples"]) if in_samples else ("time", known["time"])

    def locate(self, points: Points) -> Points:
        """Returns the points' `flops` and `samples`, or as many of those as the run records."""
        if not len(points["time"]) or not len(self._known["time"]):
            return {}
        (basis, places), found = self._find_basis(points), {}
        for axis in _COMPUTE:
            usable = np.isfinite(places) & np.isfinite(self._known[axis])
            xs, first, counts = np.unique(places[usable], return_index=True, return_counts=True)
            if basis == "time":  # files that were copied together do not say when each was saved
                xs, first = xs[counts == 1], first[counts == 1]
            values = self._known[axis][usable][first]
            if len(xs) and xs[0] > 0 and (basis == "step" or not self._forked):
                xs, values = np.append(0, xs), np.append(0, values)
            if len(xs) > 1:
                found[axis] = _extrapolate(points[basis], xs, values)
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
        lacking = [run for run in skipped if skipped[run] == reason]
        warnings.warn(f"Left out the runs with {reason}: {abridge_names(lacking)}.", stacklevel=3)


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
        own |= bins.find_records(xs, places[run])
        if own.any():
            ys[~own] = np.interp(xs[~own], xs[own], ys[own], np.nan, np.nan)
    return pd.DataFrame(values, index, curves.columns), pd.DataFrame(held, index, curves.columns)
