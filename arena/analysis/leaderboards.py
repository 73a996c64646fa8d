"""Joins rated snapshots to the ledger's games, a board at a time."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .._errors import ArenaError
from .._ledger import Ledger
from .._params import ELO_PREFIX
from ..ratings import Fit, fitting
from . import tables


@dataclass(frozen=True)
class Board:
    rules: str
    anchor: str
    snapshots: pd.DataFrame
    """Rows of `snapshot_data`, by their names in the ledger."""

    @functools.cached_property
    def preferred(self) -> dict[str, str]:
        ids = Ledger().ids()
        return {ids[name]: name for name in self.snapshots.index[::-1] if name in ids}

    @functools.cached_property
    def fit(self) -> Fit:
        results = Ledger().named(self.rules, self.preferred)
        if not set(results.player1.cat.categories) & set(self.snapshots.index):
            raise ArenaError(
                f"This store's ledger has no games of these snapshots in {self.rules}; "
                "`arena play` plays them, and `tracking merge` brings another store's."
            )
        return fitting.quietly(results, self.anchor)

    def labels(self) -> dict[Hashable, str]:
        """Returns a short name for each snapshot, if their params tell them apart."""
        rows = self.snapshots
        short = pd.Series("#" + rows["snapshot"].astype(str), rows.index)
        if rows["nodes"].nunique() > 1:
            short += "@" + rows["nodes"].astype(str)
        if rows[["width", "depth"]].notna().all(axis=None):
            shapes = rows[["width", "depth"]].map(lambda value: str(value).removesuffix(".0"))
            if (named := "w" + shapes.width + " d" + shapes.depth + " " + short).is_unique:
                return named.to_dict()
        return (rows["run"].str[-24:] + " " + short).to_dict()


def boards(selection: tables.Selection, filters: dict[str, Any]) -> list[Board]:
    data = tables.snapshot_data(selection, **filters)
    data.index = pd.Index(
        data["run"] + ":" + data.snapshot.astype(str) + "@" + data.nodes.astype(str)
    )
    anchor = data.attrs["channel"].removeprefix(ELO_PREFIX)
    found = [Board(str(rules), anchor, rows) for rules, rows in data.groupby("rules")]
    return sorted(found, key=lambda board: (len(board.rules), board.rules))


def one(selection: tables.Selection, filters: dict[str, Any]) -> Board:
    found = boards(selection, filters)
    if len(found) != 1:
        held = ", ".join(board.rules for board in found) or "no game that the ledger knows"
        raise ArenaError(f"These runs play {held}; pick one with boardsize= or rules=.")
    return found[0]
