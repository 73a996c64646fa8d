"""Connect Four, tic-tac-toe and Gomoku, which are won by a line of stones.

A state is the board: 0 for empty, and otherwise 1 + the stone's seat. Actions, observations and
move names are OpenSpiel's, with one more plane or entry for the seat, so that runs and games carry
over between the two.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from ..._errors import checked_int
from ..kit import CompiledWorld
from ..kit.calls import STATE
from ..protocol import TensorWorld, Transition, World
from .built_in import BuiltInGame, cell_names

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def _run(board: Any, row: int, column: int, down: int, right: int) -> int:
    """Counts the stones like this one that follow it in one direction."""
    stone, count = board[row, column], 0
    r, c = row + down, column + right
    while 0 <= r < board.shape[0] and 0 <= c < board.shape[1] and board[r, c] == stone:
        r, c, count = r + down, c + right, count + 1
    return count


def _score(board: Any, row: int, column: int, length: int) -> int | None:
    """Returns the result for the seat that has just placed a stone here."""
    for down, right in _DIRECTIONS:
        both = _run(board, row, column, down, right) + _run(board, row, column, -down, -right)
        if both + 1 >= length:
            return 1
    for cell in board[::-1].flat:
        if cell == 0:
            return None
    return 0


def _planes(board: Any, obs: Any, first: int, second: int, third: int) -> None:
    """Marks the cells that hold each of three values, a plane for each."""
    for r in range(board.shape[0]):
        for c in range(board.shape[1]):
            obs[0, r, c] = board[r, c] == first
            obs[1, r, c] = board[r, c] == second
            obs[2, r, c] = board[r, c] == third


def _empty_cells(board: Any, seat: int, mask: Any) -> None:
    for r in range(board.shape[0]):
        for c in range(board.shape[1]):
            mask[r * board.shape[1] + c] = board[r, c] == 0


def _place(board: Any, seat: int, action: int) -> int:
    board[action // board.shape[1], action % board.shape[1]] = 1 + seat
    return 1 - seat


# Connect Four. Row 0 is the bottom.


def _open_columns(board: Any, seat: int, mask: Any) -> None:
    for column in range(7):
        mask[column] = board[5, column] == 0


def _height(board: Any, column: int) -> int:
    height = 0
    for row in range(6):
        height += board[row, column] != 0
    return height


def _drop(board: Any, seat: int, action: int) -> int:
    board[_height(board, action), action] = 1 + seat
    return 1 - seat


def _four(board: Any, seat: int, action: int) -> int | None:
    return _score(board, _height(board, action) - 1, action, 4)


def _observe_connect_four(board: Any, seat: int, obs: Any) -> None:
    _planes(board, obs, 1, 2, 0)
    obs[3] = seat


# Tic-tac-toe.


def _three(board: Any, seat: int, action: int) -> int | None:
    return _score(board, action // 3, action % 3, 3)


def _observe_tic_tac_toe(board: Any, seat: int, obs: Any) -> None:
    _planes(board, obs, 0, 2, 1)
    obs[3] = seat


# Gomoku. Six or more in a row win too.


def _gomoku_start(size: int) -> np.ndarray:
    size = checked_int("boardsize", size, minimum=5, maximum=20)
    return np.zeros((size, size), np.int8)


def _five(board: Any, seat: int, action: int) -> int | None:
    return _score(board, action // len(board), action % len(board), 5)


def _observe_gomoku(board: Any, seat: int, obs: Any) -> None:
    size = len(board)
    for r in range(size):
        for c in range(size):
            obs[r * size + c] = board[r, c] == 1
            obs[(size + r) * size + c] = board[r, c] == 2
            obs[(2 * size + r) * size + c] = 1 - seat
    obs[3 * size * size] = seat


@functools.cache
def _lines(rows: int, columns: int, length: int, device: torch.device) -> torch.Tensor:
    """Returns (cells, lines, length): the lines through each cell, repeated to fill its row."""
    lines = [
        [(r + i * down) * columns + c + i * right for i in range(length)]
        for r in range(rows)
        for c in range(columns)
        for down, right in _DIRECTIONS
        if r + (length - 1) * down < rows and 0 <= c + (length - 1) * right < columns
    ]
    through = [[line for line in lines if cell in line] for cell in range(rows * columns)]
    most = max(map(len, through))
    return torch.tensor([(some * most)[:most] for some in through], device=device)


@dataclass
class _Tensors(TensorWorld):
    """The same games as tensor operations, for a GPU's search. Moves are taken to be legal."""

    board: torch.Tensor  # (n_envs, rows, columns) int8
    seats: torch.Tensor
    length: int
    falls: bool  # whether an action is a column, down which the stone falls
    see: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

    @property
    def valid(self) -> torch.Tensor:
        return (self.board[:, -1] if self.falls else self.board.flatten(1)) == 0

    @property
    def obs(self) -> torch.Tensor:
        return self.see(self.board, self.seats[:, None, None].expand_as(self.board) == 1).float()

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        (_, rows, columns), cells = self.board.shape, actions
        if self.falls:
            cells = (self.board != 0).sum(1).gather(1, actions[:, None])[:, 0] * columns + actions
        stones = (1 + self.seats[:, None]).to(torch.int8)
        board = self.board.flatten(1).scatter(1, cells[:, None], stones)
        lines = _lines(rows, columns, self.length, self.device)[cells]
        won = (board.gather(1, lines.flatten(1)) == stones).view(lines.shape).all(2).any(1)
        over = won | (board != 0).all(1)
        first = (won * (1 - 2 * self.seats)).float()
        board, seats = (board * ~over[:, None]).view_as(self.board), (1 - self.seats) * ~over
        return replace(self, board=board, seats=seats), Transition(
            over, torch.stack([first, -first], 1)
        )


