"""Tells how long a tournament's games will take, from the time of a few moves."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch

from .._errors import ArenaError
from ..agents.baselines import random_moves
from ..evaluator.lineup import Lineup, blaming
from ..worlds import World, lines
from ..worlds.lines import WorldFunc
from .entrants import CHEAP, Entrant

HOUR = 3600
_MOST_RUNS = 6  # that are timed. The others are taken to be like them
_SAMPLE_SECONDS = 0.01


def duration(seconds: float) -> str:
    """Returns a time in round figures, such as "40 seconds" or "3 days"."""
    units = (("day", 24 * HOUR), ("hour", HOUR), ("minute", 60), ("second", 1))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])
    count = max(1, round(seconds / size))
    return f"{round(count, 2 - len(str(count))):,} {name}{'s' * (count > 1)}"


def _moves(lineup: Lineup, world: World, ply: int = 0) -> torch.Tensor:
    """Returns the lineup's one agent's action in every game."""
    games = torch.arange(world.n_envs, device=world.seats.device)
    return lineup.actions(world, games * 0, (games << 32) + ply)[0]


class Forecast:
    """Times each kind of player when it is first asked about. Nothing that it plays is kept."""

    def __init__(
        self, worldfunc: WorldFunc, players: Mapping[str, Entrant], device: torch.device
    ) -> None:
        self._worldfunc, self._players, self._device = worldfunc, players, device
        self._per_cost: dict[str, float] = {}  # by family: a move's seconds, over its `cost`
        self._length = 0.0

    def _game_length(self, lineup: Lineup, thinking_seconds: float) -> float:
        """Plays a few games, and ends them at random once the player's time is up."""
        deadline = time.monotonic() + thinking_seconds

        def choose(world: World, ply: int) -> torch.Tensor:
            thinking = time.monotonic() < deadline
            return _moves(lineup, world, ply) if thinking else random_moves(world, ply)

        return lines.mean_length(self._worldfunc, choose)

    def _move_seconds(self, player: Entrant, games: pd.Series) -> float:
        """Times larger and larger batches, up to those that it would move in."""
        world = self._worldfunc(2)
        lineup = Lineup({0: player.load(self._device)}, world)
        world.step(_moves(lineup, world))  # it may have to compile, or to start a process
        batch = 2
        most = max(int(games.sum() if lineup.is_one_batch else games[player.id]) // 2, batch)
        while True:
            world, began = self._worldfunc(batch), time.perf_counter()
            world.step(_moves(lineup, world))
            seconds = time.perf_counter() - began
            if seconds > _SAMPLE_SECONDS or batch == most:
                break
            batch = min(4 * batch, most)
        if not self._length:
            quick = seconds / batch < _SAMPLE_SECONDS / 10
            self._length = self._game_length(lineup, 10 * _SAMPLE_SECONDS * quick)
        return seconds / batch

    def _measure(self, games: pd.Series) -> None:
        families: dict[str, list[Entrant]] = {}
        for player in map(self._players.__getitem__, games.index):
            if player.cost and player.family not in self._per_cost:
                families.setdefault(player.family, []).append(player)
        runs = [name for name, members in families.items() if members[0].run]
        timed = runs[::-1][:: -(-len(runs) // _MOST_RUNS) or 1]
        for name in [*timed, *(name for name in families if name not in runs)]:
            cheap = [member for member in families[name] if member.cost <= CHEAP]
            player = max(reversed(cheap or families[name]), key=lambda member: member.cost)
            # The tournament will name a player that fails.
            with contextlib.suppress(ArenaError, torch.OutOfMemoryError), blaming(lambda _: None):
                self._per_cost[name] = self._move_seconds(player, games) / player.cost
        if known := [self._per_cost[name] for name in timed if name in self._per_cost]:
            self._per_cost = dict.fromkeys(runs, float(np.mean(known))) | self._per_cost

    def seconds(self, games: pd.DataFrame) -> float:
        """Returns about how long it takes to play a square table of games, by player id."""
        each = games.sum(axis=0) + games.sum(axis=1)
        each = each[each > 0]
        with torch.no_grad():
            self._measure(each)
        players = map(self._players.__getitem__, each.index)
        per_move = [self._per_cost.get(player.family, 0) * player.cost for player in players]
        return float(each.to_numpy() @ per_move) * self._length / 2
