"""Rates one agent with a few games against the players nearest to it. The watcher uses this."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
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
from .players.leagues import League
from .players.player import Player
from .players.shipped_games import SEED, read_shipped_games
from .scheduling.forecast import Forecast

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
        results = play(schedules.gauntlet([subject], nearest, each))
        table = fitting.fit_without_warnings(results, rungs[-1]).table
        gaps = (table.eelo - table.eelo[subject]).abs()
        nearest = [*gaps[rungs].nsmallest(_NEAREST_RUNGS).index]
        nearest += [*gaps[snapshots].nsmallest(_NEAREST_SNAPSHOTS).index]
    return float(table.eelo[subject]), float(table.stderr[subject])


def estimate_score(
    fit: fitting.Fit, subject: str, met: list[str], snapshots: int
) -> tuple[float, float]:
    """Returns a player's score and error, if those that it `met` are a sample of so many snapshots.

    A tournament's score is the mean, over all of them, of what the player takes from each beyond
    what the anchor does. So the error includes how far that varies within the sample.
    """
    score, variance = fit.table.score[subject], fit.table.stderr[subject] ** 2
    if 1 < len(met) < snapshots:
        returns = fit.pairings().set_index(["player", "opponent"]).score
        leads = returns[subject][met] - returns[fit.anchor][met]
        variance += max(leads.var() / len(met) - variance, 0) * (1 - len(met) / snapshots)
    return float(score), float(variance**0.5)


class Rater:
    """Rates agents of a league, which is from `Recognizer.identify_game`."""

    def __init__(self, league: League, games: int, device: torch.device) -> None:
        self._league, self._games, self._device = league, games, device
        self._ledger, self._rules = Ledger(), league.ledger_rules
        self._is_scored = league.traits.has_scores

    def _lacks(self, totals: pd.DataFrame) -> bool:
        return bool((self._ledger.games(self._rules, list(totals.index)) < totals).any(axis=None))

    def _record(self, players: dict[str, Player], totals: pd.DataFrame) -> None:
        """Plays into the ledger the games of `totals` that it lacks."""
        if self._lacks(totals):
            self._ledger.enter([players[player] for player in totals.index])
            runner = rounds.RoundRunner(self._ledger, self._device, skip_trial=True)
            played = self._ledger.games(self._rules, list(totals.index))
            failed = runner.play(self._league, Book(self._rules, [], []), players, played, totals)
            for player, reason in failed.items():
                raise AgentError(players[player].name, reason)

    def _join_rungs(self, rungs: dict[str, Player]) -> None:
        link = schedules.round_robin if self._is_scored else link_rungs
        if not self._lacks(totals := link(list(rungs), self._games)):
            return
        self._ledger.enter(ladder := list(rungs.values()))
        self._ledger.add(self._rules, SEED, read_shipped_games(self._rules, ladder))
        forecast = Forecast(self._league.make_worldfunc(self._device), rungs, self._device)
        if advice := self._lacks(totals) and forecast.advise_on_ladder(ladder, _SLOW_GAME):
            print(f"The first rating waits for the ladder's own games. {advice}", file=sys.stderr)
        self._record(rungs, totals)

    def _place_snapshots(self, rungs: dict[str, Player], earlier: list[Player]) -> list[Player]:
        """Returns the latest `earlier` snapshots that have games, after placing the last two."""
        others = {player.id: player for player in earlier if player.id not in rungs}
        known = set(self._ledger.details(self._rules).player1.cat.categories)
        placed = [player for player in others if player in known][-_MOST_SNAPSHOTS:]

        def play(totals: pd.DataFrame) -> pd.DataFrame:
            self._record(rungs | others, totals)
            return self._ledger.details(self._rules)

        for newest in [p for p in list(others)[-_NEAREST_SNAPSHOTS:] if p not in known]:
            with contextlib.suppress(AgentError):  # a damaged snapshot is not these weights' fault
                place_player(newest, list(rungs), placed, self._games, play)
                placed.append(newest)
        return [others[player] for player in placed]

    def _spread_snapshots(self, rungs: dict[str, Player], earlier: list[Player]) -> list[Player]:
        """Returns a few snapshots from all along the run, after their round robin with the rungs.

        A tournament's score is a mean over the whole run, and no opponent tells more for being
        near. The stride doubles as the run grows, so that most of their games serve again.
        """
        others, field = [player for player in earlier if player.id not in rungs], dict(rungs)
        while len(others) > _MOST_SNAPSHOTS:
            others = others[::2]
        for player in others:
            with contextlib.suppress(AgentError):  # a damaged snapshot is not these weights' fault
                wider = field | {player.id: player}
                self._record(wider, schedules.round_robin(wider, self._games))
                field = wider
        return list(field.values())[len(rungs) :]

    def rate(
        self, agent: Agent, opponents: list[Player], earlier: list[Player], seed: int
    ) -> tuple[float, float]:
        """Returns an agent's rating and error, from games with `opponents` and `earlier` snapshots.

        Rungs and networks do not quite share one scale, so a rating from rungs alone would differ
        from a tournament's. The fit takes in all of the league's games, as a tournament's does.
        """
        ledger, rules = self._ledger, self._rules
        rungs = {rung.id: rung for rung in opponents}
        before, agents = ledger.fingerprint(rules), {_SUBJECT: agent}
        self._join_rungs(rungs)
        choose = self._spread_snapshots if self._is_scored else self._place_snapshots
        snapshots = choose(rungs, earlier)
        if ledger.fingerprint(rules) != before:
            ratings.refresh()
        agents |= {player: rung.load(self._device) for player, rung in rungs.items()}
        for snapshot in snapshots:
            with contextlib.suppress(ArenaError, TrackingError):
                agents[snapshot.id] = snapshot.load(self._device)
        worldfunc, results = self._league.make_worldfunc(self._device), list[Any]()

        def play(totals: pd.DataFrame) -> pd.DataFrame:
            played = schedules.played(agents, results)
            for some, _ in evaluate(worldfunc, agents.__getitem__, played, 64, totals, seed):
                results.extend(some)
            known = [frame for frame in [ledger.details(rules)] if len(frame)]
            both = pd.concat([*known, tabulate_results(results)])
            both.attrs[FIXED] = ledger.list_fixed()
            return both

        loaded = [snapshot.id for snapshot in snapshots if snapshot.id in agents]
        if not self._is_scored:
            return place_player(_SUBJECT, list(rungs), loaded, self._games, play)
        everything = play(schedules.gauntlet([_SUBJECT], [*rungs, *loaded], self._games))
        fit = fitting.fit_without_warnings(everything, opponents[-1].id)
        return estimate_score(fit, _SUBJECT, loaded, len({p.id for p in earlier} - rungs.keys()))
