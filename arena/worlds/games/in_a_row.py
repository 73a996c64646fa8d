"""Connect Four, tic-tac-toe and Gomoku, which are won by a line of stones.

A state is the board: 0 for empty, and otherwise 1 + the stone's seat. Actions, observations and
move names are OpenSpiel's, with one more plane or entry for the seat, so that runs and games carry
over between the two. PettingZoo's two games are variants, with its actions and observations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from ..._errors import check_int
from ..kit import CompiledWorld
from ..kit.calls import STATE
from ..moves.names import name_cells
from ..protocol import TensorWorld, Transition, World
from .built_in import BuiltInGame, make_transition

_DIRECTIONS = ((0, 1), (1, 0), (1, 1), (1, -1))


def _count_run(board: Any, row: int, column: int, down: int, right: int) -> int:
    """Counts the stones like this one that follow it in one direction."""
    stone, count = board[row, column], 0
    r, c = row + down, column + right
    while 0 <= r < board.shape[0] and 0 <= c < board.shape[1] and board[r, c] == stone:
        r, c, count = r + down, c + right, count + 1
    return count


def _count_height(board: Any, column: int) -> int:
    height = 0
    for row in range(len(board)):
        height += board[row, column] != 0
    return height


def _has_line(board: Any, stone: int, length: int) -> bool:
    """Tells, with no branch to mispredict, whether a board of under 64 cells has such a line."""
    rows, columns = board.shape
    cells, held, starts, ends = board.reshape(-1), 0, 0, 0
    for cell in range(rows * columns):
        held |= int(cells[cell] == stone) << cell
    for row in range(rows):  # the cells from which a line fits to the right, and to the left
        starts |= (1 << columns - length + 1) - 1 << row * columns
        ends = starts << length - 1
    across, down, rising, falling = held & starts, held, held & starts, held & ends
    for i in range(1, length):
        across, down = across & held >> i, down & held >> i * columns
        rising &= held >> i * (columns + 1)
        falling &= held >> i * (columns - 1)
    return across | down | rising | falling != 0


def _observe_gomoku(board: Any, seat: int, obs: Any) -> None:
    size = len(board)
    for r in range(size):
        for c in range(size):
            obs[r * size + c] = board[r, c] == 1
            obs[(size + r) * size + c] = board[r, c] == 2
            obs[(2 * size + r) * size + c] = 1 - seat
    obs[3 * size * size] = seat


def _start_gomoku(size: int) -> np.ndarray:
    size = check_int("boardsize", size, minimum=5, maximum=20)
    return np.zeros((size, size), np.int8)


@functools.cache
def _list_lines(rows: int, columns: int, length: int, device: torch.device) -> torch.Tensor:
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
class _TensorRows(TensorWorld):
    """The same games as tensor operations, for a GPU's search. Moves are taken to be legal."""

    board: torch.Tensor  # (n_envs, rows, columns) int8
    seats: torch.Tensor
    length: int
    falls: bool
    planes: tuple[int, int, int] | None

    @property
    def valid(self) -> torch.Tensor:
        return (self.board[:, -1] if self.falls else self.board.flatten(1)) == 0

    @property
    def obs(self) -> torch.Tensor:
        second = self.seats[:, None, None].expand_as(self.board) == 1
        if self.planes:
            return torch.stack([*(self.board == held for held in self.planes), second], 1).float()
        planes = torch.stack([self.board == 1, self.board == 2, ~second], 1)
        return torch.cat([planes.flatten(1), second[:, 0, :1]], 1).float()

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        (_, rows, columns), cells = self.board.shape, actions
        if self.falls:
            cells = (self.board != 0).sum(1).gather(1, actions[:, None])[:, 0] * columns + actions
        stones = (1 + self.seats[:, None]).to(torch.int8)
        board = self.board.flatten(1).scatter(1, cells[:, None], stones)
        lines = _list_lines(rows, columns, self.length, self.device)[cells]
        won = (board.gather(1, lines.flatten(1)) == stones).view(lines.shape).all(2).any(1)
        over = won | (board != 0).all(1)
        board, seats = (board * ~over[:, None]).view_as(self.board), (1 - self.seats) * ~over
        return replace(self, board=board, seats=seats), make_transition(over, won, self.seats)


class _TensorSides(_TensorRows):
    """As `_TensorRows`, with PettingZoo's observations."""

    @property
    def obs(self) -> torch.Tensor:
        board, seats = self.board.flip(1) if self.falls else self.board, self.seats[:, None, None]
        return torch.stack([board == 1 + seats, board == 2 - seats], 3).float()


