"""Measures what a player's moves cost, by timing a few whole games.

The opening alone would mislead. Later searches are cheaper, since they reach the end of the game,
and a network that remembers its evaluations has then seen much of the tree.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ...agents.baselines import draw_random_moves
from ...evaluator.lineup import Lineup
from ...worlds import World
from ...worlds.moves.replaying import WorldFunc
from ..players.player import Player

# Batches grow until a call takes three times as long as the smallest did, or this long.
_LONGEST_CALL = 0.5
_LARGEST_BATCH = 128
# A batch may take this share of the time that it foretells, up to so many times its budget.
_SHARE, _MOST_BUDGETS = 0.01, 4
_MOST_REPEATED = 0.9  # of a game's moves


@dataclass(frozen=True)
class Pace:
    """What one player takes, in seconds, and how its games go."""

    call: float
    move: float  # from a position that it has not met
    length: float  # of a game, in both players' moves
    load: float = 0.0
    is_shared: bool = False  # whether one call moves for all such players
    saving: float = 0.0  # the share of `move` that is saved in a position that it has met
    depth: float = 0.0  # the further moves that a game shares with others, as their number doubles

    def scale(self, factor: float) -> Pace:
        return replace(self, call=self.call * factor, move=self.move * factor)

    def discount(self, games: float) -> float:
        """Returns the mean cost of a move over so many games, as a share of `move`."""
        repeated = self.depth * math.log2(max(games, 1)) / self.length
        return 1 - self.saving * min(repeated, _MOST_REPEATED)


@dataclass
class _Sample:
    """A batch of games. The first three fields count only the moves that were timed."""

    seconds: float = 0.0
    calls: int = 0
    moves: int = 0
    games: int = 0
    all_moves: int = 0
    repeats: int = 0  # moves from a position that another game was in too
    saving: float = 0.0


def _time_move(lineup: Lineup, world: World, ply: int, seed: int) -> tuple[torch.Tensor, float]:
    """Returns an action for each game, with the lineup's agents taking turns, and the time."""
    games, began = torch.arange(world.n_envs, device=world.seats.device), time.perf_counter()
    movers = games * 0 + ply % len(lineup.names)
    actions = lineup.actions(world, movers, (games + seed << 32) + ply)[0]
    actions.cpu()  # waits for a GPU
    return actions, time.perf_counter() - began


def _time_games(lineup: Lineup, world: World, length: float, stride: int) -> _Sample:
    """Plays games out, and times one move in every `stride`. The others are random."""
    sample = _Sample(games=world.n_envs)
    for ply in range(math.ceil(3 * length)):
        if is_timed := ply % stride == stride // 2:
            actions, seconds = _time_move(lineup, world, ply, sample.games)
            sample.seconds, sample.calls = sample.seconds + seconds, sample.calls + 1
            sample.moves += world.n_envs
            if lineup.is_one_batch and sample.calls == 3:
                again = _time_move(lineup, world, ply, sample.games)[1]
                sample.saving = 1 - again / seconds if again < seconds / 2 else 0.0
        else:
            actions = draw_random_moves(world, ply)
        if sample.repeats or not ply:
            sample.repeats += world.n_envs - len(world.obs.flatten(1).unique(dim=0))
        sample.all_moves += world.n_envs
        began = time.perf_counter()
        world, transition = world.step(actions)
        sample.seconds += is_timed * (time.perf_counter() - began)
        if transition.terminal.all():
            break
        world = world[~transition.terminal]
    return sample


def measure_pace(
    worldfunc: WorldFunc,
    players: Sequence[Player],
    device: torch.device,
    games: float,
    budget: float,
    length: float,
) -> Pace:
    """Times one player against itself, or two that cost the same against each other.

    They are to play so many `games`, each of about `length` moves. Each batch may take `budget`
    seconds.
    """
    world, agents, load = worldfunc(2), {}, 0.0
    for seat, player in enumerate(players):  # the first also pays for what is done only once
        began = time.perf_counter()
        agents[seat] = player.load(device)
        lineup, load = Lineup(agents, world), time.perf_counter() - began
    _time_move(lineup, world, 0, 0)  # it may have to compile, or to start a process

    opening = _time_move(lineup, world.step(draw_random_moves(world, 0))[0], 1, 0)[1]
    whole: list[_Sample] = []

    def play(batch: int, call: float) -> _Sample:
        """Plays a batch whose calls should take `call` seconds each."""
        allowed = max(budget, min(_SHARE * call * length * games / batch, _MOST_BUDGETS * budget))
        if call > 4 * _LONGEST_CALL:
            return _Sample(call, 1, batch, batch, round(batch * length))
        widest = length / 3 if call < _LONGEST_CALL else length
        stride = max(1, int(min(call * length / allowed, widest)))
        sample = _time_games(lineup, worldfunc(batch), length, stride)
        whole.extend([sample] * (stride == 1))
        return sample if sample.calls else _Sample(call, 1, batch, batch, sample.all_moves)

    most = int(min(games, _LARGEST_BATCH if world.seats.is_cpu else 64 * _LARGEST_BATCH))
    small = large = play(2, opening)
    enough = min(3 * small.seconds / small.calls, _LONGEST_CALL)
    while large.games < most and (call := large.seconds / large.calls) < enough:
        batch = min(8 * large.games, most)
        large = play(batch, call * math.sqrt(batch / large.games))
    natural = (whole or [large])[-1]  # random moves make games longer, and more varied

    (few, quick), (many, slow) = ((s.moves / s.calls, s.seconds / s.calls) for s in (small, large))
    move = max(slow - quick, 0) / (many - few) if many > 2 * few else slow / many
    move = min(move, slow / many)
    played = natural.all_moves / natural.games
    pace = Pace(
        call=slow - move * many,
        move=move,
        # A player's games against itself are closer, and so longer, than those against the field.
        length=played if len(players) > 1 else min(played, length),
        load=load * (len(players) > 1),
        is_shared=lineup.is_one_batch and not large.saving,
        saving=large.saving,
        depth=natural.repeats / natural.games / math.log2(natural.games),
    )
    return replace(pace, move=move / pace.discount(large.games))
