"""Hex on the game kit, which is how the CPU's search plays it.

A state is a board of `cpu`'s, padded to whole chunks; then the stones as white sees them, with its
own positive; and then whether the game is won. So each seat reads its view in order, in vectors.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from ...._kernels.compiling import at
from ...kit import CompiledGame, CompiledWorld
from ...kit.calls import SEAT
from .cpu import CHUNK, TRANSPOSE, flip, make_geometry, mark_free, mark_stones, place
from .world import Hex


class _TrustedGame(CompiledGame):
    _trusted = True  # these rules run only when compiled


@functools.cache
def _make_game(size: int) -> CompiledGame:
    table, cells = make_geometry(size), size**2
    span = -(-cells // CHUNK) * CHUNK

    def legal(state: Any, seat: int, mask: Any) -> None:
        mark_free(at(state, seat * span), cells, at(table, 0), 0, at(mask, 0))

    def play(state: Any, seat: int, action: int) -> int:
        board, rows = at(state, 0), at(table, 0)
        cell = flip(rows, action, seat)
        board[span + cells] = place(board, board, span, rows, cell, seat)
        board[span + flip(rows, cell, 1)] = 2 * seat - 1
        return 1 - seat

    def result(state: Any, seat: int, action: int) -> int | None:
        return 1 if state[span + cells] else None

    def observe(state: Any, seat: int, obs: Any) -> None:
        mark_stones(at(state, seat * span), cells, at(table, 0), 0, at(obs, 0))

    def start() -> np.ndarray:
        return np.zeros(span + cells + 1, np.int16)

    rules = start, legal, play, result, observe
    return _TrustedGame("hex", *rules, n_actions=cells, obs_shape=(size, size, 2))


def convert_to_kit(world: Hex) -> CompiledWorld:
    """Returns the same positions on the kit, with no history."""
    board, (groups, seats) = _make_game(world.boardsize)._load_board(None), world._arrays()
    positions = np.zeros((world.n_envs, board.rules.words), np.int64)
    states, cells = board.rules.states(positions), world.n_actions
    positions[:, SEAT], states[:, :cells] = seats, groups
    states[:, -1 - cells : -1] = -groups[:, make_geometry(world.boardsize)[:, TRANSPOSE]]
    return CompiledWorld(torch.from_numpy(positions).to(world.device), torch.empty(0), board)
