"""Rates one agent with a few games against the rungs nearest to it. The watcher uses this."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from .. import _registry, schedules
from .._errors import ArenaError
from .._ledger import Ledger, ratings
from ..agents import Agent
from ..evaluator import evaluate
from ..ratings import fitting
from ..ratings.results import frame_of
from . import rounds, shipped
from .books import Book
from .forecast import Forecast
from .ladders import FixedPlayers, Players, named
from .leagues import League
from .players import Player
from .scheduling import checked_ladder

_SUBJECT = "weights"
_SCOUTING_GAMES = 2
_NEAREST_RUNGS = 3
_SLOW_GAME = 2.0  # seconds. A first rating takes some hundreds of games with the top rungs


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
        self._anchor, self._ladder, self._extras = anchor, checked_ladder(ladder), named(players)
        self._checked = False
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
    def opponents(self, first: Callable[[], Player]) -> Iterator[list[Player]]:
        """Yields the opponents, anchor last. `first` gives the anchor of a ladder that is off."""
        with contextlib.ExitStack() as stack:
            fixed = FixedPlayers(self._anchor, self._extras, self._ladder, stack)
            rungs = fixed.rungs(self._league, first)
            everyone = {p.id: p for p in (*rungs[:-1], *fixed.extras(self._league))}
            yield [*(p for p in everyone.values() if p.id != rungs[-1].id), rungs[-1]]

    def _known(self, rungs: dict[str, Player]) -> list[pd.DataFrame]:
        """Returns the rungs' games with each other, after playing neighbours that lack them."""
        ledger, league, ids = Ledger(), self._league, list(rungs)
        if len(ids) == 1:
            return []
        apart = np.abs(np.subtract.outer(range(len(ids)), range(len(ids))))
        totals = schedules.round_robin(ids, 2 * self._games) * (apart <= 2)
        if (ledger.games(league.rules, ids) < totals).any(axis=None):
            ledger.enter(list(rungs.values()))
            shipped.add(ledger, league.rules, list(rungs.values()))
            played, book = ledger.games(league.rules, ids), Book(league.rules, [], [])
            if (played < totals).any(axis=None):
                self._warn_if_slow(rungs)
            runner = rounds.RoundRunner(ledger, self._device)
            for player, reason in runner.play(league, book, rungs, played, totals).items():
                raise ArenaError(f"{rungs[player].name} failed: {reason}")
            ratings.refresh()
        return [ledger.details(league.rules, among=ids)]

    def _warn_if_slow(self, rungs: dict[str, Player]) -> None:
        forecast = Forecast(rounds.worldfunc(self._league, self._device), rungs, self._device)
        if advice := forecast.slow_ladder(list(rungs.values()), _SLOW_GAME):
            print(f"The first rating waits for the ladder's own games. {advice}", file=sys.stderr)

    def rate(self, agent: Agent, opponents: Sequence[Player], seed: int) -> tuple[float, float]:
        """Returns an agent's eElo and error.

        A few games against every rung find the nearest rungs, where a game tells the most, and the
        rest are played against those.
        """
        if not self._checked:
            _registry.check_game(self._league.params)
            self._checked = True
        rungs = {rung.id: rung for rung in opponents}
        agents = {_SUBJECT: agent, **{i: rung.load(self._device) for i, rung in rungs.items()}}
        worldfunc, known = rounds.worldfunc(self._league, self._device), self._known(rungs)
        nearest, results = list(rungs), list[Any]()
        for games in (min(_SCOUTING_GAMES, self._games), self._games):
            totals = schedules.gauntlet([_SUBJECT], nearest, games)
            played = schedules.played(agents, results)
            for some, _ in evaluate(worldfunc, agents.__getitem__, played, 64, totals, seed):
                results += some
            table = fitting.quietly(pd.concat([*known, frame_of(results)]), opponents[-1].id).table
            gaps = (table.eelo.drop(_SUBJECT) - table.eelo[_SUBJECT]).abs()
            nearest = list(gaps.nsmallest(_NEAREST_RUNGS).index)
        return float(table.eelo[_SUBJECT]), float(table.stderr[_SUBJECT])
