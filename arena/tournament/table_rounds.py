"""Plays the missing games of a league that is played at tables into the ledger."""

from __future__ import annotations

import contextlib
import functools
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import numpy as np

from tracking._shared import Meter

from .._errors import AgentError, ArenaError
from .._ledger import Fitter
from ..evaluator import simulating, tables
from ..evaluator.tables import Table, TableResult
from ..ratings import RatingWarning
from ..worlds.moves import limits
from .players.leagues import League
from .players.player import Player
from .rounds import COMMIT_SECONDS, RoundRunner
from .scheduling.forecast import HOUR, format_duration
from .scheduling.roles import Roles
from .scheduling.schedule import Schedule
from .scheduling.seating import TablePlanner

# A player is given up after so many deals fail in a row: if it has never finished a game, and if it
# has. A bad seed fails a whole deal, so games would be no measure.
_FIRST_FAILED_DEALS, _FAILED_DEALS = 4, 16
_TIMED_WAVES = 3  # the pace is known once so many times the first game's time has passed


class _TableMeter:
    """Says how many games there are, and once a few have been timed, how long they will take."""

    def __init__(self, heading: str, total: int, is_bound: bool) -> None:
        self._total, self._limit = total, "up to " * is_bound
        self._meter, self._began = Meter(), time.perf_counter()
        self._games, self._timed_at, self._is_timed = 0, 0.0, False
        print(f"{heading}, {self._limit}{total:,} games", file=sys.stderr)

    def advance(self, games: int) -> None:
        self._games, seconds = self._games + games, time.perf_counter() - self._began
        self._timed_at = self._timed_at or max(_TIMED_WAVES * seconds, 1)
        if seconds < self._timed_at or self._games >= self._total:
            return
        left = seconds * (self._total / self._games - 1)
        duration = f"{self._limit or 'about '}{format_duration(left)}"
        if not self._is_timed:
            self._is_timed = True
            advice = " Fewer --snapshots or a --budget would shorten it." * (left > HOUR)
            line = f"At the pace of the first {self._games:,} games, the rest take {duration}."
            print(line + advice, file=sys.stderr)
        text = f"{self._games:,}/{self._total:,} games, {duration} left"
        self._meter.show(self._games / self._total, text, last=False)

    def finish(self) -> None:
        self._meter.show(1, f"{self._games:,} games", last=True)


