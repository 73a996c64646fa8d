"""A game whose five functions run as they are, and its adapter."""

from __future__ import annotations

import copy
import itertools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._errors import ArenaError, RulesError
from ..contract import trace_games
from ..kit.game import STARTS, GameDescription
from ..kit.plain_rules import ENDS_AT_ONCE, SHOWS_NOTHING, PlainRules, ReturningRules
from ..moves.limits import USUAL_LIMIT
from ..moves.names import MoveNames
from ..protocol import draw_actions
from ..traits import Traits
from .batch import NamingWorld, PythonWorld, make_objects

# Of the states that `start` gives, the first few are played out, and later ones if they are new.
_ALIKE_STARTS, _UNLIKE_STARTS = 8, 16
_CPU = torch.device("cpu")


@dataclass(eq=False, slots=True)
class _Position:
    """A state that is never changed, with what the rules have said of it so far."""

    state: Any
    seat: int = 0  # -1 once the game is over
    moves: tuple[int, ...] = ()
    reward: int = 0  # seat 0's
    legal: np.ndarray | None = None
    obs: np.ndarray | None = None


class _Adapter:
    """A `NamingAdapter` for a `PythonGame` on one size of board. Its states are positions."""

    names: MoveNames

    def __init__(
        self, plain: PlainRules, start: Any, size: int | None, ledger_name: str, traits: Traits
    ) -> None:
        self.plain, self.start, self.boardsize = plain, _Position(start), size
        self.ledger_name, self.traits = ledger_name, traits
        self.n_actions = len(self.load_legal(self.start))
        self.obs_shape = self._load_obs(self.start).shape

    def load_legal(self, position: _Position) -> np.ndarray:
        if position.legal is None:
            position.legal = self.plain.find_legal(position.state, position.seat)
        return position.legal

    def _load_obs(self, position: _Position) -> np.ndarray:
        if position.obs is None:
            position.obs = self.plain.observe(position.state, position.seat)
        return position.obs

    def play_move(self, before: _Position, action: int) -> _Position:
        state, seat, reward = self.plain.play_move(self.copy_state(before), before.seat, action)
        moves, first = (*before.moves, action), reward * (1 - 2 * before.seat)
        return _Position(state, -1 if seat is None else seat, moves, first)

    def start_games(self, seeds: np.ndarray) -> np.ndarray:
        return make_objects(itertools.repeat(self.start), len(seeds))

    def get_seeds(self, states: np.ndarray) -> np.ndarray:
        return np.zeros(len(states), np.int64)

    def find_seats(self, states: np.ndarray) -> np.ndarray:
        return np.array([position.seat for position in states], np.int64)

    def find_legal(self, states: np.ndarray) -> np.ndarray:
        return np.array(list(map(self.load_legal, states)), bool).reshape(-1, self.n_actions)

    def observe(self, states: np.ndarray, seats: np.ndarray) -> np.ndarray:
        return self.plain.validate_obs(np.array(list(map(self._load_obs, states)), np.float32))

    def play_moves(self, states: np.ndarray, actions: list[int]) -> np.ndarray:
        return make_objects(map(self.play_move, states, actions), len(states))

    def count_moves(self, states: np.ndarray) -> np.ndarray:
        return np.array([len(position.moves) for position in states])

    def is_legal(self, state: _Position, action: int) -> bool:
        return self.has_name(state, action) and self.load_legal(state)[action]

    def find_rewards(self, states: np.ndarray, over: np.ndarray) -> np.ndarray:
        return np.array([(p.reward, -p.reward) for p in states], np.float32).reshape(-1, 2)

    def copy_state(self, state: _Position) -> Any:
        return copy.deepcopy(state.state)

    def has_name(self, state: _Position, action: int) -> bool:
        return 0 <= action < self.n_actions

    def name_move(self, state: _Position, action: int) -> str:
        return self.names[action]

    def find_action(self, state: _Position, name: str) -> int:
        return self.names.find_action(name, self.load_legal(state))

    def list_moves(self, state: _Position, coordinates: bool) -> list[str]:
        return [self.names[action] for action in state.moves]


def _pickle_state(state: Any) -> bytes | None:
    try:
        return pickle.dumps(state)
    except Exception:  # any class may refuse, in its own way
        return None


def _is_obs_written(world: PythonWorld) -> bool:
    """Tells whether a random game, in a world of one, ever shows anything but zeros."""
    rng = torch.Generator().manual_seed(0)
    while not world.obs.any():
        world, transition = world.step(draw_actions(world, rng))
        if transition.terminal.all():
            return False
    return True


