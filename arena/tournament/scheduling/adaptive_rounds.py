"""The rounds of an adaptive tournament: to a precision, or to a target error or a budget."""

from __future__ import annotations

import itertools
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._ledger import Fitter
from ...ratings import RatingWarning, pairing
from ...ratings.pairing import Planner
from ..players.player import CHEAP
from . import scored_games
from .roles import Roles

GAP = 0.25  # eElo: two errors of the gap between neighbours, when the schedule is the default
_GOAL = 1.05 * 2 * (2 / GAP) ** 2  # the information that gives it, where one scale fits
# Where the fit's errors are wider than that, a player's goal rises in steps, up to a limit.
_STEP, _HIGHEST_GOAL = 1.2, 2 * _GOAL
_NEAR = 1.0  # eElo: snapshots that follow each other are neighbours only within this
_SPARE = 1.06  # a round aims past the goal, so that few players need another
_FIRST_INFORMATION, _FACTOR = 2.0, 3.0  # the first round's, and its growth in each
MOST_GAMES = 4  # times the usual, for a player who is far from all others
# A round spreads a player's games over so many opponents, so that its matchups cancel out.
_OPPONENTS = 256
# The ladder's games stop at this error, or when a round would leave this share of it.
_ZERO_ERROR, _WORTHWHILE = 0.1, 0.95
_USUAL_TIE = 3_000  # the games that they take
_RUNG_PAIR, _SLOW_RUNG, _TIE_ROUND = 64, 128, 256  # games from each seat

_GROWTH = 0.3  # a round's games on the way to a target or a budget, as a share of those before it
_LEAST_PER_PLAYER = 8
_HOPELESS = 4  # a target is given up when the errors' part from chance is this many times smaller
# With scores: the games for each player that show how far returns vary, and a round's most games as
# a multiple of those before it. Rounds are few, since each stores its pairs' earlier returns again.
_FIRST_SCORES, _MOST_GROWTH = 128, 15
_HOPELESS_SCORES = 2


def _make_planner(roles: Roles, fitter: Fitter, n_openings: int) -> Planner:
    everyone, results = roles.everyone, fitter.ledger.details(fitter.rules)
    runs, costs = [roles.runs.get(p) for p in everyone], [roles.costs[p] for p in everyone]
    return Planner(everyone, results, runs, np.array(costs), n_openings or 1)


def _choose_batch(games: float, players: int) -> int:
    """Returns a pair's games from each seat. Each pair is a row of the ledger, and a kept game."""
    return max(1, int(games / players / min(_OPPONENTS, players)))


def _measure_gap_errors(players: pd.Index, fitter: Fitter) -> np.ndarray:
    """Returns two errors of each player's vaguest gap to a neighbour, by rating or by order."""
    errors, names = np.zeros(len(players)), players.map(fitter.names)
    if (fit := fitter.fit()) is None:
        return errors
    eelo = fit.table.eelo.reindex(names).to_numpy()
    rated = np.flatnonzero(~np.isnan(eelo))
    by_rating = itertools.pairwise(rated[np.argsort(eelo[rated])])
    in_order = ((i, j) for i, j in itertools.pairwise(rated) if abs(eelo[i] - eelo[j]) < _NEAR)
    for i, j in (*by_rating, *in_order):
        errors[[i, j]] = np.maximum(errors[[i, j]], 2 * fit.difference(names[i], names[j])[1])
    return errors


