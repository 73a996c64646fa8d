"""What the games that are built on the kit add to a user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from ..kit import CompiledGame, CompiledWorld
from ..protocol import Transition, World

GAMES: dict[str, BuiltInGame] = {}


def make_transition(over: torch.Tensor, rewards: torch.Tensor, seats: torch.Tensor) -> Transition:
    """Returns the transition of a step in tensors, from the rewards of the `seats` that moved."""
    first = (rewards * (1 - 2 * seats)).float()
    return Transition(over, torch.stack([first, -first], 1))


def _get_game(name: str) -> BuiltInGame:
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
        as_tensors: Callable[[CompiledWorld], World | None] = CompiledGame._as_tensors,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        self._sized |= {"max_moves": longest, "ledger_name": ledger_name}
        self._as_tensors = as_tensors
        GAMES[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _get_game, (self._name,)

    def _name_rules(self, size: int | None) -> str:
        return self._read_option("ledger_name", size)
