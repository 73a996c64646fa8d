"""A short comparison of the GPU's general search with the CPU's, before it is first trusted."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import torch

from ...worlds import TicTacToe
from .. import extras
from ..calls import Outcome
from ..cpu import compiled
from ..settings import Settings
from . import general, graphs

GAMES = 64
NODES = 34  # enough to reach each stage of a search with the usual 64


def compare(outcome: Outcome, expected: Outcome) -> None:
    """Raises unless a GPU's search of GAMES games agrees with the CPU's."""
    same = (outcome.policy.cpu() - expected.policy).abs().amax(1) < 0.01
    same &= outcome.actions.cpu() == expected.actions
    # Rounding can tip a draw the other way, after which that game's two trees differ.
    if same.sum() < 0.9 * GAMES:
        raise AssertionError(
            f"their search disagrees with the CPU's in {(~same).sum()} of {GAMES} games"
        )


def _network(weights: torch.Tensor, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out = (obs.flatten(1)[:, :, None] * weights).sum(1)
    return out[:, :-1], out[:, -1].tanh()


def run(device: torch.device) -> None:
    rng, settings, seeds = (
        torch.Generator().manual_seed(0),
        Settings(NODES, 0.5),
        torch.arange(GAMES),
    )
    world, weights = TicTacToe.initial(GAMES), torch.randint(-4, 5, (36, 10), generator=rng) / 16
    for _ in range(3):
        world = world.step(torch.multinomial(world.valid.float(), 1, generator=rng)[:, 0])[0]

    def on_cpu(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, values = _network(weights, torch.from_numpy(obs))
        return logits.contiguous().numpy(), values.numpy()

    expected = compiled.stepwise(world, [on_cpu], seeds * 0, settings, seeds, threaded=False)
    there = dataclasses.replace(world, _positions=world._positions.to(device))
    tensors, call = (
        extras.of(there).as_tensors(there),
        functools.partial(_network, weights.to(device)),
    )
    assert tensors is not None
    with torch.cuda.device_of(tensors.seats):
        repeat = functools.partial(graphs.repeat, allocates=True)
        compare(general.grow(tensors, call, settings, seeds.to(device), None, repeat), expected)
