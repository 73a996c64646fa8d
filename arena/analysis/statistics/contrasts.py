"""The gap between two groups' mean ratings, with an interval that allows for seeds and for games.

A seed's rating is its group's mean, plus its own luck in training, plus the noise of its games.
The scatter of a group's ratings already holds the part of that noise that differs between its
seeds. So only the rest of it is added: the part that the seeds share, which no scatter shows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

# Two or three seeds say little about a variance, so each group's is shrunk towards the pooled one.
# This is the pool's weight, in degrees of freedom.
_POOL_WEIGHT = 2.0


@dataclass(frozen=True)
class Contrast:
    """A gap, and the parts of its variance. `scatter` is NaN if no seeds measure it."""

    gap: float
    rating: float  # the variance that is due to the games alone
    scatter: float = math.nan  # that which the seeds' scatter implies, with the games' noise in it
    freedom: float = math.nan  # the degrees of freedom of `scatter`
    seen: float = 0.0  # the part of `scatter` that the games' noise is expected to make up

    def _combine_errors(self, t: float, z: float) -> float:
        """Weights the estimated variance by t², and the known one by z²."""
        if math.isnan(self.scatter):
            return math.nan
        unseen = self.rating - self.seen
        variance = t**2 * max(self.scatter + min(unseen, 0), 0) + z**2 * max(unseen, 0)
        # Seeds that agree by luck cannot make a gap surer than its games do.
        return math.sqrt(max(variance, z**2 * self.rating))

    @property
    def stderr(self) -> float:
        return self._combine_errors(1, 1)

    def find_margin(self, alpha: float) -> float:
        """Returns half the width of the interval that misses the truth with chance `alpha`."""
        tail = alpha / 2
        return self._combine_errors(special.stdtrit(self.freedom, tail), special.ndtri(tail))

    def find_p_value(self) -> float:
        """Returns the `alpha` at which the interval just reaches 0, or 1e-12 if that is less."""
        if math.isnan(self.scatter):
            return math.nan

        def slack(log_alpha: float) -> float:
            return self.find_margin(10**log_alpha) - abs(self.gap)

        if slack(-1e-6) >= 0:
            return 1.0
        return 1e-12 if slack(-12) <= 0 else float(10 ** optimize.brentq(slack, -12, -1e-6))


def _measure_scatter(
    seeds: np.ndarray, eelo: np.ndarray, covariance: np.ndarray
) -> tuple[float, float]:
    """Returns the sample variance of some seeds' ratings, and what the games alone would give."""
    centred, freedom = seeds - seeds.mean(0), len(seeds) - 1
    noise = ((centred @ covariance) * centred).sum()
    return np.square(centred @ eelo).sum() / freedom, noise / freedom


def contrast_groups(
    a: np.ndarray,
    b: np.ndarray,
    eelo: np.ndarray,
    covariance: np.ndarray,
    *,
    paired: bool = False,
    spare: Sequence[np.ndarray] = (),
) -> Contrast:
    """Returns the gap of group `a` over group `b`.

    A group is a (seeds, players) array, whose rows weight the players' `eelo` to give each seed's
    rating. If `paired`, the two groups' rows go together. If each has only one seed, the scatter
    is borrowed from the `spare` groups.
    """
    weights = a.mean(0) - b.mean(0)
    gap, rating = float(weights @ eelo), max(float(weights @ covariance @ weights), 0)
    sides = [a - b] if paired and len(a) > 1 else [a, b]
    donors = [g for g in sides if len(g) > 1] or [g for g in spare if len(g) > 1]
    if not donors:
        return Contrast(gap, rating)
    variances, noises = np.array([_measure_scatter(group, eelo, covariance) for group in donors]).T
    freedoms = np.array([len(group) - 1 for group in donors])
    pool = _POOL_WEIGHT * freedoms / freedoms.sum()

    def mix(group: np.ndarray) -> np.ndarray:
        """Returns the weight of each donor's variance in a group's."""
        own = freedoms * [donor is group for donor in donors]
        return (own + pool) / (own + pool).sum()

    shares = np.sum([mix(group) / len(group) for group in sides], 0)
    # Satterthwaite's degrees of freedom, at the shrunk variances.
    parts = shares * [mix(donor) @ variances for donor in donors]
    freedom = parts.sum() ** 2 / (parts**2 / freedoms).sum() if parts.any() else freedoms.sum()
    return Contrast(gap, rating, float(shares @ variances), float(freedom), float(shares @ noises))
