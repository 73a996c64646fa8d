"""The mixture of a league's players that none of them beats."""

from __future__ import annotations

import numpy as np
from scipy import optimize, special

from .._errors import ArenaError

MOST_PLAYERS = 2000
_SLACKS = (1e-2, 1e-4, 1e-6)


def find_equilibrium(payoffs: np.ndarray) -> np.ndarray:
    """Returns the mixture of players with the most entropy, of those that no player beats.

    `payoffs` is antisymmetric. The dual problem is solved: the mixture is a softmax of a weighted
    sum of the rows. A player may beat it by a slack, which keeps the weights finite, and shrinks.
    """
    weights, positive = np.zeros(len(payoffs)), optimize.Bounds(0, np.inf)

    def dual(weights: np.ndarray, slack: float) -> tuple[float, np.ndarray]:
        scores = -weights @ payoffs
        value = special.logsumexp(scores) + slack * weights.sum()
        return value, slack - payoffs @ special.softmax(scores)

    for slack in _SLACKS:
        options = {"ftol": 0, "gtol": slack / 10, "maxiter": 20_000, "maxfun": 50_000}
        weights = optimize.minimize(
            dual, weights, (slack,), "L-BFGS-B", jac=True, bounds=positive, options=options
        ).x
    mixture = special.softmax(-weights @ payoffs)
    if (payoffs @ mixture).max() > 1e-3:
        raise ArenaError("The Nash equilibrium did not settle; please report this.")
    return mixture
