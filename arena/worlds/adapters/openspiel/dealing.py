"""Plays OpenSpiel's games that have chance, secrets, simultaneous moves, scores or many seats.

Nothing searches these, so a position is seldom stepped twice, and copying OpenSpiel's state would
cost more than the move. A step therefore changes the state in place, and an old position that is
used again is replayed from its start. That also serves games whose copies would share a generator.
"""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...._errors import RulesError
from ...._kernels.random_bits import GOLDEN, MIX_1, MIX_2
from ...moves.names import name_chance, refuse_name
from ...traits import Traits
from ..batch import make_objects
from .adapter import StateAdapter
from .loading import SEED_PARAM, get_bounds, import_pyspiel, is_sampled

_CHANCE, _ALL, _OVER = -1, -2, -4  # OpenSpiel's numbers for whose turn it is
_BITS = 2**64 - 1
_TRIAL_GAMES, _TRIAL_MOVES = 32, 256


def _mix(x: int) -> int:
    """As `random_bits.mix`, for Python's own numbers."""
    x = (x ^ x >> 30) * MIX_1 & _BITS
    x = (x ^ x >> 27) * MIX_2 & _BITS
    return x ^ x >> 31


@dataclass(eq=False, slots=True)
class _Position:
    """A moment in a game. `state` and `line` go on with the game, and are its own until they do."""

    state: Any
    line: list[int]  # every action, with chance's
    length: int  # of the line, at this moment
    seed: int
    key: int  # of the next draw
    moves: int = 0
    player: int = 0  # OpenSpiel's number for the mover, or _OVER
    is_joint: bool = False  # whether the move is a part of a simultaneous one
    first: int = 0  # OpenSpiel's number for seat 0
    before: Sequence[float] = ()  # the players' returns before the last move
    returns: Sequence[float] = ()
    legal: list[int] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        line = [*self.line[: self.length], -1]  # too long, so that the state is replayed
        return _Position, (None, line, *(getattr(self, name) for name in self.__slots__[2:]))


