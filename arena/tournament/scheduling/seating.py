"""Decides who sits with whom in a league that is played at tables.

A deal is a seed and the players of one table, who play it once in each rotation of the seats. Its
seed is a hash of the tournament's seed and of its players, so two jobs plan the same games, which
the ledger then holds once. A game that failed counts as played.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._ledger import Fitter
from ..._ledger.seatings import Seatings
from ...evaluator.tables import Table
from ...ratings import RatingWarning
from .adaptive_rounds import list_errors
from .roles import Roles
from .schedule import Schedule

_FIRST_DEALS = 8  # for each player, before its error is believed
_LEAST_GROWTH, _MOST_GROWTH, _SPARE = 1.25, 4, 1.1  # of a player's games, in one round
_EELO_DEVIATION = 2.0  # of the gap that one even game shows


def rotate_seats(players: Sequence[Any]) -> list[tuple[Any, ...]]:
    """Returns all the orders of seats in a deal, given any one of them.

    Two players at an odd number of seats also change places, so that they share the seats evenly.
    """
    orders = [tuple(players)]
    if len(players) % 2 and len(both := set(players)) == 2:
        orders.append(tuple((both - {player}).pop() for player in players))
    return sorted({order[i:] + order[:i] for order in orders for i in range(len(order))})


def list_unfinished(history: Seatings, present: Sequence[str]) -> list[Table]:
    """Returns the games that a kill has left out of these players' deals."""
    rows = history.ids.isin(present)[history.players].all(axis=1)
    played, ids = defaultdict(list), list(history.ids)
    for deal, order in zip(
        history.deals[rows].tolist(), history.players[rows].tolist(), strict=True
    ):
        played[deal].append(tuple(order))
    return [
        Table(tuple(ids[i] for i in order), deal)
        for deal, orders in played.items()
        for order in rotate_seats(orders[0])
        if order not in orders
    ]


class _Dealer:
    """Fills tables with those who have met least, and counts its own deals as played.

    Players are places in `roles.everyone`.
    """

    def __init__(self, roles: Roles, history: Seatings, seed: int, is_gauntlet: bool) -> None:
        self._ids, self._seed, self.seats = roles.everyone, seed, history.players.shape[1]
        self._places: dict[Any, int] = {player: i for i, player in enumerate(self._ids)}
        n, places = len(self._ids), self._places
        self.is_selected = np.isin(self._ids, roles.selected)
        self.may_meet = ~np.eye(n, dtype=bool)  # the row's player asks for the column's
        if is_gauntlet:
            others = np.isin(self._ids, [*roles.opponents, *roles.ladder])
            self.may_meet &= np.outer(self.is_selected, others)
        # Players of other tournaments, and a player's further seats, go to a spare last place.
        seated = np.sort(np.array([places.get(p, n) for p in history.ids], int)[history.players])
        self._seats_had = np.bincount(seated.ravel(), minlength=n + 1)[:n]
        seated[np.diff(seated, axis=1, prepend=-1) == 0] = n
        pairs = (seated[:, :, None] * (n + 1) + seated[:, None, :]).ravel()
        self.met = np.bincount(pairs, minlength=(n + 1) ** 2).reshape(n + 1, n + 1)[:n, :n]
        """The games that each pair has shared, with each player's own games on the diagonal."""
        self.spent = int(np.append(self.is_selected, False)[seated].any(axis=1).sum())
        self._taken = set(history.deals.tolist())
        self._numbers = Counter[str]()
        self._ties = np.random.default_rng([seed, len(self._taken)])

    def _choose_company(self, host: int, enough: float) -> list[int]:
        """Returns a player for each seat: `host`, and in turn whoever has met those seated least.

        Those who have shared `enough` games with the host come last.
        """
        chosen, free = [host], np.flatnonzero(self.may_meet[host])
        met = self.met[host, free]
        cost = met + 2.0**40 * (met >= enough) + self._ties.random(len(free))
        for _ in range(min(self.seats - 1, len(free))):
            chosen.append(int(free[best := cost.argmin()]))
            cost += self.met[chosen[-1], free]
            cost[best] = np.inf
        chosen.sort(key=self._seats_had.__getitem__)
        return list(itertools.islice(itertools.cycle(chosen), self.seats))

    def deal(self, host: int, enough: float = math.inf) -> list[Table]:
        """Returns the games of a new deal for `host`."""
        players = sorted(self._ids[i] for i in self._choose_company(host, enough))
        key = f"{self._seed} {' '.join(players)}"
        while True:
            digest = hashlib.sha256(f"{key} {self._numbers[key]}".encode()).digest()
            self._numbers[key] += 1
            if (deal := int.from_bytes(digest[:8]) >> 1) not in self._taken:
                break
        random.Random(digest).shuffle(players)  # so that nobody always follows the same player
        tables = [Table(order, deal) for order in rotate_seats(players)]
        self.count_as_played(tables[0], len(tables))
        return tables

    def count_as_played(self, table: Table, games: int = 1) -> None:
        company = [self._places[player] for player in table.players]
        distinct = np.array(list(set(company)))
        self.met[distinct[:, None], distinct] += games
        np.add.at(self._seats_had, company, games)
        self.spent += games

    def meet_all(self, games: int) -> Iterator[Table]:
        """Yields deals until each pair that may meet has shared so many games."""
        lacking = ((games - self.met).clip(0) * self.may_meet).sum(axis=1)
        while lacking[host := int(lacking.argmax())]:
            yield from (tables := self.deal(host, games))
            rows = [self._places[player] for player in tables[0].players]
            lacking[rows] = ((games - self.met[rows]).clip(0) * self.may_meet[rows]).sum(axis=1)

    def reach_goals(self, goals: np.ndarray, budget: float) -> Iterator[Table]:
        """Yields deals until each player has had its goal of games, or one would pass `budget`."""
        goals, had = goals * self.may_meet.any(axis=1), self.met.diagonal()
        while (short := had < goals).any():
            tables = self.deal(int(np.where(short, had, np.inf).argmin()))
            if self.spent > budget:
                return
            yield from tables


