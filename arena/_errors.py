"""The errors that the arena raises."""

from __future__ import annotations

import functools
from collections.abc import Hashable

from tracking._support import arguments


class ArenaError(ValueError):
    """A request that the arena cannot meet. The message names the cause and the fix."""


class IllegalMoveError(ArenaError):
    """An action that the position does not allow."""


class RulesError(ArenaError):
    """A mistake in the functions of a compiled game, for which no agent is to blame."""


class NetworkError(ArenaError):
    """A network gave NaN or infinity, as happens when its training has diverged.

    Args:
        env: The index of the first game in the batch where it did. It is kept as `.env`.
    """

    def __init__(self, env: int) -> None:
        super().__init__(env)
        self.env = env

    def __str__(self) -> str:
        return (
            "The network gave NaN or infinity; its training has probably diverged, "
            "so use an earlier snapshot or a lower learning rate."
        )


class AgentError(ArenaError):
    """One agent of an evaluation failed: it could not be loaded, raised, or moved illegally.

    Args:
        name: The agent's name in the evaluation. It is kept as `.name`.
        reason: What went wrong, in words. It is kept as `.reason`.
    """

    def __init__(self, name: Hashable, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"Agent {self.name!r} failed: {self.reason}"


checked_int = functools.partial(arguments.checked_int, error=ArenaError)
