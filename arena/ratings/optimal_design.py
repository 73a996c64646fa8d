"""Picks the games that would shrink the errors most: a greedy A-optimal design."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import linalg, special

from . import misfit, solver
from .results import Results, Table

# A weak prior, only for planning. It places players with no games or with perfect scores.
_PRECISION = 0.01
# The share of players that one pass gives games to, before the errors are worked out again.
_SHARE_PER_PASS = 0.5
_PASSES = 48
# Everyone matters a little. A player between two others links them only once it has played both,
# and a greedy choice of one pair at a time would never see that.
_LEAST_IMPORTANCE = 0.02


def _laplacian(weights: np.ndarray) -> np.ndarray:
    """Returns the ratings' precision matrix, given the information in each pair's games."""
    return np.diag(weights.sum(1) + _PRECISION) - weights


def _gaps(matrix: np.ndarray) -> np.ndarray:
    """Returns (eᵢ - eⱼ)ᵀ·matrix·(eᵢ - eⱼ) for every i and j."""
    own = matrix.diagonal()
    return own[:, None] + own - 2 * matrix


def _best_apart(gains: np.ndarray, count: int) -> list[tuple[int, int]]:
    """Returns up to `count` best pairs that share no player, leaving out any far behind."""
    picked: list[tuple[int, int]] = []
    least = 0.6 * gains.max()
    for i in np.argsort(-gains.max(1), kind="stable"):
        j = gains[i].argmax()
        if gains[i, j] > least and len(picked) < count:
            picked.append((i, j))
            gains[[i, j]] = gains[:, [i, j]] = 0
    return picked


def plan(
    names: Sequence[Hashable],
    results: Results,
    rounds: int,
    anchor: int | None,
    importance: np.ndarray,
    variety: int,
) -> np.ndarray:
    """Shares out `rounds` games from each seat, and returns their symmetric matrix.

    It minimises the sum of the variances times `importance`. A pair that only repeats itself is
    left out once it has played from all `variety` openings.
    """
    n, importance = len(names), np.maximum(importance / importance.max(), _LEAST_IMPORTANCE)
    played, pairs = Table(results, names).pairs()
    solution = solver.solve(pairs, pairs.low * 0, np.empty(0, int), precision=_PRECISION)
    x, size = solution.parameters[:-1], len(pairs.players)
    counted, spent = np.zeros((size, size)), np.zeros((size, size), bool)
    counted[pairs.low, pairs.high] = pairs.met
    # Three games alike from each seat are seldom chance.
    repeating = played.met >= 3 * pairs.met
    spent[pairs.low, pairs.high] = repeating & (pairs.met > 2 * variety - 0.5)

    # A game's information, allowing for the doubt in the gap (MacKay 1992).
    flattened = 1 / np.sqrt(1 + np.pi / 8 * _gaps(solution.inverse[:-1, :-1]))
    chances = special.expit(flattened * (x[:, None] - x))
    worth = flattened * chances * (1 - chances)
    games, per_game = counted + counted.T, worth
    # However often a pair plays, its matchup stays. So where one scale does not fit, later games
    # tell less and less, and a long tournament comes to resemble a round robin.
    fault = misfit.measure(pairs, solution, pairs.met * 0 + 1, pairs.met < 0)
    matchups = fault.matchup_variance * fault.is_clear

    def telling(games: np.ndarray) -> np.ndarray:
        return games / (1 + matchups * games / 4)

    worth = np.where(spent | spent.T | np.eye(size, dtype=bool), 0, worth)[:n, :n]

    chosen, left = np.zeros((n, n), np.int64), rounds
    per_pass = max(1, int(_SHARE_PER_PASS * n / 2))
    batch = max(1, rounds // (per_pass * _PASSES))
    while left > 0:
        inverse = linalg.inv(_laplacian(telling(games) * per_game), check_finite=False)[:n, :n]
        centred = inverse - (inverse.mean(0) if anchor is None else inverse[anchor])
        added = (telling(games[:n, :n] + 2 * batch) - telling(games[:n, :n])) * worth
        gains = added * _gaps(centred.T @ (importance[:, None] * centred))
        picked = _best_apart(gains / (1 + added * _gaps(inverse)), per_pass)
        if not picked:
            break
        for i, j in picked:
            count = min(batch, left)
            chosen[[i, j], [j, i]] += count
            games[[i, j], [j, i]] += 2 * count
            left -= count
    return chosen
