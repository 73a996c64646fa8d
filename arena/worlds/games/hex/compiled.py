"""Hex on the game kit, for the search with any network. A state is a board of `cpu`'s."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from ...._kernels.compiling import at
from ...kit import CompiledGame, CompiledWorld
from ...kit.calls import SEAT
from .cpu import flip, geometry, mark_free, mark_stones, place
from .world import Hex


class _TrustedGame(CompiledGame):
    _trusted = True  # these rules run only when compiled


@functools.cache
def _make_game(size: int) -> CompiledGame:
    table, cells = geometry(size), size**2

    def legal(state: Any, seat: int, mask: Any) -> None:
        mark_free(at(state, 0), cells, at(table, 0), seat, at(mask, 0))

    def play(state: Any, seat: int, action: int) -> int:
        board, rows = at(state, 0), at(table, 0)
        state[cells] = place(board, board, cells, rows, flip(rows, action, seat), seat)
        return 1 - seat

    def result(state: Any, seat: int, action: int) -> int | None:
        return 1 if state[cells] else None

    def observe(state: Any, seat: int, obs: Any) -> None:
        mark_stones(at(state, 0), cells, at(table, 0), seat, at(obs, 0))

    def start() -> np.ndarray:
        return np.zeros(cells + 1, np.int16)  # the last says whether the game is won

    rules = start, legal, play, result, observe
    return _TrustedGame("hex", *rules, n_actions=cells, obs_shape=(size, size, 2))


def compiled(world: Hex) -> CompiledWorld:
    """Returns the same positions on the kit, with no history."""
    board, (groups, seats) = _make_game(world.boardsize)._load_board(None), world._arrays()
    positions = np.zeros((world.n_envs, board.rules.words), np.int64)
    positions[:, SEAT], board.rules.states(positions)[:, :-1] = seats, groups
    return CompiledWorld(torch.from_numpy(positions).to(world.device), torch.empty(0), board)
