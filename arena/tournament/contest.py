"""One game and board size of a tournament: rounds until nothing is lacking, and then ratings."""

from __future__ import annotations

import dataclasses
import sys
import warnings

import pandas as pd

from .. import schedules
from .._errors import ArenaError
from . import forecast, publishing, shipped
from .books import Book
from .entrants import Entrant, Field
from .fixed import Fixed
from .rounds import EVERY_GAME, Venue, worldfunc
from .scheduling import Roles, Schedule


def _count(games: pd.DataFrame) -> int:
    return int(games.to_numpy().sum())


class Contest:
    def __init__(
        self,
        field: Field,
        book: Book,
        opponents: list[Entrant],
        fixed: Fixed,
        schedule: Schedule,
        venue: Venue,
    ) -> None:
        self._field, self._book, self._venue = field, book, venue
        self._selected, self._rungs = field.entrants or fixed.guests, fixed.rungs(field)
        self._opponents = [*opponents, *fixed.guests]
        # With no snapshots there is no ladder, and the anchor is one of the players.
        self._schedule = (
            schedule if field.entrants else dataclasses.replace(schedule, ladder="full")
        )
        named = {e.name: e for e in (*self._selected, *self._opponents, *self._rungs)}
        self._everyone = list(named.values())
        self._players = {entrant.id: entrant for entrant in self._everyone}
        self._failed: dict[str, str] = {}
        self._fitter = publishing.Fitter(venue.ledger, book.rules, self._everyone, self._rungs[-1])
        device = venue.devices[0]
        self._forecast = forecast.Forecast(worldfunc(field, device), self._players, device)

    def _roles(self) -> Roles:
        """Returns the players that have not failed."""
        selected, opponents, rungs = (
            [entrant.id for entrant in group if entrant.id not in self._failed]
            for group in (self._selected, self._opponents, self._rungs)
        )
        costs = {player: entrant.cost for player, entrant in self._players.items()}
        return Roles(selected, opponents, rungs, self._rungs[-1].id, costs)

    def _announce(self, roles: Roles, played: pd.DataFrame, new: pd.DataFrame, first: bool) -> None:
        """Says how many games are coming, and about how long they will take."""
        schedule, games = self._schedule, _count(new)
        if schedule.kind == "adaptive" and not first:
            return
        seconds = self._forecast.seconds(new) / len(self._venue.devices)
        what = f"{games:,} games" if first else f"{games:,} more games with the ladder"
        if first and schedule.ladder == "near":
            what += " and then some with the nearest rungs"
        if schedule.kind == "adaptive":
            most = max(schedule.budget_left(roles, played), games)
            what, seconds = f"up to {most:,} games", seconds * most / games
        line = f"{self._book.rules}: " + first * f"{len(self._players):,} players, " + what
        if seconds:
            line += f", about {forecast.duration(seconds)}"
            line += " on this machine alone" * (self._venue.executor is not None)
        print(line, file=sys.stderr)
        if seconds > forecast.HOUR and first:
            print(f"For a shorter tournament, use {self._cheaper()}.", file=sys.stderr)

    def _cheaper(self) -> str:
        kind, anchor = self._schedule.kind, self._rungs[-1]
        ways = {
            "--ladder near": self._schedule.ladder == "full" and bool(self._field.entrants),
            "an adaptive schedule (--target-error 0.3, or --budget GAMES)": kind != "adaptive",
            "a gauntlet (--against RUNS)": kind == "round-robin" and bool(self._field.entrants),
            "fewer --games": kind != "adaptive",
            "a smaller --budget": kind == "adaptive",
            "a lower zero point (--anchor reference-64)": (
                anchor.name == "reference" and not self._field.rules.startswith("hex-")
            ),
        }
        *some, last = (way for way, helps in ways.items() if helps)
        return f"{', '.join(some)} or {last}" if some else last

    def _play(self) -> None:
        ledger, book, rounds = self._venue.ledger, self._book, 0
        # The shipped games have no moves, so they would leave gaps in an export.
        may_ship = self._schedule.ladder == "near" and self._venue.keep < EVERY_GAME
        before = None
        # Each round starts from the ledger, and so allows for what other jobs have recorded.
        while len((roles := self._roles()).everyone) >= 2 or not self._failed:
            played = schedules.played(roles.everyone, ledger.details(book.rules))
            totals = self._schedule.totals(roles, self._fitter, played, len(book.actions))
            new = (totals - played).clip(lower=0)
            if not _count(new):
                break
            self._fitter.forget()
            if may_ship:
                may_ship = False
                if shipped.add(ledger, book.rules, self._rungs):
                    continue
            if played.equals(before):
                raise ArenaError(
                    f"{ledger.path} took none of a round's games in {book.rules}, as happens when "
                    "a row's wins and draws do not add up to its games; restore it from a backup."
                )
            if self._venue.progress:
                self._announce(roles, played, new, first=not rounds)
            self._failed |= self._venue.play(self._field, book, self._players, played, totals)
            before, rounds = played, rounds + 1
        if self._venue.progress and not rounds:
            print(
                f"{book.rules}: {len(self._players):,} players, no games to play", file=sys.stderr
            )

    def run(self, failures: dict[str, str]) -> pd.DataFrame:
        """Plays, publishes and returns the ratings. Players that fail are added to `failures`."""
        ledger, book, failed, anchor = self._venue.ledger, self._book, self._failed, self._rungs[-1]
        ledger.enter(self._everyone)
        if book.moves:
            ledger.enter_book(book.rules, book.moves)
        self._play()
        # An engine's rungs fail with it, and nothing can be counted from an anchor that has failed.
        unsaid = {rung.id for rung in self._rungs[:-1]} if anchor.id in failed else set()
        failures |= {self._players[p].name: why for p, why in failed.items() if p not in unsaid}
        rateable = [e for e in self._everyone if e.id not in failed and anchor.id not in failed]
        snapshots = self._field.entrants
        table = publishing.settle(self._fitter, rateable, snapshots)
        self._fitter.forget()
        lacking = [e.name for e in snapshots if e.name not in table.index and e.id not in failed]
        if lacking and anchor.id not in failed:
            message = f"No games tie {len(lacking)} snapshots, such as {lacking[0]}, to the ladder"
            warnings.warn(f"{message}; raise the budget to rate them.", stacklevel=2)
        return table
