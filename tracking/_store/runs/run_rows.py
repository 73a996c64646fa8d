"""A run as a row of the table of runs, and the conditions that select runs by their rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._support import params
from ..._support.arguments import TAGS, passes

_AND = " & "


def row_of(info: dict[str, Any]) -> dict[str, Any]:
    """Adds the params to a run's info, in place."""
    info.setdefault("job", "")
    for key, value in info["params"].items():
        info[f"params.{key}" if key in info or key == "run" else key] = value
    for key, value in params.nested(info["params"]).items():
        info.setdefault(f"params.{key}" if key in info else key, value)
    return info


def meeting(condition: str, found: Mapping[str, dict[str, Any]]) -> list[str]:
    """Returns the runs that meet a condition such as `tags=paper`, given each run's info.

    The value may be meant as text, or as the number or list that it spells.
    """
    column, equals, text = (part.strip() for part in condition.partition("="))
    rows = {name: row_of(dict(info)) for name, info in found.items()} if equals else {}
    if not any(column in row for row in rows.values()):
        return []
    from ..._support import assignments

    readings = assignments.readings(text)
    return [
        name
        for name, row in rows.items()
        if any(passes(row.get(column), wanted, column) for wanted in readings)
    ]


def values_in(column: str, found: Mapping[str, dict[str, Any]]) -> list[Any]:
    """Returns the distinct values that the runs have in a column, for a message."""
    cells = [row_of(dict(info)).get(column) for info in found.values()]
    if column == TAGS:
        cells = [tag for cell in cells for tag in (cell if isinstance(cell, list) else [cell])]
    return list({repr(cell): cell for cell in cells if cell is not None}.values())


def parts_of(pattern: str) -> list[str]:
    """Splits a pattern such as `main/* & tags=paper` into the parts that a run must all match."""
    return [part.strip() for part in pattern.split(_AND)]
