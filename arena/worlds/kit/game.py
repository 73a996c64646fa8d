"""A game as its author describes it, and the kind of game whose five functions are compiled."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from tracking._shared import get_user_errors

from ..._errors import ArenaError, RulesError, UnwantedParamError, check_int, describe_failure
from ..._kernels import hardware
from ..moves.limits import USUAL_LIMIT, validate_limit
from ..moves.names import MoveNames
from ..protocol import World
from ..traits import DECLARED, Traits
from .chance import ADVICE, Rng, takes_rng
from .compiling import CompiledRules
from .plain_rules import TrialRules, name_function
from .world import Board, CompiledWorld

STARTS = 64  # calls of `start` that are compared, to find a random one
SomeWorld = TypeVar("SomeWorld")
Rule = Callable[..., Any]


class GameDescription(abc.ABC, Generic[SomeWorld]):
    """Checks the arguments that `CompiledGame` and `PythonGame` share, and keeps a board a size.

    `sized` holds `n_actions`, `obs_shape` and the names, each a value or a function of the size.
    """

    _most: int | None = None  # actions, and moves in a game
    _trusted = False  # whether it is one of eelo's own, which need no trial and no limit on loops

    def __init__(
        self,
        name: str,
        functions: dict[str, Any],
        sized: dict[str, Any],
        boardsize: int | None,
        max_moves: int,
        version: int,
        n_seats: int,
        declared: dict[str, bool],
    ) -> None:
        for role, function in functions.items():
            if not callable(function):
                raise ArenaError(f"{role} must be a function, not a {type(function).__name__}.")
        self._name, self._title = name, name or "The game"
        if boardsize is None and any(map(callable, sized.values())):
            raise ArenaError(
                f"{self._title} has functions of its size; give the usual one as boardsize=."
            )
        self._start = functions["start"]
        self._functions = {r: f for r, f in functions.items() if r != "start" or takes_rng(f)}
        self._sized = sized | {"max_moves": validate_limit(max_moves, self._most)}
        self._boardsize, self._version = boardsize, version
        flags: Any = {key: bool(value) for key, value in declared.items()}
        self._declared = Traits(check_int("n_seats", n_seats, minimum=2), **flags)
        self._boards: dict[int | None, Any] = {}
        self._check_declarations()

    def _check_declarations(self) -> None:
        """Raises unless the rules take `rng` and pay rewards just as the game says."""
        drawing = [role for role, function in self._functions.items() if takes_rng(function)]
        if bool(drawing) != self._declared.has_chance or not {"start", "play"} >= set(drawing):
            fault = f"{' and '.join(drawing)} can draw" if drawing else "no rule takes rng"
            has = "has" if self._declared.has_chance else "does not declare"
            raise RulesError(f"{self._title} {has} chance, but {fault}; {ADVICE}.")
        is_summed = self._declared.has_scores or self._declared.has_tables
        if "reward" in self._functions and not is_summed:
            raise RulesError(f"{self._title} pays rewards along the way; give it has_scores=True.")

    def initial(
        self, n_envs: int, boardsize: int | None = None, device: str | torch.device = "cpu"
    ) -> SomeWorld:
        """Starts new games.

        The first call for each size tries the rules out. For a `CompiledGame` it also compiles
        them, or finds them in the cache on disk.

        Args:
            n_envs: The number of games.
            boardsize: The size of the board. None is the usual one.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

        Returns:
            A world of `n_envs` games, each at its start. Any chance has the seeds from 0 up.

        Raises:
            ArenaError: If the game has no such size, or there is a mistake in its rules.
        """
        n_envs, device = check_int("n_envs", n_envs, minimum=0), hardware.resolve(device)
        return self._make_world(self._load_board(boardsize), n_envs, device)

    @abc.abstractmethod
    def _make_board(self, size: int | None) -> Any:
        """Returns what all worlds of this size share, once its rules have been tried out."""

    @abc.abstractmethod
    def _make_world(self, board: Any, n_envs: int, device: torch.device) -> SomeWorld:
        """Returns new games on a board."""

    def _load_board(self, size: int | None) -> Any:
        if size is not None and self._boardsize is None:
            other = "" if self._trusted else ", or give the game one, and a start that takes it"
            message = f"{self._title} has one size of board; leave boardsize out{other}."
            raise UnwantedParamError(message, "boardsize")
        size = self._boardsize if size is None else check_int("boardsize", size, minimum=1)
        if size not in self._boards:
            self._boards[size] = self._make_board(size)
        return self._boards[size]

    def _call_start(self, size: int | None) -> Any:
        """Returns a new game's state, which is that of seed 0 if it is dealt."""
        given = [size][: size is not None] + [Rng(0)]["start" not in self._functions :]
        try:
            return copy.deepcopy(self._start(*given))
        except ArenaError:
            raise
        except get_user_errors() as error:
            subject = name_function(self._name, "start", self._start)
            raise RulesError(f"{subject} failed{describe_failure(error)}") from error

    def _read_option(self, key: str, size: int | None) -> Any:
        value = self._sized[key]
        return value(size) if callable(value) else value

    def _read_shapes(self, size: int | None) -> dict[str, tuple[int, ...]]:
        """Returns the shapes of the arrays that `legal` and `observe` fill in."""
        n_actions = self._read_option("n_actions", size)
        sides = np.atleast_1d(self._read_option("obs_shape", size)).tolist()
        return {
            "legal": (check_int("n_actions", n_actions, minimum=1, maximum=self._most),),
            "observe": tuple(check_int("Each side of obs_shape", n, minimum=1) for n in sides),
        }

    def _read_traits(self, size: int | None) -> Traits:
        return replace(self._declared, max_moves=self._read_option("max_moves", size))

    def _read_chance_names(self, size: int | None) -> list[str]:
        names = self._read_option("chance_names", size)
        if not isinstance(names, Iterable | None):
            raise ArenaError(f"chance_names must be a list of names, not {names!r:.60}.")
        return [] if names is None else list(map(str, names))

    def _name_rules(self, size: int | None) -> str:
        """Returns the game's own part of its name in the ledger."""
        return f"max-{self._sized['max_moves']}/v{self._version}"


