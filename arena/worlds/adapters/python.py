"""A game whose five functions run as they are, and its adapter."""

from __future__ import annotations

import copy
import itertools
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..._errors import ArenaError, RulesError
from ..contract import trace_games
from ..kit.chance import ADVICE, Rng, tell_game
from ..kit.game import STARTS, GameDescription
from ..kit.plain_rules import ENDS_AT_ONCE, SHOWS_NOTHING, PlainRules, ReturningRules, Rewards
from ..moves.limits import USUAL_LIMIT
from ..moves.names import MoveNames
from ..protocol import draw_actions
from ..traits import DECLARED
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
    rewards: Rewards = (0.0, 0.0)  # from the last move
    drawn: tuple[Rng, ...] = (Rng(0),)  # in a game of chance, at the start and then in each move
    legal: np.ndarray | None = None
    obs: np.ndarray | None = None


class _Adapter:
    """A `NamingAdapter` for a `PythonGame` on one size of board. Its states are positions."""

    names: MoveNames

    def __init__(self, plain: PlainRules, ledger_name: str, chance_names: list[str]) -> None:
        self.plain, self.boardsize, self.traits = plain, plain.size, plain.traits
        self.ledger_name, self._chance_names = ledger_name, chance_names
        self.start = self._deal_game(0)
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
        state, drawn = self.copy_state(before), before.drawn
        if self.traits.has_chance:
            drawn += (drawn[-1].copy(),)
        state, seat, rewards = self.plain.play_move(state, before.seat, action, drawn[-1])
        return _Position(
            state, -1 if seat is None else seat, (*before.moves, action), rewards, drawn
        )

    def _deal_game(self, seed: int) -> _Position:
        return _Position(self.plain.deal_state(rng := Rng(seed)), drawn=(rng,))

    def start_games(self, seeds: np.ndarray) -> np.ndarray:
        if self.traits.has_chance:
            return make_objects(map(self._deal_game, seeds.tolist()), len(seeds))
        return make_objects(itertools.repeat(self.start), len(seeds))

    def get_seeds(self, states: np.ndarray) -> np.ndarray:
        return np.array([position.drawn[0].seed for position in states], np.int64)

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
        rewards = np.array([position.rewards for position in states], np.float32)
        return rewards.reshape(-1, self.traits.n_seats)

    def copy_state(self, state: _Position) -> Any:
        return copy.deepcopy(state.state)

    def has_name(self, state: _Position, action: int) -> bool:
        return 0 <= action < self.n_actions

    def name_move(self, state: _Position, action: int) -> str:
        return self.names[action]

    def find_action(self, state: _Position, name: str) -> int:
        return self.names.find_action(name, self.load_legal(state))

    def list_moves(self, state: _Position, coordinates: bool) -> list[str]:
        return tell_game([self.names[a] for a in state.moves], state.drawn, self._chance_names)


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

    The *state* is any object that `copy.deepcopy` can copy, and *seats* run from 0. The games step
    one at a time, so the reference ladder is slow on them: count from a lower rung or a snapshot.
    A `CompiledGame` is far quicker.

    Args:
        start: `start()` returns the state of a new game, in which seat 0 moves. It must be the
            same game each time, unless it takes `rng`.
        legal: `legal(state, seat)` returns a 1 or a 0, or a bool, for every action. One must be
            legal, so give a game with passes an action for that.
        play: `play(state, seat, action)` returns the next state. It gets a copy, which it may
            instead change in place, and then return None.
        result: `result(state, seat)` returns None if the game goes on, or else 1, 0 or -1 for
            `seat`, which has just moved. With `has_scores` that may be any amount. With more than
            two seats it is a sequence, of an amount for each seat.
        observe: `observe(state, seat)` returns the array that a network sees.
        mover: `mover(state)` returns the seat that is to move. With None they go in turn.
            It is not for a game with `n_actions`, whose `play` returns that seat.
        n_actions: The number of actions, for rules that are written as for a `CompiledGame`.
        obs_shape: The shape of an observation, for such rules.
        n_seats: As for `CompiledGame`.
        reward: As for `CompiledGame`, with the arguments of `result`.
        move_names: As for `CompiledGame`.
        chance_names: As for `CompiledGame`.
        boardsize: As for `CompiledGame`.
        max_moves: As for `CompiledGame`.
        version: As for `CompiledGame`.
        omits_history: As for `CompiledGame`.
        has_chance: As for `CompiledGame`: `start` or `play` then takes `rng`, which may also
            shuffle or choose from a list of anything.
        hides_information: As for `CompiledGame`.
        is_simultaneous: As for `CompiledGame`.
        has_scores: As for `CompiledGame`.
        is_zero_sum: As for `CompiledGame`.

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
        play: Callable[..., Any],
        result: Callable[..., Any],
        observe: Callable[..., Any],
        *,
        mover: Callable[[Any], int] | None = None,
        n_actions: int | Callable[[int], int] | None = None,
        obs_shape: Sequence[int] | Callable[[int], Sequence[int]] | None = None,
        n_seats: int = 2,
        reward: Callable[..., Any] | None = None,
        move_names: Sequence[str] | Callable[[int], Sequence[str]] | None = None,
        chance_names: Sequence[str] | Callable[[int], Sequence[str]] | None = None,
        boardsize: int | None = None,
        max_moves: int = USUAL_LIMIT,
        version: int = 1,
        omits_history: bool = False,
        has_chance: bool = False,
        hides_information: bool = False,
        is_simultaneous: bool = False,
        has_scores: bool = False,
        is_zero_sum: bool = True,
    ) -> None:
        self._fills_arrays = n_actions is not None
        if self._fills_arrays != (obs_shape is not None) or (self._fills_arrays and mover):
            raise ArenaError(
                "Give both n_actions and obs_shape, and no mover, for rules that are written as "
                "for a CompiledGame; give neither for rules that return their answers."
            )
        functions: dict[str, Any] = {"start": start, "legal": legal, "play": play}
        functions |= {"result": result, "observe": observe} | ({"mover": mover} if mover else {})
        functions |= {} if reward is None else {"reward": reward}
        sized = {"n_actions": n_actions, "obs_shape": obs_shape, "move_names": move_names}
        sized |= {"chance_names": chance_names}
        flags = has_chance, hides_information, is_simultaneous, has_scores, is_zero_sum
        declared = dict(zip(DECLARED, (*flags, omits_history), strict=True))
        super().__init__("", functions, sized, boardsize, max_moves, version, n_seats, declared)

    def _make_world(self, board: _Adapter, n_envs: int, device: torch.device) -> PythonWorld:
        # With no names, the ledger holds kept games and openings as numbers, and not as text.
        has_names = self._fills_arrays or self._sized["move_names"] is not None
        has_names |= board.traits.has_chance  # whose outcomes are in `history`
        states = board.start_games(np.arange(n_envs))
        return (NamingWorld if has_names else PythonWorld)(board, states, device)

    def _make_board(self, size: int | None) -> _Adapter:
        kind = PlainRules if self._fills_arrays else ReturningRules
        shapes = self._read_shapes(size) if self._fills_arrays else {}
        start, traits = self._call_start(size), self._read_traits(size)
        plain = kind(self._name, self._functions, shapes, traits, size, start)
        board = _Adapter(plain, self._name_rules(size), self._read_chance_names(size))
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

        def trace_from(start: Any) -> list[list[bytes]]:
            restarting = copy.copy(board)
            restarting.plain, restarting.start = replace(board.plain, start=start), _Position(start)
            return trace_games(self._make_world(restarting, 1, _CPU))

        expected, seen = trace_from(board.start.state), set[bytes | int]()
        for call in range(STARTS):
            other = self._call_start(board.boardsize)
            key = _pickle_state(other) or call
            is_new = key not in seen and len(seen) < _UNLIKE_STARTS
            if (is_new or call < _ALIKE_STARTS) and trace_from(other) != expected:
                raise RulesError(
                    "The same moves gave different games, so there is a random start or other "
                    f"chance that no seed sets; {ADVICE}."
                )
            seen.add(key)
