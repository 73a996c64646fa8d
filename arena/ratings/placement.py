"""Places players for pairing, in a way that their own luck hardly moves.

Pairing players by their fitted ratings locks that luck in: a lucky player goes on to meet only
other lucky ones, and the fit then stretches the scale. So here a rating is a curve that is smooth
along its run, plus a part of its own, and the games say how large each is. Players in no order are
then merely shrunk towards their mean, and one that is far off its curve is let go.
"""

from __future__ import annotations

import itertools

import numpy as np
from scipy import linalg, special

from . import solver
from .results import Pairs

# The standard deviations to choose from: of a step along a run, and of a player's own part.
_STEPS, _OWN_PARTS = np.geomspace(0.005, 2, 7), np.geomspace(0.05, 4, 6)
_FREE = 25.0  # the variance between runs, and that of an outlier's own part
_LEVEL = 1e-3  # the precision that holds the whole curve near 0
_OUTLIER = 3.5  # standard deviations
_PASSES, _NEWTON_STEPS, _SETTLED = 4, 8, 0.05


def _measure_surprise(pairs: Pairs, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each player's points beyond those expected, and each pair's information."""
    chances = special.expit(x[pairs.low] - x[pairs.high])
    surprise = pairs.points.sum(0) - pairs.met * chances
    return pairs.by_player(surprise, -surprise), pairs.met * chances * (1 - chances)


def _factor_precision(weights: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns the Cholesky factor of a curve's precision, from its points' and its steps'."""
    diagonal = weights + _LEVEL + np.pad(links, (1, 0)) + np.pad(links, (0, 1))
    return linalg.cholesky_banded([np.pad(-links, (1, 0)), diagonal]), False


def _choose_prior(
    seen: np.ndarray, noise: np.ndarray, joined: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the likeliest precisions of the steps and variances of own parts, and the outliers.

    Each player was `seen` at a rating, with `noise` as its variance. The `free` were outliers.
    """
    alone = ~(np.pad(joined, (1, 0)) | np.pad(joined, (0, 1)))

    def weigh(step: float, part: float) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        links = np.where(joined, step**-2, 1 / _FREE)
        weights = 1 / (noise + (own := np.where(free | alone, _FREE, part**2)))
        factor = _factor_precision(weights, links)
        curve = linalg.cho_solve_banded(factor, weights * seen)
        cost = (weights * seen) @ (seen - curve) + 2 * np.log(factor[0][1]).sum()
        far = (seen - curve) ** 2 > _OUTLIER**2 * (noise + part**2)
        return cost - np.log(weights).sum() - np.log(links).sum(), links, own, far

    tried = itertools.starmap(weigh, itertools.product(_STEPS, _OWN_PARTS))
    _, links, own, far = min(tried, key=lambda found: found[0])
    return links, np.where(far, _FREE, own), far


def place_players(pairs: Pairs, joined: np.ndarray) -> np.ndarray:
    """Returns each player's place, in eElo. `joined[i]` tells if i and i + 1 share a run."""
    n = len(pairs.players)
    x, free = np.zeros(n), np.zeros(n, bool)
    for _ in range(_PASSES if len(pairs.low) else 0):
        surprise, information = _measure_surprise(pairs, x)
        noise = 1 / (pairs.by_player(information, information) + 1e-3)
        links, own, free = _choose_prior(x + np.clip(surprise * noise, -4, 4), noise, joined, free)
        prior = linalg.cho_solve_banded(_factor_precision(1 / own, links), np.diag(-1 / own))
        prior = prior / own[:, None] + np.diag(1 / own)  # the ratings' precision
        for _ in range(_NEWTON_STEPS):
            half = solver.build_curvature(pairs, information[None])[:n, :n]
            factor = linalg.cho_factor(
                prior + (half + half.T), overwrite_a=True, check_finite=False
            )
            step = linalg.cho_solve(factor, surprise - prior @ x, check_finite=False)
            x = x + np.clip(step, -2, 2)
            if np.abs(step).max() < _SETTLED:
                break
            surprise, information = _measure_surprise(pairs, x)
    return x
