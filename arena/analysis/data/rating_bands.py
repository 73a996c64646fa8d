"""The line and band of a curve of ratings: errors against the other snapshots, and smoothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracking import runs
from tracking._extension import stored_ratings

from ..._ledger import Ledger, ratings
from ..._ledger.ratings import TERMS, Rating
from ...ratings import quasi_variances

Columns = dict[str, np.ndarray]
RELATIVE, ZERO, OWN = "relative_stderr", "zero_stderr", "_own_stderr"
SMOOTHED = ("smoothed", "smoothed_stderr")
COLUMNS = (RELATIVE, ZERO, OWN, *SMOOTHED)
_STRETCHES = 20  # a short stretch reaches at most about one over this of a run, either way
_FLAT = 1e-12  # points whose places vary less than this share of the curve's give no slope


class Terms(NamedTuple):
    """A rating's row of `quasi_variances.split_covariance`. Only those of one `fit` combine."""

    fit: tuple[Any, ...]
    player: str
    values: list[float]


def read_terms(rating: Rating) -> Terms | None:
    """Returns a stored rating's terms. One that was imported has none."""
    if not (values := rating.get(TERMS)) or not (source := rating.get("source")):
        return None
    fit = rating.get(stored_ratings.RULES), source.get("anchor"), source.get("ledger"), len(values)
    return Terms(fit, source.get("player"), values)


def match_terms(
    snapshots: Mapping[int, Any], eelo: Collection[float], stderr: Collection[float]
) -> list[Terms | None]:
    """Returns the terms of each of a run's points that is a stored rating of these snapshots."""

    def round_off(*values: float) -> tuple[float, ...]:
        return tuple(round(float(value), 9) for value in values)

    known = {
        round_off(stored_ratings.value_of(rating), rating["stderr"]): terms
        for metadata in snapshots.values()
        for held in stored_ratings.read_stored(metadata).values()
        for rating in held
        if (terms := read_terms(rating))
    }
    if not known:  # which spares rounding every point of a long, watched curve
        return [None] * len(eelo)
    return [known.get(round_off(*point)) for point in zip(eelo, stderr, strict=True)]


def compare_points(terms: Sequence[Any]) -> Columns:
    """Returns the columns `RELATIVE`, `ZERO` and `OWN` for the points that are drawn together.

    The first two are NaN for a point that has no `Terms`, or no other player to be compared with.
    `OWN` is the part of its error that no other point shares.
    """
    found = {key: np.full(len(terms), np.nan) for key in (RELATIVE, ZERO)}
    found[OWN] = np.zeros(len(terms))
    fits: dict[Any, list[int]] = {}
    for i, point in enumerate(terms):
        if isinstance(point, Terms):
            fits.setdefault(point.fit, []).append(i)
    for rows in fits.values():
        players = [terms[i].player for i in rows]
        _, firsts, which, counts = np.unique(players, True, True, True)
        values = np.array([terms[rows[i]].values for i in firsts], float)
        found[OWN][rows] = (values[:, 0] * (counts == 1))[which]  # identical snapshots share it
        if len(values) > 1:
            errors, found[ZERO][rows] = quasi_variances.estimate_errors(values)
            found[RELATIVE][rows] = errors[which]
    return found


def _look_up_terms(frame: pd.DataFrame) -> list[Any]:
    """Returns the terms of each row of a user's table that is still a rating in this store."""
    terms: dict[Any, Any] = {}
    if "stderr" in frame and Ledger().path.exists():
        places = frame.groupby("run").indices
        stored = ratings.readable_snapshots_of(run for run in runs.select("*") if run in places)
        for run, snapshots in stored.items():
            rows = frame.iloc[places[run]][["eelo", "stderr"]].astype(float)
            found = match_terms(snapshots, rows["eelo"], rows["stderr"])
            terms.update(zip(places[run], found, strict=True))
    return [terms.get(i) for i in range(len(frame))]


def add_errors(points: pd.DataFrame, drawn: Any = True) -> pd.DataFrame:
    """Swaps `_terms` for the columns of `compare_points`, among the `drawn` rows."""
    terms = points["_terms"] if "_terms" in points else _look_up_terms(points)
    errors = compare_points(list(np.where(drawn, pd.Series(terms, dtype=object), None)))
    return points.drop(columns=["_terms", *COLUMNS], errors="ignore").assign(**errors)


def describe_band(points: Columns, band: str) -> tuple[str, float]:
    """Returns the kind of band that one run's points get, and the zero point's error beside it."""
    zero = np.asarray(points[ZERO] if ZERO in points and band != "error" else [], float)
    return ("error", 0.0) if np.isnan(zero).all() else ("relative", float(np.nanmax(zero)))


def _sum_around(values: np.ndarray, weight: float) -> np.ndarray:
    """Returns Σⱼ weight^|i - j| · valuesⱼ for each i."""
    forth, back = (pd.Series(v).ewm(alpha=1 - weight).sum() for v in (values, values[::-1]))
    return np.asarray(forth.to_numpy() + back.to_numpy()[::-1] - values)


def _fit_local_lines(
    xs: np.ndarray, ys: np.ndarray, errors: np.ndarray, own: np.ndarray, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a local linear regression, and its error. browser/curves.js has the same.

    A moving average would lag behind a curve that rises, by more than any band.
    """
    t = (xs - xs[0]) / (np.ptp(xs) or 1)
    mass, first, second = (_sum_around(t**power, weight) for power in range(3))
    mean = first / mass
    # In the line at point i, point j counts weight^|i - j| · (level[i] + tilt[i] · t[j]).
    tilt = (t - mean) / (np.maximum(second / mass - mean**2, 0) + _FLAT) / mass
    level = 1 / mass - tilt * mean

    def fit(values: np.ndarray) -> np.ndarray:
        return level * _sum_around(values, weight) + tilt * _sum_around(values * t, weight)

    line, own = fit(ys), np.minimum(own, errors) ** 2
    factors = level**2, 2 * level * tilt, tilt**2
    averaged = sum(f * _sum_around(own * t**power, weight**2) for power, f in enumerate(factors))
    shared = fit(np.sqrt(errors**2 - own))
    # Where the line cuts a corner, the points lie to one side of it. A line that is far too stiff
    # has them on both sides, so they are also averaged over short stretches, less their noise.
    short = min(weight**4, len(ys) / (len(ys) + _STRETCHES))
    astray = _sum_around(ys - line, short) ** 2 - _sum_around(errors**2, short**2)
    astray /= _sum_around(np.ones(len(ys)), short) ** 2
    bias = np.maximum(fit(ys - line) ** 2, _sum_around(astray, weight) / mass)
    return line, np.sqrt(np.maximum(averaged, 0) + shared**2 + bias)


def trace_curve(
    xs: np.ndarray, points: Columns, band: str, weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the line through one run's ratings, and the standard error of its band.

    `xs` are in order, and on the axis's own scale. `points` has `value`, `stderr` and the columns
    of `compare_points`. A point with no relative error has its whole one, which smoothing keeps.
    """
    errors, relative, own = (np.array(points[key], float) for key in ("stderr", RELATIVE, OWN))
    if band != "error":
        errors = np.where(np.isnan(relative), errors, relative)
    line = np.array(points["value"], float)
    rated, known = np.isfinite(line), np.isfinite(errors)
    if weight and rated.any():
        given = (column[rated] for column in (xs, line, np.where(known, errors, 0), own))
        line[rated], errors[rated] = _fit_local_lines(*given, weight=weight)  # type: ignore[misc]
    return line, np.where(known, errors, np.nan)
