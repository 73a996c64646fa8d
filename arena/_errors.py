"""The errors that the arena raises."""

from __future__ import annotations

import functools
import os
import sysconfig
import traceback
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tracking import _shared
from tracking._shared import describe_error, is_from_signal

if TYPE_CHECKING:
    import pandas as pd

OUR_PACKAGES = ("arena", "tracking")
# Where Python's own modules and installed packages are.
LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class ArenaError(ValueError):
    """A request that the arena cannot meet. The message names the cause and the fix."""


class IllegalMoveError(ArenaError):
    """An action that the position does not allow."""


class UnwantedParamError(ArenaError):
    """A game was given a param that it does not take. The param's name is `.param`."""

    def __init__(self, message: str, param: str = "") -> None:
        super().__init__(message)
        self.param = param


class RulesError(ArenaError):
    """A mistake in the functions of a user's game, for which no agent is to blame."""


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


class TournamentError(ArenaError):
    """Some players of a tournament failed. The others played on and were rated.

    Args:
        failures: Why each failed, by the name of the player or of its run. It is kept as
            `.failures`.
        table: The other players' ratings, as `play` returns them. It is kept as `.table`, and has
            no rows for a league whose anchor failed.
    """

    _ENDINGS = "Nothing could be rated.", "The rest were played and rated."

    def __init__(self, failures: dict[str, str], table: pd.DataFrame) -> None:
        super().__init__(failures, table)
        self.failures = failures
        self.table = table

    def __str__(self) -> str:
        name, reason = next(iter(self.failures.items()))
        others = f" In all, {len(self.failures)} failed." if len(self.failures) > 1 else ""
        return f"{name} failed: {reason}{others} {self._ENDINGS[len(self.table) > 0]}"


check_int = functools.partial(_shared.check_int, error=ArenaError)


def _locate_users_line(error: BaseException) -> str:
    """Returns the innermost line of the user's own code that an error passed through."""
    if isinstance(error, SyntaxError) and error.filename:
        return f" at {error.filename}, line {error.lineno}"
    top = os.path.dirname(os.path.dirname(__file__))
    ours = ("<frozen", *(os.path.join(top, name, "") for name in OUR_PACKAGES))
    passed = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in passed if not frame.filename.startswith(ours)]
    theirs = [frame for frame in frames if not frame.filename.startswith(LIBRARIES)]
    theirs = theirs or [frame for frame in frames if frame.name == "<module>"][:1]
    return f" at {theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""


def describe_failure(error: BaseException) -> str:
    """Returns what follows "failed" in a message about a user's code: its line, and its error."""
    if isinstance(error, SystemExit):
        return f"{_locate_users_line(error)}: {describe_error(error):.600}"
    text = error.msg if isinstance(error, SyntaxError) else " ".join(str(error).split())
    kind = "" if isinstance(error, ArenaError) else f"{type(error).__name__}: "
    return f"{_locate_users_line(error)}: {kind}{text:.600}"


@contextmanager
def refuse_exits() -> Iterator[None]:
    """Turns `sys.exit` in a block, or in a function that this decorates, into an ArenaError.

    It belongs around all that runs users' code. A signal handler's exit goes through.
    """
    try:
        yield
    except SystemExit as stop:
        if is_from_signal(stop):
            raise
        raise ArenaError(f"Your code failed{describe_failure(stop)}.") from stop
