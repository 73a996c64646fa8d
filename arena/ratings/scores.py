"""Least squares for games with scores: a's mean return against b is the gap in their scores.

The first mover's advantage is fitted too, so uneven seats bias nothing. The work is done in units
of half a game's standard deviation, where a game tells as much as an even one does of eElo: its
information is a quarter. So the misfit and the schedules' thresholds serve both, in any units.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from . import misfit, solver
from .results import Deals, Pairs
from .standard_errors import Covariance

_PRIOR = 10.0  # samples: the weight of the pooled variance in a player's, and of those in a pair's
_ROUNDING = 1e-20  # of the returns' mean square. A smaller variance is none
# What a player takes from random play says little of whom it beats: in Leduc poker, always raising
# takes 1.9 chips a hand and perfect play 0.7. So those games set the zero, and count for this much.
_RANDOM, _RANDOM_WEIGHT = "random", 0.02
_SIDES = np.array([[1], [-1]])


@dataclass(frozen=True)
class ScoreSolution:
    """A fit of scores. All else is in multiples of `scale`, which is in the game's own units."""

    scale: float
    solution: solver.Solution  # whose `chances` are a quarter of the expected returns
    covariance: Covariance
    dispersion: np.ndarray  # each pair's variance over the league's
    fault: misfit.Misfit
    is_confounded: bool  # whether the advantage cannot be told apart from the scores


def pool_variance(squares: np.ndarray, games: np.ndarray, freedom: float, usual: float) -> float:
    """Returns the league's variance a game, from its samples' squared residuals and their games.

    It is widened as Student's t widens a 95% interval, with fewer degrees of freedom if a few
    samples hold most of it. If nothing varied, it is as if one more sample had the `usual` square.
    """
    if freedom < 0.5 or (total := squares.sum()) <= _ROUNDING * usual * games.sum():
        return usual / (1 + max(freedom, 0))
    telling = min(freedom, 3 / np.square(squares / total).sum())
    widening = (special.stdtrit(max(telling, 1), 0.975) / special.ndtri(0.975)) ** 2
    return float(widening * total / games.sum() * len(games) / freedom)


def _estimate_variances(
    pairs: Pairs, deals: Deals, residuals: np.ndarray, absorbed: np.ndarray, usual: float
) -> tuple[np.ndarray, float]:
    """Returns each pair's variance a game, and the league's, from each deal's summed residual.

    `absorbed` is the degrees of freedom that the fit took from each pair. A pair's variance is
    shrunk towards what its two players' other games suggest, and theirs towards the league's.
    """
    size, squares = len(pairs.low), np.square(residuals)
    samples = np.bincount(deals.pair, minlength=size)
    freedom = np.maximum(samples - absorbed, 0)
    pooled = pool_variance(squares, deals.games.sum(0), freedom.sum(), usual)
    seen = np.bincount(deals.pair, squares, size) * samples / pairs.met
    # The pool's widening is passed on, or a lone pair would lose it.
    seen = seen * (freedom.sum() / total) if (total := seen.sum()) > _ROUNDING * usual else freedom
    sums, counts = (pairs.by_player(x, x) + _PRIOR for x in (seen, freedom))
    low, high = ((sums[p] - seen) / (counts[p] - freedom) for p in (pairs.low, pairs.high))
    return pooled * (seen + _PRIOR * low * high) / (freedom + _PRIOR), pooled


def _invert_design(
    pairs: Pairs, pinned: np.ndarray, first_move: bool | None
) -> tuple[np.ndarray, bool]:
    """Returns the inverse curvature, and whether the advantage is confounded with the scores."""
    n, information = len(pairs.players), pairs.games / 4
    inverse = solver.invert_curvature(pairs, information.sum(0)[None], np.append(pinned, n))
    if first_move is False:
        return inverse, False
    lean = information[0] - information[1]
    tilt = np.append(pairs.by_player(lean, -lean), 0)
    shifts = -inverse @ tilt
    left, shifts[n] = information.sum() + tilt @ shifts, 1
    if (is_confounded := bool(left < 1e-9 * information.sum())) and not first_move:
        return inverse, True
    left = solver.ADVANTAGE_PRECISION if is_confounded else left
    return linalg.blas.dger(1 / left, shifts, shifts, a=inverse.T, overwrite_a=1).T, is_confounded


