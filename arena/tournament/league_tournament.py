"""One league of a tournament: rounds until no games are lacking, and then ratings."""

from __future__ import annotations

import functools
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from tracking._extension.stored_ratings import REFERENCE

from .. import _loading, _registry, schedules
from .._errors import ArenaError
from .._ledger import Fitter, ratings
from ..evaluator import Progress
from . import standings
from .openings.books import Book
from .players.ladders import FixedPlayers
from .players.leagues import League
from .players.player import CHEAP, Player
from .players.recognition import Recognizer
from .players.shipped_games import SEED, read_shipped_games
from .rounds import EVERY_GAME, RoundRunner
from .scheduling import forecast, memory_use
from .scheduling.adaptive_rounds import MOST_GAMES
from .scheduling.roles import Roles
from .scheduling.schedule import LARGEST_ROUND_ROBIN, Schedule
from .table_rounds import TableRounds


def _say(line: str) -> None:
    if line:
        print(line, file=sys.stderr)


def _count_games(games: pd.DataFrame) -> int:
    return round(games.to_numpy().sum())


def _round_count(games: pd.DataFrame) -> int:
    """Counts games to two significant figures."""
    count = _count_games(games)
    return round(count, 2 - len(str(count)))


class _RoundsMeter:
    """Counts towards the games that were announced, until the rounds turn out to need more."""

    def __init__(self, expected_games: int) -> None:
        self._expected, self._began = expected_games, time.perf_counter()
        self._earlier = self._latest = Progress(0, 0, 0, 0, 0, 0.0, 0.0)

    def begin_round(self) -> Callable[[Progress], None]:
        """Returns the function that takes the next round's progress."""
        self._earlier = self._latest
        return self._report

    def _report(self, progress: Progress) -> None:
        earlier = self._earlier
        total = max(earlier.games + progress.total_games, self._expected, 1)
        self._latest = replace(
            earlier,
            games=earlier.games + progress.games,
            total_games=total,
            matches=earlier.matches + progress.matches,
            moves=earlier.moves + progress.moves,
            seconds=time.perf_counter() - self._began,
            fraction=(earlier.games + progress.fraction * progress.total_games) / total,
        )
        if self._latest.games < total:  # only `finish` knows that no round follows
            self._latest.report()

    def finish(self) -> None:
        replace(self._latest, total_games=self._latest.games, fraction=1.0).report()


