"""Turns runs' points into the lines to draw: smoothed, thinned, and averaged over seeds."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._errors import ArenaError
from . import groupings, rating_bands
from .channel_data import Points

_POINTS = 3_000  # the most in a line
_OUTLASTS = 0.05  # a seed that goes this share further than the others is also drawn alone


@dataclasses.dataclass(frozen=True, eq=False)
class Curve:
    """One line of a panel, with its band."""

    look: tuple[Any, Any]  # its `_color` and `_style`
    xs: np.ndarray
    ys: np.ndarray  # a NaN is a gap in the line
    half: np.ndarray | None  # half the band's height at each x
    band: str  # error, relative or seeds
    zero: float  # the standard error of the zero point, if the band leaves that out
    thin: bool = False  # whether it is one seed, where it goes on past the mean of several


def check_smoothing(smooth: Any) -> float:
    if isinstance(smooth, bool) or not (isinstance(smooth, int | float) and 0 <= smooth < 1):
        raise ArenaError(f"smooth is a weight from 0 to below 1, such as 0.9, not {smooth!r}.")
    return float(smooth)


@functools.lru_cache(16)
def place_buckets(count: int, buckets: int) -> np.ndarray:
    """Returns where each bucket of points starts. The first and last points have one each.

    Early buckets are smaller, since that is where curves move fastest and a log axis has room.
    """
    inner = 1 + (count - 2) * np.linspace(0, 1, buckets - 1) ** 1.5
    return np.unique(np.append(0, inner.astype(int)))


def find_extremes(values: np.ndarray, most: int) -> np.ndarray:
    """Returns the places of up to `most` values that keep a curve's ends, spikes and gaps.

    They are the lowest, the highest and the first that is not finite, in each bucket.
    """
    if len(values) <= most:
        return np.arange(len(values))
    starts, finite = place_buckets(len(values), most // 3), np.isfinite(values)
    sizes, values = np.diff(starts, append=len(values)), np.where(finite, values, np.nan)
    masks = [values == np.repeat(f.reduceat(values, starts), sizes) for f in (np.fmin, np.fmax)]
    kept = []
    for places in map(np.flatnonzero, (*masks, ~finite)):
        kept.append(places[np.diff(np.searchsorted(starts, places, "right"), prepend=0) > 0])
    return np.unique(np.concatenate(kept))


def trace_run(points: Points, band: str, smooth: float, log: bool) -> Points:
    """Adds a run's line, `smoothed`, and the places of the points that thinning has `kept`.

    `points` has `x`, in order, and `value`. If it has the errors of `rating_bands.compare_points`,
    it is smoothed as ratings are, and gains `smoothed_stderr` too.
    """
    if rating_bands.OWN in points:
        xs = np.log(points["x"]) if log else points["x"]
        traced = rating_bands.trace_curve(xs, points, band, smooth)
        points = points | dict(zip(rating_bands.SMOOTHED, traced, strict=True))
    else:  # TensorBoard's debiased moving average, with NaN for values that are not finite
        finite, line = np.isfinite(points["value"]), np.full(len(points["value"]), np.nan)
        values, weights = points["value"][finite], points.get("weight", finite)[finite]
        weights = weights / weights.max(initial=1e-300)
        totals, masses = (
            pd.Series(x).ewm(alpha=1 - smooth).mean() for x in (values * weights, weights)
        )
        line[finite] = totals / masses if smooth else values
        points = points | {"smoothed": line}
    kept = (find_extremes(points[key], _POINTS // 2) for key in ("value", "smoothed"))
    return points | {"kept": np.union1d(*kept)}


def _follow_run(look: Any, run: Points, band: str, past: float | None = None) -> Curve:
    """Returns one run's curve, or its part that goes `past` the other seeds."""
    kept = run["kept"]
    if past is not None:
        kept = kept[np.searchsorted(run["x"][kept], past, "right") - 1 :]
    errors = run.get("smoothed_stderr", run.get("stderr"))
    half = None if errors is None or band == "none" else 2 * errors[kept]
    kind, zero = rating_bands.describe_band(run, band)
    return Curve(look, run["x"][kept], run["smoothed"][kept], half, kind, zero, past is not None)


def _average_seeds(
    look: Any, runs: list[Points], originals: list[str], band: str, log: bool
) -> Iterator[Curve]:
    """Yields the mean of some seeds, or each alone if they have none."""
    # A run that diverges has got only as far as its last finite value.
    ends = [run["x"][np.isfinite(run["value"])].max(initial=-np.inf) for run in runs]
    # Of a seed that was trained again, a try that fell short of another does not count.
    furthest = pd.Series(ends).groupby(np.array(originals)).transform("max")
    counts = [not far - end > _OUTLASTS * abs(far) for end, far in zip(ends, furthest, strict=True)]
    for run in itertools.compress(runs, np.logical_not(counts)):
        yield dataclasses.replace(_follow_run(look, run, band), thin=True)
    runs, ends = list(itertools.compress(runs, counts)), list(itertools.compress(ends, counts))
    originals = list(itertools.compress(originals, counts))
    low, high = max(run["x"][0] for run in runs), min(ends)
    if len(set(originals)) == 1 or low > high:
        yield from (_follow_run(look, run, band) for run in runs)
        return
    # A mean of whichever seeds are left would jump, so past the shortest each is drawn alone.
    for run, end in zip(runs, ends, strict=True):
        if end - high > _OUTLASTS * abs(high):
            yield _follow_run(look, run, band, high)
    xs = np.unique(np.concatenate([run["x"][run["kept"]] for run in runs]))
    xs, scale = xs[(xs >= low) & (xs <= high)], np.log if log else np.positive
    each = np.array([np.interp(scale(xs), scale(run["x"]), run["smoothed"]) for run in runs])
    each = groupings.average_tries(each, originals)
    each = each[:, kept := find_extremes(each.mean(0), _POINTS)]
    zero = max(rating_bands.describe_band(run, band)[1] for run in runs)
    yield Curve(look, xs[kept], each.mean(0), each.std(0, ddof=1), "seeds", zero)


def make_curves(
    rows: pd.DataFrame, traces: Mapping[Any, Points], band: str, log: bool
) -> Iterator[Curve]:
    """Yields a curve for each `_trace` of one panel's rows, or with `seeds` for each recipe."""
    groups: dict[tuple[Any, ...], dict[Any, str]] = {}
    columns = ["_trace", "_original", "_recipe", "_color", "_style"]
    for trace, original, recipe, *look in rows[columns].itertuples(index=False):
        groups.setdefault((recipe if band == "seeds" else trace, *look), {})[trace] = original
    for (_, *look), originals in groups.items():
        runs = [traces[trace] for trace in originals]
        yield from _average_seeds(tuple(look), runs, list(originals.values()), band, log)
