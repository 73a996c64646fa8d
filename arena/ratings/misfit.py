"""How badly one scale fits the results, and what that adds to the ratings' errors.

Real players have good and bad matchups, and some gain more than others from a gap in strength, as
when the first move decides their close games. So a pair's log-odds is taken to be the gap in their
ratings plus two random terms: a *matchup* of the pair's own, and each player's *steepness* times
the favourite's edge. A rating then depends on whom the player happened to meet, unless everyone has
met everyone equally often.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from . import solver
from .results import Pairs

# The chances, where one scale does fit, of a warning and of wider errors.
_FALSE_ALARMS, _FALSE_WIDENINGS = 0.001, 0.1
_TOLERATED = 1.2  # a smaller misfit is not worth a warning, however sure it is
# A few upsets would give a wild variance, so it is shrunk as if by 80 even games that fit.
_PRIOR_INFORMATION = 20.0
_FULL_SHARE = 0.1  # a player with this much of the usual games counts in full in the round robin
_SAMPLED_PAIRS = 20_000
# Past this many players, the comparison with a round robin is too slow, and only matchups count.
DENSE_PLAYERS = 2000


@dataclass(frozen=True)
class Misfit:
    """How far the pairs' scores are from those that the ratings expect."""

    ratio: float
    """The mean squared residual over what chance would give, or NaN if nothing can be told."""
    matchup_variance: float
    """In eElo squared. It is 0 unless the misfit is unlikely to be chance."""
    is_clear: bool
    residuals: np.ndarray
    """Each pair's, for its `low` player, in standard deviations. If it is not clear, only some."""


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
    own = inverse.diagonal()
    doubt = own.take(low) + own.take(high) - 2 * inverse[low, high]
    free = np.maximum(1 - information * doubt, 0)  # the share that the fit has not absorbed
    # One upset in a lopsided pair is a huge residual, so such pairs count for less.
    weight = np.where(bounded, 0, information / (information + 0.5))
    residuals = np.sign(surprise) * np.sqrt(squares / dispersion * weight)
    if (freedom := float(weight @ free)) < 0.25:
        return Misfit(np.nan, 0.0, False, residuals)
    ratio = float(residuals @ residuals / freedom)
    chance = special.chdtrc(freedom, ratio * freedom)
    # The estimator of DerSimonian and Laird 1986.
    variance = float(weight @ (squares - dispersion * free))
    variance /= (evidence := float(weight @ (information * free))) + _PRIOR_INFORMATION
    variance = max(variance, 0.0) if chance < _FALSE_WIDENINGS else 0.0
    is_clear = ratio > _TOLERATED and chance < _FALSE_ALARMS and evidence > _PRIOR_INFORMATION / 4
    return Misfit(ratio, variance, bool(is_clear), residuals)


def _laplacian(weights: np.ndarray) -> np.ndarray:
    return np.diag(weights.sum(1)) - weights


def _shares(games: np.ndarray) -> np.ndarray:
    """Returns how far each player is part of the field, so that a few stray games change little."""
    ordered = np.sort(games)
    usual = ordered[
        np.searchsorted(ordered.cumsum(), games.sum() / 2)
    ]  # of a typical game's player
    return np.minimum(games / (_FULL_SHARE * usual), 1)


def of_opponents(
    pairs: Pairs, solution: solver.Solution, group: np.ndarray, pinned: np.ndarray
) -> np.ndarray:
    """Returns the covariance of the ratings about a round robin's, if both terms have variance 1.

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
    shared = inverse @ _laplacian(ours * even) @ theirs
    apart = inverse @ _laplacian(ours**2) @ inverse + theirs @ _laplacian(even**2) @ theirs
    edges = chances - chances.T
    mine, yours = (np.diag((w * edges).sum(1)) + w * edges for w in (ours, even))
    steepness = inverse @ mine - theirs @ yours
    return apart - shared - shared.T + steepness @ steepness.T
