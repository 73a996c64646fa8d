"""A batch of games whose rules are compiled."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from ... import _drawing
from ..._kernels.compiling import at, inlined, kernel, lean_kernel
from ..._kernels.threads import in_threads
from ..moves.names import MoveNames, refuse_action, validate_names
from ..protocol import NamedMoves, TensorWorld, Transition, World, convert_actions, convert_seeds
from ..traits import HasTraits, Traits
from .calls import (
    DEAL,
    GOING,
    LEGAL,
    MOVES,
    OBSERVE,
    PAID,
    PLAY,
    SEAT,
    SEED,
    Handle,
    call,
    count_mask_bytes,
    find_payments,
    read_reward,
)
from .chance import find_next_seed, tell_game
from .compiling import CompiledRules

_DEALS_A_CALL = 4096  # more games than this are dealt on all the threads


@kernel
def _fill_rows(rules: Handle, ops: int, positions: Any, copy: Any, masks: Any, obs: Any) -> None:
    """Fills a row of `masks` or of `obs` for each game. The other one has no columns."""
    for env in range(len(positions)):
        mask, seen = at(masks, env * masks.shape[1]), at(obs, env * obs.shape[1])
        call(rules, ops, 0, at(positions, env * rules.words), at(copy, 0), mask, seen)


@inlined
def _deal_game(rules: Handle, start: Any, seed: int, position: Any, unused: Any) -> None:
    """Writes a new game of chance to `position`. `start` is a copy of the first, for this call."""
    start[rules.words + SEED] = seed
    call(rules, DEAL, 0, at(start, 0), position, *unused)


@lean_kernel
def _deal_games(rules: Handle, start: Any, seeds: Any, positions: Any, mask: Any, obs: Any) -> None:
    for env in range(len(seeds)):
        position = at(positions, env * rules.words)
        _deal_game(rules, start, seeds[env], position, (at(mask, 0), at(obs, 0)))


@kernel
def _play_moves(rules: Handle, game: Any, given: Any, mask: Any, outputs: Any) -> int:
    """Plays a move in each game. Returns the first game whose move is illegal, or -1."""
    (positions, actions), (following, terminal, rewards, cut) = given, outputs
    start, has_chance, is_paid, shift = game
    for env in range(len(positions)):
        before, after = at(positions, env * rules.words), at(following, env * rules.words)
        unused = at(rewards, 0)
        call(rules, LEGAL, 0, before, after, at(mask, 0), unused)
        if not (0 <= actions[env] < rules.n_actions and mask[actions[env]]):
            return env
        status = call(rules, PLAY, actions[env], before, after, at(mask, 0), unused)
        terminal[env] = status < GOING
        cut[env] = terminal[env] and after[MOVES] > before[MOVES]  # a last move is not counted
        for seat in range(rewards.shape[1]):
            if is_paid:
                rewards[env, seat] = read_reward(after, rules.words + shift, seat)
            elif terminal[env]:
                rewards[env, seat] = status * (1 - 2 * seat)
        if terminal[env] and has_chance:
            seed = find_next_seed(before[rules.words + SEED])
            _deal_game(rules, start, seed, after, (at(mask, 0), unused))
        elif terminal[env]:
            for i in range(rules.words):
                after[i] = start[i]
    return -1


@dataclass(eq=False, frozen=True)
class Board:
    """A game on one size of board: what all its worlds share."""

    size: int | None
    ledger_name: str
    traits: Traits
    names: MoveNames
    chance_names: list[str]
    rules: CompiledRules
    as_tensors: Callable[[CompiledWorld], World | None]
    remake: Callable[[int | None], Board]  # from its size, in another process

    def __reduce__(self) -> tuple[Any, ...]:
        return self.remake, (self.size,)

    def start_games(self, seeds: np.ndarray, device: torch.device) -> CompiledWorld:
        """Returns a new game for each seed, which is int64."""
        start, n = self.rules.start, len(seeds)
        if self.traits.has_chance:
            positions = np.empty((n, len(start)), np.int64)
            unused = np.empty(0, np.bool_), np.empty(0, np.float32)
            with self.rules.handle() as rules:

                def deal(piece: int) -> None:
                    rows = slice(piece * _DEALS_A_CALL, (piece + 1) * _DEALS_A_CALL)
                    _deal_games(rules, start.copy(), seeds[rows], positions[rows], *unused)

                in_threads(deal, -(-n // _DEALS_A_CALL))
        else:
            positions = np.tile(start, (n, 1))
        moves = torch.zeros((n, self.rules.plain.max_moves), dtype=torch.int16, device=device)
        return CompiledWorld(torch.from_numpy(positions).to(device), moves, self)


@dataclass(eq=False, repr=False)
class CompiledWorld(TensorWorld, HasTraits, World, NamedMoves):
    """A batch of games of a `CompiledGame`, as its `initial` returns them.

    In a move's name, capitals may stand for small letters, and a closing `+`, `#`, `!` or `?` is
    ignored.
    """

    _positions: torch.Tensor  # (n_envs, words) int64, as `calls` describes
    _moves: torch.Tensor  # (n_envs, max_moves) int16: the actions so far
    _board: Board

    @property
    def rules(self) -> str:
        """The ledger's name for the game, with its size, limit on moves and version."""
        return self._board.ledger_name

    @property
    def _traits(self) -> Traits:
        return self._board.traits

    @property
    def boardsize(self) -> int | None:
        """The size of the board, or None if the game has only one."""
        return self._board.size

    @property
    def n_envs(self) -> int:
        return len(self._positions)

    @property
    def n_actions(self) -> int:
        return self._board.rules.plain.n_actions

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self._board.rules.plain.obs_shape

    @property
    def seats(self) -> torch.Tensor:
        return self._positions[:, SEAT].clone()

    @property
    def states(self) -> np.ndarray:
        """A copy of each game's state, with the games along the first axis."""
        return self._board.rules.states(self._array()).copy()

    def _array(self) -> np.ndarray:
        return self._positions.cpu().contiguous().numpy()

    def _make_arrays(self, ops: int, mask_width: int, obs_width: int) -> tuple[np.ndarray, ...]:
        masks = np.empty((self.n_envs, mask_width), np.bool_)
        obs = np.empty((self.n_envs, obs_width), np.float32)
        with self._board.rules.handle() as rules:
            _fill_rows(rules, ops, self._array(), np.empty(rules.words, np.int64), masks, obs)
        return masks, obs

    @property
    def valid(self) -> torch.Tensor:
        masks = self._make_arrays(LEGAL, count_mask_bytes(self.n_actions), 0)[0]
        return torch.from_numpy(masks[:, : self.n_actions].copy()).to(self.device)

    @property
    def obs(self) -> torch.Tensor:
        obs = self._make_arrays(OBSERVE, 0, math.prod(self.obs_shape))[1]
        return torch.from_numpy(obs).view(self.n_envs, *self.obs_shape).to(self.device)

    def deal(self, seeds: torch.Tensor) -> CompiledWorld:
        """Starts new games of this kind, on this device, and leaves this world as it was.

        Args:
            seeds: (games,) int64, none negative. A game that has no chance ignores them.

        Returns:
            A world with a game for each seed, from which all of its chance follows.

        Raises:
            ArenaError: If the seeds are not such numbers.
        """
        return self._board.start_games(convert_seeds(seeds), self.device)

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        actions, positions = convert_actions(actions, self.n_envs, self.device), self._array()
        n, mask = self.n_envs, np.empty(count_mask_bytes(self.n_actions), np.bool_)
        ends = np.empty(n, np.bool_), np.zeros((n, self.n_seats), np.float32), np.empty(n, np.bool_)
        outputs = np.empty_like(positions), *ends
        with self._board.rules.handle() as rules:
            given = positions, actions.cpu().numpy()
            is_paid = self.has_scores or self._traits.has_tables
            shift = find_payments(self.n_seats) - PAID
            game = self._board.rules.start.copy(), self.has_chance, is_paid, shift
            illegal = _play_moves(rules, game, given, mask, outputs)
        if illegal >= 0:
            refuse_action(illegal, int(actions[illegal]))
        following, *ending = (torch.from_numpy(x).to(self.device) for x in outputs)
        moves = self._moves.scatter(1, self._positions[:, MOVES, None], actions[:, None].short())
        return type(self)(following, moves, self._board), Transition(*ending)

    def move_names(self, actions: Any) -> list[str]:
        numbers = convert_actions(actions, self.n_envs, self.device).tolist()
        for game, action in enumerate(numbers):
            if not 0 <= action < self.n_actions:
                refuse_action(game, action)
        return [self._board.names[action] for action in numbers]

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        names, valid = validate_names(names, self.n_envs), self.valid.cpu().numpy()
        actions = list(map(self._board.names.find_action, names, valid))
        return torch.tensor(actions, dtype=torch.int64, device=self.device)

    def history(self, *, coordinates: bool = False) -> list[list[str]]:
        games = zip(self._moves.tolist(), self._positions.tolist(), strict=True)
        return [self._tell_game(moves[: position[MOVES]], position) for moves, position in games]

    def _tell_game(self, actions: list[int], position: list[int]) -> list[str]:
        board = self._board
        drawn = board.rules.plain.replay_chance(position[SEED], actions) if self.has_chance else []
        return tell_game([board.names[action] for action in actions], drawn, board.chance_names)

    def __repr__(self) -> str:
        name = self._board.rules.plain.name
        title = f"CompiledWorld({self.n_envs} games of {name}, {self.device})"
        if self.n_envs != 1:
            return title
        board = _drawing.find_board(self.rules)
        position = board.draw_text(self.history()[0]) if board else self.states[0]
        return f"{title}\n{position}\nSeat {self.seats.item()} to move"

    def _repr_html_(self) -> str | None:
        return _drawing.draw_gallery(self, numbered=True)
