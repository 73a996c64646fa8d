"""Turns a command and params into the words to run. No shell ever sees a param's value."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._errors import TrackingError
from .._store.secrets import hide_in_command, redaction
from .._support.params import is_too_deep
from ._queue import MAX_DEPTH

Command = str | Sequence[str | os.PathLike[str]]
BUILT_IN = ("job", "description")

_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\})\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash", "csh", "tcsh", "fish"}
_OPERATORS = re.compile(r"[;&|]+|[\d&]?[<>].*")
_MAX_BYTES = 100_000  # Linux refuses a longer argument or variable


def list_placeholders(*texts: str) -> list[str]:
    """Returns the name in each `{name}` of the texts."""
    return [found[2] for text in texts for found in _PLACEHOLDER.finditer(text) if found[2]]


def _split_text(command: str) -> list[str]:
    """Splits a command as a shell would, and refuses operators such as `|` that need a shell."""
    if "\xa0" in command:
        raise TrackingError("The command has a no-break space, as from a web page; type it again.")
    try:
        words, bare = shlex.split(command), shlex.split(command, posix=False)
    except ValueError as error:
        raise TrackingError(f"Cannot split the command {command!r}: {error}.") from None
    if operator := next(filter(_OPERATORS.fullmatch, bare), None):
        raise TrackingError(
            f"No shell runs the command, so {operator} would be a plain argument; use a script."
        )
    return words


def _find_shell_code(words: list[str]) -> Iterator[str]:
    """Yields the words that a shell in the command would read as code."""
    for i, program in enumerate(map(os.path.basename, words)):
        arguments, inline = iter(words[i + 1 :]), False
        if program in ("ssh", "su"):
            yield from arguments
        elif program in _SHELLS:
            while (word := next(arguments, "")).startswith(("-", "+")):
                inline |= bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*|--command", word))
                if re.fullmatch(r"[-+][a-zA-Z]*[oO]|--(rcfile|init-file)", word):
                    next(arguments, None)  # the option's own value
            if inline:
                yield word


def parse_command(command: Command) -> list[str]:
    """Returns a command as a list of words. A placeholder in code for a shell is refused."""
    if isinstance(command, os.PathLike):
        command = [command]
    try:
        words = _split_text(command) if isinstance(command, str) else [*map(os.fsdecode, command)]
    except TypeError:
        words = []
    if not words or not words[0]:
        raise TrackingError(f"A command is text or a list of words, not {command!r}.")
    if names := list_placeholders(*_find_shell_code(words)):
        raise TrackingError(
            f"A shell would read the value of {{{names[0]}}} as code; pass it as an argument: "
            f"""sh -c 'echo "$1"' sh {{{names[0]}}}"""
        )
    return words


def _encode_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else os.fspath(value)


def make_depth_error(what: str) -> TrackingError:
    return TrackingError(f"{what} is nested over {MAX_DEPTH} deep; flatten it.")


def refuse_deep(value: Any, what: str) -> None:
    """Raises if a value is nested too deep to store, compare or print. `what` names it."""
    if is_too_deep(value, MAX_DEPTH):
        raise make_depth_error(what)


def check_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    """Returns params as they would read back from JSON, and refuses any that JSON cannot hold."""
    params = {} if params is None else params
    refuse_deep(params, "A param")
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise TrackingError(f"params must be a dict with names for keys, not {params!r:.60}.")
    try:
        text = json.dumps(dict(params), allow_nan=False, default=_encode_value)
    except RecursionError:
        raise make_depth_error("A param") from None
    except (TypeError, ValueError):
        raise TrackingError(f"params must be finite JSON values, not {params!r:.80}.") from None
    if len(text) > _MAX_BYTES:
        raise TrackingError(f"params are over {_MAX_BYTES:,} bytes; pass a file's name instead.")
    return json.loads(text)


def fill_placeholders(text: str, values: Mapping[str, Any]) -> str:
    """Replaces each `{name}` in `text` by its value, as JSON unless the value is text."""

    def fill(found: re.Match[str]) -> str:
        if found[1]:
            return found[1]
        if found[2] not in values:
            raise TrackingError(
                f"No param {found[2]!r} for {found[0]}; give one, or write {{{found[0]}}} for "
                "the braces themselves."
            )
        value = values[found[2]]
        return value if isinstance(value, str) else json.dumps(value)

    return _PLACEHOLDER.sub(fill, text)


def refuse_unfit(words: list[str], params: dict[str, Any], secrets: list[str]) -> None:
    """Raises if a job's words have a NUL, or if they or its params seem to hold a secret."""
    if any("\0" in word for word in words):
        raise TrackingError("A command cannot hold a NUL character; remove it.")
    record = {"words": words, "params": params}
    if hide_in_command(words) != words or redaction.hide_foreign_secrets(record, secrets) != record:
        raise TrackingError(
            "The command or its params hold what looks like a secret, and would be stored; "
            "put it in the supervisor's environment instead."
        )
