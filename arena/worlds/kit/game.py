"""A game, as its author describes it to the kit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch

from ..._errors import ArenaError, RulesError, checked_int
from ..._kernels import hardware
from ..chance import RANDOM_START
from ..limits import USUAL_LIMIT, check_limit
from ..protocol import World
from .board import Board
from .checking import PlainRules
from .world import CompiledWorld

_MOST = 2**15 - 1  # actions and moves, which are stored as int16
_STARTS = 64  # calls of `start` that are compared
Rule = Callable[[Any, int, Any], Any]


def _new_games(board: Board, n_envs: int, device: torch.device) -> CompiledWorld:
    positions = torch.from_numpy(np.tile(board.rules.start, (n_envs, 1))).to(device)
    moves = torch.zeros((n_envs, board.rules.plain.max_moves), dtype=torch.int16, device=device)
    return CompiledWorld(positions, moves, board)


class CompiledGame:
    """A game whose rules are plain functions, which eelo compiles for its fastest search.

    The functions work on the *state*, a small NumPy array, and the *seat* to move, 0 or 1. They may
    use numbers, tuples, loops, arrays, constants and other plain functions, as Numba allows. The
    search sees the whole state, so a game must have no hidden information and no chance.

    Args:
        name: The game's name in messages and in the ledger.
        start: `start()` returns the state of a new game, in which seat 0 moves. It is not compiled,
            and must return the same state each time.
        legal: `legal(state, seat, mask)` sets `mask[action] = True` for each legal action. There
            must be one, so give a game with passes an action for that.
        play: `play(state, seat, action)` changes the state in place, and returns the seat that
            moves next.
        result: `result(state, seat, action)` is called after `play`, with the same arguments. It
            returns None if the game goes on, or else 1, 0 or -1 for the seat that has just moved.
        observe: `observe(state, seat, obs)` writes what a network sees into `obs`, which is float32
            and starts as zeros.
        n_actions: The number of actions, legal or not.
        obs_shape: The shape of `obs`.
        move_names: A name for each action, with no spaces. None names them by number.
        boardsize: The usual size, for a game that has several. `start` then takes the size, and
            `n_actions`, `obs_shape` and `move_names` may be functions of it.
        max_moves: The length at which a game is cut off and drawn, counting both players' moves.
            Unless you give it, cutting off more than 5% of the games is an error.
        version: Raise this when you change the rules, and the ledger keeps old results apart.
        omits_history: Whether `observe` leaves out something that both players know from the moves
            so far, such as a count of repetitions. It does not allow chance or secrets.

    Raises:
        ArenaError: If a rule is not a function, or a number is out of range. Mistakes within the
            rules are raised when they are first used, and name the function.

    Example:
        ```python
        import numpy as np
        from arena.agents import ReferenceAgent
        from arena.worlds import CompiledGame

        def start():
            return np.array([10])  # stones, of which a move takes one to three

        def legal(state, seat, mask):
            mask[: state[0]] = True

        def play(state, seat, action):
            state[0] -= action + 1
            return 1 - seat

        def result(state, seat, action):
            return 1 if state[0] == 0 else None

        def observe(state, seat, obs):
            obs[state[0]] = 1

        nim = CompiledGame("nim", start, legal, play, result, observe, n_actions=3, obs_shape=(11,))
        print(ReferenceAgent()(nim.initial(1)).actions)
        ```
    """

    def __init__(
        self,
        name: str,
        start: Callable[..., np.ndarray],
        legal: Rule,
        play: Rule,
        result: Rule,
        observe: Rule,
        *,
        n_actions: int | Callable[[int], int],
        obs_shape: Sequence[int] | Callable[[int], Sequence[int]],
        move_names: Sequence[str] | Callable[[int], Sequence[str]] | None = None,
        boardsize: int | None = None,
        max_moves: int = USUAL_LIMIT,
        version: int = 1,
        omits_history: bool = False,
    ) -> None:
        self._name, self._start, self._version = str(name), start, version
        self._functions = {"legal": legal, "play": play, "result": result, "observe": observe}
        self._sized = {"n_actions": n_actions, "obs_shape": obs_shape, "move_names": move_names}
        self._boardsize = boardsize
        self._max_moves = check_limit(max_moves, maximum=_MOST)
        self._omits_history = bool(omits_history)
        self._boards: dict[int | None, Board] = {}
        for role, function in self._functions.items():
            if not isinstance(getattr(function, "py_func", function), FunctionType):
                kind = type(function).__name__
                raise ArenaError(f"{role} must be a plain function, made by def, not a {kind}.")
        if boardsize is None and any(map(callable, self._sized.values())):
            raise ArenaError(f"{name} has functions of its size; give the usual one as boardsize=.")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_boards": {}}  # another process compiles its own

    def __repr__(self) -> str:
        return f"CompiledGame({self._name!r})"

    def initial(
        self, n_envs: int, boardsize: int | None = None, device: str | torch.device = "cpu"
    ) -> CompiledWorld:
        """Starts new games.

        The first call for each size compiles the rules, or finds them in the cache on disk.

        Args:
            n_envs: The number of games.
            boardsize: The size of the board. None is the usual one.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

        Returns:
            A world of `n_envs` games, each at its start.

        Raises:
            ArenaError: If the game has no such size, or there is a mistake in its rules.
        """
        n_envs, device = checked_int("n_envs", n_envs, minimum=0), hardware.resolve(device)
        return _new_games(self._board(boardsize), n_envs, device)

    def _board(self, size: int | None) -> Board:
        if size is not None and self._boardsize is None:
            raise ArenaError(f"{self._name} has one size of board; leave boardsize out.")
        size = self._boardsize if size is None else checked_int("boardsize", size, minimum=1)
        if size not in self._boards:
            plain = self._plain(size)
            turns = [] if self._trusted else plain.try_out()
            names, rules = self._of("move_names", size), self._ledger_name(size)
            board = Board(plain, size, names, rules, self._as_tensors, self._board)
            plain.compare(turns, _new_games(board, 1, torch.device("cpu")))
            self._boards[size] = board
        return self._boards[size]

    def _call_start(self, size: int | None) -> np.ndarray:
        try:
            start = self._start() if size is None else self._start(size)
        except ArenaError:
            raise
        except Exception as error:
            problem = f"start raised {type(error).__name__}: {error}"
            raise RulesError(f"In the rules of {self._name}, {problem}.") from error
        is_array = isinstance(start, np.ndarray) and start.ndim > 0
        if not (is_array and start.dtype.char in "?bBhHiIlLqQfd"):
            raise RulesError(
                f"In the rules of {self._name}, start returned {start!r:.40}; it must return a "
                "NumPy array of numbers, such as np.zeros((6, 7), np.int8)."
            )
        return start.copy()

    def _plain(self, size: int | None) -> PlainRules:
        """Returns the rules for one size of board, with its start and sizes checked."""
        start, *others = (self._call_start(size) for _ in range(1 if self._trusted else _STARTS))
        if not all(np.array_equal(start, other, equal_nan=True) for other in others):
            raise RulesError(
                f"In the rules of {self._name}, start returns different states; {RANDOM_START}."
            )
        n_actions = checked_int("n_actions", self._of("n_actions", size), minimum=1, maximum=_MOST)
        sides = np.atleast_1d(self._of("obs_shape", size)).tolist()
        shape = tuple(checked_int("Each side of obs_shape", side, minimum=1) for side in sides)
        rest = self._limit(size), self._omits_history, self._trusted
        return PlainRules(self._name, start, self._functions, n_actions, shape, *rest)

    def _of(self, key: str, size: Any) -> Any:
        value = self._sized[key]
        return value(size) if callable(value) else value

    # The built-in games override these four.

    _trusted = False  # whether to skip the trial games, and the limit on loops

    def _limit(self, size: Any) -> int:
        return self._max_moves

    def _ledger_name(self, size: Any) -> str:
        board = "" if size is None else f"-{size}"
        return f"kit/{self._name}{board}/max-{self._max_moves}/v{self._version}"

    def _as_tensors(self, world: CompiledWorld) -> World | None:
        """Returns the games as a world that steps by tensor operations, if there is one."""
        return None
