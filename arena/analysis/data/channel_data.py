"""A channel's points as curves need them: placed by compute, smoothed and thinned."""

from __future__ import annotations

import datetime
import difflib
import functools
from typing import Any

import numpy as np
import pandas as pd

from tracking import stats, storage

from ..._errors import ArenaError
from . import tables

Points = dict[str, np.ndarray]  # as `tracking.stats.points` returns them
AXES = {
    "step": "step",
    "time": "time since the run began (s)",
    "flops": "training compute (FLOPs)",
    "samples": "samples",
}
COMPUTE = ("flops", "samples")


def run_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a row per run of `tables.selected`, with the columns that curves can be grouped by.

    A run that names neither a game nor a board size has "" as its game.
    """
    params = pd.DataFrame(list(tables.params_by_run(table).values()), table.index)
    keys = [key for key in tables.key_columns(table) if key not in params and key != "run"]
    playing = [bool({"game", "boardsize"} & set(own)) for own in table["params"]]
    rows = params.join(table[keys]).assign(game=table["game"].where(playing, "")).reset_index()
    searching = [
        plays or "nodes" in own for plays, own in zip(playing, table["params"], strict=True)
    ]
    rows["nodes"] = rows["nodes"].astype(object).where(searching, None)
    rows.attrs = {"params": tuple(params), "keys": tuple(keys)}
    return rows


def _extended(xs: np.ndarray, known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Interpolates, and goes on past the last known point at the mean slope so far."""
    slope = (values[-1] - values[0]) / (known[-1] - known[0])
    return np.interp(xs, known, values, np.nan) + slope * np.maximum(xs - known[-1], 0)


class Compute:
    """Gives the FLOPs and samples at any point of a run, from those that its snapshots record."""

    def __init__(self, run: str, created: datetime.datetime, forked: bool) -> None:
        self._run, self._created, self._forked = run, created, forked

    @functools.cached_property
    def _known(self) -> dict[str, np.ndarray]:
        """The snapshots' value on each axis, with NaN for those that lack it."""
        keys = {"step": "step", **{axis: tables.COUNTERS[axis] for axis in COMPUTE}}
        rows: dict[str, list[Any]] = {axis: [] for axis in AXES}
        for about in storage.snapshots(self._run).values():
            rows["time"].append((pd.Timestamp(about["_created"]) - self._created).total_seconds())
            for axis, key in keys.items():
                rows[axis].append(about[key] if type(about.get(key)) in (int, float) else np.nan)
        return {axis: np.array(values, float) for axis, values in rows.items()}

    def _basis(self, points: Points) -> tuple[str, np.ndarray]:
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

    def at(self, points: Points) -> Points:
        """Returns the points' `flops` and `samples`, or as many of those as the run records."""
        if not len(points["time"]) or not len(self._known["time"]):
            return {}
        (basis, places), found = self._basis(points), {}
        for axis in COMPUTE:
            usable = np.isfinite(places) & np.isfinite(self._known[axis])
            xs, first, counts = np.unique(places[usable], return_index=True, return_counts=True)
            if basis == "time":  # files that were copied together do not say when each was saved
                xs, first = xs[counts == 1], first[counts == 1]
            values = self._known[axis][usable][first]
            if len(xs) and xs[0] > 0 and (basis == "step" or not self._forked):
                xs, values = np.append(0, xs), np.append(0, values)
            if len(xs) > 1:
                found[axis] = _extended(points[basis], xs, values)
        return found


def checked_smoothing(smooth: Any) -> float:
    if isinstance(smooth, bool) or not (isinstance(smooth, int | float) and 0 <= smooth < 1):
        raise ArenaError(f"smooth is a weight from 0 to below 1, such as 0.9, not {smooth!r}.")
    return float(smooth)


def smoothed(values: np.ndarray, weight: float) -> np.ndarray:
    """Returns TensorBoard's debiased moving average. Values that are not finite stay, as NaN."""
    finite, result = np.isfinite(values), np.full(len(values), np.nan)
    result[finite] = pd.Series(values[finite]).ewm(alpha=1 - weight).mean()
    return result


def _starts(count: int, buckets: int) -> np.ndarray:
    """Returns where each bucket of points starts. The first and last points have one each.

    Early buckets are smaller, since that is where curves move fastest and a log axis has room.
    """
    inner = 1 + (count - 2) * np.linspace(0, 1, buckets - 1) ** 1.5
    return np.unique(np.append(0, inner.astype(int)))


def extremes(values: np.ndarray, most: int) -> np.ndarray:
    """Returns the places of up to `most` values that keep a curve's ends, spikes and gaps.

    They are the lowest, the highest and the first that is not finite, in each bucket.
    """
    if len(values) <= most:
        return np.arange(len(values))
    starts, finite = _starts(len(values), most // 3), np.isfinite(values)
    sizes, values = np.diff(starts, append=len(values)), np.where(finite, values, np.nan)
    masks = [values == np.repeat(f.reduceat(values, starts), sizes) for f in (np.fmin, np.fmax)]
    kept = []
    for places in map(np.flatnonzero, (*masks, ~finite)):
        kept.append(places[np.diff(np.searchsorted(starts, places, "right"), prepend=0) > 0])
    return np.unique(np.concatenate(kept))


@functools.lru_cache(16)
def _buckets(count: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each bucket's first place, middle place and size."""
    starts = _starts(count, most)
    sizes = np.diff(starts, append=count)
    return starts, starts + sizes // 2, sizes


def summarised(points: Points, most: int) -> Points:
    """Returns up to `most` points, each of which stands for a bucket of the given ones.

    `value` is the mean of a bucket's finite values, `low` and `high` their range, and `count` their
    number. `broken` lists the buckets that hold a NaN or an infinity. Unlike `extremes`, this can
    be smoothed afterwards. A short curve keeps its points, and gains only `broken`.
    """
    values = points["value"]
    finite = np.isfinite(values)
    if not (whole := finite.all()):
        values = np.where(finite, values, np.nan)
    if len(values) <= most:
        return points | {"value": values} | ({} if whole else {"broken": np.flatnonzero(~finite)})
    starts, middles, sizes = _buckets(len(values), most)
    found = {key: column[middles] for key, column in points.items()}
    counts = sizes if whole else np.add.reduceat(finite, starts, dtype=int)
    with np.errstate(all="ignore"):
        found["value"] = (
            np.add.reduceat(values if whole else np.nan_to_num(values), starts) / counts
        )
    found |= {"low": np.fmin.reduceat(values, starts), "high": np.fmax.reduceat(values, starts)}
    return found | {"count": counts} | ({} if whole else {"broken": np.flatnonzero(counts < sizes)})


def no_channel(channel: str, table: pd.DataFrame) -> ArenaError:
    """Returns the error for a channel that the runs lack, with the names that are most like it."""
    names = sorted({name for run in table.index for name in stats.channels(run)})
    close = difflib.get_close_matches(channel, names, 10, 0) if len(names) > 10 else names
    has = f"they have {', '.join(close)}" if names else "they have logged none"
    more = f" and {len(names) - len(close)} more" * (len(names) > len(close))
    return ArenaError(f"None of the {len(table)} runs has a channel {channel!r}; {has}{more}.")