class LeagueTournament:
    """Plays one league under one book of openings. `opponents` are the snapshots of `against`."""

    def __init__(
        self,
        league: League,
        book: Book,
        opponents: list[Player],
        fixed: FixedPlayers,
        schedule: Schedule,
        runner: RoundRunner,
        recognizer: Recognizer,
    ) -> None:
        extras = fixed.list_extras(league)
        rungs = fixed.list_rungs(league, lambda: (opponents or league.snapshots or extras)[0])
        groups = (league.snapshots, opponents, extras, rungs)
        known = iter(recognizer.identify_players(league, [p for group in groups for p in group]))
        snapshots, opponents, extras, self._rungs = ([next(known) for _ in g] for g in groups)
        self._league, self._book = replace(league, snapshots=snapshots), book
        self._runner, self._versions = runner, recognizer.versions
        self._selected, self._opponents = snapshots or extras, [*opponents, *extras]
        # With no ladder, the anchor is one of the players.
        laddered = len(self._rungs) > 1 or self._rungs[0].family == REFERENCE
        laddered &= not schedule.is_scored  # where no rung is nearer than another
        self._laddered = laddered and schedule.ladder != "off" and bool(league.snapshots)
        self._schedule = schedule if self._laddered else replace(schedule, ladder="full")
        named: dict[str, Player] = {}
        for player in (*self._selected, *self._opponents, *self._rungs):
            if named.setdefault(player.name, player).id != player.id:
                raise ArenaError(f"Two players are called {player.name}; give each its own name.")
        if len({player.id for player in named.values()}) < 2:
            more = "player, or turn the ladder on" if league.snapshots else "engine, such as random"
            raise ArenaError(f"It takes at least two to play; give another {more}.")
        self._everyone = list(named.values())
        self._players = {player.id: player for player in self._everyone}
        self._failed: dict[str, str] = {}
        names = {player.id: player.name for player in reversed(self._everyone)}
        self._fitter = Fitter(runner.ledger, book.rules, self._rungs[-1].id, names)
        self._meter: _RoundsMeter | None = None

    @functools.cached_property
    def _forecast(self) -> forecast.Forecast:
        device = self._runner.devices[0]
        return forecast.Forecast(self._league.make_worldfunc(device), self._players, device)

    @property
    def ladder(self) -> set[str]:
        """The names of the rungs, other than snapshots and those that the user entered."""
        entered = {player.name for player in (*self._selected, *self._opponents)}
        return {rung.name for rung in self._rungs if not rung.run} - entered

    def _assign_roles(self) -> Roles:
        """Returns the players that have not failed."""
        selected, opponents, rungs = (
            [player.id for player in group if player.id not in self._failed]
            for group in (self._selected, self._opponents, self._rungs)
        )
        costs = {player.id: player.cost for player in self._everyone}
        runs = {p.id: (p.run, p.nodes) for p in reversed(self._everyone) if p.run}
        return Roles(selected, opponents, rungs, self._rungs[-1].id, costs, runs)

    def _announce(
        self, roles: Roles, played: pd.DataFrame, totals: pd.DataFrame, first: bool
    ) -> None:
        schedule, games = self._schedule, (totals - played).clip(lower=0)
        if first:
            later = schedule.guess_later_games(roles, self._fitter, played, totals)
            what = f"{_count_games(games):,} games"
            if schedule.kind == "adaptive" and schedule.may_spend_budget:
                what = f"up to {_count_games(games + later):,} games"
            elif schedule.kind == "adaptive":
                what = f"about {_round_count(games + later):,} games"
            elif _count_games(later):
                what += f" and then about {_round_count(later):,} with the ladder"
            what, games = f"{len(self._players):,} players, {what}", games + later
        elif schedule.kind == "adaptive":
            return
        else:
            what = f"{_count_games(games):,} games with the ladder"
        line = f"{self._book.rules}: {what}"
        if seconds := self._forecast.estimate_seconds(games) / len(self._runner.devices):
            line += f", in about {forecast.format_duration(seconds)}"
            line += " on this machine alone" * (self._runner.executor is not None)
        if schedule.to_precision:  # which only the games themselves can show
            line += f"; up to {MOST_GAMES} times that, if they differ widely in strength or style"
        _say(line)
        if first and self._runner.executor is None:
            sample = self._league.make_worldfunc(self._runner.devices[0])(1)
            _say(memory_use.describe_memory(self._players, sample, self._runner.chunksize))
        if seconds > forecast.HOUR:
            _say(f"For a shorter tournament, use {self._suggest_shortcuts(games)}.")
        if first:
            _say(self._forecast.advise_on_ladder(self._rungs))
        if schedule.kind == "adaptive":
            self._meter = _RoundsMeter(_count_games(games))

    def _suggest_shortcuts(self, games: pd.DataFrame) -> str:
        kind, rungs = self._schedule.kind, [rung.id for rung in self._rungs]
        without = games.drop(index=rungs, columns=rungs, errors="ignore")
        estimate = self._forecast.estimate_seconds
        slow_ladder = estimate(without) < estimate(games) / 2 and self._rungs[-1].cost > CHEAP
        target = "ERROR" if self._schedule.is_scored else 0.3
        ways = {
            "fewer --snapshots of each run": len(self._league.snapshots) > LARGEST_ROUND_ROBIN,
            "--ladder near": self._schedule.ladder == "full" and self._laddered,
            "a lower zero point (--anchor reference-64)": slow_ladder and self._laddered,
            f"an adaptive schedule (--target-error {target}, or --budget GAMES)": kind
            != "adaptive",
            "a gauntlet (--against RUNS)": kind == "round-robin" and bool(self._league.snapshots),
            "fewer --games": kind != "adaptive",
            "a smaller --budget": kind == "adaptive" and not self._schedule.to_precision,
            "a --budget of fewer games": self._schedule.to_precision,
        }
        *some, last = (way for way, helps in ways.items() if helps)
        return f"{', '.join(some)} or {last}" if some else last

    def _play(self) -> None:
        ledger, book, rounds = self._runner.ledger, self._book, 0
        # The shipped games have no moves, so they would leave gaps in an export.
        may_ship = self._schedule.ladder == "near" and self._runner.keep < EVERY_GAME
        before = None
        # Each round starts from the ledger, and so allows for what other jobs have recorded.
        while len((roles := self._assign_roles()).everyone) >= 2 or not self._failed:
            played = schedules.played(roles.everyone, ledger.details(book.rules))
            totals = self._schedule.totals(roles, self._fitter, played, len(book.actions))
            if not (totals > played).any(axis=None):
                break
            self._fitter.forget()
            if may_ship:
                may_ship = False
                if ledger.add(book.rules, SEED, read_shipped_games(book.rules, self._rungs)):
                    continue
            self._runner.check_recorded(book, before, played)
            if self._runner.progress:
                self._announce(roles, played, totals, first=not rounds)
            show = self._meter.begin_round() if self._meter else Progress.report
            self._failed |= self._runner.play(
                self._league, book, self._players, played, totals, show
            )
            before, rounds = played, rounds + 1
        if self._meter:
            self._meter.finish()
        if self._runner.progress and not rounds:
            _say(f"{book.rules}: {len(self._players):,} players, no games to play")

    def _publish(self, snapshots: list[Player]) -> None:
        entries: dict[str, dict[Any, list[str]]] = {}
        for player in (player for player in snapshots if player.published):
            entries.setdefault(player.run, {}).setdefault(player.idx, []).append(player.id)
        anchor = self._rungs[-1].anchor_name
        ratings.publish(self._fitter, anchor, entries, self._versions, self._book.source)
        for run in entries:
            _registry.record_users(run, _loading.read_params(run))

    def run(self, failures: dict[str, str]) -> pd.DataFrame:
        """Plays, publishes and returns the ratings. Players that fail are added to `failures`."""
        book, failed = self._book, self._failed
        if self._runner.progress:
            _say(standings.describe_scores(book.rules))
        self._runner.enter(book, self._everyone)
        if self._league.traits.has_tables:
            rounds = TableRounds(self._league, self._players, self._runner, failed)
            rounds.play(self._schedule, self._assign_roles, self._fitter)
            rounds.report_lost_games()
        else:
            self._play()
            self._runner.check_cut_offs(self._league, book, list(self._players))
        # An engine's rungs fail with it, and nothing can be counted from an anchor that has failed.
        anchored = self._rungs[-1].id not in failed
        failed_rungs = set() if anchored else {rung.id for rung in self._rungs[:-1]}
        for player in (player for player in failed if player not in failed_rungs):
            failures[self._players[player].name] = failed[player]
        rateable = [p for p in self._everyone if anchored and p.id not in failed]
        table = standings.tabulate_league(self._fitter, rateable)
        snapshots = [p for p in self._league.snapshots if anchored and p.id not in failed]
        self._publish(snapshots)
        self._fitter.forget()
        if untied := [player.name for player in snapshots if player.name not in table.index]:
            message = f"No games tie {len(untied)} snapshots, such as {untied[0]}, to the anchor"
            warnings.warn(f"{message}; raise the budget to rate them.", stacklevel=2)
        return table
