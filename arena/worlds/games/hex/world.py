"""Batched Hex."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from .... import _drawing
from ...._errors import ArenaError, IllegalMoveError, check_int
from ...._kernels import gpu_guard, hardware
from ...moves.names import name_cells, refuse_action, validate_names
from ...protocol import NamedMoves, TensorWorld, Transition, convert_actions, draw_actions
from . import cpu

MIN_SIZE, MAX_SIZE = 2, 19
# Raise this when the outcome of any game could change, so that old results are not mixed in.
VERSION = 1


@dataclass(eq=False, repr=False)
class Hex(TensorWorld, NamedMoves):
    """A batch of games of Hex with no swap rule. Start from `Hex.initial` or `Hex.from_moves`.

    Black is seat 0 and joins top to bottom; white joins left to right. White sees the board
    transposed, so the mover always joins top to bottom, and plane 0 of `obs` is always the mover's
    stones. An action is `row * boardsize + column` on the board as the mover sees it. A name is
    the same for both colours: `c2` is the third column and the second row.

    Attributes:
        seats: (n_envs,) int64: who is to move, 0 for black and 1 for white.
        boardsize: The side of the board.

    Example:
        ```python
        from arena.worlds import Hex

        world = Hex.from_moves("c3 b4", 5)
        world, transition = world.step(world.parse_moves(["d2"]))
        print(world, transition.terminal)
        ```
    """

    _groups: torch.Tensor  # (n_envs, cells) int16, labelled as `cpu` describes
    seats: torch.Tensor
    boardsize: int

    @classmethod
    def initial(cls, n_envs: int, boardsize: int, device: str | torch.device = "cpu") -> Self:
        """Starts new games.

        Args:
            n_envs: The number of games.
            boardsize: The side of the board, from 2 to 19.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

        Returns:
            A world of `n_envs` empty boards, with black to move.
        """
        n_envs = check_int("n_envs", n_envs, minimum=0)
        size = check_int("boardsize", boardsize, minimum=MIN_SIZE, maximum=MAX_SIZE)
        device = hardware.resolve(device)
        groups = torch.zeros((n_envs, size * size), dtype=torch.int16, device=device)
        return cls(groups, torch.zeros(n_envs, dtype=torch.int64, device=device), size)

    @classmethod
    def from_moves(
        cls, moves: str | Iterable[str], boardsize: int, device: str | torch.device = "cpu"
    ) -> Self:
        """Sets up one unfinished game from its moves.

        Args:
            moves: The moves' names, black's first: a list, or text such as `"c3 b4"`.
            boardsize: As for `initial`.
            device: As for `initial`.

        Returns:
            A world of one game, after those moves.

        Raises:
            IllegalMoveError: If a move is not an empty cell.
            ArenaError: If a move ends the game.
        """
        world = cls.initial(1, boardsize, device)
        for move in moves.split() if isinstance(moves, str) else moves:
            world, transition = world.step(world.parse_moves([move]))
            if transition.terminal.item():
                raise ArenaError(f"{move} ends the game; leave it out to get a position to play.")
        return world

    @property
    def rules(self) -> str:
        """The ledger's name for the game, with its size and version, such as `hex-7/v1`."""
        return f"hex-{self.boardsize}/v{VERSION}"

    @property
    def n_envs(self) -> int:
        return self.seats.shape[0]

    @property
    def n_actions(self) -> int:
        """The number of actions, which is one for each cell."""
        return self.boardsize**2

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one game's observation: (boardsize, boardsize, 2)."""
        return (self.boardsize, self.boardsize, 2)

    @property
    def board(self) -> torch.Tensor:
        """(n_envs, row, column) int8, not transposed: 1 is black, -1 white and 0 empty."""
        return self._groups.sign().to(torch.int8).view(-1, self.boardsize, self.boardsize)

    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return self._groups.cpu().contiguous().numpy(), self.seats.cpu().contiguous().numpy()

    def _observe(self, n_obs: int, n_valid: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns `obs` and `valid` from the CPU kernel. Give 0 rows for one that is not wanted."""
        obs = np.empty((n_obs, *self.obs_shape), np.float32)
        valid = np.empty((n_valid, self.n_actions), np.bool_)
        cpu.observe(*self._arrays(), cpu.make_geometry(self.boardsize), obs, valid)
        return torch.from_numpy(obs), torch.from_numpy(valid)

    def _face_mover(self) -> torch.Tensor:
        """Returns `board` as the mover sees it, with 1 for the mover's stones."""
        board = self.board
        return torch.where(self.seats[:, None, None] == 0, board, -board.mT)

    @property
    def valid(self) -> torch.Tensor:
        """(n_envs, n_actions) bool: the empty cells, as the mover sees the board."""
        if self.seats.is_cpu:
            return self._observe(0, self.n_envs)[1]
        return (self._face_mover() == 0).flatten(1)

    @property
    def obs(self) -> torch.Tensor:
        """(n_envs, boardsize, boardsize, 2) float32: the mover's stones, then the opponent's."""
        if self.seats.is_cpu:
            return self._observe(self.n_envs, 0)[0]
        facing = self._face_mover()
        return torch.stack([facing > 0, facing < 0], -1).float()

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """Places a stone in each game, and leaves this world as it was.

        Args:
            actions: (n_envs,) integers, in the mover's frame.

        Returns:
            The new world, in which games that ended have started again, and the `Transition`.

        Raises:
            IllegalMoveError: If there is not one action for each game, or a cell is taken or is
                off the board.
        """
        actions = convert_actions(actions, self.n_envs, self.seats.device)
        check = _make_rules_check(self.boardsize)
        on_gpu = gpu_guard.can_use_kernels(actions.device, check, "Hex")
        illegal, (groups, seats, terminal, rewards) = self._play(actions, on_gpu)
        if illegal >= 0:
            action = int(actions[illegal])
            fault = f" is not from 0 to {self.n_actions - 1}"
            if 0 <= action < self.n_actions:
                fault = f" is {self[illegal].move_names([action])[0]}, which is taken"
            refuse_action(illegal, action, fault)
        return type(self)(groups, seats, self.boardsize), Transition(terminal, rewards)

    def _play(self, actions: torch.Tensor, on_gpu: bool) -> tuple[int, list[torch.Tensor]]:
        """Returns the first illegal game or -1, and the new groups, seats, terminal and rewards."""
        n, device = self.n_envs, actions.device if on_gpu else "cpu"
        inputs = [x.to(device).contiguous() for x in (self._groups, self.seats, actions)]
        terminal = torch.empty(n, dtype=torch.bool, device=device)
        rewards = torch.empty((n, 2), dtype=torch.float32, device=device)
        outputs = [torch.empty_like(inputs[0]), torch.empty_like(inputs[1]), terminal, rewards]
        if on_gpu:
            from . import gpu

            return gpu.step(inputs, outputs, self.boardsize), outputs
        arrays = (x.numpy() for x in (*inputs, *outputs))
        illegal = cpu.step(cpu.make_geometry(self.boardsize), *arrays)
        return illegal, [output.to(actions.device) for output in outputs]

    def move_names(self, actions: Any) -> list[str]:
        size, actions = self.boardsize, convert_actions(actions, self.n_envs, self.seats.device)
        for action in actions[(actions < 0) | (actions >= self.n_actions)].tolist():
            check_int("An action", action, minimum=0, maximum=self.n_actions - 1)
        cells = torch.where(self.seats == 1, actions % size * size + actions // size, actions)
        return list(map(name_cells(size).__getitem__, cells.tolist()))

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        size, cells, actions = self.boardsize, name_cells(self.boardsize), []
        for name, seat in zip(validate_names(names, self.n_envs), self.seats.tolist(), strict=True):
            if (cell := re.sub(r"(?<=[a-z])0(?=\d$)", "", name.strip().lower())) not in cells:
                raise IllegalMoveError(f"{name!r} is not a cell from a1 to {cells[-1]}.")
            row, column = divmod(cells.index(cell), size)
            actions.append(column * size + row if seat else row * size + column)
        return torch.tensor(actions, dtype=torch.int64, device=self.seats.device)

    def history(self, *, coordinates: bool = True) -> list[list[str]]:
        """Returns moves that lead to each position. A board does not keep their true order.

        Args:
            coordinates: Ignored, since these names are coordinates. It matches `OpenSpiel.history`.

        Returns:
            A list of names for each game, with black's and white's in turn.
        """
        cells, games = name_cells(self.boardsize), []
        for board in self.board.flatten(1).tolist():
            sides = ([cells[i] for i, held in enumerate(board) if held == s] for s in (1, -1))
            games.append([move for pair in itertools.zip_longest(*sides) for move in pair if move])
        return games

    def __repr__(self) -> str:
        lines = [f"Hex({self.n_envs} games, {self.boardsize}x{self.boardsize}, {self.device})"]
        if self.n_envs == 1:
            lines.append("   " + " ".join(chr(ord("a") + i) for i in range(self.boardsize)))
            for r, row in enumerate(self.board[0].tolist()):
                lines.append(f"{' ' * r}{r + 1:>2} " + " ".join(".XO"[stone] for stone in row))
            lines.append("White (O) to move" if self.seats.item() else "Black (X) to move")
        return "\n".join(lines)

    def _repr_html_(self) -> str | None:
        return _drawing.draw_gallery(self, numbered=False)


@functools.cache
def _make_rules_check(size: int) -> gpu_guard.Check:
    """Returns a check that the GPU plays as the CPU does. It is cached, so that it runs once."""

    def check(device: torch.device) -> None:
        world, rng = Hex.initial(16, size, device), torch.Generator().manual_seed(0)
        for _ in range(size**2 + 1):
            actions = draw_actions(world, rng)
            (illegal, ours), (_, expected) = world._play(actions, True), world._play(actions, False)
            if illegal >= 0 or not all(map(torch.equal, ours, expected)):
                raise AssertionError("their rules of Hex disagree with the CPU's")
            world = Hex(expected[0], expected[1], size)

    return check