class TablePlanner:
    """A schedule's next games at tables, which follow from the ledger and the seed alone."""

    def __init__(self, schedule: Schedule, roles: Roles, history: Seatings, seed: int) -> None:
        self._schedule, self._roles, self._history = schedule, roles, history
        self._dealer = dealer = _Dealer(roles, history, seed, schedule.kind == "gauntlet")
        self._at_table = min(dealer.seats, len(roles.everyone))
        self._budget: float = schedule.budget or math.inf
        self._most_each = 4 / schedule.table_error**2 if schedule.table_error else math.inf
        if schedule.kind == "adaptive" and not (schedule.budget or schedule.table_error):
            pairs = np.triu(dealer.is_selected[:, None] | dealer.is_selected, 1).sum()
            self._budget = math.ceil(2 * schedule.games * pairs / math.comb(self._at_table, 2))
        self.is_adaptive = schedule.kind == "adaptive" or bool(schedule.table_error)
        room = (self._most_each - dealer.met.diagonal()[dealer.is_selected]).clip(0)
        if schedule.kind != "gauntlet":  # where those who lack games share tables
            room = room / max(min(self._at_table, (room > 0).sum()), 1)
        self.most_games = min(self._budget - dealer.spent, room.sum())
        """About the most that an adaptive schedule has yet to play."""

    def plan(self, fitter: Fitter | None) -> list[Table]:
        """Returns the next round, which is empty if it is time to stop. It may be called once."""
        schedule, dealer = self._schedule, self._dealer
        unfinished = list_unfinished(self._history, self._roles.everyone)
        if not (self.is_adaptive and fitter):
            for table in unfinished:
                dealer.count_as_played(table)
            return [*unfinished, *dealer.meet_all(2 * schedule.games)]
        if unfinished:
            return unfinished
        if self._roles.anchor not in self._roles.everyone or not self._roles.selected:
            return []
        if not (schedule.target_error or schedule.table_error):
            return list(dealer.reach_goals(dealer.is_selected * self._budget, self._budget))
        errors = list_errors(self._roles, fitter).reindex(self._roles.everyone).fillna(0).to_numpy()
        target = schedule.target_error or schedule.table_error * self._measure_deviation()
        had, first = dealer.met.diagonal(), _FIRST_DEALS * dealer.seats
        growth = np.clip(_SPARE * (errors / target) ** 2, _LEAST_GROWTH, _MOST_GROWTH)
        goals = np.where(had < first, first, had * growth * (errors > target)) * dealer.is_selected
        tables = list(dealer.reach_goals(goals.clip(max=self._most_each), self._budget))
        if not tables and errors.max() > target:
            worst = f"is {errors.max():.3g}" if errors.max() < np.inf else "is unbounded"
            why = f"the budget of {self._budget:,} games is spent; raise it to go on"
            if schedule.table_error:
                why = f"its player has had {self._most_each:,.0f} games; give a budget to go on"
            message = f"The largest error {worst}, above the target of {target:.3g}, and {why}."
            warnings.warn(message, RatingWarning, 1)
        return tables

    def _measure_deviation(self) -> float:
        """Returns how far one game's result varies, in the ratings' unit."""
        if not self._schedule.is_scored:
            return _EELO_DEVIATION
        returns = self._history.frame["return"]
        return float(returns.std(ddof=0)) if returns.any() else 1.0
