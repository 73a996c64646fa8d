"""How badly one scale fits the results, and the variance of the pairs' own matchups."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from .results import Pairs
from .solver import Solution

# The chances, where one scale does fit, of a clear misfit and of wider errors.
_FALSE_ALARMS, _FALSE_WIDENINGS = 0.001, 0.1
_TOLERATED = 1.2  # a smaller misfit is never called clear, however sure it is
# A few upsets would give a wild variance, so it is shrunk as if by 80 even games that fit.
_PRIOR_INFORMATION = 20.0
_PLAYER_PRIOR = 50.0  # a player's own variance is shrunk towards the league's, as if by 200
_SAMPLED_PAIRS = 20_000


@dataclass(frozen=True)
class Misfit:
    ratio: float  # the mean squared residual over what chance would give; NaN if that is unknown
    matchup_variance: float  # in eElo squared. It is 0 unless the misfit is unlikely to be chance
    is_clear: bool
    player_variances: np.ndarray  # of each player's own matchups. A pair's is the mean of the two


def _pool_dispersions(dispersion: np.ndarray, information: np.ndarray) -> float:
    return dispersion @ information / max(information.sum(), 1e-300)


def floor_dispersions(dispersion: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A pair with an extreme score has little scatter too, and that must not count twice."""
    return np.maximum(dispersion, _pool_dispersions(dispersion, information))


def measure_misfit(
    pairs: Pairs, solution: Solution, dispersion: np.ndarray, bounded: np.ndarray, stride: int = 1
) -> Misfit:
    """Compares the scores with the fit. `bounded` marks the pairs that hold virtual draws."""
    # In a large league, a sample of the pairs is enough to show that one scale fits.
    if stride == 1 and (longer := len(pairs.low) // _SAMPLED_PAIRS) > 1:
        sample = measure_misfit(pairs, solution, dispersion, bounded, longer)
        if sample.ratio < _TOLERATED and not sample.matchup_variance:
            return sample
    some = slice(None, None, stride)
    low, high, dispersion, bounded = (x[some] for x in (pairs.low, pairs.high, dispersion, bounded))
    information, inverse = solution.information[:, some].sum(0), solution.inverse
    surprise = (pairs.points[:, some] - pairs.games[:, some] * solution.chances[:, some]).sum(0)
    squares = np.square(surprise) / np.maximum(information, 1e-300)
    own, n = inverse.diagonal(), len(pairs.players)
    doubt = own.take(low) + own.take(high) - 2 * inverse[low, high]
    free = np.maximum(1 - information * doubt, 0)  # the share that the fit has not absorbed
    if pairs.deals is None:
        dispersion = floor_dispersions(dispersion, information)
    else:  # what the fit has absorbed is the other pairs' noise
        dispersion = free * dispersion + (1 - free) * _pool_dispersions(dispersion, information)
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
    excess = np.bincount(low, excess, n) + np.bincount(high, excess, n)
    evidence = np.bincount(low, evidence, n) + np.bincount(high, evidence, n)
    by_player = np.maximum(excess + _PLAYER_PRIOR * variance, 0) / (evidence + _PLAYER_PRIOR)
    return Misfit(ratio, variance, bool(is_clear), by_player * (variance > 0))