def _fit_least_squares(
    pairs: Pairs, weights: Any, pinned: np.ndarray, first_move: bool | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """Returns the parameters, each seat's expected return, and what `_invert_design` does."""
    weighed, returns = replace(pairs, games=pairs.games * weights), pairs.returns * weights
    inverse, is_confounded = _invert_design(weighed, pinned, first_move)
    net, seat = returns.sum(0), (returns * _SIDES).sum()
    x = inverse @ np.append(pairs.by_player(net, -net), seat) / 4
    return x, x[pairs.low] - x[pairs.high] + _SIDES * x[-1], inverse, is_confounded


def weigh_players(pairs: Pairs) -> np.ndarray:
    """Returns each player's weight. A pair's games count for the product of its players'."""
    return np.array([_RANDOM_WEIGHT if name == _RANDOM else 1.0 for name in pairs.players])


def solve(pairs: Pairs, pinned: np.ndarray, first_move: bool | None) -> ScoreSolution:
    """Fits scores, with `pinned` players at 0. With None, the advantage is fitted if it can be."""
    assert pairs.deals is not None
    deals, low, high = pairs.deals, pairs.low, pairs.high
    # The variances and the misfit come from a fit in which all games count alike.
    x, expected, inverse, is_confounded = _fit_least_squares(pairs, 1, pinned, first_move)

    # The shares of each pair's summed returns, and of its first movers', that the fit absorbs.
    lean, own = (pairs.games[0] - pairs.games[1]) / pairs.met, inverse.diagonal()
    gap, tie = own[low] + own[high] - 2 * inverse[low, high], inverse[-1, low] - inverse[-1, high]
    both = np.bincount(deals.pair, deals.games.min(0), len(low)) * 2 / pairs.met
    leverage = pairs.met / 4 * (gap + 2 * lean * tie + own[-1])
    absorbed = leverage - both * pairs.met / 4 * np.stack([own[-1] + 0 * gap, gap])

    residuals = deals.returns - deals.games * expected[:, deals.pair]
    largest = np.abs(deals.returns).max() or 1.0  # so that no square overflows
    usual = np.square(deals.returns / largest).sum() / pairs.met.sum()
    (variance, pooled), (by_seat, _) = (
        _estimate_variances(pairs, deals, (residuals[0] + side * residuals[1]) / largest, a, usual)
        for side, a in zip((1, -1), absorbed, strict=True)
    )
    scale, pooled = (largest * np.sqrt(pooled) / 2, pooled) if pooled else (1.0, 1.0)
    dispersion, by_seat = variance / pooled, by_seat / pooled

    solution = solver.Solution(x / scale, expected / scale / 4, pairs.games / 4, inverse)
    points = replace(pairs, wins=pairs.returns / scale / 4, draws=np.zeros((2, 1)))
    floored = np.maximum(dispersion, _ROUNDING)
    fault = misfit.measure_misfit(points, solution, floored, pairs.met < 0)
    if ((weights := weigh_players(pairs)[[low, high]].prod(0)) != 1).any():
        x, expected, inverse, _ = _fit_least_squares(pairs, weights, pinned, first_move)
        information = pairs.games * weights / 4
        solution = solver.Solution(x / scale, expected / scale / 4, information, inverse)

    # Only games that lack their deal's other seat tie the advantage to the scores.
    limit, counts = np.sqrt(dispersion * by_seat), pairs.met * weights**2
    shared = np.clip(lean * (dispersion + by_seat) / 2, -limit, limit)
    half = solver.build_curvature(pairs, counts / 8 * (dispersion + _SIDES * shared))
    half[-1, -1] = (counts @ by_seat / 4 + is_confounded * solver.ADVANTAGE_PRECISION) / 2
    covariance = Covariance(inverse, half)
    return ScoreSolution(float(scale), solution, covariance, floored, fault, is_confounded)
