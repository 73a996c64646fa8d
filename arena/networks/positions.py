"""Real positions to try a network on."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ..worlds import Transition, World

_LONGEST = 400  # plies
_OPENING = 3  # positions, so that the start and both seats' first moves are always there


@dataclass(frozen=True)
class Positions:
    """Observations and their legal actions, from the earliest in a game to the latest."""

    obs: torch.Tensor
    valid: torch.Tensor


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
    stages = [
        (going.obs, going.valid) for going, _, _ in play_randomly(_restart_game(world), games)
    ]
    stages[:_OPENING] = [
        (obs[:1], valid[:1]) if len(stages) > 2 * _OPENING else (obs, valid)
        for obs, valid in stages[:_OPENING]
    ]
    obs, valid = map(torch.cat, zip(*stages, strict=True))
    rows = torch.arange(len(obs))
    if len(obs) > most:
        later = torch.linspace(_OPENING, len(obs) - 1, most - _OPENING).long()
        rows = torch.cat([rows[:_OPENING], later])
    return Positions(obs[rows.to(obs.device)], valid[rows.to(obs.device)])