def _make_game(
    name: str,
    start: Callable[..., np.ndarray],
    length: int,
    *,
    falls: bool = False,
    planes: tuple[int, int, int] | None = None,
    by_side: bool = False,
    **options: Any,
) -> BuiltInGame:
    """Returns the game that is won by `length` or more in a row.

    If a stone `falls`, an action is a column, and row 0 is the bottom. `planes` is what the cells
    hold that each plane of `obs` marks, or None for Gomoku's flat observation. With `by_side`, it
    is instead (rows from the top, columns, 2): the mover's stones, and then the other's.
    """

    def legal(board: Any, seat: int, mask: Any) -> None:
        lowest = len(board) - 1 if falls else 0
        for r in range(lowest, len(board)):
            for c in range(board.shape[1]):
                mask[(r - lowest) * board.shape[1] + c] = board[r, c] == 0

    def play(board: Any, seat: int, action: int) -> int:
        row = _count_height(board, action) if falls else action // board.shape[1]
        board[row, action % board.shape[1]] = 1 + seat
        return 1 - seat

    def result(board: Any, seat: int, action: int) -> int | None:
        row, column = action // board.shape[1], action % board.shape[1]
        for down, right in _DIRECTIONS:
            ahead = _count_run(board, row, column, down, right)
            if ahead + 1 + _count_run(board, row, column, -down, -right) >= length:
                return 1
        for cell in board[::-1].flat:
            if cell == 0:
                return None
        return 0

    def result_when_small(board: Any, seat: int, action: int) -> int | None:
        if _has_line(board, 1 + seat, length):
            return 1
        empty = 0
        for r in range(len(board) - 1 if falls else 0, len(board)):
            for c in range(board.shape[1]):
                empty += board[r, c] == 0
        return None if empty else 0

    def observe(board: Any, seat: int, obs: Any) -> None:
        for r in range(board.shape[0]):
            for c in range(board.shape[1]):
                obs[places >> 2 * (board[r, c] & 3) & 3, r, c] = 1
        obs[3] = seat

    def observe_by_side(board: Any, seat: int, obs: Any) -> None:
        for r in range(board.shape[0]):
            for c in range(board.shape[1]):
                cell = board[len(board) - 1 - r if falls else r, c]
                obs[r, c, (cell + seat + 1) & 1] = cell != 0

    def convert_to_tensors(world: CompiledWorld) -> World:
        empty = world._board.rules.plain.start
        cells = world._positions[:, STATE:].contiguous().view(torch.int8)[:, : empty.size]
        kind = _TensorSides if by_side else _TensorRows
        return kind(cells.reshape(-1, *empty.shape), world.seats, length, falls, planes)

    # Two bits for each thing that a cell may hold give its plane, so a cell takes one write.
    places = sum(plane << 2 * held for plane, held in enumerate(planes or ()))
    rules: Any = start, legal, play, result, _observe_gomoku
    if planes or by_side:
        rules = start, legal, play, result_when_small, observe_by_side if by_side else observe
    return BuiltInGame(name, *rules, as_tensors=convert_to_tensors, **options)


ConnectFour = _make_game(
    "connect_four",
    lambda: np.zeros((6, 7), np.int8),
    length=4,
    falls=True,
    planes=(1, 2, 0),
    n_actions=7,
    obs_shape=(4, 6, 7),
    move_names="abcdefg",
    longest=lambda _: 42,
    ledger_name=lambda _: "openspiel/connect_four()/max-42/v1",
)
"""Connect Four, as a `CompiledGame`. A move is a column, `a` to `g`."""

TicTacToe = _make_game(
    "tic_tac_toe",
    lambda: np.zeros((3, 3), np.int8),
    length=3,
    planes=(0, 2, 1),
    n_actions=9,
    obs_shape=(4, 3, 3),
    move_names=name_cells(3),
    longest=lambda _: 9,
    ledger_name=lambda _: "openspiel/tic_tac_toe()/max-9/v1",
)
"""Tic-tac-toe, as a `CompiledGame`. A move is a column and a row, such as `b2`."""

_make_game(
    "pettingzoo:connect_four_v3",
    lambda: np.zeros((6, 7), np.int8),
    length=4,
    falls=True,
    by_side=True,
    n_actions=7,
    obs_shape=(6, 7, 2),
    move_names="abcdefg",
    longest=lambda _: 42,
    ledger_name=lambda _: "pettingzoo/connect_four_v3",
)

_make_game(
    "pettingzoo:tictactoe_v3",
    lambda: np.zeros((3, 3), np.int8),
    length=3,
    by_side=True,
    n_actions=9,
    obs_shape=(3, 3, 2),
    move_names=sorted(name_cells(3)),  # PettingZoo draws its actions down the columns
    longest=lambda _: 9,
    ledger_name=lambda _: "pettingzoo/tictactoe_v3",
)

Gomoku = _make_game(
    "gomoku",
    _start_gomoku,
    length=5,
    n_actions=lambda size: size**2,
    obs_shape=lambda size: (3 * size**2 + 1,),
    move_names=lambda size: [f"{row}_{column}" for row in range(size) for column in range(size)],
    boardsize=15,
    longest=lambda size: size**2,
    ledger_name=lambda size: (
        f"openspiel/gomoku({'' if size == 15 else f'size={size}'})/max-{size**2}/v1"
    ),
)
"""Gomoku, as a `CompiledGame`, on 15x15 by default. A move is a row and a column, such as `7_7`."""
