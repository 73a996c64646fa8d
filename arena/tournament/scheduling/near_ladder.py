"""Ties the selected players to the zero point with few and cheap games against the ladder.

1. Neighbouring rungs meet, and each player has a few games against cheap rungs, to place it.
2. Each player has all its games against the cheap rungs near it. The errors alone would not need so
   many. But networks and rungs do not quite share one scale, so the ratings depend on how much
   these games weigh beside those between snapshots, and here they weigh as in the full ladder. If
   time is short, the pairs that sway the ratings most come first.
3. Games are added where they shrink the errors most for the time that they take, until every error
   is small, or is close to what the full ladder would give.

No pair gets more games than it would in the full ladder.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

from ...ratings import Fit
from ..players.player import CHEAP

# An error is good enough within this factor of the full ladder's.
_SLACK = 1.2
# So is an error below _SMALL_ERROR eElo. Past _USUAL_GAMES a pair, that falls with the games' root.
_SMALL_ERROR, _USUAL_GAMES = 0.2, 64
# A rung is near if it tells as much for its time as a snapshot this many eElo away would.
_NEAR = 4.5
# The near rungs take at most as long as _ALLOWANCE more opponents for each snapshot would. A league
# smaller than _SMALLEST_LEAGUE gets the time of one that size, which is still little.
_ALLOWANCE, _SMALLEST_LEAGUE = 4, 8
# A round aims this far below the variance that is needed, so that one is usually enough.
_MARGIN = 0.85
# What making any move costs, in playouts.
_OVERHEAD = 8


@dataclass(frozen=True)
class NearLadder:
    """Plans the ladder's games. Players are positions in `names`."""

    names: pd.Index  # as the fit knows them
    full: np.ndarray  # the games that each ordered pair would have with the full ladder
    games: int  # the most that any ordered pair has in `full`
    rungs: np.ndarray  # from the weakest up to the anchor
    selected: np.ndarray
    costs: np.ndarray  # of each player's moves, in playouts

    def first_round(self, played: np.ndarray) -> np.ndarray:
        """Returns the totals that depend on no result, which include all games with no rung."""
        totals, rungs = self.full.copy(), self.rungs
        totals[rungs], totals[:, rungs] = 0, 0
        cheap = rungs[self.costs[rungs] <= CHEAP][::3]
        totals[:, cheap] = math.ceil(self.games / 16)
        totals[np.ix_(rungs, rungs)] = 0
        totals[rungs[:-1], rungs[1:]] = math.ceil(self.games / 2)
        # A kill can leave a pair with one seat's games and not the other's.
        totals = np.maximum(totals, played)
        return np.minimum(np.maximum(totals, totals.T), self.full)

    def guess_totals(self, played: np.ndarray) -> np.ndarray:
        """Returns a rough guess, made before any result, at the totals after the last round."""
        rungs, wanted = self.rungs, np.zeros_like(played)
        new = self.selected[played[np.ix_(self.selected, rungs)].sum(1) < 2 * self.games]
        wanted[np.ix_(new, rungs[self.costs[rungs] <= CHEAP][-_ALLOWANCE:])] = self.games
        if not played[np.ix_(rungs, rungs)].any():
            wanted[np.ix_(rungs, rungs)] = self.games * sum(np.eye(len(rungs), k=k) for k in (1, 2))
        return np.maximum(self.first_round(played), np.minimum(wanted + wanted.T, self.full))

    def next_round(self, played: np.ndarray, fit: Fit) -> np.ndarray:
        """Returns the totals after another round, which are `played` if none is needed.

        Its helpers use tables of games with a row for each player and a column for each rung.
        """
        design = _Design(fit, self.names, self.rungs)
        room = np.maximum(self.full - played, 0)[:, self.rungs]
        room[self.rungs] = np.tril(room[self.rungs])  # a pair of rungs is in the stronger one's row
        with_full = design.covariance(2 * self.full[:, self.rungs] * design.worth)
        chosen = self._choose_near_rungs(design, room, with_full)
        if (goal := self._set_goals(design, fit, with_full)) is not None:
            self._shrink_errors(design, room, goal, chosen)
        added = np.zeros_like(played)
        added[:, self.rungs] = chosen
        return played + np.maximum(added, added.T)

    @property
    def _game_costs(self) -> np.ndarray:
        """(players, rungs): the cost of a move by each side, in playouts."""
        return self.costs[:, None] + self.costs[self.rungs] + 2 * _OVERHEAD

    def _choose_near_rungs(
        self, design: _Design, room: np.ndarray, with_full: np.ndarray
    ) -> np.ndarray:
        """Returns the games that the selected players lack against their near rungs."""
        rows = np.unique(self.selected)
        own = 2 * (np.maximum(self.costs[rows], CHEAP / 2) + _OVERHEAD)  # a game against its like
        time = self._game_costs[rows] / own[:, None]
        value = design.worth[rows] / time
        near = value > special.expit(_NEAR) * special.expit(-_NEAR)
        sway = _sum_shifts(with_full[rows], self.rungs)[rows]
        order = np.argsort(-value * sway * near, None, kind="stable")
        allowance = _ALLOWANCE * max(len(rows), _SMALLEST_LEAGUE)
        near.flat[order[time.flat[order].cumsum() > allowance]] = False
        # Ratings move with every round, so a player that has met half its near rungs is left alone.
        lacking = near & (room[rows] > 0)
        lacking[2 * lacking.sum(1) <= near.sum(1)] = False
        chosen = np.zeros_like(room)
        chosen[rows] = room[rows] * lacking
        return chosen

    def _set_goals(self, design: _Design, fit: Fit, with_full: np.ndarray) -> np.ndarray | None:
        """Returns a variance for each player to come down to, or None if all are low enough."""
        selected = self.selected[design.rated[self.selected]]
        by_name = fit._workings.estimate_chance_errors().drop(list(fit.bounds))
        errors = by_name.reindex(self.names[selected]).to_numpy()
        small = _SMALL_ERROR * min(1, math.sqrt(_USUAL_GAMES / self.games))
        if (errors <= small).all():
            return None
        now = design.covariance(design.information).diagonal()[selected]
        # The model's variances are larger than the fit's, by the factor now / errors².
        enough = np.fmax(_SLACK**2 * with_full.diagonal()[selected], now * (small / errors) ** 2)
        if (now <= enough).all():
            return None
        goal = np.full(len(self.names), np.inf)
        goal[selected] = _MARGIN * enough
        return goal

    def _shrink_errors(
        self, design: _Design, room: np.ndarray, goal: np.ndarray, chosen: np.ndarray
    ) -> None:
        """Adds games to `chosen`, the best for their time first, until they would meet `goal`."""
        rungs, picks = self.rungs, 0
        while True:
            both_ways = chosen.copy()
            both_ways[rungs] += chosen[rungs].T
            covariance = design.covariance(design.information + 2 * both_ways * design.worth)
            if not (over := covariance.diagonal() > goal).any():
                return
            batch = np.minimum(room - chosen, math.ceil(self.games / 8))
            more = 2 * batch * design.worth
            # By Sherman and Morrison, how far each batch would cut the variances that are too big.
            rows = covariance[over] / np.sqrt(goal[over])[:, None]
            cut = _sum_shifts(rows, rungs)
            doubt = _compute_pair_variances(covariance.diagonal(), covariance[:, rungs], rungs)
            gains = more * cut / (1 + more * doubt) / (np.maximum(batch, 1) * self._game_costs)
            if not gains.max() > 0:
                return
            # Picking more at a time as it goes keeps the number of inversions small.
            for i in np.argsort(-gains.max(1), kind="stable")[: 1 + picks // 8]:
                if gains[i, (j := gains[i].argmax())] > gains.max() / 4:
                    chosen[i, j] += batch[i, j]
                    picks += 1


def _compute_pair_variances(
    diagonal: np.ndarray, columns: np.ndarray, rungs: np.ndarray
) -> np.ndarray:
    """Returns (eᵢ - eⱼ)ᵀ·M·(eᵢ - eⱼ) for each player i and rung j, from those parts of M."""
    return diagonal[:, None] + diagonal[rungs] - 2 * columns


def _sum_shifts(rows: np.ndarray, rungs: np.ndarray) -> np.ndarray:
    """Returns the squares of how far a point between each player and rung moves some ratings.

    `rows` are those ratings' rows of the covariance.
    """
    return _compute_pair_variances((rows**2).sum(0), rows.T @ rows[:, rungs], rungs)


class _Design:
    """How much each pair's games say about the ratings, by the model: games × p × (1 - p).

    The tournament's players come first, and then any others that the fit holds.
    """

    def __init__(self, fit: Fit, names: pd.Index, rungs: np.ndarray) -> None:
        pairs, self._rungs, self._n = fit._workings.pairs, rungs, len(names)
        everyone = pd.Index(list(dict.fromkeys([*names, *pairs.players])))
        eelo = fit.table["eelo"].reindex(everyone).to_numpy()
        self.rated = ~np.isnan(eelo)
        chances = special.expit(eelo[:, None] - eelo)
        coin = np.nan_to_num(chances * chances.T)
        places = everyone.get_indexer(pairs.players)
        counted, played = np.zeros((2, *coin.shape))
        for table, met in (counted, pairs.met), (played, fit._workings.played.met):
            table[places[pairs.low], places[pairs.high]] = met
            table += table.T
        self._weights, part = coin * counted, np.s_[: self._n, rungs]
        self.information = self._weights[part]
        """The information in each player's games with each rung."""
        self.worth = coin[part] * (counted[part] + 1) / (played[part] + 1)
        """The information in one more such game. It is less where a pair's games repeat."""

    def covariance(self, information: np.ndarray) -> np.ndarray:
        """Returns the ratings' covariance, if the games with rungs held this `information`."""
        n, rungs, weights = self._n, self._rungs, self._weights.copy()
        weights[:n, rungs], weights[rungs, :n] = information, information.T
        totals = weights.sum(1)
        curvature = np.negative(weights, out=weights)
        curvature[rungs[-1]] = curvature[:, rungs[-1]] = 0
        np.fill_diagonal(curvature, totals + 1e-9)  # which keeps a player with no games finite
        covariance = linalg.inv(curvature, overwrite_a=True, check_finite=False)[:n, :n]
        covariance[rungs[-1], rungs[-1]] = 0
        return covariance
