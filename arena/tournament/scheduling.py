"""Decides from the ledger's results what a tournament plays next."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .. import schedules
from .._errors import ArenaError, checked_int
from .._ledger import Fitter
from ..ratings import RatingWarning
from .near_ladder import NearLadder

KINDS = ("round-robin", "gauntlet", "adaptive")
LADDERS = ("near", "full", "off")
_GROWTH = 0.3  # an adaptive round's games, as a share of those before it
_LEAST_PER_PLAYER = 8
_HOPELESS = 4  # a target is given up when the errors' part from chance is this many times smaller


def checked_ladder(ladder: str) -> str:
    if ladder not in LADDERS:
        raise ArenaError(f"No ladder {ladder!r}; use near or full, or off for none.")
    return ladder


@dataclass(frozen=True)
class Roles:
    """The ids of a league's players, by the part that they play in its schedule."""

    selected: Sequence[str]
    opponents: Sequence[str]
    ladder: Sequence[str]
    anchor: str
    costs: Mapping[str, float]
    """Each player's `Player.cost`."""

    @property
    def everyone(self) -> list[str]:
        return list(dict.fromkeys([*self.selected, *self.opponents, *self.ladder]))


@dataclass(frozen=True)
class Schedule:
    """The options of `play` that decide which games are played."""

    kind: str
    games: int
    target_error: float | None
    budget: int | None
    ladder: str

    @classmethod
    def checked(
        cls,
        kind: str | None,
        games: int,
        against: bool,
        target: float | None,
        budget: int | None,
        ladder: str,
    ) -> Schedule:
        """Checks the options, and works out the kind of schedule that they imply if it is None."""
        checked_ladder(ladder)
        stops = target is not None or budget is not None
        kind = kind or ("adaptive" if stops else "gauntlet" if against else "round-robin")
        kind = str(kind).lower().replace("_", "-").replace(" ", "-")
        if kind not in KINDS:
            raise ArenaError(f"No schedule {kind!r}; use {', '.join(KINDS)}.")
        if stops and kind != "adaptive":
            raise ArenaError(f"A {kind} has no target error or budget; use the schedule adaptive.")
        if against and kind == "round-robin":
            raise ArenaError("A round robin has no one to be against; use the schedule gauntlet.")
        if target is not None and not (isinstance(target, int | float) and 0 < target < math.inf):
            raise ArenaError(f"The target error must be above 0, in eElo, not {target!r}.")
        budget = None if budget is None else checked_int("budget", budget, minimum=2, maximum=2**40)
        return cls(
            kind, checked_int("games", games, minimum=1, maximum=2**40), target, budget, ladder
        )

    def totals(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, n_openings: int
    ) -> pd.DataFrame:
        """Returns the games that each ordered pair should have had after the next round.

        `played` counts the ledger's games among `roles.everyone`.
        """
        if self.kind == "adaptive":
            return self._adaptive(roles, fitter, played, n_openings)
        full = self._with_full_ladder(roles)
        return (
            full if self.ladder == "full" else self._with_near_ladder(roles, fitter, played, full)
        )

    def _with_full_ladder(self, roles: Roles) -> pd.DataFrame:
        """Returns the totals of a round robin or gauntlet in which every rung plays in full."""
        if self.kind == "round-robin":
            return schedules.round_robin(roles.everyone, self.games)
        assert self.kind == "gauntlet"
        table = schedules.gauntlet(roles.selected, [*roles.opponents, *roles.ladder], self.games)
        table.loc[list(roles.ladder), list(roles.ladder)] = self.games * (
            1 - np.eye(len(roles.ladder), dtype=np.int64)
        )
        return table

    def _near(self, roles: Roles, fitter: Fitter, full: pd.DataFrame) -> NearLadder:
        ids = full.index
        rungs, selected = ids.get_indexer(roles.ladder), ids.get_indexer(roles.selected)
        names, costs = ids.map(fitter.names), np.array(ids.map(roles.costs))
        return NearLadder(names, full.to_numpy(), self.games, rungs, selected, costs)

    def later(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, totals: pd.DataFrame
    ) -> pd.DataFrame:
        """Guesses at the games that will follow a first round, which goes up to `totals`."""
        if self.kind == "adaptive":
            new = (totals - played).clip(lower=0)
            return new * max(self._budget_left(roles, played) / new.to_numpy().sum() - 1, 0)
        if self.ladder == "full":
            return totals * 0
        near = self._near(roles, fitter, self._with_full_ladder(roles))
        return (near.likely(played.to_numpy()) - np.maximum(totals, played)).clip(lower=0)

    def _with_near_ladder(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, full: pd.DataFrame
    ) -> pd.DataFrame:
        """Returns the totals after the near ladder's next round, which never exceed `full`."""
        if (played >= full).all(axis=None):
            return full
        ids, before, near = full.index, played.to_numpy(), self._near(roles, fitter, full)
        totals = near.first_round(before)
        # A rung that is entered by name as well plays all its games, as any extra player does.
        extras, others = ids.isin(roles.opponents), ~ids.isin(roles.ladder)
        totals = np.where(np.outer(extras, others) | np.outer(others, extras), full, totals)
        if (totals <= before).all() and roles.anchor in ids and (fit := fitter.fit()):
            totals = near.next_round(before, fit)
        return pd.DataFrame(totals, ids, ids)

    def _budget_left(self, roles: Roles, played: pd.DataFrame) -> int:
        """Returns the most games that an adaptive schedule may still give the selected players."""
        charged = _charged(roles)
        return (self.budget or self.games * charged.sum()) - played.to_numpy()[charged].sum()

    def _adaptive(
        self, roles: Roles, fitter: Fitter, played: pd.DataFrame, n_openings: int
    ) -> pd.DataFrame:
        """Returns the totals after the next adaptive round, or `played` if it is time to stop."""
        everyone, target, charged = roles.everyone, self.target_error, _charged(roles)
        n, spent = len(everyone), played.to_numpy()[charged].sum()
        budget = spent + self._budget_left(roles, played)
        # A kill can leave a pair with one seat's games and not the other's.
        level = np.maximum(played, played.T)
        if not level.equals(played) and level.to_numpy()[charged].sum() <= budget:
            return level
        if not roles.selected or roles.anchor not in everyone:
            return played
        more, weights = max(_GROWTH * spent, _LEAST_PER_PLAYER * n), pd.Series(1, roles.selected)
        if target:
            errors = _errors(roles, fitter)
            if errors.max() <= target:
                return played
            if _errors(roles, fitter, by_chance=True).max() <= target / _HOPELESS:
                _missed(errors, "one scale does not fit these players; more games will not help")
                return played
            # Errors go as one over the root of the games, and well-chosen games do better.
            needed = spent * (min(errors.max() / target, 2) ** 2 - 1) / 2
            more = max(min(more, needed), more / 4)
            weights = (errors.clip(upper=3) / min(errors.max(), 3)) ** 4
        totals, rounds = played, (budget - spent) // 2
        if rounds > 0:
            results = fitter.ledger.details(fitter.rules)
            options = {"anchor": roles.anchor, "weights": weights.to_dict()}
            totals = schedules.adaptive(
                everyone, results, int(more), n_openings=n_openings or 1, **options
            )
            totals = played + _within(np.triu(totals - played), charged, rounds)
        if target and totals.equals(played):
            spent_all = f"the budget of {budget:,} games is spent; raise it to go on"
            _missed(errors, spent_all if rounds <= 0 else "the games only repeat; give openings")
        return totals