@dataclass(frozen=True)
class ToPrecision:
    """Plays until neighbours' gaps are known to `GAP`, and then ties the field to its anchor."""

    full_ladder: bool

    def _mark_measured(self, roles: Roles) -> np.ndarray:
        """Marks the players whose own ratings are to reach the precision."""
        return np.isin(roles.everyone, [*roles.selected, *roles.opponents]) | self.full_ladder

    def estimate_games(self, roles: Roles, played: pd.DataFrame) -> float:
        had = 2 * played.to_numpy().sum(1)[self._mark_measured(roles)]
        own = np.maximum(pairing.estimate_games(_SPARE * _GOAL) - had, 0).sum() / 2
        is_tied = len(roles.ladder) < 2 or played.loc[roles.ladder, roles.selected].any(axis=None)
        return own + _USUAL_TIE * (not is_tied)

    def plan(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, n_openings: int
    ) -> np.ndarray:
        """Returns the next round's games, of which there are none if it is time to stop."""
        before, planner = played.to_numpy(), _make_planner(roles, fitter, n_openings)
        rungs, measured = played.index.get_indexer(roles.ladder), self._mark_measured(roles)
        chain = np.zeros_like(before)
        chain[rungs[:-1], rungs[1:]] = chain[rungs[1:], rungs[:-1]] = _RUNG_PAIR // 2
        added, had = np.maximum(chain - before, 0), planner.information
        room = np.maximum(MOST_GAMES * pairing.estimate_games(_GOAL) / 2 - before.sum(1), 0)

        def reach(goals: np.ndarray) -> np.ndarray:
            games = pairing.estimate_games(np.maximum(goals - had, 0).sum()) / 4
            # A player far from its band would otherwise spend all its room at the first try.
            most = np.minimum(room, np.maximum(_FACTOR * before.sum(1), _LEAST_PER_PLAYER))
            return planner.reach(goals, most, _choose_batch(games, (goals > 0).sum()))

        if (short := measured & (had < _GOAL) & (room > 0)).any():
            added += reach(np.clip(_FACTOR * had, _FIRST_INFORMATION, _SPARE * _GOAL) * short)
        if not added.any() and len(rungs) and roles.anchor in played.index:
            added = self._tie_to_anchor(roles, planner, played, rungs)
        if added.any():
            return added
        excess = np.zeros(len(had))
        excess[measured] = _measure_gap_errors(played.index[measured], fitter) / GAP
        if (short := (excess > 1) & (had < _HIGHEST_GOAL) & (room > 0)).any():
            added = reach(had * np.clip(_SPARE * excess**2, _STEP, 2) * short)
        if not added.any() and (vague := (excess > 1).sum()):
            problem = f"{vague:,} players' gaps are known only to ±{GAP * excess.max():.2f}"
            why = "their games repeat, no opponent is near them, or one scale does not fit them"
            warnings.warn(f"{problem}, since {why}.", RatingWarning, 1)
        return added

    def _tie_to_anchor(
        self, roles: Roles, planner: Planner, played: pd.DataFrame, rungs: np.ndarray
    ) -> np.ndarray:
        """Returns games with the ladder, while they shrink the zero point's error enough."""
        before, anchor = played.to_numpy(), played.index.get_indexer([roles.anchor])[0]
        field, is_rung = played.index.isin(roles.selected) * 1.0, played.index.isin(roles.ladder)
        if (error := planner.estimate_error(field, anchor)) <= _ZERO_ERROR:
            return before * 0
        slow = np.array([roles.costs[player] > CHEAP for player in played.index])
        free = is_rung & ~(slow & (before[:, ~is_rung].sum(1) >= _SLOW_RUNG))
        allowed = np.outer(free, ~is_rung) | (np.outer(is_rung, is_rung) & (before < _RUNG_PAIR))
        added = planner.shrink_errors(_TIE_ROUND, anchor, field, allowed)
        return added * (planner.estimate_error(field, anchor, added) < _WORTHWHILE * error)


