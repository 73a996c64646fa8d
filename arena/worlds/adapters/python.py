"""A game whose rules are any Python functions, and its world."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from tracking._support.exits import get_user_errors

from ..._errors import ArenaError, IllegalMoveError, RulesError, checked_int, failure
from ..._kernels import hardware
from ..chance import trace_games
from ..limits import USUAL_LIMIT, check_limit
from ..protocol import Transition, checked_actions

# `start` is called so often. The first few states are played out, and later ones if they are new.
_STARTS, _ALIKE_STARTS, _UNLIKE_STARTS = 64, 8, 16


@dataclass(eq=False, slots=True)
class _Position:
    """A state that is never changed, with what the rules have said of it so far."""

    state: Any
    seat: int
    moves: int
    legal: np.ndarray | None = None
    obs: np.ndarray | None = None


def _objects(positions: list[_Position]) -> np.ndarray:
    return np.fromiter(positions, object, len(positions))


def _pickle_state(state: Any) -> bytes | None:
    try:
        return pickle.dumps(state)
    except Exception:  # any class may refuse, in its own way
        return None


class PythonGame:
    """A game whose rules are any Python functions, such as those of a project that you have.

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
        boardsize: The usual size, for a game that has several. `start` then takes the size.
        max_moves: The length at which a game is cut off and drawn, counting both players' moves.
            Unless you give it, cutting off more than 5% of the games is an error.
        version: Raise this when you change the rules, and the ledger keeps old results apart.
        omits_history: Whether `observe` leaves out something that both players know from the moves
            so far, such as a count of repetitions. It does not allow chance or secrets.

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
        legal: Callable[[Any, int], Any],
        play: Callable[[Any, int, int], Any],
        result: Callable[[Any, int], float | None],
        observe: Callable[[Any, int], Any],
        *,
        mover: Callable[[Any], int] | None = None,
        boardsize: int | None = None,
        max_moves: int = USUAL_LIMIT,
        version: int = 1,
        omits_history: bool = False,
    ) -> None:
        self._rules: dict[str, Any] = {"start": start, "legal": legal, "play": play}
        self._rules |= {"result": result, "observe": observe} | ({"mover": mover} if mover else {})
        for role, rule in self._rules.items():
            if not callable(rule):
                raise ArenaError(f"{role} must be a function, not a {type(rule).__name__}.")
        self._boardsize, self._version = boardsize, version
        self._max_moves = check_limit(max_moves)
        self._omits_history = bool(omits_history)
        self._starts: dict[int | None, _Position] = {}

    def initial(
        self, n_envs: int, boardsize: int | None = None, device: str | torch.device = "cpu"
    ) -> PythonWorld:
        """Starts new games.

        Args:
            n_envs: The number of games.
            boardsize: The size of the board. None is the usual one.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

        Returns:
            A world of `n_envs` games, each at its start.

        Raises:
            ArenaError: If the game has no such size, or there is a mistake in its rules.
        """
        if boardsize is not None and self._boardsize is None:
            raise ArenaError(
                f"The game has one size, so it takes no boardsize of {boardsize}; leave that out, "
                "or give PythonGame boardsize= and a start that takes the size."
            )
        size = self._boardsize if boardsize is None else boardsize
        if size not in self._starts:
            self._starts[size] = self._start(size)
        start, n_envs = self._starts[size], checked_int("n_envs", n_envs, minimum=0)
        return PythonWorld(self, start, _objects([start] * n_envs), hardware.resolve(device))

    def _call_start(self, size: int | None) -> _Position:
        return _Position(
            copy.deepcopy(self._call("start", *([] if size is None else [size]))), 0, 0
        )

    def _start(self, size: int | None) -> _Position:
        start = self._call_start(size)
        first_moves = np.flatnonzero(self._legal(start, start)).tolist()
        if self._max_moves > 1 and all(self._after(start, a)[1] is not None for a in first_moves):
            raise RulesError("Every first move ends the game; result must be None until the end.")
        self._observe(start, start)
        self._refuse_random_start(start, size)
        return start

    def _refuse_random_start(self, start: _Position, size: int | None) -> None:
        """Calls `start` again, and compares the games that follow.

        The states cannot settle it. They may differ in an id, or be equal with a deal kept outside.
        """

        def trace(position: _Position) -> list[list[bytes]]:
            return trace_games(
                PythonWorld(self, position, _objects([position]), torch.device("cpu"))
            )

        expected, seen = trace(start), set[bytes | int]()
        for call in range(_STARTS):
            other = self._call_start(size)
            key = _pickle_state(other.state) or call
            is_new = key not in seen and len(seen) < _UNLIKE_STARTS
            if (is_new or call < _ALIKE_STARTS) and trace(other) != expected:
                raise RulesError(
                    "The same moves gave different games; take any random numbers out of start and "
                    "the other rules, since eelo cannot rate a random start or other chance."
                )
            seen.add(key)

    def _call(self, role: str, *args: Any) -> Any:
        try:
            return self._rules[role](*args)
        except get_user_errors() as error:
            raise RulesError(f"The game's {role} failed{failure(error)}") from error

    def _array(self, role: str, position: _Position, like: np.ndarray | None) -> np.ndarray:
        """Returns a copy of what a rule says of a position, which must have the shape of `like`."""
        answer = self._call(role, position.state, position.seat)
        try:
            array = np.asarray(answer).astype(np.float32)
        except (TypeError, ValueError):
            array = np.zeros((), np.float32)
        if not array.ndim or (like is not None and array.shape != like.shape):
            shape = "" if like is None else f", of shape {like.shape} as at the start"
            raise RulesError(
                f"The game's {role} gave {answer!r:.60}; it must give an array{shape}."
            )
        return array

    def _legal(self, position: _Position, start: _Position) -> np.ndarray:
        if position.legal is None:
            mask = self._array("legal", position, start.legal)
            if mask.ndim > 1 or not mask.any() or (mask != mask.astype(bool)).any():
                raise RulesError(
                    f"The game's legal gave {mask.tolist()!r:.60}; it must give a 1 or a 0 for "
                    "every action, with at least one 1."
                )
            position.legal = mask.astype(bool)
        return position.legal

    def _observe(self, position: _Position, start: _Position) -> np.ndarray:
        if position.obs is None:
            position.obs = self._array("observe", position, start.obs)
        return position.obs

    def _after(self, position: _Position, action: int) -> tuple[_Position, float | None, bool]:
        """Returns the position after a move, seat 0's reward if it ends, and if it is cut off."""
        state, seat = copy.deepcopy(position.state), position.seat
        if (played := self._call("play", state, seat, action)) is not None:
            state = played
        result = self._call("result", state, seat)
        if isinstance(result, bool | np.bool_) or result not in (None, 1, 0, -1):
            raise RulesError(f"The game's result gave {result!r:.60}; it must be None, 1, 0 or -1.")
        if result is not None or position.moves + 1 == self._max_moves:
            return position, float(result or 0) * (1 - 2 * seat), result is None
        seat = self._call("mover", state) if "mover" in self._rules else 1 - seat
        if seat not in (0, 1):
            raise RulesError(f"The game's mover gave {seat!r:.60}; it must give the seat, 0 or 1.")
        return _Position(state, int(seat), position.moves + 1), None, False