class DealingAdapter(StateAdapter):
    """A `NamingAdapter` whose states are positions."""

    def __init__(self, game: Any, traits: Traits, loader: tuple[Any, ...]) -> None:
        super().__init__(game, traits, loader)
        self._is_sampled, (least, most) = is_sampled(game), get_bounds(game)
        self._win = most - least  # the winner's lead, in a game for two that has no scores
        self._nothing = (0.0,) * traits.n_seats
        seeds = range(_TRIAL_GAMES)  # dealt only if need be, since bridge solves every deal
        self._first = 0 if traits.has_tables else min(self._start_game(s).first for s in seeds)
        if not traits.has_scores and self._finds_scores(map(self._start_game, seeds)):
            self.traits = replace(traits, has_scores=True)

    def _finds_scores(self, starts: Iterable[_Position]) -> bool:
        """Tells whether a few random games pay anything that their finishing order does not fix."""
        rng, moves, prizes = random.Random(0), 0, dict[tuple[int, ...], list[float]]()
        for position in starts:
            while position.player != _OVER and (moves := moves + 1) <= _TRIAL_MOVES:
                legal = self._load_legal(position)
                position = self._play_move(position, legal[int(rng.random() * len(legal))])
            if position.player != _OVER:
                break
            paid = sorted(position.returns)
            if len(paid) > 2 and prizes.setdefault(tuple(map(paid.index, paid)), paid) != paid:
                return True
            if len(paid) == 2 and paid[1] - paid[0] not in (0, self._win):
                return True
        return False

    def _make_start(self, seed: int) -> Any:
        if not self._is_sampled:
            return self.game.new_initial_state()
        params = self.params | {SEED_PARAM: _mix(seed) >> 33}
        return import_pyspiel().load_game(self.kind, params).new_initial_state()

    def _replay(self, seed: int, line: Iterable[int], names: list[str] | None = None) -> Any:
        """Returns OpenSpiel's state after a line, whose actions are named into `names`."""
        state, waiting = self._make_start(seed), list[int]()
        for action in line:
            player = state.current_player()
            if names is not None and player != _CHANCE:
                names.append(
                    self._name_action(state, len(waiting) if player < 0 else player, action)
                )
            elif names is not None and not self._is_sampled:
                names.append(name_chance(state.action_to_string(player, action)))
            if player != _ALL:
                state.apply_action(action)
            elif len(waiting := [*waiting, action]) == self.traits.n_seats:
                state.apply_actions(waiting)
                waiting = []
            if names is not None and player == _CHANCE and self._is_sampled:
                names.append(name_chance(state))  # the action does not say what was drawn
        return state

    def _load_state(self, position: _Position) -> Any:
        if len(position.line) != position.length:
            line = position.line[: position.length]
            position.state, position.line = self._replay(position.seed, line), line
        return position.state

    def _load_legal(self, position: _Position) -> list[int]:
        if position.legal is None:
            position.legal = self._load_state(position).legal_actions(position.player)
        return position.legal

    def _draw_chance(self, position: _Position) -> _Position:
        """Makes the draws that are due in a new position, and notes who is then to move."""
        state = position.state
        while (player := state.current_player()) == _CHANCE:
            position.key = position.key + GOLDEN & _BITS
            left = _mix(position.key) / 2**64
            for action, chance in state.chance_outcomes():  # noqa: B007
                if (left := left - chance) < 0:
                    break
            position.line.append(action)
            state.apply_action(action)
        position.length, position.is_joint = len(position.line), player == _ALL
        position.player = 0 if player == _ALL else player
        return position

    def _start_game(self, seed: int) -> _Position:
        position = self._draw_chance(_Position(self._make_start(seed), [], 0, seed, _mix(seed)))
        if position.player == _OVER:
            raise RulesError(f"{self.kind} can end before anyone moves; pick other settings.")
        position.first, position.returns = position.player, self._nothing
        return position

    def _play_move(self, old: _Position, action: int) -> _Position:
        state, line, returns = self._load_state(old), old.line, old.returns
        line.append(action)
        new = _Position(
            state,
            line,
            len(line),
            old.seed,
            old.key,
            old.moves + 1,
            old.player + 1,
            True,
            old.first,
            returns,
            returns,
        )
        if not old.is_joint:
            state.apply_action(action)
        elif new.player == self.traits.n_seats:
            state.apply_actions(line[-new.player :])
        else:  # OpenSpiel is not told yet, so the later players cannot see it
            return new
        if self._draw_chance(new).player == _OVER or self.traits.has_scores:
            new.returns = state.returns()
        return new

    def start_games(self, seeds: np.ndarray) -> np.ndarray:
        return make_objects(map(self._start_game, seeds.tolist()), len(seeds))

    def replay_line(self, line: Sequence[int]) -> _Position:
        position = self._draw_chance(_Position(self._replay(0, line), list(line), 0, 0, 0))
        # A line that stops within a simultaneous move has an action that OpenSpiel has not had.
        position.player += len(line) - len(position.state.history())
        state = self._make_start(0)
        for action in line:
            if not state.is_chance_node():
                break
            state.apply_action(action)
        position.first, position.returns = max(state.current_player(), 0), self._nothing
        return position

    def get_seeds(self, states: np.ndarray) -> np.ndarray:
        return np.array([position.seed for position in states], np.int64)

    def find_seats(self, states: np.ndarray) -> np.ndarray:
        n = self.traits.n_seats
        seats = [-1 if p.player == _OVER else (p.player - p.first) % n for p in states]
        return np.array(seats, np.int64)

    def find_legal(self, states: np.ndarray) -> np.ndarray:
        return self._mask_actions(map(self._load_legal, states))

    def observe(self, states: np.ndarray, seats: np.ndarray) -> np.ndarray:
        # Where chance picks who starts, a network needs to know its side and not its seat.
        players = np.array([position.player for position in states], np.int64)
        sides = (players - self._first) % self.traits.n_seats
        return super().observe(make_objects(map(self._load_state, states), len(states)), sides)

    def play_moves(self, states: np.ndarray, actions: list[int]) -> np.ndarray:
        return make_objects(map(self._play_move, states, actions), len(states))

    def find_rewards(self, states: np.ndarray, over: np.ndarray) -> np.ndarray:
        rewards = np.zeros((len(states), n := self.traits.n_seats), np.float32)
        if not len(paid := np.flatnonzero(over | self.traits.has_scores)):
            return rewards
        table = np.array([(*p.returns, *p.before, p.first) for p in states[paid]])
        players = (table[:, -1:].astype(int) + np.arange(n)) % n  # by seat
        gains = np.take_along_axis(table[:, :n] - table[:, n:-1], players, 1)
        if self.traits.has_scores or n > 2:
            rewards[paid] = gains - gains.mean(1, keepdims=True) * self.traits.is_zero_sum
        elif np.isin(leads := gains - gains[:, ::-1], (-self._win, 0, self._win)).all():
            rewards[paid] = np.sign(leads)
        else:
            raise RulesError(
                f"{self.kind} seemed to be only won, lost or drawn, but has paid another amount; "
                "pick settings under which it pays more than 1."
            )
        return rewards

    def count_moves(self, states: np.ndarray) -> np.ndarray:
        return np.array([position.moves for position in states], np.int64)

    def is_legal(self, state: _Position, action: int) -> bool:
        return action in self._load_legal(state)

    has_name = is_legal

    def copy_state(self, state: _Position) -> Any:
        return self._load_state(state).clone()

    def _name_action(self, state: Any, player: int, action: int) -> str:
        name = super()._name_action(state, player, action)
        # In dark chess, a mark of check would tell where the king is.
        return name.rstrip("+#") if self.kind == "dark_chess" else name

    def name_move(self, state: _Position, action: int) -> str:
        return self._name_action(self._load_state(state), state.player, action)

    def find_action(self, state: _Position, name: str) -> int:
        actions = {self.name_move(state, action): action for action in self._load_legal(state)}
        if (action := actions.get(name.strip())) is None:
            refuse_name(name, actions)
        return action

    def list_moves(self, state: _Position, coordinates: bool) -> list[str]:
        self._replay(state.seed, state.line[: state.length], names := list[str]())
        return names
