"""A selection's games in the ledger, and their fit, by the names that snapshots have today."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from typing import Any

import pandas as pd

from tracking._support.arguments import Selection, patterns
from tracking._support.ratings import REFERENCE, anchor_of

from ..._errors import ArenaError
from ..._ledger import names, ratings
from ...ratings import Fit, RatingWarning, fitting, graph
from ...ratings.results import Table
from . import rosters, x_axes

_SEATS = ("player1", "player2")


def with_aliases(fit: Fit, aliases: dict[str, str]) -> Fit:
    """Returns a fit in which each alias is another name, and another row, for a player."""
    if not (aliases := {alias: name for alias, name in aliases.items() if name in fit.table.index}):
        return fit
    table = pd.concat([fit.table, fit.table.loc[list(aliases.values())].set_axis(list(aliases))])
    return dataclasses.replace(
        fit,
        table=table.rename_axis("player").sort_values("eelo", ascending=False, kind="stable"),
        bounds=fit.bounds | {a: fit.bounds[n] for a, n in aliases.items() if n in fit.bounds},
        groups=[[*g, *(a for a, n in aliases.items() if n in g)] for g in fit.groups],
        _places=fit._places | {alias: fit._places[name] for alias, name in aliases.items()},
    )


class Field:
    """A selection's snapshots, with their league's games and the fit of those.

    The arguments are those of `fit`.
    """

    def __init__(
        self,
        selection: Selection,
        channel: str | None,
        filters: dict[str, Any],
        *,
        others: bool = True,
        first_move: bool = False,
    ) -> None:
        self.roster = roster = rosters.of(selection, channel, filters)
        self._first_move = first_move
        own = {player: name for name, player in reversed(roster.ids.items())}
        self.aliases = {name: own[p] for name, p in roster.ids.items() if own[p] != name}
        """For each snapshot that is identical to an earlier one, that one's name."""
        today = ratings.current_names(roster.ledger).get(roster.rules, {})
        labels = roster.ledger.names(today) | own
        for player, name in labels.items():
            if roster.ids.get(name, player) != player:  # another version of a selected snapshot
                labels[player] = f"{name}#{player[:6]}"
        self.games = roster.ledger.named(roster.rules, labels)
        if not others:
            self.games = self._among(list(own.values()))
        self.anchor = self._anchor(labels.get(roster.anchor or ""), asked=bool(channel))

    def _among(self, players: list[str]) -> pd.DataFrame:
        games = self.games[self.games.player1.isin(players) & self.games.player2.isin(players)]
        if games.empty:
            raise ArenaError(
                "The selected snapshots have not played each other; leave out others=False, or "
                "play them with `arena play`."
            )
        met = sorted({*games.player1.unique(), *games.player2.unique()})
        seats = {seat: games[seat].cat.set_categories(met) for seat in _SEATS}
        return games.assign(**seats).reset_index(drop=True)

    def _anchor(self, published: str | None, asked: bool) -> str | None:
        """Returns the name of the player to count from, or None to count from the mean."""
        players = list(self.games.player1.cat.categories)
        if published in players:
            return published
        if asked:
            wanted = anchor_of(self.roster.channel or "")
            if (found := names.among(wanted, [*players, *self.aliases])) is None:
                raise ArenaError(
                    f"{wanted} has none of these games in {self.roster.rules}, so ratings cannot "
                    "count from it; leave out channel, or name a player that has."
                )
            return self.aliases.get(found, found)
        if REFERENCE not in players:
            return None
        pairs = Table(self.games).pairs()[0]
        group = graph.structure(pairs).group
        tied = pairs.players[group == group[pairs.players.get_loc(REFERENCE)]]
        return REFERENCE if tied.isin(self.roster.snapshots.index).any() else None

    @functools.cached_property
    def fit(self) -> Fit:
        """The fit, which has raised none of its warnings."""
        fit = fitting.quietly(self.games, self.anchor, self._first_move)
        return with_aliases(fit, self.aliases)

    def snapshots(self, all_nodes: bool = False) -> pd.DataFrame:
        """Returns the roster's rows: at one count of nodes for each run, unless more are asked."""
        rows = self.roster.snapshots
        return rows if all_nodes else rows.loc[self.roster.usual]

    def rated(self, all_nodes: bool = False) -> pd.DataFrame:
        """Returns `snapshots` with their ratings, which are NaN off the scale that most share."""
        rows, fit = self.snapshots(all_nodes), self.fit
        table = fit.table.reindex(rows.index)
        if self.anchor is None:
            largest = max(fit.groups, key=lambda group: rows.index.isin(group).sum())
            table.loc[~table.index.isin(largest), ["eelo", "stderr"]] = float("nan")
        if table["eelo"].isna().all():
            raise ArenaError(f"No games tie these snapshots to {self.anchor}; `arena play` does.")
        return rows.assign(**table, bound=[fit.bounds.get(name, "") for name in rows.index])

    def warn(self) -> None:
        """Raises the fit's warnings, except those that the caller gives for its own snapshots."""
        for caveat in self.fit.caveats:
            if caveat.kind == "seats":
                caveat = dataclasses.replace(caveat, advice="`arena play` evens them")
            if caveat.kind not in ("bounds", "groups"):
                warnings.warn(str(caveat), RatingWarning, 3)


