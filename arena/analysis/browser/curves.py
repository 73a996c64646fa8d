"""A run's curve as the page gets it: thinned into buckets, kept up to date, and packed."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tracking._shared import find_last_point, follow_points

from ..data import traces, x_axes
from ..data.channel_data import ComputeScale, Points

_LARGEST = 1e300  # past which a value counts as infinite, since no axis could span it


def make_buckets(points: Points) -> Points:
    """Returns points as buckets of one record each.

    A bucket's `value` is the mean of its finite values, `low` and `high` are their range, and
    `count` their number. `broken` counts its NaNs and infinities. So a thinned curve keeps its
    spikes, and can still be smoothed. Means are weighted by `weight`, which is a bucket's total.
    """
    finite = np.abs(points["value"]) < _LARGEST
    values = points["value"] if finite.all() else np.where(finite, points["value"], np.nan)
    counts = {"count": finite, "broken": ~finite, "weight": finite * points.get("weight", 1.0)}
    return points | dict.fromkeys(("value", "low", "high"), values) | counts


def merge_buckets(buckets: Points, most: int) -> Points:
    """Returns up to `most` buckets. A bucket's place on each axis is that of its middle."""
    if (length := len(buckets["value"])) <= most:
        return buckets
    counts, values = buckets["count"], buckets["value"]
    if counts.dtype == bool:  # each is one record
        starts = traces.place_buckets(length, most)
        middles = (starts + np.append(starts[1:], length)) // 2
    else:
        edges = np.append(0, np.cumsum(counts + buckets["broken"]))
        starts = np.searchsorted(edges, traces.place_buckets(int(edges[-1]), most))
        starts = np.unique(starts[starts < length])
        middles = (edges[starts] + edges[np.append(starts[1:], length)]) // 2
        middles = np.searchsorted(edges, middles, "right") - 1
    merged = {key: column[middles] for key, column in buckets.items()}
    if counts.dtype == bool and counts.all():  # as is usual, and summing booleans is slow
        merged |= {"count": np.diff(starts, append=length), "broken": np.zeros(len(starts), int)}
    else:
        merged |= {k: np.add.reduceat(buckets[k], starts, dtype=int) for k in ("count", "broken")}
    merged["weight"] = np.add.reduceat(buckets["weight"], starts)
    with np.errstate(all="ignore"):
        totals = (values if counts.all() else np.nan_to_num(values)) * buckets["weight"]
        merged["value"] = np.add.reduceat(totals, starts) / merged["weight"]
    merged["low"] = np.fmin.reduceat(buckets["low"], starts)
    return merged | {"high": np.fmax.reduceat(buckets["high"], starts)}


def _join_points(parts: Iterable[Points]) -> Points:
    first, *rest = parts
    return {key: np.concatenate([first[key], *(part[key] for part in rest)]) for key in first}


def cut_points(points: Points, start: int, end: int | None = None) -> Points:
    return {key: column[start:end] for key, column in points.items()}


def _finish_curve(buckets: Points, scale: ComputeScale) -> Points:
    """Returns buckets with their place on every axis, less any column that tells nothing."""
    curve = buckets | scale.locate(buckets)
    idle = [x for x in x_axes.CHANNEL_LABELS if x in curve and np.isnan(curve[x]).all()]
    idle += ["low", "high", "count"] * (curve["count"].dtype == bool)
    idle += ["weight"] * np.array_equal(curve["weight"], curve["count"])
    idle += ["broken"] * (not curve["broken"].any())
    return {key: column for key, column in curve.items() if key not in idle}


def find_last_value(*parts: Points) -> float | None:
    """Returns the value of a curve's point that was logged last, or None if it has none."""
    times, values = (np.concatenate([part[key] for part in parts]) for key in ("time", "value"))
    return float(values[find_last_point(times)]) if len(times) else None


def thin_curve(points: Points, most: int, scale: ComputeScale) -> Points:
    return _finish_curve(merge_buckets(make_buckets(points), most), scale)


class Window(NamedTuple):
    """The stretch of an axis that a chart is zoomed to."""

    axis: str
    low: float
    high: float


class FollowedCurve:
    """A channel of a run in about `most` buckets, nearly all of them in the window if there is one.

    New points are added as they are, until that has doubled the buckets, which are then merged.
    """

    def __init__(self, run: str, channel: str, most: int, window: Window | None = None) -> None:
        self._follower, self._most, self._window = follow_points(run, channel), most, window
        self._settled: Points = {}
        self._open: Points = {}

    def _thin_buckets(self, buckets: Points, scale: ComputeScale) -> Points:
        if not self._window:
            return merge_buckets(buckets, self._most)
        axis, low, high = self._window
        xs = (buckets if axis in buckets else scale.locate(buckets)).get(axis, np.zeros(0))
        start, end = max(int((xs < low).sum()) - 1, 0), int((xs <= high).sum()) + 1
        shares = {(0, start): 4, (start, end): 1, (end, None): 4}
        return _join_points(
            merge_buckets(cut_points(buckets, *part), self._most // share)
            for part, share in shares.items()
        )

    def read(self, scale: ComputeScale) -> Points:
        """Returns the curve as it is now."""
        if growth := self._follower.read():
            settled, self._open = make_buckets(growth.settled), make_buckets(growth.open)
            if not growth.is_afresh:
                settled = _join_points([self._settled, settled])
            if len(settled["value"]) > self._most * (1 if growth.is_afresh else 2):
                settled = self._thin_buckets(settled, scale)
            self._settled = settled
        return _finish_curve(_join_points([self._settled, self._open]), scale)


def _pack_floats(values: np.ndarray, is_exact: bool) -> bytes:
    """Returns an array's floats, after a byte with their size. That is 4 if no one could tell."""
    if len(values := values.astype("<f8", copy=False)) and not is_exact:
        low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
        size = max(-low, high)
        is_long_count = size > 2**24 and not (np.abs(values - np.rint(values)) > 0).any()
        if 1e-30 < size < 1e38 and high - low > 1e-3 * size and not is_long_count:
            return b"\x04" + values.astype("<f4").tobytes()
    return b"\x08" + values.tobytes()


class Batch:
    """Packs curves for the page's scripts. Equal arrays, such as a run's steps, are kept once."""

    def __init__(self) -> None:
        self._arrays: dict[bytes, int] = {}
        self._channels: dict[str, list[Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._channels)

    def add_curve(
        self,
        channel: str,
        run: int,
        points: Points,
        *,
        axes: Iterable[str] = x_axes.CHANNEL_LABELS,
        kept: int = 0,
        is_exact: bool = False,
    ) -> None:
        """Adds points that go after the first `kept` of those that the page has for this curve."""
        arrays = self._arrays
        ys = {
            key: arrays.setdefault(_pack_floats(column, is_exact), len(arrays))
            for key, column in points.items()
        }
        xs = {axis: ys.pop(axis) for axis in axes if axis in ys}
        self._channels.setdefault(channel, []).append([run, kept, xs, ys])

    def pack(self) -> dict[str, Any]:
        arrays = [base64.b64encode(array).decode() for array in self._arrays]
        return {"channels": list(self._channels.items()), "arrays": arrays}