class CompiledGame(GameDescription[CompiledWorld]):
    """A game whose rules are plain functions, which eelo compiles for its fastest search.

    The functions work on the *state*, a small NumPy array, and the *seat* to move, from 0. They may
    use numbers, tuples, loops, arrays, constants and other plain functions, as Numba allows.
    `PythonGame` runs the same functions without compiling them.

    In a game that `has_chance`, `start` or `play` or both take a last argument named `rng`, and
    draw from nothing else. It has NumPy's `integers(low, high)`, `choice(a, p=weights)`,
    `random()`, `shuffle(x)` and `permutation(x)`, without `size`.

    Args:
        name: The game's name in messages and in the ledger.
        start: `start()` returns the state of a new game, in which seat 0 moves. Unless it takes
            `rng`, it is not compiled, and must return the same state each time.
        legal: `legal(state, seat, mask)` sets `mask[action] = True` for each legal action. There
            must be one, so give a game with passes an action for that.
        play: `play(state, seat, action)` changes the state in place, and returns the seat that
            moves next.
        result: `result(state, seat, action)` is called after `play`, with the same arguments. It
            returns None if the game goes on, or else 1, 0 or -1 for the seat that has just moved.
            With `has_scores` that may be any amount. With more than two seats it is a tuple or an
            array, of an amount for each seat.
        observe: `observe(state, seat, obs)` writes what a network sees into `obs`, which is float32
            and starts as zeros.
        n_actions: The number of actions, legal or not.
        obs_shape: The shape of `obs`.
        n_seats: The number of players. With more than two and no `has_scores`, the seats finish in
            the order of their amounts, the highest first.
        reward: `reward(state, seat, action)` is called after each `play`, in a game with scores or
            more than two seats. It returns what `result` does, which is paid at once and does not
            end the game.
        move_names: A name for each action, with no spaces. None names them by number.
        chance_names: What `history` calls the numbers that `rng` draws, from 0 up, such as cards.
            None leaves them as numbers.
        boardsize: The usual size, for a game that has several. `start` then takes the size, and
            `n_actions`, `obs_shape` and the names may be functions of it.
        max_moves: The length at which a game is cut off, counting all players' moves. It is
            drawn, or keeps its rewards so far. Unless you give it, cutting off more than 5% of the
            games is an error.
        version: Raise this when you change the rules, and the ledger keeps old results apart.
        omits_history: Whether `observe` leaves out something that all players know from the moves
            so far, such as a count of repetitions. It does not allow chance or secrets.
        has_chance: Whether the rules draw from `rng`, which follows from each game's seed.
        hides_information: Whether `observe` leaves out something that the mover may not know.
        is_simultaneous: Whether the seats choose at once. Keep the first's choice in the state, and
            out of the second's `obs`.
        has_scores: Whether players are rated by the amounts that they get, and not by their wins.
        is_zero_sum: Whether the seats' scores always add up to 0. If not, the game has scores, and
            even with two seats there is an amount for each.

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
    # Gives a world's games as one that steps by tensor operations, if the game has such a form.
    _as_tensors: Callable[[CompiledWorld], World | None] = staticmethod(lambda world: None)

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
        n_seats: int = 2,
        reward: Rule | None = None,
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
        functions = {"legal": legal, "play": play, "result": result, "observe": observe}
        functions |= {} if reward is None else {"reward": reward}
        functions |= {"start": start} if takes_rng(start) else {}
        for role, function in functions.items():
            if not isinstance(getattr(function, "py_func", function), FunctionType):
                kind = type(function).__name__
                raise ArenaError(f"{role} must be a plain function, made by def, not a {kind}.")
        sized = {"n_actions": n_actions, "obs_shape": obs_shape, "move_names": move_names}
        sized |= {"chance_names": chance_names}
        flags = has_chance, hides_information, is_simultaneous, has_scores, is_zero_sum
        declared = dict(zip(DECLARED, (*flags, omits_history), strict=True))
        options = boardsize, max_moves, version, n_seats, declared
        super().__init__(str(name), functions | {"start": start}, sized, *options)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_boards": {}}  # another process compiles its own

    def __repr__(self) -> str:
        return f"CompiledGame({self._name!r})"

    def _make_world(self, board: Board, n_envs: int, device: torch.device) -> CompiledWorld:
        return board.start_games(np.arange(n_envs), device)

    def _make_board(self, size: int | None) -> Board:
        start, shapes = self._validate_start(size), self._read_shapes(size)
        traits = self._read_traits(size)
        plain = TrialRules(self._name, self._functions, shapes, traits, size, start, self._trusted)
        turns = [] if self._trusted else plain.try_out()
        names = MoveNames(self._read_option("move_names", size), plain.n_actions)
        about = size, self._name_rules(size), traits, names, self._read_chance_names(size)
        board = Board(*about, CompiledRules(plain), self._as_tensors, self._load_board)
        plain.compare_compiled(turns, self._make_world(board, 1, torch.device("cpu")))
        return board

    def _validate_start(self, size: int | None) -> np.ndarray:
        """Returns the first state, if it is an array of numbers and is the same each time."""
        start, *others = (self._call_start(size) for _ in range(1 if self._trusted else STARTS))
        is_array = isinstance(start, np.ndarray) and start.ndim > 0
        subject = f"In the rules of {self._name}, start"
        if not (is_array and start.dtype.char in "?bBhHiIlLqQfd"):
            wanted = "a NumPy array of numbers, such as np.zeros((6, 7), np.int8)"
            raise RulesError(f"{subject} returned {start!r:.40}; it must return {wanted}.")
        if not all(np.array_equal(start, other, equal_nan=True) for other in others):
            raise RulesError(f"{subject} gives a random start that no seed sets; {ADVICE}.")
        return start.copy()  # in C's order, whatever the original's

    def _name_rules(self, size: int | None) -> str:
        board = "" if size is None else f"-{size}"
        return f"kit/{self._name}{board}/{super()._name_rules(size)}"