def placed(rows: pd.DataFrame, axis: x_axes.Axis) -> pd.DataFrame:
    """Returns the rows of `Field.rated` that have a rating and a place on an axis, in its order."""
    rows = rows[rows["eelo"].notna() & axis.holds(rows)]
    return rows.sort_values([axis.column, "snapshot"], kind="stable")


def _runs(selection: Selection) -> list[Any]:
    """Returns a selection with each snapshot's name replaced by its run's."""
    return [
        names.snapshot(str(pattern)).run if names.selects_snapshot(pattern) else pattern
        for pattern in patterns(selection, ArenaError)
    ]


def results(selection: Selection = "*", *, others: bool = True, **filters: Any) -> pd.DataFrame:
    """Returns the ledger's games in the selected runs' league, as `arena.ratings.fit` takes them.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied. They need games, but no published ratings.
            A snapshot's name selects its run.
        others: Whether to give all of the league's games, which the published ratings rest on.
            False keeps only those between two selected snapshots.
        **filters: Select only some snapshots, as `fit` does. `channel` is as there too.

    Returns:
        Rows of `player1` (who moved first), `player2`, `wins1`, `wins2`, `draws`, `opening` and
        `game`. A snapshot is named `RUN:SNAPSHOT@NODES`. Identical snapshots are one player, named
        after the first, and `attrs["aliases"]` gives that name for each of the others.
        `attrs["rules"]` is the league, and `attrs["anchor"]` the player that `fit` counts from.

    Raises:
        ArenaError: If the snapshots have no games or play in several leagues, or a filter names no
            column or leaves no snapshot.
    """
    channel = filters.pop("channel", None)
    field = Field(_runs(selection), channel, filters, others=others)
    games = field.games.copy()
    games.attrs.update(rules=field.roster.rules, anchor=field.anchor, aliases=field.aliases)
    return games


def fit(
    selection: Selection = "*",
    *,
    channel: str | None = None,
    others: bool = True,
    first_move: bool = False,
    **filters: Any,
) -> Fit:
    """Returns the fit behind the selected runs' ratings, whose `difference` gives a gap's error.

    With the defaults it agrees with the published ratings. Each reason to doubt it brings a
    `RatingWarning`.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied. They need games, but no published ratings.
            A snapshot's name selects its run.
        channel: The zero point: an eElo channel, or the name of any player. None is the channel
            that most of the runs hold. If they hold none it is the reference player, and if no
            games lead to that, the ratings have mean 0.
        others: Whether to fit all of the league's games. False keeps only those between two
            selected snapshots, and their ratings have mean 0 unless one is the anchor.
        first_move: Whether to fit an advantage for moving first, which published ratings lack.
        **filters: Select only some snapshots, by a param, a counter, `snapshot` or `rules`. Each
            is a value, a glob or a list of those. Conditions are picked as in `snapshot_data`.

    Returns:
        The fit, in which a snapshot is named `RUN:SNAPSHOT@NODES`. Identical snapshots each have a
        row in its `table` and `covariance`, and a gap of 0 ± 0; `pairings` has only the first.

    Raises:
        ArenaError: If the snapshots have no games or play in several leagues, `channel` names no
            player, or a filter names no column or leaves no snapshot.

    Example:
        ```python
        import arena
        from arena import analysis

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        arena.play(run, games=2, progress=False)
        print(analysis.fit(run).difference(f"{run}:1@8", f"{run}:0@8"))
        ```
    """
    found = Field(_runs(selection), channel, filters, others=others, first_move=first_move).fit
    for message in found.warnings:
        warnings.warn(message, RatingWarning, 2)
    return found
