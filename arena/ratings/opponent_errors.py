"""The error that a rating owes to whom the player happened to meet.

A pair's log-odds is taken to be the gap in their ratings, plus a random *matchup* of the pair's
own, plus *bends* that many pairs share. One bend follows the favourite's edge, since close pairs
may score more or less evenly than distant ones imply. In a store's league there are two more, since
snapshots spread each other more than they spread rungs, and rungs do likewise. Each term moves this
schedule's ratings by one amount and a large round robin's by another, and the error is the gap.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, special

from . import scores, solver
from .results import Pairs

# These were chosen on the first eight fields of benchmarks/real_fields.py.
# Like players have like matchups, which cancel out less than independent ones would.
_LIKENESS = 3.0  # a factor on their variance
_PRIORS = np.array([0.9, 0.6, 0.9])  # the bends' deviations: by edge, among snapshots, among rungs
_LARGEST_BENDS = 1.8  # such deviations. Past it, a few distant upsets mislead a linear estimate
_BEND_SHARE = 1 / 3  # a bend's shift is measured, so two errors need to reach only a little past it
_LARGE_LEAGUE = 32  # snapshots. A smaller league's ratings will move when more runs join it

_IMAGINED = 8  # players, who stand for the snapshots that a small league lacks
_CLEAR_BEND = 4.0  # standard errors
_FULL_SHARE = 0.1  # a player with this much of the usual games counts in full in the round robin
# Past this many players, the comparison with a round robin is too slow, and only matchups count.
DENSE_PLAYERS = 2500


def _build_laplacian(weights: np.ndarray) -> np.ndarray:
    return np.diag(weights.sum(1)) - weights


def _list_bends(
    gaps: np.ndarray, is_snapshot: np.ndarray | None, a: np.ndarray, b: np.ndarray
) -> list[np.ndarray]:
    """Returns what one unit of each bend adds to the log-odds of the players `a` against `b`."""
    kinds = [] if is_snapshot is None else [is_snapshot, ~is_snapshot]
    return [np.tanh(gaps / 2), *(gaps * (kind[a] & kind[b]) for kind in kinds)]


def _estimate_bends(
    pairs: Pairs, solution: solver.Solution, is_snapshot: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the bends, their covariance, and how far one unit of each moves each rating."""
    x, information = solution.parameters, solution.information.sum(0)
    bends = np.array(_list_bends(x[pairs.low] - x[pairs.high], is_snapshot, pairs.low, pairs.high))
    surprise = pairs.points.sum(0) - (pairs.games * solution.chances).sum(0)
    pulls = np.array([pairs.by_player(pull, -pull) for pull in bends * information])
    shifts = pulls @ solution.inverse[:-1, :-1]
    unabsorbed = (bends * information) @ bends.T - shifts @ pulls.T
    sizes, axes = np.linalg.eigh(unabsorbed)  # rounding can leave huge counts' slightly below 0
    covariance = linalg.inv(axes * sizes.clip(0) @ axes.T + np.diag(_PRIORS[: len(bends)] ** -2))
    return covariance @ (bends @ surprise), covariance, shifts


def is_bent(pairs: Pairs, solution: solver.Solution) -> bool:
    """Tells whether the bend by edge is clear. It shows even where each pair has had few games."""
    bend, variance, _ = _estimate_bends(pairs, solution, None)
    return bend.item() ** 2 > _CLEAR_BEND**2 * variance.item()


def _gather_entrants(
    pairs: Pairs, eelo: np.ndarray, group: np.ndarray, is_snapshot: np.ndarray | None
) -> tuple[Any, ...]:
    """Returns the round robin's ratings, shares, groups and kinds, with imagined snapshots last.

    A share is how far a player is part of it, so that a few stray games change little.
    """
    ordered = np.sort(games := pairs.by_player(pairs.met, pairs.met))
    usual = ordered[np.searchsorted(ordered.cumsum(), games.sum() / 2)]  # a typical game's
    shares = np.minimum(games / (_FULL_SHARE * usual), 1)
    parts: list[tuple[Any, ...]] = [(eelo, shares, group, is_snapshot)]
    if is_snapshot is None:
        return parts[0]
    for mixed in np.intersect1d(group[is_snapshot], group[~is_snapshot]):
        own = is_snapshot & (group == mixed)
        if (lacking := _LARGE_LEAGUE - shares[own].sum()) > 0:
            # A run starts about as weak as the weakest rung.
            spread = np.linspace(eelo[group == mixed].min(), eelo[own].max(), _IMAGINED)
            alike = (np.full(_IMAGINED, v) for v in (lacking / _IMAGINED, mixed, True))
            parts.append((spread, *alike))
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def compare_with_round_robin(
    pairs: Pairs,
    solution: solver.Solution,
    matchups: np.ndarray,
    group: np.ndarray,
    pinned: np.ndarray,
    is_snapshot: np.ndarray | None,
) -> np.ndarray:
    """Returns the covariance of the ratings about a large round robin's, which the misfit brings.

    Either fit moves by its inverse curvature, times the terms weighted by their information. So
    the two differ by nothing if this schedule is such a round robin. `matchups` is the variance of
    each player's. `is_snapshot` is None unless the league has both snapshots and other players.
    """
    n = len(pairs.players)
    x, shares, groups, kinds = _gather_entrants(pairs, solution.parameters[:-1], group, is_snapshot)
    everyone = np.arange(len(x))
    shares = shares if pairs.deals is None else shares * scores.weigh_players(pairs)
    # A game with scores tells as much at any gap, and its scale has no curve to bend.
    chances = special.expit(gaps := (x[:, None] - x) * (pairs.deals is None))
    even = np.maximum(chances * chances.T * np.outer(shares, shares), 1e-12)
    even *= (groups[:, None] == groups) & (everyone[:, None] != everyone)
    curvature = _build_laplacian(even)
    curvature[pinned] = curvature[:, pinned] = 0
    curvature[pinned, pinned] = 1
    theirs = linalg.inv(curvature, overwrite_a=True, check_finite=False)[:n]
    theirs[pinned, pinned] = 0

    apart = np.zeros((n, n))
    if pairs.deals is None:
        bends, covariance, shifts = _estimate_bends(pairs, solution, is_snapshot)
        bends /= max(np.linalg.norm(bends / _PRIORS[: len(bends)]) / _LARGEST_BENDS, 1)
        shapes = _list_bends(gaps, kinds, everyone[:, None], everyone)
        shifts -= np.array([theirs @ (even * shape).sum(1) for shape in shapes])
        apart = _BEND_SHARE * shifts.T @ (np.outer(bends, bends) + covariance) @ shifts
    if matchups.any():  # those with imagined snapshots are too many to matter
        ours, inverse = np.zeros((n, n)), solution.inverse[:-1, :-1]
        ours[pairs.low, pairs.high] = ours[pairs.high, pairs.low] = solution.information.sum(0)
        even, theirs = even[:n, :n], theirs[:, :n]
        variances = _LIKENESS * np.add.outer(matchups, matchups) / 2
        shared = _build_laplacian(ours * even * variances) @ theirs
        apart += inverse @ (_build_laplacian(ours**2 * variances) @ inverse - 2 * shared)
        apart += theirs @ _build_laplacian(even**2 * variances) @ theirs
    return (apart + apart.T) / 2
