"""Short comparisons of the GPU's search with the CPU's, made before it is first trusted."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import torch

from ...networks.stack import RESIDUAL_RELU_FIRST, Rack, Stack, Weights
from ...worlds import Hex, TicTacToe
from ..calls import Outcome, Request
from ..cpu import compiled
from ..settings import Settings
from . import general, graphs, hex

GAMES = 64
NODES = 34  # enough to reach each stage of a search with the usual 64
_WIDTH = 16


def _make_request(world: Any, networks: int) -> Request:
    seeds = torch.arange(GAMES, device=world.seats.device)
    return Request(world, seeds % networks, Settings(NODES, 0.5), seeds)


def _draw_weights(rng: torch.Generator, *shape: int) -> torch.Tensor:
    """Returns multiples of 1/16, which are exact in half precision, so two searches stay close."""
    return torch.randint(-4, 5, shape, generator=rng) / 16


def _compare(outcome: Outcome, expected: Outcome) -> None:
    same = (outcome.policy.cpu() - expected.policy).abs().amax(1) < 0.01
    same &= outcome.actions.cpu() == expected.actions
    # Rounding can tip a draw the other way, after which that game's two trees differ.
    if same.sum() < 0.9 * GAMES:
        wrong = f"{(~same).sum()} of {GAMES} games"
        raise AssertionError(f"their search disagrees with the CPU's in {wrong}")


def _run_linear(weights: torch.Tensor, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    out = (obs.flatten(1)[:, :, None] * weights).sum(1)
    return out[:, :-1], out[:, -1].tanh()


def check_general(device: torch.device) -> None:
    """Raises unless the search for any world agrees with the CPU's."""
    rng = torch.Generator().manual_seed(0)
    world, weights = TicTacToe.initial(GAMES), _draw_weights(rng, 36, 10)
    for _ in range(3):
        world = world.step(torch.multinomial(world.valid.float(), 1, generator=rng)[:, 0])[0]

    def run_on_cpu(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits, values = _run_linear(weights, torch.from_numpy(obs))
        return logits.contiguous().numpy(), values.numpy()

    expected = compiled.search_stepwise([run_on_cpu], _make_request(world, 1), threaded=False)
    there = dataclasses.replace(world, _positions=world._positions.to(device))
    request = _make_request(there._board.as_tensors(there), 1)
    call = functools.partial(_run_linear, weights.to(device))
    with torch.cuda.device_of(request.seeds):
        repeat = functools.partial(graphs.repeat, allocates=True)
        _compare(general.search(request, general.Leaves, call, repeat), expected)


def _draw_network(rng: torch.Generator, cells: int) -> Weights:
    def draw_layer(outputs: int, inputs: int) -> tuple[torch.Tensor, torch.Tensor]:
        values = _draw_weights(rng, outputs, inputs + 1)
        return values[:, :-1], values[:, -1]

    body = draw_layer(_WIDTH, 2 * cells), [draw_layer(_WIDTH, _WIDTH)], [torch.tensor(0.5)]
    return Weights(*body, draw_layer(cells, _WIDTH), draw_layer(1, _WIDTH), RESIDUAL_RELU_FIRST)


def check_hex(device: torch.device, size: int) -> None:
    """Raises unless Hex's search agrees with the CPU's, with the kernels for this size of board."""
    rng, world = torch.Generator().manual_seed(0), Hex.initial(GAMES, size)
    networks = [_draw_network(rng, size**2) for _ in range(2)]
    for _ in range(size):
        actions = torch.multinomial(world.valid.float(), 1, generator=rng)[:, 0]
        groups, seats, *_ = world._play(actions, False)[1]
        world = Hex(groups, seats, size)
    rack = Rack([Stack.from_weights(networks, torch.device("cpu"))])
    expected = compiled.search_fused(rack, _make_request(world, 2))
    there = Hex(world._groups.to(device), world.seats.to(device), size)
    _compare(hex.FusedSearch(networks, device)(_make_request(there, 2)), expected)
