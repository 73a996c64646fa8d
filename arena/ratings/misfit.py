"""How badly one scale fits the results, and what that adds to the ratings' errors.

Real players have good and bad matchups, and close pairs may score more or less evenly than distant
ones imply. So a pair's log-odds is taken to be the gap in their ratings plus two terms: a random
*matchup* of the pair's own, and the league's *bend* times the favourite's edge. A rating then
depends on whom the player happened to meet, unless everyone has met everyone equally often.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from . import solver
from .results import Pairs

# The chances, where one scale does fit, of a clear misfit and of wider errors.
_FALSE_ALARMS, _FALSE_WIDENINGS = 0.001, 0.1
_TOLERATED = 1.2  # a smaller misfit is never called clear, however sure it is
# A few upsets would give a wild variance, so it is shrunk as if by 80 even games that fit.
_PRIOR_INFORMATION = 20.0
_PLAYER_PRIOR = 50.0  # a player's own variance is shrunk towards the league's, as if by 200
# Like players have like matchups, which cancel out less than independent ones would. This factor
# on their variance was chosen on the first four fields of benchmarks/real_fields.py.
_LIKENESS = 3.0
_BEND_PRECISION = 2.0  # a prior's
_CLEAR_BEND = 4.0  # standard errors
# The bend's shift is measured and not random, so two errors need to reach only a little past it.
_BEND_SHARE = 1 / 3
_FULL_SHARE = 0.1  # a player with this much of the usual games counts in full in the round robin
_SAMPLED_PAIRS = 20_000
# Past this many players, the comparison with a round robin is too slow, and only matchups count.
DENSE_PLAYERS = 2500


@dataclass(frozen=True)
class Misfit:
    """How far the pairs' scores are from those that the ratings expect."""

    ratio: float
    """The mean squared residual over what chance would give, or NaN if nothing can be told."""
    matchup_variance: float
    """In eElo squared. It is 0 unless the misfit is unlikely to be chance."""
    is_clear: bool
    player_variances: np.ndarray
    """The same for each player's own matchups. A pair's is the mean of its two players'."""


