"""Chooses the params that `tracking ls` prints, so that runs which differ never look alike."""

from __future__ import annotations

from typing import Any

import pandas as pd

from .._store.changes import ABSENT
from .._store.runs import run_table
from .._support import console, params
from .._support.arguments import TAGS

_USUAL_PARAMS = 8
_TAKEN = ("run", TAGS, *run_table.STANDARD)


def _identify_value(value: Any) -> str:
    """Returns text that two values share only if they are the same, in any order of keys."""
    if isinstance(value, dict):
        return str(sorted((repr(key), _identify_value(item)) for key, item in value.items()))
    return repr(value)


def _list_columns(table: pd.DataFrame) -> dict[str, list[Any]]:
    """Returns each param's values as they were given, which a table's own columns may blur."""
    columns: dict[str, list[Any]] = {}
    for i, given in enumerate(table["params"]):
        for key, group in given.items():
            for name, value in (params.flatten_params({key: group}) or {key: group}).items():
                if name not in columns:
                    columns[name] = [ABSENT] * len(table)
                columns[name][i] = value
    return {
        f"params.{name}" if name in _TAKEN or f"params.{name}" in table else name: column
        for name, column in columns.items()
    }


def _make_cells(values: list[Any]) -> list[Any]:
    """Returns the values, or their reprs if two would print alike, as 0.99991 and 0.99992 do."""
    cells = [None if value is ABSENT else value for value in values]
    distinct = dict(zip(map(_identify_value, values), cells, strict=True))
    looks = {console.format_cell(console.to_json_value(cell)).strip() for cell in distinct.values()}
    if len(looks) == len(distinct) and all(map(str.isprintable, looks)):
        return cells
    return [None if value is ABSENT else repr(value) for value in values]


def choose_params(table: pd.DataFrame, wanted: list[str]) -> pd.DataFrame:
    """Returns the first few params that vary, those `wanted`, and any that tell more runs apart.

    The seed is tried after the others, so that it does not stand in for a param that matters more.
    """
    columns = _list_columns(table)
    if "seed" in columns:
        columns["seed"] = columns.pop("seed")
    columns["params"] = list(table["params"])  # for {"a.b": 1} and {"a": {"b": 1}}, which share one
    chosen: dict[str, list[Any]] = {}
    groups = [0] * len(table)  # runs that look alike so far have the same number
    for name, values in columns.items():
        identities = list(map(_identify_value, values))
        numbers: dict[tuple[int, str], int] = {}
        split = [
            numbers.setdefault(key, len(numbers)) for key in zip(groups, identities, strict=True)
        ]
        has_room = len(chosen) < _USUAL_PARAMS and name not in ("seed", "params")
        varies = len(set(identities)) > 1 or len(table) == 1
        if (has_room and varies) or name in wanted or split != groups:
            chosen[name], groups = _make_cells(values), split
    return pd.DataFrame(chosen, index=table.index, dtype=object)
