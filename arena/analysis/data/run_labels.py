"""Readable labels for the runs in a table of snapshots, and for the players in a fit."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import pandas as pd

from tracking import runs
from tracking._store.secrets import hide_in_table
from tracking._support.ratings import CONDITIONS

from ... import _labels
from ..._ledger import names
from . import curve_groups, variants

_NOT_PARAMS = ("description", "parent", "_panel", "_color", "_style", "_recipe")


def _value(cell: Any) -> Any:
    return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell


def of_rows(rows: pd.DataFrame) -> dict[str, str]:
    """Returns a label for each run of a table that has a `run` column and the runs' params."""
    params = [name for name in curve_groups._settings(rows) if name not in _NOT_PARAMS]
    firsts = rows.drop_duplicates("run").to_dict("records")
    table = pd.DataFrame(
        {
            "params": [{name: _value(row[name]) for name in params} for row in firsts],
            "description": [_value(row.get("description")) or "" for row in firsts],
            "parent": [_value(row.get("parent")) for row in firsts],
        },
        [row["run"] for row in firsts],
    )
    labels = _labels.of_runs(table)
    if CONDITIONS in rows and (rows[CONDITIONS] != variants.OWN).any():
        for run, of_run in rows.groupby("run"):
            if shared := variants.name_shared(of_run, nodes=rows["nodes"].nunique() == 1):
                labels[str(run)] += f" ({shared})"
    return labels


def of_players(players: Iterable[Hashable]) -> dict[Hashable, str]:
    """Returns a label for each of these players that is a snapshot of a run in the store."""
    snapshots = {player: parts for player in players if (parts := names.parts(player))}
    if not snapshots:
        return {}
    table = runs.pandas()
    table = hide_in_table(table[table.index.isin([run for run, *_ in snapshots.values()])])
    known = {player: parts for player, parts in snapshots.items() if parts[0] in table.index}
    labels = _labels.of_snapshots(known.values(), _labels.of_runs(table)) if known else []
    return dict(zip(known, labels, strict=True))


def including(labels: dict[Hashable, str], players: Sequence[Hashable]) -> dict[Hashable, str]:
    """Returns labels that also cover `players`. A snapshot of another run changes them all."""
    covered = labels.keys() >= of_players(players).keys()
    return labels if covered else of_players([*labels, *players])
