"""Maximum likelihood for the Bradley-Terry model, by Newton's method.

The parameters are the players' ratings and then the first mover's advantage. Some are pinned at 0:
one player of each group, and the advantage unless it is fitted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import cg

from .._errors import ArenaError
from .results import Pairs

_MAX_STEPS = 200
# It stops when a step would gain less log-likelihood than this for each ten players. That last step
# is still taken, and squares the error again.
_TOLERANCE = 1e-6
# A normal prior of this precision keeps the advantage finite when the first mover always wins.
ADVANTAGE_PRECISION = 0.01
# With more players than this, conjugate gradients find a step sooner than a factorisation does.
_DIRECT_PLAYERS = 1500
_BLOCK = 128
_PASSES, _MEMORY, _GUESS_TOLERANCE = 60, 6, 4e-6  # of the first guess


@dataclass(frozen=True)
class Solution:
    """The fitted parameters, and the parts of the model that their errors need."""

    parameters: np.ndarray
    chances: np.ndarray  # that `low` wins: (2, pairs) by seat, or (1, pairs) with no advantage
    information: np.ndarray  # games × p × (1 - p), in the same shape
    inverse: np.ndarray  # of the curvature; zero in the rows and columns of pinned parameters


def build_curvature(pairs: Pairs, weights: np.ndarray, precision: float = 0.0) -> sparse.csr_array:
    """Returns U such that U + Uᵀ = Σ weight·a·aᵀ, where a is a game's row of the design matrix.

    `precision` is a prior's, on each rating.
    """
    n, both = len(pairs.players), weights.sum(0)
    starts = np.append(pairs.starts, len(both))
    between = sparse.csr_array((-both, pairs.high, starts), shape=(n + 1, n + 1))
    own = np.append(pairs.by_player(both, both) + precision, both.sum() + ADVANTAGE_PRECISION)
    rest = sparse.diags_array(own / 2)
    if len(weights) == 2:
        tilt = pairs.by_player(weights[0] - weights[1], weights[1] - weights[0])
        rest = rest + sparse.coo_array((tilt, (np.arange(n), np.full(n, n))), shape=between.shape)
    return between + rest


def _factor_curvature(half: sparse.csr_array, pinned: np.ndarray) -> np.ndarray:
    """Returns the lower Cholesky factor. LAPACK works on it in place, so there is one copy."""
    matrix = half.toarray().T
    matrix[np.diag_indices_from(matrix)] *= 2
    return factor_matrix(matrix, pinned, clean=False)


def factor_matrix(matrix: np.ndarray, pinned: np.ndarray, clean: bool = True) -> np.ndarray:
    """Returns a curvature's Cholesky factor, in place. `clean` clears the upper triangle."""
    matrix[pinned], matrix[:, pinned] = 0, 0
    matrix[pinned, pinned] = 1
    factor, failed = linalg.lapack.dpotrf(matrix, lower=True, clean=clean, overwrite_a=True)
    if failed:
        raise ArenaError("The counts differ too much in size to be rated; check them for typos.")
    return factor


