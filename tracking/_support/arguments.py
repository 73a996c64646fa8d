"""Checks and reads the arguments that mean the same in both packages."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable
from typing import Any, TypeAlias

from .._errors import NotFoundError, TrackingError
from .params import simplify_value

# What `runs.select` takes. A table of runs is an iterable too.
Selection: TypeAlias = str | int | Iterable[Any]
TAGS = "tags"  # the key of a run's info, and the column of a table, that lists its tags


def check_int(
    name: str,
    value: object,
    minimum: int,
    maximum: int | None = None,
    error: type[Exception] = TrackingError,
) -> int:
    """Returns the argument called `name` as an int, or raises `error` with what it should be."""
    if hasattr(value, "__index__") and not isinstance(value, bool):
        number = value.__index__()
        if minimum <= number and (maximum is None or number <= maximum):
            return number
    span = f"of at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
    raise error(f"{name} must be a whole number {span}, not {value!r}.")


def find_near_name(name: str, known: Iterable[Any]) -> str | None:
    """Returns the known name that `name` is most likely a slip for, if any is close."""
    import difflib

    names = {other.casefold(): other for other in known if isinstance(other, str)}
    close = difflib.get_close_matches(name.casefold(), names, n=1, cutoff=0.7)
    return names[close[0]] if close else None


def list_some(texts: Iterable[str], most: int) -> str:
    """Joins the first few texts for a message."""
    texts = list(texts)
    return (", ".join(texts[:most]) or "none") + (" and more" if len(texts) > most else "")


def flatten_selection(selection: Any) -> list[Any]:
    """Returns a selection as a flat list of names, globs and positions."""
    if hasattr(selection, "columns"):  # rows of runs.pandas(), or of a table with a run column
        if "run" in selection:
            return [run for run in selection["run"].dropna().unique() if run != ""]
        if not all(isinstance(run, str) for run in selection.index):
            raise TrackingError(
                "That table does not name its runs; keep runs.pandas()'s index, or a run column."
            )
        return list(selection.index)
    if hasattr(selection, "iloc"):  # one such row, or a column
        if "description" in selection.index:
            return flatten_selection(selection.to_frame().T)
        if selection.index.name == "run" and selection.dtype.kind in "iufb":
            name = selection.name
            raise TrackingError(f"The column {name} holds no runs; give the rows of its table.")
    selection = selection.tolist() if hasattr(selection, "tolist") else selection
    if isinstance(selection, str | bytes) or not isinstance(selection, Iterable):
        return [selection]
    return [pattern for part in selection for pattern in flatten_selection(part)]


def list_patterns(selection: Selection, error: type[Exception] = NotFoundError) -> list[str | int]:
    """Returns a selection as `flatten_selection` does, but raises `error` if it is empty."""
    if not (found := flatten_selection(selection)):
        raise error("The selection is empty; give a run or a description, such as 'main/*'.")
    return found


def matches(text: str, pattern: str) -> bool:
    """Tells whether `text` matches a glob or equals it, so a name with brackets finds itself."""
    return pattern == "*" or text == pattern or fnmatch.fnmatchcase(text, pattern)


def passes(value: Any, wanted: Any, column: str = "") -> bool:
    """Tells whether a value passes a filter: a value, a glob, or a list of those to pick from.

    In the column of tags, it is enough that one of a run's tags passes.
    """
    if column == TAGS and isinstance(value, list | tuple | set):
        return any(passes(each, wanted) for each in (value, *value))
    if isinstance(wanted := simplify_value(wanted), str):
        return isinstance(value, str) and matches(value, wanted)
    wanted = wanted.tolist() if hasattr(wanted, "tolist") else wanted
    if value == wanted:  # a param may itself be a list
        return True
    several = isinstance(wanted, Iterable) and not isinstance(wanted, dict | bytes)
    return several and any(passes(value, option) for option in wanted)
