"""The names of moves, and the errors for moves that a position does not allow."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NoReturn

import numpy as np

from ..._errors import ArenaError, IllegalMoveError


def refuse_action(game: int, action: int, fault: str = "") -> NoReturn:
    raise IllegalMoveError(
        f"Illegal move in game {game}: action {action}{fault}; pick from world.valid."
    )


def refuse_name(name: str, legal: Iterable[str]) -> NoReturn:
    some = ", ".join(itertools.islice(legal, 4))
    raise IllegalMoveError(f"{name!r} is not a legal move there; those include {some}.")


def validate_names(names: Iterable[str], n_envs: int) -> list[str]:
    """Returns names as a list of text, if there is one for each game."""
    if len(listed := list(map(str, names))) != n_envs:
        raise IllegalMoveError(f"Expected {n_envs} moves, one per game, not {len(listed)}.")
    return listed


@functools.cache
def name_cells(size: int) -> list[str]:
    """Returns `a1`, `b1` and so on, row by row."""
    return [f"{chr(ord('a') + column)}{row + 1}" for row in range(size) for column in range(size)]


class MoveNames(list[str]):
    """A name for each action, the same in every position. None names them by number."""

    def __init__(self, names: Sequence[str] | None, n_actions: int) -> None:
        super().__init__(map(str, range(n_actions) if names is None else names))
        self._actions = {name: action for action, name in enumerate(self)}
        spaced = not all(re.fullmatch(r"[^\s,;]+", name) for name in self)
        if spaced or not len(self._actions) == len(self) == n_actions:
            raise ArenaError(
                f"move_names must be {n_actions} different names, one for each action, with no "
                f"spaces, commas or semicolons, not {self!r:.60}."
            )

    def find_action(self, name: str, valid: np.ndarray) -> int:
        """Returns the action with this name, if the mask `valid` allows it."""
        spellings = (text := name.strip(), bare := text.rstrip("+#!?"), bare.lower())
        action = next((self._actions[s] for s in spellings if s in self._actions), None)
        if action is None or not valid[action]:
            refuse_name(name, itertools.compress(self, valid))
        return action


def name_chance(outcome: object) -> str:
    """Returns what chance did, as an item of a game's `history`."""
    return f"[chance: {' '.join(str(outcome).split())}]"
