"""Othello, on bitboards.

A state is seat 0's discs, seat 1's, the cells of the board, and its size. Bit 8·row + column stands
for a cell, on any size of board. Actions, observations and move names are OpenSpiel's, with one
more plane for the seat. The last action passes, and is legal only when no other is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from ..._errors import ArenaError
from ..kit import CompiledWorld
from ..kit.calls import STATE
from ..protocol import TensorWorld, Transition, World
from .built_in import BuiltInGame, cell_names

_CELLS, _SIZE = 2, 3
# For each line, the bits in a step along it, and the cells that can lie between two others on it.
# None is in the top bit, so a run can be shifted right with no copies of the sign.
_LINES = (
    (1, 0x7E7E7E7E7E7E7E7E),
    (8, 0x00FFFFFFFFFFFF00),
    (7, 0x007E7E7E7E7E7E00),
    (9, 0x007E7E7E7E7E7E00),
)

# These four take whole numbers in the kernels, and tensors on a GPU.


def _runs(start: Any, theirs: Any, step: int, between: int) -> tuple[Any, Any]:
    """Returns the unbroken runs of their discs that lead from `start`, up a line and down it."""
    inner = theirs & between
    up, down = inner & (start << step), inner & (start >> step) & 0x7FFFFFFFFFFFFFFF >> step - 1
    for _ in range(5):
        up, down = up | inner & (up << step), down | inner & (down >> step)
    return up, down


def _moves(mine: Any, theirs: Any, cells: Any) -> Any:
    found = mine & 0
    for step, between in _LINES:
        up, down = _runs(mine, theirs, step, between)
        found = found | up << step | down >> step
    return found & cells & ~(mine | theirs)


def _flips(disc: Any, mine: Any, theirs: Any) -> Any:
    found = mine & 0
    for step, between in _LINES:
        up, down = _runs(disc, theirs, step, between)
        found = found | up * (up << step & mine != 0) | down * (down >> step & mine != 0)
    return found


def _count(discs: Any) -> Any:
    by_row = discs & 0
    for column in range(8):
        by_row = by_row + (discs >> column & 0x0101010101010101)
    return by_row % 255  # the sum of its bytes


def _start(size: int) -> np.ndarray:
    if size not in (4, 6, 8):
        raise ArenaError(f"Othello's boardsize is 4, 6 or 8, not {size}.")
    corner = 9 * (size // 2 - 1)  # of the middle four cells
    cells = sum(1 << 8 * row + column for row in range(size) for column in range(size))
    return np.array([0x102 << corner, 0x201 << corner, cells, size], np.uint64).view(np.int64)


def _legal(state: Any, seat: int, mask: Any) -> None:
    size, moves = int((len(mask) - 1) ** 0.5), _moves(state[seat], state[1 - seat], state[_CELLS])
    for row in range(size):
        for column in range(size):
            mask[row * size + column] = moves >> 8 * row + column & 1
    mask[size * size] = moves == 0


def _play(state: Any, seat: int, action: int) -> int:
    row, column = divmod(action, state[_SIZE])
    if row < state[_SIZE]:
        disc = np.int64(1) << 8 * row + column
        flips = _flips(disc, state[seat], state[1 - seat])
        state[seat] |= disc | flips
        state[1 - seat] &= ~flips
    return 1 - seat


def _result(state: Any, seat: int, action: int) -> int | None:
    mine, theirs, cells = state[seat], state[1 - seat], state[_CELLS]
    if _moves(theirs, mine, cells) or _moves(mine, theirs, cells):
        return None
    return np.sign(_count(mine) - _count(theirs))


def _observe(state: Any, seat: int, obs: Any) -> None:
    for plane, discs in enumerate((~(state[0] | state[1]), state[seat], state[1 - seat])):
        for row in range(obs.shape[1]):
            bits = np.int32(discs >> 8 * row & 255)
            for column in range(obs.shape[2]):
                obs[plane, row, column] = bits & 1 << column != 0
    obs[3] = seat


@dataclass
class _Tensors(TensorWorld):
    """The same game as tensor operations, for a GPU's search. Moves are taken to be legal."""

    mine: torch.Tensor
    theirs: torch.Tensor
    moves: torch.Tensor  # the mover's, as bits
    seats: torch.Tensor
    size: int

    def _grid(self, bits: torch.Tensor) -> torch.Tensor:
        places = torch.arange(64, device=self.device).view(8, 8)[: self.size, : self.size]
        return bits[..., None, None] >> places & 1 != 0

    @property
    def valid(self) -> torch.Tensor:
        return torch.cat([self._grid(self.moves).flatten(1), self.moves[:, None] == 0], 1)

    @property
    def obs(self) -> torch.Tensor:
        planes = [~(self.mine | self.theirs), self.mine, self.theirs, -self.seats]
        return self._grid(torch.stack(planes, 1)).float()

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        start, rows = _start(self.size).tolist(), actions // self.size
        disc = (rows < self.size).long() << (8 * rows + actions % self.size).clamp(max=63)
        flips = _flips(disc, self.mine, self.theirs)
        sides = torch.stack(
            [self.theirs & ~flips, self.mine | disc | flips]
        )  # the next mover first
        moves, counts = _moves(sides, sides.flip(0), start[_CELLS]), _count(sides)
        over = (moves == 0).all(0)
        first = (over * (counts[1] - counts[0]).sign() * (1 - 2 * self.seats)).float()
        world = replace(
            self,
            mine=sides[0].masked_fill(over, start[0]),
            theirs=sides[1].masked_fill(over, start[1]),
            moves=moves[0].masked_fill(over, _moves(*start[:3])),
            seats=(1 - self.seats) * ~over,
        )
        return world, Transition(over, torch.stack([first, -first], 1))


def _tensors(world: CompiledWorld) -> World:
    state, seats = world._positions[:, STATE:], world.seats
    mine, theirs = state.gather(1, torch.stack([seats, 1 - seats], 1)).unbind(1)
    return _Tensors(mine, theirs, _moves(mine, theirs, state[:, _CELLS]), seats, world.obs_shape[1])


Othello = BuiltInGame(
    "othello",
    _start,
    _legal,
    _play,
    _result,
    _observe,
    n_actions=lambda size: size**2 + 1,
    obs_shape=lambda size: (4, size, size),
    move_names=lambda size: [*cell_names(size), "pass"],
    boardsize=8,
    longest=lambda size: 2 * size**2,
    ledger_name=lambda size: (
        "openspiel/othello()/max-128/v1" if size == 8 else f"othello-{size}/v1"
    ),
    as_tensors=_tensors,
)
"""Othello, as a `CompiledGame`, on 8x8, 6x6 or 4x4. A move is a cell such as `d3`, or `pass`."""
