"""Tells how long a tournament's games will take, from the time of a few moves."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from tracking._support.ratings import REFERENCE

from .._errors import ArenaError
from ..agents.baselines import random_moves
from ..evaluator.lineup import Lineup, blaming
from ..evaluator.pool import default_slots
from ..worlds import World, lines
from ..worlds.lines import WorldFunc
from .players import CHEAP, Player

HOUR = 3600
_SLOW_GAME = 60  # seconds
_MOST_RUNS = 6  # at most this many runs are timed, and the others are taken to be like them
# Batches grow until one takes _ENOUGH_SECONDS, and three times as long as the smallest did. They
# stop growing at _TOO_MANY_SECONDS in any case.
_ENOUGH_SECONDS, _TOO_MANY_SECONDS = 0.01, 0.5


def rounded(count: int) -> int:
    """Rounds to two significant figures."""
    return round(count, 2 - len(str(count)))


def duration(seconds: float) -> str:
    """Returns a time in round figures, such as "40 seconds" or "3 days"."""
    units = (("day", 24 * HOUR), ("hour", HOUR), ("minute", 60), ("second", 1))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])
    count = max(1, round(seconds / size))
    return f"{rounded(count):,} {name}{'s' * (count > 1)}"


def _moves(lineup: Lineup, world: World, ply: int = 0) -> torch.Tensor:
    """Returns the lineup's one agent's action in every game."""
    games = torch.arange(world.n_envs, device=world.seats.device)
    return lineup.actions(world, games * 0, (games << 32) + ply)[0]


class Forecast:
    """Times each kind of player when it is first asked about. Nothing that it plays is kept."""

    def __init__(
        self, worldfunc: WorldFunc, players: Mapping[str, Player], device: torch.device
    ) -> None:
        self._worldfunc, self._players, self._device = worldfunc, players, device
        # By family: the seconds for a call, and for each move in it, over the player's `cost`.
        self._paces: dict[str, np.ndarray] = {}
        self._length = 0.0

    def _game_length(self, lineup: Lineup, thinking_seconds: float) -> float:
        """Returns the mean length of a few games, which turn random after `thinking_seconds`."""
        deadline = time.monotonic() + thinking_seconds

        def choose(world: World, ply: int) -> torch.Tensor:
            thinking = time.monotonic() < deadline
            return _moves(lineup, world, ply) if thinking else random_moves(world, ply)

        return lines.mean_length(self._worldfunc, choose)

    def _pace(self, player: Player, games: pd.Series) -> np.ndarray:
        """Returns the seconds for a call and for each move in it, from ever larger batches."""
        world = self._worldfunc(2)
        lineup = Lineup({0: player.load(self._device)}, world)

        def timed(batch: int) -> float:
            world, began = self._worldfunc(batch), time.perf_counter()
            world.step(_moves(lineup, world))
            return time.perf_counter() - began

        timed(2)  # it may have to compile, or to start a process
        batch, most = 2, int(games.sum() if lineup.is_one_batch else games[player.id]) // 2
        seconds = first = timed(2)
        while batch < most and seconds < min(max(_ENOUGH_SECONDS, 3 * first), _TOO_MANY_SECONDS):
            seconds = timed(batch := min(8 * batch, most))
        per_move = max(seconds - first, 0) / (batch - 2) if batch > 2 else seconds / 2
        if not self._length:
            self._length = self._game_length(lineup, 0.1 * (first < _ENOUGH_SECONDS))
        # Players that are searched together share their calls.
        return np.array([0 if lineup.is_one_batch else max(first - 2 * per_move, 0), per_move])

    def _measure(self, games: pd.Series) -> None:
        """Times a player from each family not yet timed. `games` is each player's count, by id."""
        families: dict[str, list[Player]] = {}
        for player in map(self._players.__getitem__, games.index):
            if player.cost and player.family not in self._paces:
                families.setdefault(player.family, []).append(player)
        runs = [name for name, members in families.items() if members[0].run]
        timed = runs[::-1][:: -(-len(runs) // _MOST_RUNS) or 1]
        for name in [*timed, *(name for name in families if name not in runs)]:
            cheap = [member for member in families[name] if member.cost <= CHEAP]
            player = max(reversed(cheap or families[name]), key=lambda member: member.cost)
            # The tournament will name a player that fails.
            with contextlib.suppress(ArenaError, torch.OutOfMemoryError), blaming(lambda _: None):
                self._paces[name] = self._pace(player, games) / player.cost
        if known := [self._paces[name] for name in timed if name in self._paces]:
            self._paces = dict.fromkeys(runs, np.array(known).mean(axis=0)) | self._paces

    def seconds(self, games: pd.DataFrame) -> float:
        """Returns about how long it takes to play a square table of games, by player id."""
        each = games.sum(axis=0) + games.sum(axis=1)
        each = each[each > 0]
        with torch.no_grad():
            self._measure(each)
        players = [self._players[player] for player in each.index]
        paces = [self._paces.get(p.family, np.zeros(2)) * p.cost for p in players]
        moves = each.to_numpy() * self._length / 2
        # A player is called at most once a step, and the pool takes a game's length to turn over.
        steps = self._length * (1 + each.sum() / 2 / default_slots({}, self._worldfunc(1)))
        return float((np.reshape(paces, (-1, 2)).T * [np.minimum(moves, steps), moves]).sum())

    def slow_ladder(self, ladder: Sequence[Player], limit: float = _SLOW_GAME) -> str:
        """Returns advice if one game with the top rung would take over `limit` seconds."""
        rungs = [rung for rung in ladder if rung.family == REFERENCE and rung.cost]
        if len(rungs) < 2:
            return ""

        def one_game(rung: Player) -> float:
            pair = [rung.id, rungs[0].id]
            return self.seconds(pd.DataFrame([[0, 1], [0, 0]], pair, pair))

        if (seconds := one_game(rungs[-1])) <= limit:
            return ""
        quick = [rung for rung in rungs[1:] if one_game(rung) < limit / 10] or rungs[:1]
        return (
            f"A game with {rungs[-1].name} will take about {duration(seconds)}. To avoid that, "
            f"count from a lower rung (--anchor {quick[-1].name}), from the first snapshot "
            "(--ladder off) or from an engine, or write the game as an arena.worlds.CompiledGame."
        )