def _charged(roles: Roles) -> np.ndarray:
    """Marks the ordered pairs whose games count against the budget: those with a selected player.

    The games of other pairs are shared with other tournaments.
    """
    ours = np.isin(roles.everyone, roles.selected)
    return (ours[:, None] | ours) & ~np.eye(len(ours), dtype=bool)


def _within(added: np.ndarray, charged: np.ndarray, most: int) -> np.ndarray:
    """Scales one seat's games down until at most `most` are charged, and adds the other seat's."""
    if (asked := added[charged].sum()) > most:
        for part in (charged, ~charged):
            added[part] = np.diff(added[part].cumsum() * most // asked, prepend=0)
    return added + added.T


def _errors(roles: Roles, fitter: Fitter, *, by_chance: bool = False) -> pd.Series:
    """Returns each selected player's error, which is infinite if it is unrated or only a bound.

    With `by_chance`, it is without the part that comes from the choice of opponents.
    """
    ids = pd.Index(list(dict.fromkeys(roles.selected)))
    if (fit := fitter.fit()) is None:
        return pd.Series(np.inf, ids)
    errors = fit._workings.chance_errors() if by_chance else fit.table.stderr
    errors = errors.drop(list(fit.bounds)).reindex(ids.map(fitter.names))
    return errors.fillna(np.inf).set_axis(ids)


def _missed(errors: pd.Series, why: str) -> None:
    """Warns that the target error was missed."""
    worst = f"is {errors.max():.3g}" if errors.max() < np.inf else "is unbounded"
    warnings.warn(f"The largest error {worst}, above the target, and {why}.", RatingWarning, 2)