def _tensors(length: int, falls: bool, see: Any, world: CompiledWorld) -> World:
    start = world._board.rules.plain.start
    cells = world._positions[:, STATE:].contiguous().view(torch.int8)[:, : start.size]
    return _Tensors(cells.reshape(-1, *start.shape), world.seats, length, falls, see)


def _see_connect_four(board: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.stack([board == 1, board == 2, board == 0, second], 1)


def _see_tic_tac_toe(board: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.stack([board == 0, board == 2, board == 1, second], 1)


def _see_gomoku(board: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    planes = torch.stack([board == 1, board == 2, ~second], 1)
    return torch.cat([planes.flatten(1), second[:, 0, :1]], 1)


ConnectFour = BuiltInGame(
    "connect_four",
    lambda: np.zeros((6, 7), np.int8),
    _open_columns,
    _drop,
    _four,
    _observe_connect_four,
    n_actions=7,
    obs_shape=(4, 6, 7),
    move_names="abcdefg",
    longest=lambda _: 42,
    ledger_name=lambda _: "openspiel/connect_four()/max-42/v1",
    as_tensors=functools.partial(_tensors, 4, True, _see_connect_four),
)
"""Connect Four, as a `CompiledGame`. A move is a column, `a` to `g`."""

TicTacToe = BuiltInGame(
    "tic_tac_toe",
    lambda: np.zeros((3, 3), np.int8),
    _empty_cells,
    _place,
    _three,
    _observe_tic_tac_toe,
    n_actions=9,
    obs_shape=(4, 3, 3),
    move_names=cell_names(3),
    longest=lambda _: 9,
    ledger_name=lambda _: "openspiel/tic_tac_toe()/max-9/v1",
    as_tensors=functools.partial(_tensors, 3, False, _see_tic_tac_toe),
)
"""Tic-tac-toe, as a `CompiledGame`. A move is a column and a row, such as `b2`."""

Gomoku = BuiltInGame(
    "gomoku",
    _gomoku_start,
    _empty_cells,
    _place,
    _five,
    _observe_gomoku,
    n_actions=lambda size: size**2,
    obs_shape=lambda size: (3 * size**2 + 1,),
    move_names=lambda size: [f"{row}_{column}" for row in range(size) for column in range(size)],
    boardsize=15,
    longest=lambda size: size**2,
    ledger_name=lambda size: (
        f"openspiel/gomoku({'' if size == 15 else f'size={size}'})/max-{size**2}/v1"
    ),
    as_tensors=functools.partial(_tensors, 5, False, _see_gomoku),
)
"""Gomoku, as a `CompiledGame`, on 15x15 by default. A move is a row and a column, such as `7_7`."""
