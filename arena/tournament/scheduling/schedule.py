"""Decides from the ledger's results what a tournament plays next."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ... import schedules
from ..._errors import ArenaError, check_int
from ..._ledger import Fitter
from ..._params import Default
from ..players.leagues import League
from . import scored_games
from .adaptive_rounds import GAP, ToPrecision, ToScoreTarget, ToTarget
from .near_ladder import NearLadder
from .roles import Roles

KINDS = ("round-robin", "gauntlet", "adaptive")
LADDERS = ("near", "full", "off")
LARGEST_ROUND_ROBIN = 50  # snapshots, unless one is asked for
# At tables, the default aim for an error, as a share of one game's deviation.
_SIMULATOR_ERROR, _RANKED_ERROR, _SCORED_ERROR = 1 / 8, 1 / 16, 1 / 32


def check_ladder(ladder: str) -> str:
    if ladder not in LADDERS:
        raise ArenaError(f"No ladder {ladder!r}; use near or full, or off for none.")
    return ladder


@dataclass(frozen=True)
class Schedule:
    """The options of `play` that decide which games are played."""

    kind: str
    games: int
    target_error: float | None
    budget: int | None
    ladder: str
    is_default: bool = False
    """Whether nothing says how many games to play, so that the size of the league may."""
    has_default_games: bool = False
    to_precision: bool = False
    is_scored: bool = False
    is_thinned: bool = False  # a large league with scores plays only a part of its round robin
    table_error: float = 0.0  # at tables, the aim that takes the place of `games`, if any

    @classmethod
    def from_options(
        cls,
        kind: str | None,
        games: int,
        against: bool,
        target: float | None,
        budget: int | None,
        ladder: str,
    ) -> Schedule:
        """Checks the options, and works out the kind of schedule that they imply if it is None."""
        check_ladder(ladder)
        stops = target is not None or budget is not None
        given = kind
        kind = kind or ("adaptive" if stops else "gauntlet" if against else "round-robin")
        kind = str(kind).lower().replace("_", "-").replace(" ", "-")
        if kind not in KINDS:
            raise ArenaError(f"No schedule {kind!r}; use {', '.join(KINDS)}.")
        if stops and kind != "adaptive":
            raise ArenaError(f"A {kind} has no target error or budget; use the schedule adaptive.")
        if against and kind == "round-robin":
            raise ArenaError("A round robin has no one to be against; use the schedule gauntlet.")
        if target is not None and not (isinstance(target, int | float) and 0 < target < math.inf):
            raise ArenaError(f"The target error must be above 0, not {target!r}.")
        budget = None if budget is None else check_int("budget", budget, minimum=2, maximum=2**40)
        has_default_games = isinstance(games, Default)
        is_default = has_default_games and not stops
        is_default &= kind == "adaptive" or (kind == "round-robin" and not given)
        games = check_int("games", games, minimum=1, maximum=2**40)
        return cls(kind, games, target, budget, ladder, is_default, has_default_games)

    def adapt_to_league(self, league: League) -> Schedule:
        """Returns the schedule with what the options leave open suited to a league."""
        large = self.is_default and len(league.snapshots) > LARGEST_ROUND_ROBIN
        if league.traits.has_tables:
            return self._adapt_to_tables(league, large)
        if not league.traits.has_scores:
            return replace(self, kind="adaptive", to_precision=True) if large else self
        games, kind = self.games, "round-robin" if large else self.kind
        if self.has_default_games:
            games = scored_games.choose_games(league.make_worldfunc())
        return replace(self, kind=kind, games=games, is_scored=True, is_thinned=large)

    def _adapt_to_tables(self, league: League, is_large: bool) -> Schedule:
        traits, games, error = league.traits, self.games, 0.0
        if traits.is_simulator:
            is_open = self.is_default or (self.has_default_games and self.kind == "gauntlet")
            error = _SIMULATOR_ERROR * is_open
        elif is_large:
            error = _SCORED_ERROR if traits.has_scores else _RANKED_ERROR
        elif traits.has_scores and self.has_default_games:
            games = scored_games.choose_games(league.make_worldfunc())
        return replace(self, games=games, is_scored=traits.has_scores, table_error=error)

    def describe_shortcut(self) -> str:
        """Returns the words for what a large league plays in place of a round robin, if it does."""
        if self.table_error not in (0, _SIMULATOR_ERROR):
            return "an adaptive schedule"
        if self.is_thinned:
            each = 2 * scored_games.FULL_OPPONENTS * self.games
            return f"about {each:,} games for each, spread evenly over the others"
        aim = f"an adaptive schedule until neighbours' gaps are known to ±{GAP} eElo"
        return aim * self.to_precision

    @property
    def may_spend_budget(self) -> bool:
        """Whether the budget is the best guess at the games. What a score needs is not known."""
        return self.is_scored or bool(self.budget and not self.target_error)

    @property
    def _rounds(self) -> Any:
        if self.to_precision:
            return ToPrecision(self.ladder == "full")
        kind = ToScoreTarget if self.is_scored else ToTarget
        return kind(self.target_error, self.budget, self.games)

    def totals(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, n_openings: int
    ) -> pd.DataFrame:
        """Returns the games that each ordered pair should have had after the next round.

        `played` counts the ledger's games among `roles.everyone`.
        """
        if self.kind == "adaptive":
            rounds, level = self._rounds, np.maximum(played, played.T)
            # A kill can leave a pair with one seat's games and not the other's.
            uneven = not level.equals(played)
            if uneven and (self.to_precision or rounds.may_level(roles, level.to_numpy())):
                return level
            if not roles.selected:
                return played
            return played + rounds.plan(roles, fitter, played, n_openings)
        full = self._plan_full_ladder(roles)
        if self.is_scored:  # a killed job's deals are played from the other seat too
            return np.maximum(full, played.T.loc[full.index, full.index] * (full > 0))
        if self.ladder == "full" or (played >= full).all(axis=None):
            return full
        near, ids = self._make_near_ladder(roles, fitter, full), full.index
        before = played.to_numpy()
        # A rung that is entered by name as well plays all its games, as any extra player does.
        extras, others = ids.isin(roles.opponents), ~ids.isin(roles.ladder)
        in_full = np.outer(extras, others) | np.outer(others, extras)
        totals = np.where(in_full, full, near.first_round(before))
        if (totals <= before).all() and roles.anchor in ids and (fit := fitter.fit()):
            totals = near.next_round(before, fit)
        return pd.DataFrame(totals, ids, ids)

    def _plan_full_ladder(self, roles: Roles) -> pd.DataFrame:
        """Returns the totals of a round robin or gauntlet in which every rung plays in full."""
        if self.is_thinned:
            return scored_games.thin_round_robin(roles, self.games)
        if self.kind == "round-robin":
            return schedules.round_robin(roles.everyone, self.games)
        rungs = list(roles.ladder)
        table = schedules.gauntlet(roles.selected, [*roles.opponents, *rungs], self.games)
        table.loc[rungs, rungs] = self.games * (1 - np.eye(len(rungs), dtype=np.int64))
        return table

    def _make_near_ladder(self, roles: Roles, fitter: Fitter, full: pd.DataFrame) -> NearLadder:
        ids = full.index
        rungs, selected = ids.get_indexer(roles.ladder), ids.get_indexer(roles.selected)
        names, costs = ids.map(fitter.names), np.array(ids.map(roles.costs))
        return NearLadder(names, full.to_numpy(), self.games, rungs, selected, costs)

    def guess_later_games(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, totals: pd.DataFrame
    ) -> pd.DataFrame:
        """Guesses at the games that will follow a first round, which goes up to `totals`."""
        if self.kind == "adaptive":
            new = (totals - played).clip(lower=0)
            own = new.mul(new.index.isin(roles.selected), axis=0)  # the ladder's own do not grow
            left = self._rounds.estimate_games(roles, played) - new.to_numpy().sum()
            return (own + own.T) * max(left / max(2 * own.to_numpy().sum(), 1), 0)
        if self.ladder == "full":
            return totals * 0
        near = self._make_near_ladder(roles, fitter, self._plan_full_ladder(roles))
        return (near.guess_totals(played.to_numpy()) - np.maximum(totals, played)).clip(lower=0)