def measure(
    pairs: Pairs, solution: solver.Solution, dispersion: np.ndarray, bounded: np.ndarray
) -> Misfit:
    """Compares the scores with the fit. `bounded` marks the pairs that hold virtual draws."""
    # In a large league, a sample of the pairs is enough to show that one scale fits.
    if (stride := len(pairs.low) // _SAMPLED_PAIRS) > 1:
        sample = _measure(pairs, solution, dispersion, bounded, slice(None, None, stride))
        if sample.ratio < _TOLERATED and not sample.matchup_variance:
            return sample
    return _measure(pairs, solution, dispersion, bounded, slice(None))


def _measure(
    pairs: Pairs,
    solution: solver.Solution,
    dispersion: np.ndarray,
    bounded: np.ndarray,
    some: slice,
) -> Misfit:
    low, high, dispersion, bounded = (x[some] for x in (pairs.low, pairs.high, dispersion, bounded))
    information, inverse = solution.information[:, some].sum(0), solution.inverse
    surprise = (pairs.points[:, some] - pairs.games[:, some] * solution.chances[:, some]).sum(0)
    squares = np.square(surprise) / np.maximum(information, 1e-300)
    # A pair with an extreme score also has little scatter, which must not count against it twice.
    dispersion = np.maximum(dispersion, dispersion @ information / max(information.sum(), 1e-300))
    own, n = inverse.diagonal(), len(pairs.players)
    doubt = own.take(low) + own.take(high) - 2 * inverse[low, high]
    free = np.maximum(1 - information * doubt, 0)  # the share that the fit has not absorbed
    # One upset in a lopsided pair is a huge residual, so such pairs count for less.
    weight = np.where(bounded, 0, information / (information + 0.5))
    if (freedom := float(weight @ free)) < 0.25:
        return Misfit(np.nan, 0.0, False, np.zeros(n))
    ratio = float(weight @ (squares / dispersion) / freedom)
    chance = special.chdtrc(freedom, ratio * freedom)
    # The estimator of DerSimonian and Laird 1986.
    excess, evidence = weight * (squares - dispersion * free), weight * information * free
    variance = float(excess.sum() / (evidence.sum() + _PRIOR_INFORMATION))
    variance = max(variance, 0.0) if chance < _FALSE_WIDENINGS else 0.0
    is_clear = ratio > _TOLERATED and chance < _FALSE_ALARMS
    is_clear &= evidence.sum() > _PRIOR_INFORMATION / 4
    excess, evidence = (
        np.bincount(low, x, n) + np.bincount(high, x, n) for x in (excess, evidence)
    )
    by_player = np.maximum(excess + _PLAYER_PRIOR * variance, 0) / (evidence + _PLAYER_PRIOR)
    return Misfit(ratio, variance, bool(is_clear), by_player * (variance > 0))


def _laplacian(weights: np.ndarray) -> np.ndarray:
    return np.diag(weights.sum(1)) - weights


def _shares(games: np.ndarray) -> np.ndarray:
    """Returns how far each player is part of the field, so that a few stray games change little."""
    ordered = np.sort(games)
    usual = ordered[
        np.searchsorted(ordered.cumsum(), games.sum() / 2)
    ]  # of a typical game's player
    return np.minimum(games / (_FULL_SHARE * usual), 1)


def _estimate_bend(pairs: Pairs, solution: solver.Solution) -> tuple[float, float]:
    """Returns the bend and its variance, from the scores that the ratings leave unexplained."""
    x, information = solution.parameters, solution.information.sum(0)
    edges = np.tanh((x[pairs.low] - x[pairs.high]) / 2)
    surprise = pairs.points.sum(0) - (pairs.games * solution.chances).sum(0)
    pull = pairs.by_player(information * edges, -information * edges)
    absorbed = pull @ solution.inverse[:-1, :-1] @ pull
    precision = max(information @ edges**2 - absorbed, 0) + _BEND_PRECISION
    return float(edges @ surprise / precision), float(1 / precision)


def is_bent(pairs: Pairs, solution: solver.Solution) -> bool:
    """Tells whether the bend is clear. It shows even where each pair has had only a few games."""
    bend, variance = _estimate_bend(pairs, solution)
    return bend**2 > _CLEAR_BEND**2 * variance


def compare_with_round_robin(
    pairs: Pairs, solution: solver.Solution, found: Misfit, group: np.ndarray, pinned: np.ndarray
) -> np.ndarray:
    """Returns the covariance of the ratings about a round robin's, which the misfit brings.

    Either fit moves by its inverse curvature, times the terms weighted by their information. So
    the two differ by nothing if this schedule is a round robin.
    """
    n, x = len(pairs.players), solution.parameters[:-1]
    ours, inverse = np.zeros((n, n)), solution.inverse[:-1, :-1]
    ours[pairs.low, pairs.high] = ours[pairs.high, pairs.low] = solution.information.sum(0)
    chances = special.expit(x[:, None] - x)
    shares = _shares(pairs.by_player(pairs.met, pairs.met))
    even = (
        np.maximum(chances * chances.T * np.outer(shares, shares), 1e-12)
        * (group[:, None] == group)
        * (1 - np.eye(n))
    )
    curvature = _laplacian(even)
    curvature[pinned] = curvature[:, pinned] = 0
    curvature[pinned, pinned] = 1
    theirs = linalg.inv(curvature, check_finite=False)
    theirs[pinned, pinned] = 0
    matchups = _LIKENESS * np.add.outer(found.player_variances, found.player_variances) / 2
    shared = _laplacian(ours * even * matchups) @ theirs
    apart = inverse @ (_laplacian(ours**2 * matchups) @ inverse - 2 * shared)
    apart += theirs @ _laplacian(even**2 * matchups) @ theirs
    edges = chances - chances.T
    shift = inverse @ (ours * edges).sum(1) - theirs @ (even * edges).sum(1)
    bend, variance = _estimate_bend(pairs, solution)
    return (apart + apart.T) / 2 + _BEND_SHARE * (bend**2 + variance) * np.outer(shift, shift)
