"""What the games that are built on the kit add to a user's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..kit import CompiledGame, CompiledWorld
from ..protocol import World

GAMES: dict[str, BuiltInGame] = {}


@functools.cache
def cell_names(size: int) -> list[str]:
    """Returns `a1`, `b1` and so on, row by row."""
    return [f"{chr(ord('a') + column)}{row + 1}" for row in range(size) for column in range(size)]


def _named(name: str) -> BuiltInGame:
    return GAMES[name]


class BuiltInGame(CompiledGame):
    """A game that `--game` can name. Making one enters it in `GAMES`.

    `longest` and `ledger_name` are functions of the board's size. Where OpenSpiel has the game, the
    ledger's name is that of OpenSpiel's, so that the games which it holds still count.
    """

    _trusted = True

    def __init__(
        self,
        *args: Any,
        longest: Callable[[Any], int],
        ledger_name: Callable[[Any], str],
        as_tensors: Callable[[CompiledWorld], World],
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._longest, self._named, self._tensors = longest, ledger_name, as_tensors
        GAMES[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._name,)

    def _limit(self, size: Any) -> int:
        return self._longest(size)

    def _ledger_name(self, size: Any) -> str:
        return self._named(size)

    def _as_tensors(self, world: CompiledWorld) -> World:
        return self._tensors(world)
