"""A game as its author describes it, whether it is then compiled or not."""

from __future__ import annotations

import abc
import copy
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from tracking._shared import get_user_errors

from ..._errors import ArenaError, RulesError, UnwantedParamError, check_int, describe_failure
from ..._kernels import hardware
from ..moves.limits import validate_limit
from ..traits import Traits
from .plain_rules import name_function

STARTS = 64  # calls of `start` that are compared, to find a random one
SomeWorld = TypeVar("SomeWorld")


class GameDescription(abc.ABC, Generic[SomeWorld]):
    """Checks the arguments that `CompiledGame` and `PythonGame` share, and keeps a board a size.

    `sized` holds `n_actions`, `obs_shape` and `move_names`, each a value or a function of the size.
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
        omits_history: bool,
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
        self._functions = {role: f for role, f in functions.items() if role != "start"}
        self._sized = sized | {"max_moves": validate_limit(max_moves, self._most)}
        self._boardsize, self._version = boardsize, version
        self._omits_history = bool(omits_history)
        self._boards: dict[int | None, Any] = {}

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
            A world of `n_envs` games, each at its start.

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
        try:
            return copy.deepcopy(self._start() if size is None else self._start(size))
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
        max_moves = self._read_option("max_moves", size)
        return Traits(omits_history=self._omits_history, max_moves=max_moves)

    def _name_rules(self, size: int | None) -> str:
        """Returns the game's own part of its name in the ledger."""
        return f"max-{self._sized['max_moves']}/v{self._version}"
