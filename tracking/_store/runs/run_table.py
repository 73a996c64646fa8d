"""The DataFrame of runs."""

from __future__ import annotations

import datetime
import functools
import itertools
import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._errors import TrackingError
from ..._support.arguments import TAGS, Selection, find_near_name, passes
from ..._support.params import find_param_paths
from . import blocks, catalog, portable

STANDARD = ("_created", "_env", "description", "parent", "params", "status", "job")


def _filter_rows(
    rows: dict[str, Any], others: Iterable[dict[str, Any]], filters: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the rows that pass every filter. `others` is the info of the unselected runs.

    A filter on a column that no run has is refused, unless the rest leave no run for it to judge.
    """
    known = dict.fromkeys(itertools.chain(STANDARD, [TAGS], *rows.values()))
    if filters.keys() - known.keys():
        known |= dict.fromkeys(itertools.chain(*map(blocks.make_row, others)))
    for key in filters.keys() & known.keys():
        rows = {name: row for name, row in rows.items() if passes(row.get(key), filters[key], key)}
    for key in [key for key in filters if rows and key not in known]:
        if near := " or ".join(find_param_paths(key, known)) or find_near_name(key, known):
            raise TrackingError(f"No run has the param or key {key!r}; did you mean {near}?")
        if not passes(None, filters[key]):  # None asks for the runs that lack it
            listed = ", ".join([name for name in known if not name.startswith("_")][:30])
            raise TrackingError(f"No run has the param or key {key!r}; the columns are {listed}.")
    return rows


def _make_frame(columns: dict[str, Any], names: list[str]) -> pd.DataFrame:
    return pd.DataFrame(columns, index=pd.Index(names, name="run", dtype=str), copy=False)


def _select_block(folder: Path, selection: Selection, filters: Mapping[str, Any]) -> blocks.Block:
    found = catalog.scan(folder)
    chosen = set(found if _is_all(selection) else catalog.select_runs(folder, selection, found))
    rows = {name: info for name, info in found.items() if name in chosen}
    if filters:
        others = (found[name] for name in found if name not in chosen)
        rows = _filter_rows({name: blocks.make_row(rows[name]) for name in rows}, others, filters)
    return blocks.make_block({name: found[name] for name in rows})


def _is_all(selection: Selection) -> bool:
    return isinstance(selection, str) and selection == "*"  # even of an empty store


def _join_lists(lists: Iterable[list[Any]]) -> list[Any]:
    return functools.reduce(operator.iadd, lists, [])


@catalog.pause_gc()
def build_table(folder: Path, selection: Selection, filters: Mapping[str, Any]) -> pd.DataFrame:
    """Does the work of `runs.pandas`, for a folder of runs: the store's or its trash."""
    is_whole = _is_all(selection) and not filters
    parts = catalog.read_blocks(folder) if is_whole else [_select_block(folder, selection, filters)]
    names, columns = _join_lists(part.names for part in parts), {}
    for key in dict.fromkeys(itertools.chain(STANDARD, *(part.columns for part in parts))):
        cells = _join_lists(part.columns.get(key) or [None] * len(part.names) for part in parts)
        columns[key] = portable.narrow_dtype(cells)
    times = np.array(_join_lists(part.created for part in parts), dtype=np.int64)
    columns["_created"] = pd.DatetimeIndex(times.view("M8[us]"), tz=datetime.UTC)
    try:
        return _make_frame(columns, names)
    except UnicodeEncodeError:  # pyarrow's text cannot hold the surrogates of undecodable bytes
        with pd.option_context("mode.string_storage", "python"):
            table = _make_frame(columns, names)
        # To look up a label, pandas would convert labels of a string dtype to pyarrow's.
        table.index, table.columns = table.index.astype(object), table.columns.astype(object)
        return table
