"""Othello on the kit, and as tensors. Both take their rules from `othello_rules`.

A state is seat 0's discs, seat 1's, the cells of the board, and its size. Actions, observations and
move names are OpenSpiel's, with one more plane for the seat. The last action passes, and is legal
only when no other is.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from ..._drawing.othello_rules import count_discs, find_moves, play_move, set_up_discs
from ..._errors import ArenaError
from ..kit import CompiledWorld
from ..kit.calls import STATE
from ..moves.names import name_cells
from ..protocol import TensorWorld, Transition, World
from .built_in import BuiltInGame, make_transition

_CELLS, _SIZE = 2, 3


def _start(size: int) -> np.ndarray:
    if size not in (4, 6, 8):
        raise ArenaError(f"Othello's boardsize is 4, 6 or 8, not {size}.")
    cells = sum(1 << 8 * row + column for row in range(size) for column in range(size))
    return np.array([*set_up_discs(size), cells, size], np.uint64).view(np.int64)


def _mark_legal(state: Any, seat: int, mask: Any) -> None:
    size = int((len(mask) - 1) ** 0.5)
    moves = find_moves(state[seat], state[1 - seat], state[_CELLS])
    for row in range(size):
        for column in range(size):
            mask[row * size + column] = moves >> 8 * row + column & 1
    mask[size * size] = moves == 0


def _play(state: Any, seat: int, action: int) -> int:
    state[seat], state[1 - seat] = play_move(state[seat], state[1 - seat], action, state[_SIZE])
    return 1 - seat


def _find_result(state: Any, seat: int, action: int) -> int | None:
    mine, theirs, cells = state[seat], state[1 - seat], state[_CELLS]
    if find_moves(theirs, mine, cells) or find_moves(mine, theirs, cells):
        return None
    return np.sign(count_discs(mine) - count_discs(theirs))


def _observe(state: Any, seat: int, obs: Any) -> None:
    for plane, discs in enumerate((~(state[0] | state[1]), state[seat], state[1 - seat])):
        for row in range(obs.shape[1]):
            bits = np.int32(discs >> 8 * row & 255)
            for column in range(obs.shape[2]):
                obs[plane, row, column] = bits & 1 << column != 0
    obs[3] = seat


@dataclass
class _TensorOthello(TensorWorld):
    """The same game as tensor operations, for a GPU's search. Moves are taken to be legal."""

    mine: torch.Tensor
    theirs: torch.Tensor
    moves: torch.Tensor  # the mover's, as bits
    seats: torch.Tensor
    size: int

    def _unpack_bits(self, bits: torch.Tensor) -> torch.Tensor:
        places = torch.arange(64, device=self.device).view(8, 8)[: self.size, : self.size]
        return bits[..., None, None] >> places & 1 != 0

    @property
    def valid(self) -> torch.Tensor:
        return torch.cat([self._unpack_bits(self.moves).flatten(1), self.moves[:, None] == 0], 1)

    @property
    def obs(self) -> torch.Tensor:
        planes = [~(self.mine | self.theirs), self.mine, self.theirs, -self.seats]
        return self._unpack_bits(torch.stack(planes, 1)).float()

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        start = _start(self.size).tolist()
        mine, theirs = play_move(self.mine, self.theirs, actions, self.size)
        sides = torch.stack([theirs, mine])  # the next mover first
        moves, counts = find_moves(sides, sides.flip(0), start[_CELLS]), count_discs(sides)
        over = (moves == 0).all(0)
        world = replace(
            self,
            mine=sides[0].masked_fill(over, start[0]),
            theirs=sides[1].masked_fill(over, start[1]),
            moves=moves[0].masked_fill(over, find_moves(*start[:3])),
            seats=(1 - self.seats) * ~over,
        )
        return world, make_transition(over, over * (counts[1] - counts[0]).sign(), self.seats)


def _convert_to_tensors(world: CompiledWorld) -> World:
    state, seats = world._positions[:, STATE:], world.seats
    mine, theirs = state.gather(1, torch.stack([seats, 1 - seats], 1)).unbind(1)
    moves = find_moves(mine, theirs, state[:, _CELLS])
    return _TensorOthello(mine, theirs, moves, seats, world.obs_shape[1])


Othello = BuiltInGame(
    "othello",
    _start,
    _mark_legal,
    _play,
    _find_result,
    _observe,
    n_actions=lambda size: size**2 + 1,
    obs_shape=lambda size: (4, size, size),
    move_names=lambda size: [*name_cells(size), "pass"],
    boardsize=8,
    longest=lambda size: 2 * size**2,
    ledger_name=lambda size: (
        "openspiel/othello()/max-128/v1" if size == 8 else f"othello-{size}/v1"
    ),
    as_tensors=_convert_to_tensors,
)
"""Othello, as a `CompiledGame`, on 8x8, 6x6 or 4x4. A move is a cell such as `d3`, or `pass`."""
