"""A game whose five functions are compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
import torch

from ..._errors import ArenaError, RulesError
from ..contract.chance import RANDOM_START
from ..moves.limits import USUAL_LIMIT
from ..moves.names import MoveNames
from ..protocol import World
from .compiling import CompiledRules
from .description import STARTS, GameDescription
from .trial import TrialRules
from .world import Board, CompiledWorld

Rule = Callable[[Any, int, Any], Any]


class CompiledGame(GameDescription[CompiledWorld]):
    """A game whose rules are plain functions, which eelo compiles for its fastest search.

    The functions work on the *state*, a small NumPy array, and the *seat* to move, 0 or 1. They may
    use numbers, tuples, loops, arrays, constants and other plain functions, as Numba allows. The
    search sees the whole state, so a game must have no hidden information and no chance.
    `PythonGame` runs the same functions without compiling them.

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

    _most = 2**15 - 1  # they are stored as int16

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
        functions = {"legal": legal, "play": play, "result": result, "observe": observe}
        for role, function in functions.items():
            if not isinstance(getattr(function, "py_func", function), FunctionType):
                kind = type(function).__name__
                raise ArenaError(f"{role} must be a plain function, made by def, not a {kind}.")
        sized = {"n_actions": n_actions, "obs_shape": obs_shape, "move_names": move_names}
        options = boardsize, max_moves, version, omits_history
        super().__init__(str(name), functions | {"start": start}, sized, *options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_boards": {}}  # another process compiles its own

    def __repr__(self) -> str:
        return f"CompiledGame({self._name!r})"

    def _make_world(self, board: Board, n_envs: int, device: torch.device) -> CompiledWorld:
        positions = torch.from_numpy(np.tile(board.rules.start, (n_envs, 1))).to(device)
        moves = torch.zeros((n_envs, board.rules.plain.max_moves), dtype=torch.int16, device=device)
        return CompiledWorld(positions, moves, board)

    def _make_board(self, size: int | None) -> Board:
        start, shapes = self._validate_start(size), self._read_shapes(size)
        max_moves = self._read_option("max_moves", size)
        plain = TrialRules(self._name, self._functions, shapes, start, max_moves, self._trusted)
        turns = [] if self._trusted else plain.try_out()
        board = Board(
            size=size,
            ledger_name=self._name_rules(size),
            traits=self._read_traits(size),
            names=MoveNames(self._read_option("move_names", size), plain.n_actions),
            rules=CompiledRules(plain),
            as_tensors=self._convert_to_tensors,
            remake=self._load_board,
        )
        plain.compare_compiled(turns, self._make_world(board, 1, torch.device("cpu")))
        return board

    def _validate_start(self, size: int | None) -> np.ndarray:
        """Returns the first state, if it is an array of numbers and is the same each time."""
        start, *others = (self._call_start(size) for _ in range(1 if self._trusted else STARTS))
        is_array = isinstance(start, np.ndarray) and start.ndim > 0
        if not (is_array and start.dtype.char in "?bBhHiIlLqQfd"):
            raise RulesError(
                f"In the rules of {self._name}, start returned {start!r:.40}; it must return a "
                "NumPy array of numbers, such as np.zeros((6, 7), np.int8)."
            )
        if not all(np.array_equal(start, other, equal_nan=True) for other in others):
            raise RulesError(
                f"In the rules of {self._name}, start returns different states; {RANDOM_START}."
            )
        return start.copy()  # in C's order, whatever the original's

    def _name_rules(self, size: int | None) -> str:
        board = "" if size is None else f"-{size}"
        return f"kit/{self._name}{board}/{super()._name_rules(size)}"

    def _convert_to_tensors(self, world: CompiledWorld) -> World | None:
        """Returns the games as a world that steps by tensor operations, if there is one."""
        return None