class TableRounds:
    """Plays one league's rounds. `failed` gains the reason of each player that fails, by id.

    With `among`, only the games between these players alone count.
    """

    def __init__(
        self,
        league: League,
        players: Mapping[str, Player],
        runner: RoundRunner,
        failed: dict[str, str],
        *,
        among: bool = False,
    ) -> None:
        self._league, self._players, self._runner, self._failed = league, players, runner, failed
        self._traits, self._rules = league.traits, league.ledger_rules
        ids = list(players) if among else []
        self._read_history = functools.partial(runner.ledger.seatings, self._rules, ids)
        self._streaks = defaultdict[str, set[int]](set)  # the deals since a player's last good game

    def _start_games(self, planned: list[Table]) -> Generator[list[TableResult], None, None]:
        def note_failure(error: AgentError) -> None:
            self._failed[str(error.name)] = error.reason

        runner, players = self._runner, self._players
        options: Any = {"executor": runner.executor, "on_error": note_failure}
        if simulator := self._league.simulator:
            loaders = {player.id: player.loader for player in players.values()}
            yield from simulating.play_tables(simulator, loaders, planned, **options)
            return
        home = runner.devices[0]
        worldfunc = self._league.make_worldfunc(runner.device if runner.executor else home)
        # Only the moves can show that a game repeats another.
        keep = () if self._traits.has_chance or self._traits.has_scores else set(planned)
        yield from tables.play_tables(
            worldfunc, lambda player: players[str(player)].load(home), planned, keep=keep, **options
        )

    def _list_proven(self) -> set[str]:
        """Returns the players that have finished a game."""
        history = self._read_history()
        return set(history.ids[np.unique(history.players[~history.has_failed])])

    def _give_up_players(self, results: Sequence[TableResult]) -> bool:
        """Fails the players whose games keep failing, and tells whether there are any."""
        for result in results:
            seated, streaks = set(map(str, result.table.players)), self._streaks
            for player in seated:
                streaks[player] = set() if result.returns else streaks[player] | {result.table.deal}
            if suspects := {p for p in seated if len(streaks[p]) >= _FIRST_FAILED_DEALS}:
                long = {player for player in suspects if len(streaks[player]) >= _FAILED_DEALS}
                if hopeless := suspects - self._list_proven() or long:
                    for player in sorted(hopeless):
                        why = f"Its last {len(streaks[player])} deals all failed"
                        self._failed[player] = f"{why}, and the last game {result.failure}"
                    streaks.clear()  # since those may have been all that was wrong
                    return True
        return False

    def _play_round(self, planned: list[Table], meter: _TableMeter | None) -> None:
        """Plays games into the ledger, and stops early if it gives a player up."""
        record = functools.partial(self._runner.ledger.record_tables, self._rules)
        waiting, committed = list[TableResult](), time.monotonic()
        try:
            with contextlib.closing(self._start_games(planned)) as steps:
                for results in filter(None, steps):
                    waiting += results
                    if self._traits.is_simulator or time.monotonic() - committed > COMMIT_SECONDS:
                        record(waiting)
                        waiting, committed = [], time.monotonic()
                    if meter:
                        meter.advance(len(results))
                    if self._traits.is_simulator and self._give_up_players(results):
                        break
        except ArenaError as error:
            # A simulator that only ever fails with one newcomer need not stop the others' ratings.
            hosts = set.intersection(*(set(map(str, table.players)) for table in planned))
            if not (self._traits.is_simulator and len(hosts) == 1) or hosts & self._list_proven():
                raise
            self._failed[hosts.pop()] = str(error)
        finally:
            if waiting:
                record(waiting)

    def play(
        self, schedule: Schedule, assign_roles: Callable[[], Roles], fitter: Fitter | None = None
    ) -> None:
        """Plays rounds until the schedule lacks no games. Only an adaptive one needs `fitter`."""
        heading, meter, before = f"{self._rules}: {len(self._players):,} players", None, None
        # Each round starts from the ledger, and so allows for what other jobs have recorded.
        while len((roles := assign_roles()).everyone) >= 2:
            history = self._read_history()
            planner = TablePlanner(schedule, roles, history, self._runner.seed)
            if not (planned := planner.plan(fitter)):
                break
            if before == (before := (len(history.deals), len(self._failed))):
                raise ArenaError(
                    f"{self._runner.ledger.path} took none of a round's games in {self._rules}; "
                    "run `tracking check`."
                )
            if self._runner.progress and not meter:
                most = round(planner.most_games) if planner.is_adaptive else 0
                meter = _TableMeter(heading, max(most, len(planned)), planner.is_adaptive)
            self._play_round(planned, meter)
        if meter:
            meter.finish()
        elif self._runner.progress and fitter:
            print(f"{heading}, no games to play", file=sys.stderr)

    def report_lost_games(self) -> None:
        """Warns of games that failed, were cut off or repeat. It raises if many were cut off."""
        history, names = self._read_history(), {i: p.name for i, p in self._players.items()}
        ours = history.ids.isin(list(names))[history.players].any(axis=1)
        games = f"of {ours.sum():,} games in {self._rules}"
        if (failed := ours & history.has_failed).any():
            reasons = Counter(history.failures[failed]).most_common()
            told = "; ".join(f"{why} ({n:,})" for why, n in reasons[:3])
            lost, had = history.count_games(failed), history.count_games(ours)
            worst = max(sorted(lost.keys() & names.keys()), key=lambda p: lost[p] / had[p])
            warnings.warn(
                f"{failed.sum():,} {games} failed, and are nobody's win: {told}"
                f"{' and more' * (len(reasons) > 3)}. {names[worst]} lost the largest share so, "
                f"{lost[worst]:,} of its {had[worst]:,}.",
                stacklevel=3,
            )
        if cut_off := int(np.sum(ours & history.is_cut_off)):
            if not self._traits.is_simulator:
                limits.refuse_cut_offs(self._league.make_worldfunc()(1), cut_off, int(ours.sum()))
            fate = "keep their scores" if self._traits.has_scores else "count as ties"
            message = f"{cut_off:,} {games} were cut off at the limit on moves, and {fate}."
            warnings.warn(message, stacklevel=3)
        if repeats := np.sum(ours & history.is_repeat):
            message = f"{repeats:,} {games} repeat another move for move, and count only once"
            warnings.warn(f"{message}; players who draw their moves tell more.", RatingWarning, 3)
