"""A batch of games whose rules are compiled."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from ... import _drawing
from ..._errors import IllegalMoveError
from ..._kernels.compiling import at, kernel
from ..protocol import TensorWorld, Transition, checked_actions
from .board import Board
from .calls import GOING, LEGAL, MOVES, OBSERVE, PLAY, SEAT, Handle, call, mask_size


@kernel
def _look(rules: Handle, ops: int, positions: Any, copy: Any, masks: Any, obs: Any) -> None:
    """Fills a row of `masks` or of `obs` for each game. The other one has no columns."""
    for env in range(len(positions)):
        mask, seen = at(masks, env * masks.shape[1]), at(obs, env * obs.shape[1])
        call(rules, ops, 0, at(positions, env * rules.words), at(copy, 0), mask, seen)


@kernel
def _step(rules: Handle, start: Any, given: Any, mask: Any, outputs: Any) -> int:
    """Plays a move in each game. Returns the first game whose move is illegal, or -1."""
    (positions, actions), (following, terminal, rewards, cut) = given, outputs
    for env in range(len(positions)):
        before, after = at(positions, env * rules.words), at(following, env * rules.words)
        unused = at(rewards, 0)
        call(rules, LEGAL, 0, before, after, at(mask, 0), unused)
        if not (0 <= actions[env] < rules.n_actions and mask[actions[env]]):
            return env
        status = call(rules, PLAY, actions[env], before, after, at(mask, 0), unused)
        terminal[env] = status < GOING
        cut[env] = terminal[env] and after[MOVES] > before[MOVES]  # a last move is not counted
        if terminal[env]:
            rewards[env, 0], rewards[env, 1] = status, -status
            for i in range(rules.words):
                after[i] = start[i]
    return -1


@dataclass(eq=False, repr=False)
class CompiledWorld(TensorWorld):
    """A batch of games of a `CompiledGame`, as its `initial` returns them. It is a `World`."""

    _positions: torch.Tensor  # (n_envs, words) int64, as `calls` describes
    _moves: torch.Tensor  # (n_envs, max_moves) int16: the actions so far
    _board: Board

    @property
    def rules(self) -> str:
        """The ledger's name for the game, with its size, limit on moves and version."""
        return self._board.ledger_name

    @property
    def omits_history(self) -> bool:
        """Whether `obs` leaves out something that both players know from the moves so far."""
        return self._board.rules.plain.omits_history

    @property
    def _move_limit(self) -> int:
        return self._board.rules.plain.max_moves

    @property
    def boardsize(self) -> int | None:
        """The size of the board, or None if the game has only one."""
        return self._board.size

    @property
    def n_envs(self) -> int:
        """The number of games."""
        return len(self._positions)

    @property
    def n_actions(self) -> int:
        """The number of actions, legal or not."""
        return self._board.rules.plain.n_actions

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one game's observation."""
        return self._board.rules.plain.obs_shape

    @property
    def seats(self) -> torch.Tensor:
        """(n_envs,) int64: who is to move, 0 or 1."""
        return self._positions[:, SEAT].clone()

    @property
    def states(self) -> np.ndarray:
        """A copy of each game's state, with the games along the first axis."""
        return self._board.rules.states(self._array()).copy()

    def _array(self) -> np.ndarray:
        return self._positions.cpu().contiguous().numpy()

    def _look(self, ops: int, mask_width: int, obs_width: int) -> tuple[np.ndarray, np.ndarray]:
        masks = np.empty((self.n_envs, mask_width), np.bool_)
        obs = np.empty((self.n_envs, obs_width), np.float32)
        with self._board.rules.handle() as rules:
            _look(rules, ops, self._array(), np.empty(rules.words, np.int64), masks, obs)
        return masks, obs

    @property
    def valid(self) -> torch.Tensor:
        """(n_envs, n_actions) bool: the legal actions."""
        masks = self._look(LEGAL, mask_size(self.n_actions), 0)[0]
        return torch.from_numpy(masks[:, : self.n_actions].copy()).to(self.device)

    @property
    def obs(self) -> torch.Tensor:
        """(n_envs, *obs_shape) float32: what the mover sees."""
        obs = self._look(OBSERVE, 0, math.prod(self.obs_shape))[1]
        return torch.from_numpy(obs).view(self.n_envs, *self.obs_shape).to(self.device)

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """Plays a move in each game, and leaves this world as it was.

        Args:
            actions: (n_envs,) integers.

        Returns:
            The new world, in which games that ended have started again, and the `Transition`.

        Raises:
            IllegalMoveError: If there is not one action for each game, or an action is illegal.
        """
        actions, positions = checked_actions(actions, self.n_envs, self.device), self._array()
        n, mask = self.n_envs, np.empty(mask_size(self.n_actions), np.bool_)
        ends = np.empty(n, np.bool_), np.zeros((n, 2), np.float32), np.empty(n, np.bool_)
        outputs = np.empty_like(positions), *ends
        with self._board.rules.handle() as rules:
            given = positions, actions.cpu().numpy()
            illegal = _step(rules, self._board.rules.start, given, mask, outputs)
        if illegal >= 0:
            raise self._illegal(illegal, int(actions[illegal]))
        following, *ending = (torch.from_numpy(x).to(self.device) for x in outputs)
        moves = self._moves.scatter(1, self._positions[:, MOVES, None], actions[:, None].short())
        return type(self)(following, moves, self._board), Transition(*ending)

    def _illegal(self, game: int, action: int) -> IllegalMoveError:
        return IllegalMoveError(
            f"Illegal move in game {game}: action {action}; pick from world.valid."
        )

    def move_names(self, actions: Any) -> list[str]:
        """Names each game's action.

        Args:
            actions: (n_envs,) integers.

        Returns:
            A name for each game.

        Raises:
            IllegalMoveError: If there is not one action for each game, or one is out of range.
        """
        numbers = checked_actions(actions, self.n_envs, self.device).tolist()
        for game, action in enumerate(numbers):
            if not 0 <= action < self.n_actions:
                raise self._illegal(game, action)
        return [self._board.names[action] for action in numbers]

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        """Turns a named move for each game into its action.

        Args:
            names: One name for each game, as `move_names` gives them. Capitals may stand for small
                letters, and a closing `+`, `#`, `!` or `?` is ignored.

        Returns:
            (n_envs,) int64 actions.

        Raises:
            IllegalMoveError: If there is not one name for each game, or a name is no legal move's.
        """
        if len(names := list(names)) != self.n_envs:
            raise IllegalMoveError(f"Expected {self.n_envs} moves, one per game, not {len(names)}.")
        known, actions = self._board.actions, []
        for name, valid in zip(names, self.valid.cpu().numpy(), strict=True):
            text = str(name).strip()
            spellings = (text, bare := text.rstrip("+#!?"), bare.lower())
            action = next((known[spelling] for spelling in spellings if spelling in known), None)
            if action is None or not valid[action]:
                some = ", ".join(self._board.names[i] for i in np.flatnonzero(valid)[:4])
                raise IllegalMoveError(f"{name!r} is not a legal move there; those include {some}.")
            actions.append(action)
        return torch.tensor(actions, dtype=torch.int64, device=self.device)

    def history(self, *, coordinates: bool = False) -> list[list[str]]:
        """Returns each game's moves so far.

        Args:
            coordinates: Ignored. It is here to match `OpenSpiel.history`.

        Returns:
            A list of names for each game, in the order that they were played.
        """
        games = zip(self._moves.tolist(), self._positions[:, MOVES].tolist(), strict=True)
        return [[self._board.names[action] for action in moves[:n]] for moves, n in games]

    def __repr__(self) -> str:
        title = (
            f"CompiledWorld({self.n_envs} games of {self._board.rules.plain.name}, {self.device})"
        )
        if self.n_envs != 1:
            return title
        board = _drawing.as_text(self.rules, self.history()[0]) or self.states[0]
        return f"{title}\n{board}\nSeat {self.seats.item()} to move"

    def _repr_html_(self) -> str | None:
        if not _drawing.can_draw(self.rules):
            return None
        shown = self[: _drawing.SHOWN]
        pictures = [_drawing.as_svg(self.rules, moves) for moves in shown.history()]
        return _drawing.gallery(pictures, shown.seats.tolist(), self.n_envs)
