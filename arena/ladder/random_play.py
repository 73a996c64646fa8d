"""Random play as tensor operations, and the reference player of any world, which judges by it.

Each draw depends on its game's seed alone.
"""

from __future__ import annotations

import functools

import numpy as np
import torch

from .._kernels.random_bits import GOLDEN
from .._kernels.tensor_bits import mix, to_signed
from ..search.calls import Request
from ..search.cpu import general
from ..search.settings import Settings
from ..worlds import World


def draw_actions(world: World, seeds: torch.Tensor) -> torch.Tensor:
    """Returns a uniformly random legal action for each game."""
    counts = world.valid.cumsum(1)
    rank = (mix(mix(seeds) + to_signed(GOLDEN)) & (2**31 - 1)) * counts[:, -1] >> 31
    return (counts <= rank[:, None]).sum(1)


def _play_out(
    seeds: torch.Tensor, world: World, games: np.ndarray, simulation: int
) -> tuple[np.ndarray, np.ndarray]:
    """Values each position by one random game from it, and prefers no move."""
    device, movers = world.seats.device, world.seats
    logits = np.zeros((world.n_envs, world.n_actions), np.float32)
    seeds = seeds[torch.from_numpy(games)] ^ (simulation << 48)
    rewards = torch.zeros(world.n_envs, 2, device=device)
    live, seeds = torch.arange(world.n_envs, device=device), seeds.to(device)
    while len(live):
        seeds = mix(seeds + 1)
        world, transition = world.step(draw_actions(world, seeds))
        rewards[live] = transition.rewards
        going = ~transition.terminal
        if not going.any():
            break
        world, live, seeds = world[going], live[going], seeds[going]
    return logits, rewards.gather(1, movers[:, None])[:, 0].cpu().numpy()


def search(world: World, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
    """Returns each game's action, by the network search's trees. So a test pins its moves."""
    request = Request(world, torch.zeros_like(seeds), Settings(playouts + 1, c=1.0), seeds)
    return general.search(functools.partial(_play_out, seeds.cpu()), request).policy.argmax(1)
