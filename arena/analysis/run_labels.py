"""Readable labels for the runs in a table of snapshots or points, from its own columns."""

from __future__ import annotations

from typing import Any

import pandas as pd

from .. import _labels
from . import curve_groups

_NOT_PARAMS = ("description", "parent", "_panel", "_color", "_style", "_recipe")


def _value(cell: Any) -> Any:
    return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell


def of_rows(rows: pd.DataFrame) -> dict[str, str]:
    """Returns a label for each run of a table that has a `run` column and the runs' params."""
    names = [name for name in curve_groups._settings(rows) if name not in _NOT_PARAMS]
    firsts = rows.drop_duplicates("run").to_dict("records")
    table = pd.DataFrame(
        {
            "params": [{name: _value(row[name]) for name in names} for row in firsts],
            "description": [_value(row.get("description")) or "" for row in firsts],
        },
        [row["run"] for row in firsts],
    )
    return _labels.of_runs(table)