class PythonGame(GameDescription[PythonWorld]):
    """A game whose rules are any Python functions, such as those of a project that you have.

    Given `n_actions` and `obs_shape`, it takes the same functions and options as `CompiledGame`,
    and does not compile them. Without those two, the functions return their answers, as below.

    The *state* is any object that `copy.deepcopy` can copy, and a *seat* is 0 or 1. The games step
    one at a time, so the reference ladder is slow on them: count from a lower rung or a snapshot.
    A `CompiledGame` is far quicker.

    Args:
        start: `start()` returns the state of a new game, in which seat 0 moves. It must be the
            same game each time.
        legal: `legal(state, seat)` returns a 1 or a 0, or a bool, for every action. One must be
            legal, so give a game with passes an action for that.
        play: `play(state, seat, action)` returns the next state. It gets a copy, which it may
            instead change in place, and then return None.
        result: `result(state, seat)` returns None if the game goes on, or else 1, 0 or -1 for
            `seat`, which has just moved.
        observe: `observe(state, seat)` returns the array that a network sees.
        mover: `mover(state)` returns the seat that is to move. With None the turns alternate.
            It is not for a game with `n_actions`, whose `play` returns that seat.
        n_actions: The number of actions, for rules that are written as for a `CompiledGame`.
        obs_shape: The shape of an observation, for such rules.
        move_names: As for `CompiledGame`.
        boardsize: As for `CompiledGame`.
        max_moves: As for `CompiledGame`.
        version: As for `CompiledGame`.
        omits_history: As for `CompiledGame`.

    Raises:
        ArenaError: If a rule cannot be called, or a number is out of range. Mistakes within the
            rules are raised when they are first used, and name the function.

    Example:
        ```python
        from arena.agents import ReferenceAgent
        from arena.worlds import PythonGame

        nim = PythonGame(
            start=lambda: 10,  # stones, of which a move takes one to three
            legal=lambda stones, seat: [stones > action for action in range(3)],
            play=lambda stones, seat, action: stones - action - 1,
            result=lambda stones, seat: None if stones else 1,
            observe=lambda stones, seat: [stones / 10],
        )
        print(ReferenceAgent(64)(nim.initial(1)).actions)
        ```
    """

    def __init__(
        self,
        start: Callable[..., Any],
        legal: Callable[..., Any],
        play: Callable[[Any, int, int], Any],
        result: Callable[..., float | None],
        observe: Callable[..., Any],
        *,
        mover: Callable[[Any], int] | None = None,
        n_actions: int | Callable[[int], int] | None = None,
        obs_shape: Sequence[int] | Callable[[int], Sequence[int]] | None = None,
        move_names: Sequence[str] | Callable[[int], Sequence[str]] | None = None,
        boardsize: int | None = None,
        max_moves: int = USUAL_LIMIT,
        version: int = 1,
        omits_history: bool = False,
    ) -> None:
        self._fills_arrays = n_actions is not None
        if self._fills_arrays != (obs_shape is not None) or (self._fills_arrays and mover):
            raise ArenaError(
                "Give both n_actions and obs_shape, and no mover, for rules that are written as "
                "for a CompiledGame; give neither for rules that return their answers."
            )
        functions: dict[str, Any] = {"start": start, "legal": legal, "play": play}
        functions |= {"result": result, "observe": observe} | ({"mover": mover} if mover else {})
        sized = {"n_actions": n_actions, "obs_shape": obs_shape, "move_names": move_names}
        super().__init__("", functions, sized, boardsize, max_moves, version, omits_history)

    def _make_world(self, board: _Adapter, n_envs: int, device: torch.device) -> PythonWorld:
        # With no names, the ledger holds kept games and openings as numbers, and not as text.
        has_names = self._fills_arrays or self._sized["move_names"] is not None
        states = board.start_games(np.arange(n_envs))
        return (NamingWorld if has_names else PythonWorld)(board, states, device)

    def _make_board(self, size: int | None) -> _Adapter:
        if self._fills_arrays:
            plain = PlainRules(self._name, self._functions, self._read_shapes(size))
        else:
            plain = ReturningRules(self._name, self._functions, {})
        start, traits = self._call_start(size), self._read_traits(size)
        board = _Adapter(plain, start, size, self._name_rules(size), traits)
        board.names = MoveNames(self._read_option("move_names", size), board.n_actions)
        if traits.max_moves != 1:
            first_moves = np.flatnonzero(board.load_legal(board.start)).tolist()
            if all(board.play_move(board.start, action).seat < 0 for action in first_moves):
                plain.fail("result", ENDS_AT_ONCE)
            if self._fills_arrays and not _is_obs_written(self._make_world(board, 1, _CPU)):
                plain.fail("observe", SHOWS_NOTHING)
        self._refuse_random_start(board)
        return board

    def _refuse_random_start(self, board: _Adapter) -> None:
        """Calls `start` again, and compares the games that follow.

        The states cannot settle it. They may differ in an id, or be equal with a deal kept outside.
        """

        def trace_from(start: _Position) -> list[list[bytes]]:
            restarting = copy.copy(board)
            restarting.start = start
            return trace_games(self._make_world(restarting, 1, _CPU))

        expected, seen = trace_from(board.start), set[bytes | int]()
        for call in range(STARTS):
            other = self._call_start(board.boardsize)
            key = _pickle_state(other) or call
            is_new = key not in seen and len(seen) < _UNLIKE_STARTS
            if (is_new or call < _ALIKE_STARTS) and trace_from(_Position(other)) != expected:
                raise RulesError(
                    "The same moves gave different games; take any random numbers out of start and "
                    "the other rules, since eelo cannot rate a random start or other chance."
                )
            seen.add(key)
