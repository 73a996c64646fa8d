"""The one world for games whose states are Python objects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, Protocol, Self

import numpy as np
import torch

from ..._kernels.tensor_bits import mix
from ..moves.names import refuse_action, validate_names
from ..protocol import NamedMoves, Transition, World, convert_actions, convert_seeds
from ..traits import HasTraits, Traits


def make_objects(items: Iterable[Any], count: int) -> np.ndarray:
    """Returns a one-dimensional array of objects, which a mask can index."""
    return np.fromiter(items, object, count)


def find_rows(index: Any, n_envs: int) -> np.ndarray:
    """Turns any index of a world into a one-dimensional mask, or array of indices."""
    index = index.cpu().numpy() if isinstance(index, torch.Tensor) else index
    if isinstance(index, np.ndarray) and index.ndim == 1:
        return index
    return np.arange(n_envs)[index].reshape(-1)


class Adapter(Protocol):
    """How to play one game on its own objects. `states` is an array with one for each game.

    Most methods take the whole array, so that a library's can be called with no Python in between.
    The world never copies a state: whether an old world outlives a step is up to `play_moves`.
    In a game of chance a state holds its seed, and never waits for a draw: `start_games` and
    `play_moves` make those.
    """

    ledger_name: str
    traits: Traits
    boardsize: int | None
    n_actions: int
    obs_shape: tuple[int, ...]

    def start_games(self, seeds: np.ndarray) -> np.ndarray:
        """Returns the state of a new game, in which seat 0 moves, for each int64 seed."""

    def get_seeds(self, states: np.ndarray) -> np.ndarray:
        """Returns int64: the seeds that games began with, or any numbers if there is no chance."""

    def find_seats(self, states: np.ndarray) -> np.ndarray:
        """Returns int64: each mover's seat, or a negative number where the game is over."""

    def find_legal(self, states: np.ndarray) -> np.ndarray:
        """Returns (games, n_actions) bool."""

    def observe(self, states: np.ndarray, seats: np.ndarray) -> np.ndarray:
        """Returns float32: what each mover sees, with a row for each game, flat or not."""

    def play_moves(self, states: np.ndarray, actions: list[int]) -> np.ndarray:
        """Returns a new array, of the states after these legal actions."""

    def find_rewards(self, states: np.ndarray, over: np.ndarray) -> np.ndarray:
        """Returns (games, n_seats) float32: what each seat got from the move to these states.

        `over` marks the games that ended. With two seats and no scores, only those have rewards.
        """

    def count_moves(self, states: np.ndarray) -> np.ndarray:
        """Returns each game's length so far."""

    def is_legal(self, state: Any, action: int) -> bool:
        """Tells whether a state allows an action, which may be any whole number."""

    def copy_state(self, state: Any) -> Any:
        """Returns a state as users know it, for them to keep."""


class NamingAdapter(Adapter, Protocol):
    """An adapter of a game whose moves have names."""

    def has_name(self, state: Any, action: int) -> bool:
        """Tells whether an action, which may be any whole number, can be named in a state."""

    def name_move(self, state: Any, action: int) -> str:
        """Returns a move's name, with no space, comma or semicolon."""

    def find_action(self, state: Any, name: str) -> int:
        """Returns the legal action that has this name, or raises IllegalMoveError."""

    def list_moves(self, state: Any, coordinates: bool) -> list[str]:
        """Returns one game's part of `NamingWorld.history`."""


