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
from ..._support import console
from ..._support.arguments import TAGS, Selection, find_near_name, matches, passes
from ..._support.params import paths_to
from . import catalog, portable, run_rows

STANDARD = ("_created", "_env", "description", "parent", "params", "status", "job")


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


def _filter_rows(
    rows: dict[str, Any], others: Iterable[dict[str, Any]], filters: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the rows that pass every filter. `others` is the info of the unselected runs.

    A filter on a column that no run has is refused, unless the rest leave no run for it to judge.
    """
    known = dict.fromkeys(itertools.chain(STANDARD, [TAGS], *rows.values()))
    if filters.keys() - known.keys():
        known |= dict.fromkeys(itertools.chain(*map(run_rows.row_of, others)))
    for key in filters.keys() & known.keys():
        rows = {name: row for name, row in rows.items() if passes(row.get(key), filters[key], key)}
    for key in [key for key in filters if rows and key not in known]:
        if near := " or ".join(paths_to(key, known)) or find_near_name(key, known):
            raise TrackingError(f"No run has the param or key {key!r}; did you mean {near}?")
        if not passes(None, filters[key]):  # None asks for the runs that lack it
            listed = ", ".join([name for name in known if not name.startswith("_")][:30])
            raise TrackingError(f"No run has the param or key {key!r}; the columns are {listed}.")
    return rows


class _AnyFrame(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        # `pd.testing.assert_frame_equal(plain, table)` asks whether `plain` is of the table's type.
        return isinstance(instance, pd.DataFrame)


class RunTable(pd.DataFrame, metaclass=_AnyFrame):
    """A DataFrame that can be written as Parquet, whatever the params in it."""

    @property
    def _constructor(self) -> type[RunTable]:
        return RunTable

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles it as a plain DataFrame, which loads where eelo is not installed."""
        return object.__new__, (pd.DataFrame,), self.__getstate__()

    def to_parquet(self, *args: Any, **options: Any) -> Any:
        """As pandas' own, but dicts and columns of mixed types are written as JSON text."""
        if options.get("schema") is not None:  # the caller has chosen the columns' types
            return super().to_parquet(*args, **options)
        return portable.table(self).to_parquet(*args, **options)


def _frame(columns: dict[str, Any], names: list[str]) -> pd.DataFrame:
    return RunTable(columns, index=pd.Index(names, name="run", dtype=str), copy=False)


@catalog.without_collection()
def build(folder: Path, selection: Selection, filters: Mapping[str, Any]) -> pd.DataFrame:
    """Does the work of `runs.pandas`, for a folder of runs: the store's or its trash."""
    found = catalog.scan(folder)
    chosen = _chosen(folder, selection, found)
    rows = {name: run_rows.row_of(info) for name, info in found.items() if name in chosen}
    if filters:
        rows = _filter_rows(rows, (found[name] for name in found if name not in chosen), filters)
    keys = dict.fromkeys(itertools.chain(STANDARD, *rows.values()))
    columns = {key: portable.narrowed([row.get(key) for row in rows.values()]) for key in keys}
    times = np.array([round(catalog.created(row).timestamp() * 1e6) for row in rows.values()])
    columns["_created"] = pd.DatetimeIndex(times.astype("M8[us]"), tz=datetime.UTC)
    try:
        return _frame(columns, list(rows))
    except UnicodeEncodeError:
        with console.any_text():
            table = _frame(columns, list(rows))
        # To look up a label, pandas would convert labels of a string dtype to pyarrow's.
        return table.set_axis(table.columns.astype(object), axis=1).set_axis(
            table.index.astype(object)
        )
