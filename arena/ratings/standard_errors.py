"""The covariance of the ratings.

The model takes each game for a weighted coin. Real scores vary less than that: draws are in the
middle, a strong first move makes each seat predictable, and an opening played from both seats
cancels its own bias. So the covariance is the sandwich H⁻¹·B·H⁻¹ (Huber 1967), where H is the
curvature, and B is H with each pair scaled by its *dispersion*: its variance over the coin's.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from . import solver
from .results import Pairs

# A few games say little about a variance. So a pair's dispersion is shrunk towards the pooled one,
# and the pooled one towards 1. These are the priors' weights, in games between equal players.
_PAIR_PRIOR, _POOL_PRIOR = 10.0, 4.0
_BLOCK = 1024


@dataclass(frozen=True)
class Covariance:
    """The sandwich H⁻¹·B·H⁻¹, kept as its parts so that the whole need not be formed."""

    inverse: np.ndarray  # H⁻¹
    half: sparse.csr_array  # B is this plus its transpose
    extra: np.ndarray | None = None  # added to the whole, for the choice of opponents

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        pushed = linalg.blas.dgemv(1, self.inverse.T, vector)
        product = linalg.blas.dgemv(1, self.inverse.T, self.half @ pushed + self.half.T @ pushed)
        return product if self.extra is None else product + self.extra @ vector

    def measure_gap_variance(self, i: int, j: int) -> float:
        pushed = self.inverse[i] - self.inverse[j]
        more = 0.0 if (e := self.extra) is None else e[i, i] + e[j, j] - 2 * e[i, j]
        return max(0.0, float(2 * pushed @ (self.half @ pushed) + more))

    def _multiply_halfway(self, rows: slice) -> np.ndarray:
        """Returns some rows of H⁻¹·halfᵀ."""
        columns = self.inverse[rows].T
        if 30 * self.half.nnz < self.inverse.size:
            return (self.half @ columns).T
        # SciPy's BLAS, as in the solver: NumPy's has its own threads, and the two would compete.
        return linalg.blas.dtrmm(1, self.half.toarray().T, columns, lower=True, trans_a=True).T

    def diagonal(self) -> np.ndarray:
        blocks = (slice(start, start + _BLOCK) for start in range(0, len(self.inverse), _BLOCK))
        sums = [np.einsum("ij,ij->i", self._multiply_halfway(b), self.inverse[b]) for b in blocks]
        return 2 * np.concatenate(sums) + (0 if self.extra is None else self.extra.diagonal())

    def full(self) -> np.ndarray:
        product = self._multiply_halfway(slice(None)) @ self.inverse
        return product + product.T + (0 if self.extra is None else self.extra)


@dataclass(frozen=True)
class DenseCovariance:
    """As `Covariance`, for a dense B. The whole is `inverse` times the transpose of `halfway`."""

    inverse: np.ndarray  # some rows of H⁻¹
    halfway: np.ndarray  # those times B
    extra: None = None

    def multiply(self, vector: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j", self.inverse, np.einsum("i,ij", vector, self.halfway))

    def measure_gap_variance(self, i: int, j: int) -> float:
        pushed = self.inverse[i] - self.inverse[j]
        return max(0.0, float(pushed @ (self.halfway[i] - self.halfway[j])))

    def diagonal(self) -> np.ndarray:
        return np.einsum("ij,ij->i", self.inverse, self.halfway)

    def full(self) -> np.ndarray:
        product = linalg.blas.dgemm(0.5, self.inverse.T, self.halfway.T, trans_a=True)
        return product + product.T


def _estimate_scatter(
    games: np.ndarray, wins: np.ndarray, draws: np.ndarray, coin: np.ndarray
) -> np.ndarray:
    """Estimates the variance of the points that independent games in one seating add up to."""
    squares = games - wins
    squares *= wins
    if draws.any():
        squares += draws * ((games - draws) / 4 - wins)
    # One game has no scatter to measure, but a draw still shows that there was less than a coin's.
    if games.min(initial=2) < 2:
        return np.where(games < 2, games * coin - draws / 4, squares / np.maximum(games - 1, 1))
    squares /= games - 1
    return squares


def _shrink_dispersions(
    variance: np.ndarray, expected: np.ndarray, evidence: np.ndarray
) -> np.ndarray:
    """Returns each pair's dispersion, shrunk towards the pooled one where `evidence` is scant."""
    seen = evidence * variance / np.maximum(expected, 1e-300)
    pooled = (max(seen.sum(), 0) + _POOL_PRIOR) / (evidence.sum() + _POOL_PRIOR)
    least = _PAIR_PRIOR * pooled
    return np.maximum(seen + least, least / 2) / (evidence + _PAIR_PRIOR)


def estimate_dispersions(
    pairs: Pairs, solution: solver.Solution, bounded: np.ndarray, rank: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each pair's dispersion in its score, and in its first movers' score.

    `bounded` marks the pairs that hold virtual draws, and `rank` counts the fitted parameters.
    """
    chances, size = solution.chances, len(pairs.low)
    coin, loose = chances * (1 - chances), [pairs.games, pairs.wins, pairs.draws]
    expected = solution.information.sum(0)
    evidence, extra = 4 * expected, [0.0, 0.0]
    if (units := pairs.openings) is not None:

        def sum_by_pair(values: np.ndarray) -> np.ndarray:
            return np.stack([np.bincount(units.pair, row, size) for row in values])

        # Each opening is one sample. The fit has used up `rank` of the samples' freedom.
        parts = (units.games, units.wins, units.draws)
        loose = [np.maximum(loose[i] - sum_by_pair(part), 0) for i, part in enumerate(parts)]
        free = max(0.0, 1 - rank / (len(units.pair) + loose[0].sum()))
        surprise = units.wins + units.draws / 2 - units.games * chances[:, units.pair]
        sums = np.stack([surprise[0] + surprise[1], surprise[0] - surprise[1]])
        extra = list(sum_by_pair(sums**2) / (free or 1))
        information_gain = np.minimum(4 * (units.games * coin[:, units.pair]).sum(0), 1)
        evidence = free * np.bincount(units.pair, information_gain, size)
        evidence += 4 * (loose[0] * coin).sum(0)
    scatters = [_estimate_scatter(loose[0][s], loose[1][s], loose[2][s], coin[-s]) for s in (0, 1)]
    variance = scatters[0] + scatters[1]
    evidence[bounded] = 0
    score = _shrink_dispersions(variance + extra[0], expected, evidence)
    seat = score if units is None else _shrink_dispersions(variance + extra[1], expected, evidence)
    score[bounded] = seat[bounded] = 1
    return score, seat


def build_covariance(
    pairs: Pairs, solution: solver.Solution, score: np.ndarray, seat: np.ndarray
) -> Covariance:
    """Returns the parameters' covariance, given what `estimate_dispersions` returns."""
    half = solver.build_curvature(pairs, solution.information * score)
    # Openings tie a pair's two seats together. That leaves the cross terms as they are.
    half[-1, -1] = ((solution.information * seat).sum() + solver.ADVANTAGE_PRECISION) / 2
    return Covariance(solution.inverse, half)
