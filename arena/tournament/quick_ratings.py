"""Rates one agent with a few games against the players nearest to it. The watcher uses this."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from tracking import TrackingError

from .. import schedules
from .._errors import AgentError, ArenaError
from .._ledger import Ledger, ratings
from ..agents import Agent
from ..evaluator import evaluate
from ..ratings import fitting
from ..ratings.results import FIXED, tabulate_results
from . import rounds
from .openings.books import Book
from .players import shipped_games
from .players.ladders import FixedPlayers, Players, pair_with_names
from .players.leagues import League
from .players.player import Player
from .players.recognition import Recognizer
from .scheduling.forecast import Forecast
from .scheduling.schedule import check_ladder

_SUBJECT = "weights"
_SCOUTING_GAMES = 2
_NEAREST_RUNGS, _NEAREST_SNAPSHOTS, _MOST_SNAPSHOTS = 5, 2, 6
_SLOW_GAME = 2.0  # seconds. A first rating takes some hundreds of games with the top rungs


def link_rungs(rungs: Sequence[str], games: int) -> pd.DataFrame:
    """Returns the games between rungs that a rating of `games` from each seat rests on."""
    apart = np.abs(np.subtract.outer(range(len(rungs)), range(len(rungs))))
    return schedules.round_robin(rungs, 2 * games) * (apart <= 2)


def place_player(
    subject: str,
    rungs: list[str],
    snapshots: list[str],
    games: int,
    play: Callable[[pd.DataFrame], pd.DataFrame],
) -> tuple[float, float]:
    """Returns a player's eElo and error. `play` plays a schedule, and returns all the results.

    A few games against every opponent find the nearest, where a game tells the most, and the rest
    are played against those.
    """
    nearest = [*rungs, *snapshots]
    for each in (min(_SCOUTING_GAMES, games), games):
        table = fitting.fit_without_warnings(
            play(schedules.gauntlet([subject], nearest, each)), rungs[-1]
        ).table
        gaps = (table.eelo - table.eelo[subject]).abs()
        nearest = [*gaps[rungs].nsmallest(_NEAREST_RUNGS).index]
        nearest += [*gaps[snapshots].nsmallest(_NEAREST_SNAPSHOTS).index]
    return float(table.eelo[subject]), float(table.stderr[subject])


class Rater:
    """Rates agents of one league, from an anchor, ladder and players as `arena.play` takes them."""

    def __init__(
        self,
        league: League,
        games: int,
        device: torch.device,
        anchor: Any,
        ladder: str,
        players: Players | None,
    ) -> None:
        self._league, self._games, self._device = league, games, device
        self._anchor, self._ladder, self._extras = (
            anchor,
            check_ladder(ladder),
            pair_with_names(players),
        )
        with contextlib.ExitStack() as stack:
            fixed = FixedPlayers(anchor, self._extras, ladder, stack)
            fixed.check([league])
        if fixed.anchor and fixed.anchor.params and not fixed.is_extra(fixed.anchor):
            self._anchor = fixed.anchor.player.name  # RUN:-1 must not move as snapshots are added
        self.params = [
            league.params,
            *(e.params or {"agent": e.registered} for e in fixed.entrants),
        ]
        """The params that name all that must be registered for it to work."""

    @contextlib.contextmanager
    def start_opponents(self, first: Callable[[], Player]) -> Iterator[list[Player]]:
        """Yields the opponents, anchor last. `first` gives the anchor of a ladder that is off."""
        with contextlib.ExitStack() as stack:
            fixed = FixedPlayers(self._anchor, self._extras, self._ladder, stack)
            rungs = fixed.list_rungs(self._league, first)
            everyone = {p.id: p for p in (*rungs[:-1], *fixed.list_extras(self._league))}
            yield [*(p for p in everyone.values() if p.id != rungs[-1].id), rungs[-1]]

    def identify(self, players: Sequence[Player], subject: Player) -> list[Player]:
        """Returns players as the ledger knows them, and withdraws any ratings of other code.

        `subject` has the weights that are to be rated.
        """
        recognizer = Recognizer(Ledger(), self._device)
        self._league = recognizer.identify_game(self._league)
        latest = subject if subject.idx is None else None
        *known, _ = recognizer.identify_players(self._league, [*players, subject], latest)
        recognizer.withdraw_outdated()
        return known

    def _record(self, ledger: Ledger, players: dict[str, Player], totals: pd.DataFrame) -> None:
        """Plays into the ledger the games of `totals` that it lacks."""
        rules = self._league.ledger_rules
        runner = rounds.RoundRunner(ledger, self._device, skip_trial=True)
        if ((played := ledger.games(rules, list(totals.index))) < totals).any(axis=None):
            ledger.enter([players[player] for player in totals.index])
            failed = runner.play(self._league, Book(rules, [], []), players, played, totals)
            for player, reason in failed.items():
                raise AgentError(players[player].name, reason)

    def _join_rungs(self, ledger: Ledger, rungs: dict[str, Player]) -> None:
        """Plays the neighbouring rungs that lack games with each other."""
        league, ids = self._league, list(rungs)
        totals = link_rungs(ids, self._games)
        if (ledger.games(league.ledger_rules, ids) < totals).any(axis=None):
            ledger.enter(list(rungs.values()))
            shipped_games.add_shipped_games(ledger, league.ledger_rules, list(rungs.values()))
            if (ledger.games(league.ledger_rules, ids) < totals).any(axis=None):
                self._warn_if_slow(rungs)
            self._record(ledger, rungs, totals)

    def _warn_if_slow(self, rungs: dict[str, Player]) -> None:
        forecast = Forecast(self._league.make_worldfunc(self._device), rungs, self._device)
        if advice := forecast.advise_on_ladder(list(rungs.values()), _SLOW_GAME):
            print(f"The first rating waits for the ladder's own games. {advice}", file=sys.stderr)

    def _place_snapshots(
        self, ledger: Ledger, rungs: dict[str, Player], earlier: Sequence[Player]
    ) -> dict[str, Player]:
        """Returns the latest `earlier` snapshots that have games, after placing the last two."""
        rules, others = self._league.ledger_rules, {p.id: p for p in earlier if p.id not in rungs}
        known = set(ledger.details(rules).player1.cat.categories)
        placed = [player for player in others if player in known][-_MOST_SNAPSHOTS:]
        for newest in [
            player for player in list(others)[-_NEAREST_SNAPSHOTS:] if player not in known
        ]:

            def play(totals: pd.DataFrame) -> pd.DataFrame:
                self._record(ledger, rungs | others, totals)
                return ledger.details(rules)

            with contextlib.suppress(AgentError):  # a damaged snapshot is not these weights' fault
                place_player(newest, list(rungs), placed, self._games, play)
                placed.append(newest)
        return {player: others[player] for player in placed}

    def rate(
        self, agent: Agent, opponents: Sequence[Player], earlier: Sequence[Player], seed: int
    ) -> tuple[float, float]:
        """Returns an agent's eElo and error, from games with `opponents` and `earlier` snapshots.

        Rungs and networks do not quite share one scale, so a rating from rungs alone would differ
        from a tournament's. The fit takes in all of the league's games, as a tournament's does.
        """
        ledger, rules = Ledger(), self._league.ledger_rules
        rungs = {rung.id: rung for rung in opponents}
        before, agents = ledger.fingerprint(rules), {_SUBJECT: agent}
        self._join_rungs(ledger, rungs)
        snapshots = self._place_snapshots(ledger, rungs, earlier)
        if ledger.fingerprint(rules) != before:
            ratings.refresh()
        agents |= {player: rung.load(self._device) for player, rung in rungs.items()}
        for player, snapshot in snapshots.items():
            with contextlib.suppress(ArenaError, TrackingError):
                agents[player] = snapshot.load(self._device)
        worldfunc, results = self._league.make_worldfunc(self._device), list[Any]()

        def play(totals: pd.DataFrame) -> pd.DataFrame:
            played = schedules.played(agents, results)
            for some, _ in evaluate(worldfunc, agents.__getitem__, played, 64, totals, seed):
                results.extend(some)
            known = [frame for frame in [ledger.details(rules)] if len(frame)]
            both = pd.concat([*known, tabulate_results(results)])
            both.attrs[FIXED] = ledger.list_fixed()
            return both

        loaded = [player for player in snapshots if player in agents]
        return place_player(_SUBJECT, list(rungs), loaded, self._games, play)
