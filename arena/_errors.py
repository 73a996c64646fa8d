"""The errors that the arena raises."""

from __future__ import annotations

from collections.abc import Hashable


class ArenaError(ValueError):
    """A request that the arena cannot meet. The message names the cause and the fix."""


class IllegalMoveError(ArenaError):
    """An action that the position does not allow."""


class NetworkError(ArenaError):
    """A network gave NaN or infinity. `env` is the first game of the batch where it did."""

    def __init__(self, env: int) -> None:
        super().__init__(env)
        self.env = env

    def __str__(self) -> str:
        return (
            "The network gave NaN or infinity; its training has probably diverged, "
            "so use an earlier snapshot or a lower learning rate."
        )


class AgentError(ArenaError):
    """One agent of an evaluation failed. `name` is that agent's."""

    def __init__(self, name: Hashable, reason: str) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason

    def __str__(self) -> str:
        return f"Agent {self.name!r} failed: {self.reason}"


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    """Returns an argument as an int, or says what it should have been."""
    if hasattr(value, "__index__") and not isinstance(value, bool):
        number = value.__index__()
        if low <= number and (high is None or number <= high):
            return number
    span = f"of at least {low}" if high is None else f"from {low} to {high}"
    raise ArenaError(f"{name} must be a whole number {span}, not {value!r}.")
