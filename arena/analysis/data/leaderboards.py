"""Joins rated snapshots to the ledger's games, a league at a time."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking._support.arguments import Selection
from tracking._support.ratings import anchor_of

from ... import _labels
from ..._errors import ArenaError
from ..._ledger import Ledger, ratings
from ..._ledger.names import snapshot_name
from ...ratings import Fit, fitting
from . import ledger_fits, run_labels, tables, variants

BOUND_SIGNS = {"lower": "≥ ", "upper": "≤ "}


def rating_text(eelo: float, bound: str) -> str:
    """Returns a rating as a table shows it, with a sign if it is only a bound."""
    return f"{BOUND_SIGNS.get(bound, '')}{eelo:z.2f}"


@dataclass(frozen=True)
class Leaderboard:
    """One league's selected snapshots, with the ledger's fit of that league."""

    rules: str
    anchor: str
    snapshots: pd.DataFrame
    """Rows of `snapshot_data`, by their players' names."""
    ids: dict[str, str]
    """The ledger's id of the anchor and of each of those players, where it is known."""

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The name of each of the league's rated players, by id."""
        today = ratings.current_names(Ledger(), first=self.snapshots["run"].tolist())
        others = {
            player: f"{name}#{player[:6]}" if self.ids.get(name, player) != player else name
            for player, name in today.get(self.rules, {}).items()
        }
        return others | {player: name for name, player in reversed(self.ids.items())}

    @functools.cached_property
    def fit(self) -> Fit:
        """The fit of all the ledger's games in this league, selected or not."""
        results = Ledger().named(self.rules, self.names)
        if not set(results.player1.cat.categories) & set(self.snapshots.index):
            raise ArenaError(
                f"This store's ledger has no games of these snapshots in {self.rules}; "
                "`arena play` plays them, and `tracking merge` brings another store's."
            )
        return fitting.quietly(results, self.anchor)

    def named_fit(self) -> Fit:
        """Returns `fit`, in which identical snapshots each have their own name too."""
        aliases = {name: self.names[p] for name, p in self.ids.items() if self.names[p] != name}
        return ledger_fits.with_aliases(self.fit, aliases)

    def labels(self) -> dict[Hashable, str]:
        """Returns a label such as `lr=0.01 #3` for each snapshot, by its player's name."""
        rows = self.snapshots
        snapshots = rows[["run", "snapshot", "nodes"]].itertuples(index=False, name=None)
        labels = _labels.of_snapshots(snapshots, run_labels.of_rows(rows))
        return dict(zip(rows.index, labels, strict=True))

    def shape_labels(self) -> dict[Hashable, str]:
        """Returns a second label for each snapshot, such as `w32 d2 #2`, to select it by.

        A label gives the width and depth if those tell the runs apart, and else the run's name.
        """
        rows = self.snapshots
        short = pd.Series("#" + rows["snapshot"].astype(str), rows.index)
        if rows["nodes"].nunique() > 1:
            short += "@" + rows["nodes"].astype(str)
        if rows[["width", "depth"]].notna().all(axis=None):
            shapes = rows[["width", "depth"]].map(lambda value: str(value).removesuffix(".0"))
            if (named := "w" + shapes.width + " d" + shapes.depth + " " + short).is_unique:
                return named.to_dict()
        return (rows["run"].str[-24:] + " " + short).to_dict()


def of_selection(selection: Selection, filters: dict[str, Any]) -> list[Leaderboard]:
    """Returns a leaderboard for each league that the selected snapshots play in."""
    filters = dict(filters)
    channel, all_nodes = filters.pop("channel", None), filters.pop("all_nodes", False)
    data = tables.gather_ratings(selection, channel, filters, all_nodes=all_nodes)
    data.index = pd.Index(map(snapshot_name, data["run"], data.snapshot, data.nodes))
    anchor, found = anchor_of(data.attrs["channel"]), []
    for rules, rows in data.groupby("rules"):
        variants.check_players(rows)
        ids = dict(zip([anchor], rows["_anchor"].mode(), strict=False))
        ids |= rows["_player"].dropna().to_dict()
        found.append(Leaderboard(str(rules), anchor, rows.drop(columns=tables.IDS), ids))
    return sorted(found, key=lambda leaderboard: (len(leaderboard.rules), leaderboard.rules))


def one(selection: Selection, filters: dict[str, Any]) -> Leaderboard:
    """Returns the selection's leaderboard, or raises if it does not play in exactly one league."""
    found = of_selection(selection, filters)
    if len(found) != 1:
        leagues = ", ".join(each.rules for each in found) or "no game that the ledger knows"
        raise ArenaError(
            f"These runs play {leagues}; pick one with boardsize=, openings= or rules=."
        )
    return found[0]