def invert_factor(factor: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """Returns the inverse from a Cholesky factor, in place, with 0 for the pinned parameters."""
    matrix = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
    matrix[pinned, pinned] = 0
    for start in range(0, len(matrix), _BLOCK):
        rows = slice(start, start + _BLOCK)
        matrix[rows, :start] = matrix[:start, rows].T
        matrix[rows, rows] += np.triu(matrix[rows, rows], 1).T
    return matrix


def invert_curvature(pairs: Pairs, weights: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    return invert_factor(_factor_curvature(build_curvature(pairs, weights), pinned), pinned)


def _iterate_step(
    half: sparse.csr_array, slope: np.ndarray, pinned: np.ndarray
) -> np.ndarray | None:
    """Returns the Newton step by conjugate gradients, or None if they do not converge."""
    free = np.setdiff1d(np.arange(len(slope)), pinned)
    matrix = (half + half.T)[free][:, free]
    scaling = sparse.diags_array(1 / matrix.diagonal())
    solved, unsettled = cg(matrix, slope[free], rtol=1e-8, maxiter=3 * len(free), M=scaling)
    step = np.zeros(len(slope))
    step[free] = solved
    return None if unsettled else step


def _guess_ratings(pairs: Pairs, games: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """Returns ratings from each pair's games and `low`'s points, or None if they do not settle.

    It is the fixed-point iteration of Newman 2023, "Efficient computation of rankings from pairwise
    comparisons", with Anderson acceleration. Each pass is three operations on a float32 matrix.
    """
    n = len(pairs.players)
    won, lost = (
        sparse.csr_array((x.astype(np.float32), pairs.high, pairs.starts), (n, n)).toarray()
        for x in (points, games - points)
    )
    won += lost.T
    x, ones, work = np.zeros(n), np.ones(n, np.float32), lost
    images, changes = [], []
    with np.errstate(all="ignore"):
        for _ in range(_PASSES):
            strength = np.exp(x, dtype=np.float32)
            np.divide(won, np.add(strength[:, None], strength, out=work), out=work)
            gained = linalg.blas.sgemv(1, work.T, strength, trans=True)
            image = np.log(gained / linalg.blas.sgemv(1, work.T, ones), dtype=float)
            if not np.isfinite(image).all():
                return None
            images.append(image - image.mean())
            changes.append(images[-1] - x)
            x = images[-1]
            if np.abs(changes[-1]).max() < _GUESS_TOLERANCE:
                return x
            if len(changes) > 2:
                mix = linalg.lstsq(np.diff(changes[-_MEMORY:], axis=0).T, changes[-1])[0]
                x = x - np.einsum("i,ij", mix, np.diff(images[-_MEMORY:], axis=0))
    return None


class _Likelihood:
    """The model's negative log-likelihood. With `seats` it has a first-move advantage."""

    def __init__(self, pairs: Pairs, extra_draws: np.ndarray, seats: bool, precision: float):
        self.pairs, self.precision = pairs, precision
        self.games, self.points = pairs.games, pairs.points
        if not seats:
            self.games, self.points = pairs.met[None], self.points.sum(0)[None]
        if extra_draws.any():
            extra = extra_draws * self.games / self.games.sum(0)
            self.games, self.points = self.games + extra, self.points + extra / 2
        self.sides = np.array([[1], [-1]]) if seats else None

    def compute_slope(self, x: np.ndarray, surprise: np.ndarray) -> np.ndarray:
        """Returns the log-likelihood's gradient. `surprise` is `low`'s points less expected."""
        net = surprise.sum(0)
        ratings = self.pairs.by_player(net, -net)
        seat = surprise[0].sum() - surprise[-1].sum() - ADVANTAGE_PRECISION * x[-1]
        return np.append(ratings - self.precision * x[:-1], seat)

    def _compute_margins(self, x: np.ndarray) -> np.ndarray:
        """Returns the log-odds that `low` wins in each pair."""
        margins = (x.take(self.pairs.low) - x.take(self.pairs.high))[None]
        return margins if self.sides is None else margins + self.sides * x[-1]

    def _compute_odds(self, x: np.ndarray) -> np.ndarray:
        if np.abs(x).max() > 100:
            return np.exp(np.clip(self._compute_margins(x), -300, 300))
        strength = np.exp(x)  # once for each player, and not for each pair
        odds = (strength.take(self.pairs.low) / strength.take(self.pairs.high))[None]
        return odds if self.sides is None else odds * strength[-1] ** self.sides

    def compute_loss(self, x: np.ndarray) -> float:
        margins = self._compute_margins(x)
        softplus = np.maximum(np.log(self._compute_odds(x) + 1), margins)
        loss = np.einsum("ij,ij", self.games, softplus) - np.einsum("ij,ij", self.points, margins)
        return loss + (ADVANTAGE_PRECISION * x[-1] ** 2 + self.precision * x[:-1] @ x[:-1]) / 2

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chances that `low` wins, and each pair's information."""
        odds = self._compute_odds(x)
        total = odds + 1
        odds /= total
        return odds, np.divide(self.games * odds, total, out=total)


def solve(
    pairs: Pairs,
    extra_draws: np.ndarray,
    pinned: np.ndarray,
    *,
    first_move: bool = False,
    precision: float = 0.0,
) -> Solution:
    """Returns the ratings of highest likelihood, with `extra_draws` added to each pair's games.

    `pinned` players are held at 0. `precision` is that of a normal prior on each rating.
    """
    n = len(pairs.players)
    pinned = pinned if first_move else np.append(pinned, n).astype(int)
    model = _Likelihood(pairs, extra_draws, first_move, precision)
    x = np.zeros(n + 1)
    # In a big table where most pairs have met, a close first guess leaves Newton one step to take.
    if n >= 100 and 16 * len(pairs.low) > n * n and (pinned < n).sum() == 1:
        guess = _guess_ratings(pairs, model.games.sum(0), model.points.sum(0))
        x[:-1] = 0 if guess is None else guess - guess[pinned[0]]
    loss = None
    for _ in range(_MAX_STEPS):
        chances, weights = model.predict(x)
        slope = model.compute_slope(x, model.points - model.games * chances)
        half, slope[pinned] = build_curvature(pairs, weights, precision), 0
        step, factor = _iterate_step(half, slope, pinned) if n > _DIRECT_PLAYERS else None, None
        if step is None:
            factor = _factor_curvature(half, pinned)
            step = linalg.lapack.dpotrs(factor, slope, lower=True)[0]
        if (expected := slope @ step / 2) < _TOLERANCE * max(1, n / 10):
            factor = _factor_curvature(half, pinned) if factor is None else factor
            return Solution(x + step, chances, weights, invert_factor(factor, pinned))
        del factor, half
        loss = model.compute_loss(x) if loss is None else loss
        while (trial := model.compute_loss(x + step)) > loss + 1e-12 * abs(loss):
            step /= 2
        # From 0, Newton's steps widen the scale by about one eElo at a time, so they are stretched.
        while loss - trial > 1.1 * expected > 1:
            if (further := model.compute_loss(x + 1.5 * step)) >= trial:
                break
            step, trial = 1.5 * step, further
        x, loss = x + step, trial
    raise ArenaError(f"The ratings did not settle in {_MAX_STEPS} steps; please report this.")
