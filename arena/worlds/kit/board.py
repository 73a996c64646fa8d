"""A game on one size of board: what all its worlds share."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from ..._errors import ArenaError
from ..protocol import World
from .checking import PlainRules
from .rules import CompiledRules


class Board:
    """Holds the compiled rules and the moves' names. `remake(size)` makes it in a new process."""

    def __init__(
        self,
        plain: PlainRules,
        size: int | None,
        names: Sequence[str] | None,
        ledger_name: str,
        as_tensors: Callable[[Any], World | None],
        remake: Callable[[int | None], Board],
    ) -> None:
        self.size, self.ledger_name, self.as_tensors, self._remake = (
            size,
            ledger_name,
            as_tensors,
            remake,
        )
        self.names = [str(name) for name in (range(plain.n_actions) if names is None else names)]
        self.actions = {name: action for action, name in enumerate(self.names)}
        spaced = not all(re.fullmatch(r"[^\s,;]+", name) for name in self.names)
        if spaced or not len(self.actions) == len(self.names) == plain.n_actions:
            raise ArenaError(
                f"move_names must be {plain.n_actions} different names, one for each action, with "
                f"no spaces, commas or semicolons, not {self.names!r:.60}."
            )
        self.rules = CompiledRules(plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._remake, (self.size,)
