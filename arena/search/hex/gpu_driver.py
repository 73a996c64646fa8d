"""Searches Hex on a GPU, with its own tree kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ..._errors import NetworkError
from ...worlds import Hex
from ..calls import Outcome
from ..gpu import graphs
from ..gpu.batching import Call
from ..gpu.forest import TILE, Forest, Repeat, in_order
from ..settings import Settings
from ..stack import Stack, Weights
from . import gpu_network, gpu_tree


def _forest(world: Hex, envs: torch.Tensor, settings: Settings) -> Forest:
    forest = Forest(gpu_tree, envs, world.n_actions, settings)
    forest.known |= {
        "boards": forest.empty(torch.int16, forest.stride, forest.span),
        "groups": world._groups.contiguous(),
        "seats": world.seats.contiguous(),
        "size": world.boardsize,
    }
    return forest


def _tiles(which: torch.Tensor, networks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Sorts games into tiles of one network. Returns each row's game and each tile's network."""
    n, device = len(which), which.device
    count = (n + min(n, networks) * (TILE - 1)) // TILE  # the most that there can be
    ranked, order = which.sort(stable=True)
    starts = torch.searchsorted(ranked, torch.arange(networks + 1, device=device))
    sizes = (starts.diff() + TILE - 1) // TILE
    ends = sizes.cumsum(0)
    rows = ((ends - sizes) * TILE - starts[:-1])[ranked] + torch.arange(n, device=device)
    envs = torch.full((count * TILE,), -1, device=device).scatter_(0, rows, order)
    owners = torch.searchsorted(ends, torch.arange(count, device=device), right=True)
    return envs, torch.where(owners < networks, owners, -1)


class Stacked:
    """Searches with residual networks of one shape, in half precision until that overflows."""

    def __init__(
        self, networks: Sequence[Weights], device: torch.device, half: bool = True
    ) -> None:
        self._stack = stack = Stack.of(networks, device, 64)
        self._layers = (stack.intake, stack.blocks, stack.heads)
        self._weights = tuple(layer.half() for layer in self._layers) if half else self._layers

    def start(
        self,
        world: Hex,
        which: torch.Tensor,
        settings: Settings,
        seeds: torch.Tensor,
        noise: torch.Tensor | None,
    ) -> tuple[Outcome, Forest]:
        """Queues a whole search without waiting for the device."""
        stack = self._stack
        (networks, depth), width, outputs = (
            stack.alphas.shape,
            stack.intake.shape[2],
            stack.heads.shape[2],
        )
        envs, owners = _tiles(which, networks)
        forest = _forest(world, envs, settings)
        hidden, out = (stack.heads.new_empty(len(envs), size) for size in (2 * width, outputs))
        inputs = (forest.known["clock"], owners, forest.known["boards"], hidden, out)
        shape = (
            world.n_actions,
            forest.span,
            forest.stride,
            width,
            depth,
            outputs,
            stack.relu_first,
        )
        block = 128 if width % 128 == 0 and self._weights is not self._layers else 64

        def judge(_: bool) -> dict[str, torch.Tensor]:
            gpu_network.forward[(len(owners),)](
                *inputs,
                *self._weights,
                *self._layers,
                stack.alphas,
                *shape,
                TILE,
                block,
                num_stages=2,
                enable_fp_fusion=True,  # safe here, since no branch depends on a sum across threads
            )
            return {"logits": out, "values": out[:, world.n_actions]}

        return forest.grow(judge, seeds, noise, graphs.repeat), forest

    def __call__(self, world: Hex, *rest: Any) -> Outcome:
        with torch.cuda.device_of(world.seats):
            outcome, forest = self.start(world, *rest)
            try:
                forest.check()
                return outcome
            except NetworkError:
                if self._weights is self._layers:
                    raise
        del outcome, forest
        half, self._weights = self._weights, self._layers
        try:
            return self(world, *rest)
        except NetworkError:  # so half precision was not to blame
            self._weights = half
            raise


def grow(
    world: Hex,
    call: Call,
    settings: Settings,
    seeds: torch.Tensor,
    noise: torch.Tensor | None,
    repeat: Repeat,
) -> Outcome:
    """Searches with any network."""
    n, device = world.n_envs, world.device
    forest = _forest(world, in_order(n, device), settings)
    boards, clock = forest.known["boards"][:n], forest.known["clock"]

    def judge(_: bool) -> dict[str, torch.Tensor]:
        board = boards.index_select(1, clock)[:, 0, : world.n_actions]
        obs = torch.stack([board > 0, board < 0], -1).float().view(n, *world.obs_shape)
        logits, values = (output.to(device).contiguous() for output in call(obs))
        return {"logits": logits, "values": values}

    outcome = forest.grow(judge, seeds, noise, repeat)
    forest.check()
    return outcome
