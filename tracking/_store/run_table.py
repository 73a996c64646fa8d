"""The DataFrame of runs."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._errors import TrackingError
from .._support import params
from .._support.arguments import Selection, matches, passes
from . import catalog

STANDARD = ("_created", "_env", "description", "parent", "params", "status", "job")
_NULLABLE = {bool: "boolean", int: "Int64"}


def _row(info: dict[str, Any]) -> dict[str, Any]:
    """Adds the params to a run's info, in place."""
    info.setdefault("job", "")
    for key, value in info["params"].items():
        info[f"params.{key}" if key in info or key == "run" else key] = value
    for key, value in params.nested(info["params"]).items():
        info.setdefault(f"params.{key}" if key in info else key, value)
    return info


def _chosen(folder: Path, selection: Selection, found: dict[str, Any]) -> set[str]:
    """Returns the names that `runs.pandas` lists for a selection, given the folder's scan."""
    if not isinstance(selection, str):
        return set(catalog.selected(folder, selection, found))
    # Programs written for earlier releases rely on two things: a match of names wins over one of
    # descriptions, and a string that matches nothing gives an empty table, not an error.
    if named := {name for name in found if matches(name, selection)}:
        return named
    try:
        return set(catalog.selected(folder, selection, found))
    except TrackingError:
        return set()


def _column(values: list[Any]) -> Any:
    """Gives values the narrowest dtype that changes none of them. None is missing."""
    kinds = set(map(type, values))
    gaps = type(None) in kinds
    kinds.discard(type(None))
    ints = [v for v in values if type(v) is int] if int in kinds else []
    largest = max(map(abs, ints), default=0)
    if kinds == {str}:
        return values
    if kinds in ({bool}, {int}) and largest < 2**63:
        return pd.array(values, dtype=_NULLABLE[kinds.pop()]) if gaps else np.array(values)
    if kinds in ({float}, {int, float}) and largest <= 2**53:
        return np.array(values, dtype=float)
    return np.fromiter(values, dtype=object, count=len(values))


@catalog.without_collection()
def build(folder: Path, selection: Selection, filters: Mapping[str, Any]) -> pd.DataFrame:
    """Does the work of `runs.pandas`, for a folder of runs: the store's or its trash."""
    found = catalog.scan(folder)
    chosen = _chosen(folder, selection, found)
    rows = {name: _row(info) for name, info in found.items() if name in chosen}
    for key, wanted in filters.items():
        rows = {name: row for name, row in rows.items() if passes(row.get(key), wanted)}
    keys = dict.fromkeys(itertools.chain(STANDARD, *rows.values()))
    columns = {key: _column([row.get(key) for row in rows.values()]) for key in keys}
    times = np.array([round(catalog.created(row).timestamp() * 1e6) for row in rows.values()])
    columns["_created"] = pd.DatetimeIndex(times.astype("M8[us]"), tz=datetime.UTC)
    return pd.DataFrame(columns, index=pd.Index(list(rows), name="run", dtype=str), copy=False)
