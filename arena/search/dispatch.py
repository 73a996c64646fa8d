"""Picks the kernels for a world, a network and a device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from .._kernels import gpu_guard
from ..worlds import Hex, World
from .cpu import fused, general
from .settings import Network, Outcome, Settings, outputs
from .stack import Stack, Weights

StackedSearch = Callable[[Any, torch.Tensor, Settings, torch.Tensor, torch.Tensor | None], Outcome]


@functools.cache
def _self_check(boardsize: int) -> gpu_guard.Check:
    """Returns the GPU search's self-check for a board size. It is cached, so it runs only once."""

    def check(device: torch.device) -> None:
        from .gpu import selfcheck

        selfcheck.run(device, boardsize)

    return check


def gpu_bytes(world: World, nodes: int, width: int) -> int:
    """Returns a little more than the device memory that one game's search takes."""
    per_node = 6 * max(32, 2 * world.n_actions) + 32
    return 2 * max(nodes, 16) * per_node + 16 * (width + world.n_actions)


def stacked(networks: Sequence[Weights], world: Any) -> StackedSearch:
    """Returns a search of Hex that takes (world, which network, settings, seeds, noise)."""
    if gpu_guard.usable(world.device, _self_check(world.boardsize)):
        from .gpu import driver

        return driver.Stacked(networks, world.device)
    stack = Stack.of(networks, torch.device("cpu"))
    return lambda world, *rest: fused.search(world, stack, *rest)


def search(
    world: World,
    network: Network,
    settings: Settings,
    seeds: torch.Tensor,
    noise: torch.Tensor | None,
) -> Outcome:
    """Searches any world with any network, which may be on another device or in half precision."""
    weight = next(network.parameters(), None) if isinstance(network, nn.Module) else None

    def call(obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        fits = weight is None or not weight.is_floating_point()
        return outputs(network, obs if fits else obs.to(weight), world.n_actions)

    if type(world) is Hex and gpu_guard.usable(world.device, _self_check(world.boardsize)):
        from .gpu import driver

        return driver.search(world, call, settings, seeds, noise)
    return general.search(world, lambda leaves, _: call(leaves.obs), settings, seeds, noise)
