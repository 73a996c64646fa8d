"""A short comparison of the GPU's search with the CPU's, made before it is first trusted.

It is made on each size of board that is played, and so with the kernels that the games will use.
"""

from __future__ import annotations

import torch

from ...worlds import Hex
from ..gpu import selfcheck
from ..settings import Settings
from ..stack import Rack, Stack, Weights
from . import fused, gpu_driver

_WIDTH = 16


def _weights(rng: torch.Generator, cells: int) -> Weights:
    def layer(outputs: int, inputs: int) -> tuple[torch.Tensor, torch.Tensor]:
        # Multiples of 1/16 are exact in half precision, so the two searches stay close.
        values = torch.randint(-4, 5, (outputs, inputs + 1), generator=rng) / 16
        return values[:, :-1], values[:, -1]

    body = (layer(_WIDTH, 2 * cells), [layer(_WIDTH, _WIDTH)], [torch.tensor(0.5)])
    return Weights(*body, layer(cells, _WIDTH), layer(1, _WIDTH), relu_first=True)


def run(device: torch.device, size: int) -> None:
    rng, cpu = torch.Generator().manual_seed(0), torch.device("cpu")
    networks, settings = [_weights(rng, size**2) for _ in range(2)], Settings(selfcheck.NODES, 0.5)
    world, seeds = Hex.initial(selfcheck.GAMES, size), torch.arange(selfcheck.GAMES)
    for _ in range(size):
        actions = torch.multinomial(world.valid.float(), 1, generator=rng)[:, 0]
        groups, seats, *_ = world._play(actions, False)[1]
        world = Hex(groups, seats, size)
    expected = fused.search(world, Rack([Stack.of(networks, cpu)]), seeds % 2, settings, seeds)
    world, seeds = Hex(world._groups.to(device), world.seats.to(device), size), seeds.to(device)
    outcome = gpu_driver.Stacked(networks, device)(world, seeds % 2, settings, seeds, None)
    selfcheck.compare(outcome, expected)
