"""Ratings and their errors."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from .._errors import ArenaError
from . import graph, solver
from .results import pairs_of


class RatingWarning(UserWarning):
    """A reason not to take some of the ratings at face value."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Ratings in eElo: a gap of d wins with probability 1 / (1 + e^-d)."""

    table: pd.DataFrame
    """Index: player, best first. Columns: eelo, stderr and games."""
    anchor: Hashable | None
    first_move: tuple[float, float] | None
    """The first mover's advantage and its standard error, if it was fitted."""
    bounds: dict[Hashable, str]
    """The players whose perfect scores make their rating only a "lower" or an "upper" bound."""
    groups: list[list[Hashable]]
    """The sets of players that games connect, largest first. Ratings compare only within one."""
    _places: dict[Hashable, tuple[int, int]] = field(repr=False)  # row in the solution, and group
    _solution: solver.Solution = field(repr=False)

    def difference(self, a: Hashable, b: Hashable) -> tuple[float, float]:
        """Returns a's rating less b's, and its standard error. Neither depends on the anchor."""
        for player in (a, b):
            if player not in self._places:
                raise ArenaError(f"No player {player!r} in these ratings; see fit.table.index.")
        (i, group), (j, other) = self._places[a], self._places[b]
        if group != other:
            raise ArenaError(f"No games connect {a!r} and {b!r}; play some between their groups.")
        x, covariance = self._solution.parameters, self._solution.covariance
        variance = covariance[i, i] + covariance[j, j] - 2 * covariance[i, j]
        return float(x[i] - x[j]), float(np.sqrt(max(variance, 0)))

    def __repr__(self) -> str:
        return repr(self.table)


def _some(names: list[Hashable]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(map(repr, names[:4])) + more


def _centred(
    solution: solver.Solution, group: np.ndarray, anchor: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns ratings and errors against the anchor, or against each group's mean."""
    x, covariance = solution.parameters[:-1], solution.covariance[:-1, :-1]
    if anchor is not None:  # which is pinned at 0 already
        apart = np.where(group == group[anchor], 0, np.nan)
        return x + apart, np.sqrt(covariance.diagonal()) + apart
    size = np.bincount(group)[group]
    with_mean = covariance.sum(1) / size  # groups are independent, so a row holds only its own
    of_mean = np.bincount(group, with_mean)[group] / size
    variance = covariance.diagonal() - 2 * with_mean + of_mean
    return x - np.bincount(group, x)[group] / size, np.sqrt(np.maximum(variance, 0))


def fit(
    results: pd.DataFrame | Iterable[Any], anchor: Hashable | None = None, first_move: bool = False
) -> Fit:
    """Fits the Bradley-Terry model by maximum likelihood, with a draw as half a win.

    `results` has the columns player1 (who moves first), player2, wins1, wins2 and, optionally,
    draws; or it is a list of the evaluator's results. Ratings count from `anchor`, or else have
    mean 0. `first_move` also fits an advantage for moving first.
    """
    pairs = pairs_of(results)
    names, n = list(pairs.players), len(pairs.players)
    if anchor is not None and anchor not in names:
        raise ArenaError(f"The anchor {anchor!r} is not among the players: {_some(names)}.")
    origin = None if anchor is None else names.index(anchor)
    found = graph.structure(pairs)
    pinned = np.unique(found.group, return_index=True)[1]
    if origin is not None:
        pinned[found.group[origin]] = origin
    extra = graph.virtual_draws(pairs, found)
    solution = solver.solve(pairs, extra, pinned if first_move else np.append(pinned, n))

    eelo, stderr = _centred(solution, found.group, origin)
    games = pairs.by_player(pairs.games, pairs.games)
    eelo[games == 0] = stderr[games == 0] = np.nan
    counted = games.astype(np.int64) if (games == games.round()).all() else games
    table = pd.DataFrame({"eelo": eelo, "stderr": stderr, "games": counted}, index=pairs.players)

    groups: list[list[Hashable]] = [[] for _ in pinned]
    for name, group in zip(names, found.group, strict=True):
        groups[group].append(name)
    groups.sort(key=len, reverse=True)
    if len(groups) > 1:
        listed = "; ".join(_some(group) for group in groups[:5])
        message = f"No games connect these {len(groups)} groups, so they do not compare: {listed}."
        warnings.warn(message, RatingWarning, 2)
    flagged = graph.bounds(found, solution.parameters[:-1], origin)
    bounds = {names[i]: side for i, side in flagged.items()}
    if bounds:
        message = f"Perfect scores make these ratings only bounds: {_some(list(bounds))}."
        warnings.warn(message, RatingWarning, 2)
    advantage = float(solution.parameters[n]), float(np.sqrt(solution.covariance[n, n]))
    return Fit(
        table.sort_values("eelo", ascending=False, kind="stable"),
        anchor,
        advantage if first_move else None,
        bounds,
        groups,
        {name: (i, int(found.group[i])) for i, name in enumerate(names)},
        solution,
    )