@dataclass(frozen=True)
class ToTarget:
    """Plays until no selected player's error is above `target`, or the `budget` is spent.

    With no budget, it is that of a round robin of `games`.
    """

    target: float | None
    budget: int | None
    games: int

    def _count_budget(self, roles: Roles) -> int:
        return self.budget or self.games * int(_mark_charged(roles).sum())

    def estimate_games(self, roles: Roles, played: pd.DataFrame) -> float:
        most = float(self._count_budget(roles))
        if self.target:  # about half of a variance is the ladder's
            most = min(most, len(roles.selected) * pairing.estimate_games(2 / self.target**2) / 2)
        return max(most - played.to_numpy()[_mark_charged(roles)].sum(), 0)

    def plan(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, n_openings: int
    ) -> np.ndarray:
        """Returns the next round's games, of which there are none if it is time to stop."""
        before, target, errors = played.to_numpy(), self.target, None
        spent, budget = int(before[_mark_charged(roles)].sum()), self._count_budget(roles)
        added = before * 0
        if roles.anchor not in played.index:
            return added
        if target:
            errors = list_errors(roles, fitter)
            worst = f"is {errors.max():.3g}" if errors.max() < np.inf else "is unbounded"
            missed = f"The largest error {worst}, above the target, and"
            if errors.max() <= target:
                return added
            chance = list_errors(roles, fitter, by_chance=True).max() / target
            if why := self._why_hopeless(roles, before, chance):
                warnings.warn(f"{missed} {why}.", RatingWarning, 1)
                return added
        if (rounds := (budget - spent) // 2) > 0:
            added = self._choose_games(roles, fitter, played, n_openings, errors, spent, rounds)
        if target and not added.any():
            spent_all = f"the budget of {budget:,} games is spent; raise it to go on"
            why = spent_all if rounds <= 0 else "the games only repeat; give openings"
            warnings.warn(f"{missed} {why}.", RatingWarning, 1)
        return added

    def _why_hopeless(self, roles: Roles, played: np.ndarray, chance: float) -> str:
        """Returns why to give up, if so. `chance` is the errors' part from it, over the target."""
        why = "one scale does not fit these players; more games will not help"
        return why * bool(chance <= 1 / _HOPELESS)

    def _choose_games(
        self,
        roles: Roles,
        fitter: Fitter,
        played: pd.DataFrame,
        n_openings: int,
        errors: pd.Series | None,
        spent: int,
        most: int,
    ) -> np.ndarray:
        """Returns a round's games, of which at `most` so many from each seat are charged."""
        n = len(played)
        more, weights = max(_GROWTH * spent, _LEAST_PER_PLAYER * n), pd.Series(1, roles.selected)
        if errors is not None:
            # Errors go as one over the root of the games, and well-chosen games do better.
            needed = spent * (min(errors.max() / self.target, 2) ** 2 - 1) / 2
            more = max(min(max(more, spent), needed), more / 4)
            weights = (errors.clip(upper=3) / min(errors.max(), 3)) ** 4
        importance = weights[~weights.index.duplicated()].reindex(played.index).fillna(0)
        anchor, wanted = played.index.get_indexer([roles.anchor])[0], int(more) // 2
        planned = _make_planner(roles, fitter, n_openings).shrink_errors(
            wanted, anchor, importance.to_numpy(), batch=_choose_batch(wanted, n)
        )
        return _fit_budget(np.triu(planned), _mark_charged(roles), most)

    def may_level(self, roles: Roles, level: np.ndarray) -> bool:
        return level[_mark_charged(roles)].sum() <= self._count_budget(roles)


class ToScoreTarget(ToTarget):
    """The same in a game with scores, where it evens out the pairs' games."""

    def estimate_games(self, roles: Roles, played: pd.DataFrame) -> float:
        """Returns what is left of the budget, since only games can show what a target needs."""
        return max(self._count_budget(roles) - played.to_numpy()[_mark_charged(roles)].sum(), 0)

    def _why_hopeless(self, roles: Roles, played: np.ndarray, chance: float) -> str:
        """Once these pairs are even, what chance does not explain comes from other pairs."""
        had = played[scored_games.list_pairs(roles, _mark_charged(roles))]
        why = (
            "one scale does not fit the league, some of whose pairs are not in this tournament; "
            "select all its players, or give them with --player"
        )
        return why * bool(chance <= 1 / _HOPELESS_SCORES and np.ptp(had) <= 1)

    def _choose_games(
        self,
        roles: Roles,
        fitter: Fitter,
        played: pd.DataFrame,
        n_openings: int,
        errors: pd.Series | None,
        spent: int,
        most: int,
    ) -> np.ndarray:
        before, charged = played.to_numpy(), _mark_charged(roles)
        if errors is not None:
            more = _FIRST_SCORES * len(played)
            if errors.max() < np.inf:
                # It goes no further than it takes to show that the target is out of reach.
                excess = errors.max() / self.target
                chance = list_errors(roles, fitter, by_chance=True).max() / self.target
                if (futile := _HOPELESS_SCORES * chance) > 1:
                    excess = min(excess, futile)
                more = max(more, min((_SPARE * excess) ** 2 - 1, _MOST_GROWTH) * spent)
            most = min(most, int(more) // 2)
        return scored_games.spread_deals(roles, before, charged, most)


def _mark_charged(roles: Roles) -> np.ndarray:
    """Marks the ordered pairs whose games count against the budget: those with a selected player.

    The games of other pairs are shared with other tournaments.
    """
    ours = np.isin(roles.everyone, roles.selected)
    return (ours[:, None] | ours) & ~np.eye(len(ours), dtype=bool)


def _fit_budget(added: np.ndarray, charged: np.ndarray, most: int) -> np.ndarray:
    """Scales one seat's games down until at most `most` are charged, and adds the other seat's."""
    if (asked := added[charged].sum()) > most:
        for part in (charged, ~charged):
            added[part] = np.diff(added[part].cumsum() * most // asked, prepend=0)
    return added + added.T


def list_errors(roles: Roles, fitter: Fitter, *, by_chance: bool = False) -> pd.Series:
    """Returns each selected player's error, which is infinite if it is unrated or only a bound.

    With `by_chance`, it is without the part that comes from the choice of opponents.
    """
    ids = pd.Index(list(dict.fromkeys(roles.selected)))
    if (fit := fitter.fit()) is None:
        return pd.Series(np.inf, ids)
    errors = fit._workings.estimate_chance_errors() if by_chance else fit.table.stderr
    errors = errors.drop(list(fit.bounds)).reindex(ids.map(fitter.names))
    return errors.fillna(np.inf).set_axis(ids)