class PythonWorld:
    """A batch of games of a `PythonGame`. Start from `PythonGame.initial`, not this constructor.

    Args:
        game: The rules.
        start: The position that each game starts from.
        positions: An array with each game's position.
        device: Where the tensors that it returns are put.
    """

    def __init__(
        self, game: PythonGame, start: _Position, positions: np.ndarray, device: torch.device
    ) -> None:
        self._game, self._start, self._positions, self.device = game, start, positions, device

    @property
    def rules(self) -> str:
        """The end of the ledger's name for the game, with its limit on moves and its version."""
        return f"max-{self._game._max_moves}/v{self._game._version}"

    @property
    def omits_history(self) -> bool:
        """Whether `obs` leaves out something that both players know from the moves so far."""
        return self._game._omits_history

    @property
    def _move_limit(self) -> int:
        return self._game._max_moves

    @property
    def states(self) -> list[Any]:
        """A copy of each game's state, for an agent that works on those."""
        return [copy.deepcopy(position.state) for position in self._positions]

    @property
    def n_envs(self) -> int:
        """The number of games."""
        return len(self._positions)

    @property
    def n_actions(self) -> int:
        """The number of actions, legal or not."""
        return len(self._game._legal(self._start, self._start))

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one game's observation."""
        return self._game._observe(self._start, self._start).shape

    def _tensor(self, rows: Iterable[Any], dtype: Any, *shape: int) -> torch.Tensor:
        return torch.from_numpy(np.array(list(rows), dtype).reshape(-1, *shape)).to(self.device)

    @property
    def seats(self) -> torch.Tensor:
        """(n_envs,) int64: who is to move, 0 or 1."""
        return self._tensor((position.seat for position in self._positions), np.int64)

    @property
    def valid(self) -> torch.Tensor:
        """(n_envs, n_actions) bool: the legal actions."""
        masks = (self._game._legal(position, self._start) for position in self._positions)
        return self._tensor(masks, bool, self.n_actions)

    @property
    def obs(self) -> torch.Tensor:
        """(n_envs, *obs_shape) float32: what the mover sees."""
        seen = (self._game._observe(position, self._start) for position in self._positions)
        return self._tensor(seen, np.float32, *self.obs_shape)

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """Plays a move in each game, and leaves this world as it was.

        Args:
            actions: (n_envs,) int64: a legal action for each game.

        Returns:
            The new world, in which games that ended have started again, and the `Transition`.

        Raises:
            IllegalMoveError: If there is not one action for each game, or an action is illegal.
        """
        game, start, positions, rewards, cuts = self._game, self._start, [], [], []
        for i, action in enumerate(checked_actions(actions, self.n_envs, self.device).tolist()):
            legal = game._legal(self._positions[i], start)
            if not (0 <= action < len(legal) and legal[action]):
                raise IllegalMoveError(
                    f"Illegal move in game {i}: action {action}; pick from world.valid."
                )
            position, reward, cut = game._after(self._positions[i], action)
            positions.append(position if reward is None else start)
            rewards.append(reward)
            cuts.append(cut)
        transition = Transition(
            self._tensor((reward is not None for reward in rewards), bool),
            self._tensor(((r, -r) if r else (0, 0) for r in rewards), np.float32, 2),
            self._tensor(cuts, bool),
        )
        return type(self)(game, start, _objects(positions), self.device), transition

    def _rows(self, index: Any) -> np.ndarray:
        index = index.cpu().numpy() if isinstance(index, torch.Tensor) else index
        return np.arange(self.n_envs)[index].reshape(-1)

    def __getitem__(self, index: Any) -> Self:
        """Copies some of the games.

        Args:
            index: A mask, indices, a slice or one index.

        Returns:
            A world of those games.
        """
        return type(self)(self._game, self._start, self._positions[self._rows(index)], self.device)

    def __setitem__(self, index: Any, other: Self) -> None:
        """Overwrites some of the games.

        Args:
            index: A mask, indices, a slice or one index.
            other: A world with a game for each one picked.
        """
        self._positions[self._rows(index)] = other._positions

    def __repr__(self) -> str:
        title = f"PythonWorld({self.n_envs} games, {self.device})"
        return f"{title}\n{self._positions[0].state}" if self.n_envs == 1 else title
