"""Real positions to try a network on."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..worlds import Transition, World
from ..worlds.moves.replaying import deal_samples
from ..worlds.seat_view import get_whole_world
from ..worlds.traits import get_traits

_LONGEST = 400  # plies
_FEWEST_DEALS = 8


@dataclass(frozen=True)
class Positions:
    """Observations and their legal actions, from the earliest in a game to the latest."""

    obs: torch.Tensor
    valid: torch.Tensor


# The newest sample, since the many networks of a tournament each ask for one of the same world.
_last: tuple[weakref.ref[World], tuple[int, int], Positions] | None = None


def _step_randomly(world: World, rng: torch.Generator) -> tuple[World, Transition]:
    actions = torch.multinomial(world.valid.float().cpu(), 1, generator=rng)[:, 0]
    return world.step(actions.to(world.seats.device))


def _restart_game(world: World) -> World:
    """Returns a game at its start, which a world has no way to give but by ending one."""
    rng, first = torch.Generator().manual_seed(0), world[world.seats.new_zeros(1)]
    game = first
    for _ in range(_LONGEST):
        game, transition = _step_randomly(game, rng)
        if transition.terminal.all():
            return game
    return first


def play_randomly(world: World, games: int) -> Iterator[tuple[World, torch.Tensor, Transition]]:
    """Plays random games on from a world's, each to its end unless it is very long.

    At each ply it yields the games that are going, their numbers, and what their next move does.
    """
    rng, device = torch.Generator().manual_seed(0), world.seats.device
    numbers = torch.arange(games, device=device)
    world = world[numbers % world.n_envs]
    for _ in range(_LONGEST):
        after, transition = _step_randomly(world, rng)
        yield world, numbers, transition
        if (ended := transition.terminal).all():
            return
        world, numbers = (after[~ended], numbers[~ended]) if ended.any() else (after, numbers)


def sample_positions(world: World, games: int = 4, most: int = 32) -> Positions:
    """Returns at most so many positions, from every stage of random games of a world's kind."""
    global _last
    if not (last := _last) or last[0]() is not world or last[1] != (games, most):
        positions = _draw_positions(world, games, most)
        try:
            last = _last = weakref.ref(world), (games, most), positions
        except TypeError:  # a world with slots
            return positions
    return Positions(last[2].obs.clone(), last[2].valid.clone())


def _draw_positions(world: World, games: int, most: int) -> Positions:
    world, has_chance = get_whole_world(world), get_traits(world).has_chance
    start = deal_samples(world, max(games, _FEWEST_DEALS)) if has_chance else _restart_game(world)
    plies = play_randomly(start, max(games, start.n_envs))
    stages = [(going.obs, going.valid) for going, _, _ in plies]
    stages[0] = stages[0][0][: start.n_envs], stages[0][1][: start.n_envs]  # each start once
    obs, valid = map(torch.cat, zip(*stages, strict=True))
    rows = torch.linspace(0, len(obs) - 1, min(len(obs), most)).long().to(obs.device)
    return Positions(obs[rows], valid[rows])
