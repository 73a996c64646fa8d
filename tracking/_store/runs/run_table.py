"""The DataFrame of runs."""

from __future__ import annotations

import datetime
import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._errors import TrackingError
from ..._support.arguments import TAGS, Selection, find_near_name, passes
from ..._support.params import find_param_paths
from . import catalog, portable

STANDARD = ("_created", "_env", "description", "parent", "params", "status", "job")


def _filter_rows(
    rows: dict[str, Any], others: Iterable[dict[str, Any]], filters: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the rows that pass every filter. `others` is the info of the unselected runs.

    A filter on a column that no run has is refused, unless the rest leave no run for it to judge.
    """
    known = dict.fromkeys(itertools.chain(STANDARD, [TAGS], *rows.values()))
    if filters.keys() - known.keys():
        known |= dict.fromkeys(itertools.chain(*map(catalog.make_row, others)))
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


@catalog.pause_gc()
def build_table(folder: Path, selection: Selection, filters: Mapping[str, Any]) -> pd.DataFrame:
    """Does the work of `runs.pandas`, for a folder of runs: the store's or its trash."""
    found = catalog.scan(folder)
    everything = isinstance(selection, str) and selection == "*"  # even of an empty store
    chosen = set(found if everything else catalog.select_runs(folder, selection, found))
    rows = {name: catalog.make_row(info) for name, info in found.items() if name in chosen}
    if filters:
        rows = _filter_rows(rows, (found[name] for name in found if name not in chosen), filters)
    keys = dict.fromkeys(itertools.chain(STANDARD, *rows.values()))
    columns = {key: portable.narrow_dtype([row.get(key) for row in rows.values()]) for key in keys}
    times = np.array([round(catalog.parse_created(row).timestamp() * 1e6) for row in rows.values()])
    columns["_created"] = pd.DatetimeIndex(times.astype("M8[us]"), tz=datetime.UTC)
    try:
        return _make_frame(columns, list(rows))
    except UnicodeEncodeError:  # pyarrow's text cannot hold the surrogates of undecodable bytes
        with pd.option_context("mode.string_storage", "python"):
            table = _make_frame(columns, list(rows))
        # To look up a label, pandas would convert labels of a string dtype to pyarrow's.
        table.index, table.columns = table.index.astype(object), table.columns.astype(object)
        return table
