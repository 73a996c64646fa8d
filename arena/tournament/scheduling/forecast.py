"""Tells how long a tournament's games will take, from the time of a few of them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import humanize
import pandas as pd
import torch

from tracking._extension.stored_ratings import REFERENCE

from ..._errors import ArenaError, RulesError
from ...agents.baselines import draw_random_moves
from ...evaluator.lineup import blame_agent
from ...evaluator.pool import choose_slots
from ...worlds.moves import replaying
from ...worlds.moves.replaying import WorldFunc
from ..players.player import CHEAP, Player
from .paces import Pace, measure_pace

HOUR = 3600
_SLOW_GAME = 60  # seconds
_MOST_RUNS = 6  # at most this many runs are timed, and the others are taken to be like them
_RUN_SECONDS, _OTHER_SECONDS = 0.5, 0.1  # for a batch of games: of all the runs, and of one rung
_SLOW_CALL = 0.2  # seconds. A rung that would take longer is not timed, if a cheaper one is


def format_duration(seconds: float) -> str:
    return humanize.naturaldelta(max(seconds, 1))


def sample_runs(runs: list[Any], most: int) -> list[Any]:
    """Returns at most so many runs, evenly spread."""
    return runs[:: math.ceil(len(runs) / most) or 1]


class Forecast:
    """Times each kind of player when it is first asked about. Nothing that it plays is kept."""

    def __init__(
        self, worldfunc: WorldFunc, players: Mapping[str, Player], device: torch.device
    ) -> None:
        self._worldfunc, self._players, self._device = worldfunc, players, device
        self._paces: dict[str, dict[float, Pace]] = {}  # by family, and then by cost

    @functools.cached_property
    def _length(self) -> float:
        return replaying.measure_mean_length(self._worldfunc, draw_random_moves)

    def _estimate_pace(self, player: Player) -> Pace | None:
        """Scales the pace of the player's family, as timed at the nearest cost."""
        if not (player.cost and (paces := self._paces.get(player.family))):
            return None
        cost = min(paces, key=lambda cost: abs(math.log(cost / player.cost)))
        return paces[cost].scale(player.cost / cost)

    def _time_family(self, members: list[Player], games: float, budget: float) -> None:
        """Times the dearest of a family's cheap players, and then its dearest if that is quick."""
        costs, paces = {p.cost for p in members}, self._paces.setdefault(members[0].family, {})
        first = max((cost for cost in costs if cost <= CHEAP), default=min(costs))
        for cost in sorted({first, max(costs)}):
            alike = [member for member in members if member.cost == cost]
            pace = self._estimate_pace(alike[0])
            if pace and pace.call + 2 * pace.move > _SLOW_CALL:
                break
            # A run's games change as it learns, so an early snapshot plays a late one.
            pair = [alike[len(alike) * i // 4] for i in (1, 3)] if alike[0].run else alike[-1:]
            try:
                with blame_agent(lambda _: None):
                    paces[cost] = measure_pace(
                        self._worldfunc, pair, self._device, games, budget, self._length
                    )
            except RulesError:
                raise
            except (ArenaError, torch.OutOfMemoryError):  # the tournament will name the player
                break

    def _measure(self, games: pd.Series) -> None:
        """Times each family that is not yet timed. `games` is each player's count, by id."""
        families: dict[str, list[Player]] = {}
        for player in map(self._players.__getitem__, games.index):
            if player.cost and player.family not in self._paces:
                families.setdefault(player.family, []).append(player)
        runs = [name for name, members in families.items() if members[0].run]
        timed = sample_runs(runs[::-1], _MOST_RUNS)
        for name in [*timed, *(name for name in families if name not in runs)]:
            count = games[[member.id for member in families[name]]].sum()
            budget = _RUN_SECONDS / len(timed) if name in timed else _OTHER_SECONDS
            self._time_family(families[name], count / 2, budget)
        if known := [self._paces[name] for name in timed if self._paces[name]]:
            untimed = [name for name in runs if not self._paces.get(name)]
            self._paces |= zip(untimed, itertools.cycle(known))

    def estimate_seconds(self, games: pd.DataFrame) -> float:
        """Returns about how long it takes to play a square table of games, by player id."""
        each = games.sum(axis=0) + games.sum(axis=1)
        each = each[each > 0]
        with torch.no_grad():
            self._measure(each)
        # A player is called at most once a step, and the pool takes a game's length to turn over.
        turnovers = 1 + each.sum() / 2 / choose_slots({}, self._worldfunc(1))
        total = 0.0
        for player, count in each.items():
            if pace := self._estimate_pace(self._players[str(player)]):
                moves = count * pace.length / 2
                calls = 0 if pace.is_shared else min(moves, turnovers * pace.length)
                total += moves * pace.move * pace.discount(count) + calls * pace.call + pace.load
        return total

    def advise_on_ladder(self, ladder: Sequence[Player], limit: float = _SLOW_GAME) -> str:
        """Returns advice if one game with the top rung would take over `limit` seconds."""
        rungs = [rung for rung in ladder if rung.family == REFERENCE and rung.cost]
        if len(rungs) < 2:
            return ""

        def one_game(rung: Player) -> float:
            pair = [rung.id, rungs[0].id]
            return self.estimate_seconds(pd.DataFrame([[0, 1], [0, 0]], pair, pair))

        if (seconds := one_game(rungs[-1])) <= limit:
            return ""
        quick = [rung for rung in rungs[1:] if one_game(rung) < limit / 10] or rungs[:1]
        return (
            f"A game with {rungs[-1].name} will take about {format_duration(seconds)}. To avoid "
            f"that, count from a lower rung (--anchor {quick[-1].name}), from the first snapshot "
            "(--ladder off) or from an engine, or write the game as an arena.worlds.CompiledGame."
        )