class PythonWorld(HasTraits, World):
    """A batch of games whose states are Python objects, which step on the CPU, one at a time.

    Start from `PythonGame.initial`, not this constructor.

    Args:
        rules: The loaded game and its settings, which `initial` makes.
        states: An array with each game's state.
        device: Where the tensors that it returns are put.
    """

    def __init__(self, rules: Adapter, states: np.ndarray, device: torch.device) -> None:
        self._rules, self._states, self.device = rules, states, device

    @property
    def rules(self) -> str:
        """The ledger's name for the game, or the end of it, with its limit on moves and version."""
        return self._rules.ledger_name

    @property
    def _traits(self) -> Traits:
        return self._rules.traits

    @property
    def boardsize(self) -> int | None:
        """The size of the board, which is OpenSpiel's `board_size`, or None if there is none."""
        return self._rules.boardsize

    @property
    def states(self) -> list[Any]:
        """A copy of each game's state, for an agent that works on those."""
        return list(map(self._rules.copy_state, self._states))

    @property
    def n_envs(self) -> int:
        return len(self._states)

    @property
    def n_actions(self) -> int:
        return self._rules.n_actions

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self._rules.obs_shape

    def _make_tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    @functools.cached_property
    def _seats(self) -> np.ndarray:
        return self._rules.find_seats(self._states)

    @property
    def seats(self) -> torch.Tensor:
        return self._make_tensor(self._seats.copy())

    @property
    def valid(self) -> torch.Tensor:
        return self._make_tensor(self._rules.find_legal(self._states))

    @property
    def obs(self) -> torch.Tensor:
        obs = self._rules.observe(self._states, self._seats)
        return self._make_tensor(obs.reshape(self.n_envs, *self.obs_shape))

    def _validate_actions(self, actions: Any, is_allowed: Callable[..., bool]) -> torch.Tensor:
        actions = convert_actions(actions, self.n_envs, self.device)
        if not all(allowed := list(map(is_allowed, self._states, numbers := actions.tolist()))):
            refuse_action(game := allowed.index(False), numbers[game])
        return actions

    def deal(self, seeds: torch.Tensor) -> Self:
        """Starts new games of this kind, on this device, and leaves this world as it was.

        Args:
            seeds: (games,) int64, none negative. A game that has no chance ignores them.

        Returns:
            A world with a game for each seed, from which all of its chance follows.

        Raises:
            ArenaError: If the seeds are not such numbers.
        """
        return type(self)(self._rules, self._rules.start_games(convert_seeds(seeds)), self.device)

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        return self._step(self._validate_actions(actions, self._rules.is_legal))

    def _step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """As `step`, for actions that are known to be legal."""
        rules = self._rules
        states = rules.play_moves(self._states, actions.tolist())
        world = type(self)(rules, states, self.device)
        terminal = world._seats < 0
        rewards = rules.find_rewards(states, terminal) + np.float32(0)  # -0.0 becomes 0.0
        cut = ~terminal & (rules.count_moves(states) >= (rules.traits.max_moves or np.inf))
        terminal |= cut
        if terminal.any():
            seeds = mix(~torch.from_numpy(rules.get_seeds(states[terminal]))) & 2**63 - 1
            states[terminal], world._seats[terminal] = rules.start_games(seeds.numpy()), 0
        return world, Transition(*map(self._make_tensor, (terminal, rewards, cut)))

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self._rules, self._states[find_rows(index, self.n_envs)], self.device)

    def __setitem__(self, index: Any, other: Self) -> None:
        self._states[find_rows(index, self.n_envs)] = other._states
        vars(self).pop("_seats", None)

    def __repr__(self) -> str:
        title = f"PythonWorld({self.n_envs} games, {self.device})"
        return f"{title}\n{self.states[0]}" if self.n_envs == 1 else title


class NamingWorld(PythonWorld, NamedMoves):
    """A `PythonWorld` whose moves have names."""

    _rules: NamingAdapter

    def move_names(self, actions: Any) -> list[str]:
        numbers = self._validate_actions(actions, self._rules.has_name).tolist()
        return list(map(self._rules.name_move, self._states, numbers))

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        actions = map(self._rules.find_action, self._states, validate_names(names, self.n_envs))
        return self._make_tensor(np.array(list(actions), np.int64))

    def history(self, *, coordinates: bool = False) -> list[list[str]]:
        return [self._rules.list_moves(state, coordinates) for state in self._states]
