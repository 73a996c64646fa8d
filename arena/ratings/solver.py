"""Maximum likelihood for the Bradley-Terry model, by Newton's method.

The parameters are the players' ratings and then the first mover's advantage. Some are pinned at 0:
one player of each group, and the advantage unless it is fitted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from .._errors import ArenaError
from .results import Pairs

_MAX_STEPS = 200
_TOLERANCE = 1e-12
# A normal prior of this precision keeps the advantage finite when the first mover always wins.
_ADVANTAGE_PRECISION = 0.01


@dataclass(frozen=True)
class Solution:
    parameters: np.ndarray
    covariance: np.ndarray  # zero in the rows and columns of pinned parameters


def _margins(pairs: Pairs, x: np.ndarray) -> np.ndarray:
    return x[pairs.first] - x[pairs.second] + x[-1]


def _curvature(pairs: Pairs, weights: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """Returns Σ weight·a·aᵀ, where a is a pair's row of the design matrix."""
    n = len(pairs.players)
    matrix = np.zeros((n + 1, n + 1))
    matrix[pairs.first, pairs.second] = -weights
    matrix[pairs.second, pairs.first] -= weights
    matrix[np.arange(n), np.arange(n)] = pairs.by_player(weights, weights)
    matrix[n, :n] = matrix[:n, n] = pairs.by_player(weights, -weights)
    matrix[n, n] = weights.sum() + _ADVANTAGE_PRECISION
    matrix[pinned], matrix[:, pinned] = 0, 0
    matrix[pinned, pinned] = 1
    return matrix


def solve(pairs: Pairs, extra_draws: np.ndarray, pinned: np.ndarray) -> Solution:
    games = pairs.games + extra_draws
    points = pairs.wins + (pairs.draws + extra_draws) / 2

    def loss(x: np.ndarray) -> float:
        margins = _margins(pairs, x)
        prior = _ADVANTAGE_PRECISION * x[-1] ** 2 / 2
        return games @ np.logaddexp(0, margins) - points @ margins + prior

    x = np.zeros(len(pairs.players) + 1)
    current = loss(x)
    for _ in range(_MAX_STEPS):
        margins = _margins(pairs, x)
        p, q = special.expit(margins), special.expit(-margins)
        surprise = points * q - (games - points) * p
        slope = np.append(
            pairs.by_player(surprise, -surprise), surprise.sum() - _ADVANTAGE_PRECISION * x[-1]
        )
        slope[pinned] = 0
        curvature = _curvature(pairs, games * p * q, pinned)
        factor = linalg.cho_factor(curvature, overwrite_a=True, check_finite=False)
        step = linalg.cho_solve(factor, slope, check_finite=False)
        if slope @ step < _TOLERANCE:
            covariance = linalg.cho_solve(factor, np.eye(len(x)), check_finite=False)
            covariance[pinned, pinned] = 0
            return Solution(x + step, covariance)
        while (trial := loss(x + step)) > current + 1e-12 * abs(current):
            step /= 2
        x, current = x + step, trial
    raise ArenaError(f"The ratings did not settle in {_MAX_STEPS} steps; please report this.")
