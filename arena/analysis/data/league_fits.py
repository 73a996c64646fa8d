"""A league's selected players, its games in the ledger and their fit, by today's names."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from tracking._extension.stored_ratings import REFERENCE, anchor_of

from ... import _labels
from ..._errors import ArenaError
from ..._ledger import Ledger, names, notation, ratings, seatings
from ...ratings import Fit, RatingWarning, fitting, graph
from ...ratings.results import NumberedResults, Pairs
from ...ratings.seatings import Comparisons, Seatings, has_player_rows, pair_up_rows
from . import units, variants


def _add_aliases(fit: Fit, aliases: dict[str, str]) -> Fit:
    """Returns a fit in which each alias is another name, and another row, for a player."""
    if not (aliases := {alias: name for alias, name in aliases.items() if name in fit.table.index}):
        return fit
    table = pd.concat([fit.table, fit.table.loc[list(aliases.values())].set_axis(list(aliases))])
    return dataclasses.replace(
        fit,
        table=table.rename_axis("player").sort_values(fit.unit, ascending=False, kind="stable"),
        bounds=fit.bounds | {a: fit.bounds[n] for a, n in aliases.items() if n in fit.bounds},
        groups=[[*g, *(a for a, n in aliases.items() if n in g)] for g in fit.groups],
        _places=fit._places | {alias: fit._places[name] for alias, name in aliases.items()},
    )


@dataclasses.dataclass(frozen=True)
class LeagueFit:
    """Some snapshots of one league, with its games and their fit. `league_players` finds them."""

    rules: str
    channel: str | None
    snapshots: pd.DataFrame  # rows like those of `snapshot_data`, by their players' names
    searches: pd.DataFrame  # the same, and the players that differ from those only in their nodes
    runs: list[str]  # the selected runs that play in the league, and those with no games at all
    ids: dict[str, str]  # the players' ids in the ledger, if known; identical snapshots share one
    anchor_id: str | None = None  # what published ratings count from, if its name does not say
    needs_anchor: bool = True  # whether only the channel's anchor will do as the zero point
    others: bool = True  # whether the games of players that were not selected count
    first_move: bool = False

    @property
    def unit(self) -> units.Unit:
        return units.find_unit([self.rules])

    @functools.cached_property
    def names(self) -> dict[str, str]:
        """The name of each player in the ledger, by id."""
        today = ratings.current_names(ledger := Ledger(), first=self.runs).get(self.rules, {})
        others = {  # which may be other versions of the selected snapshots
            player: f"{name}#{player[:6]}" if self.ids.get(name, player) != player else name
            for player, name in ledger.names(today).items()
        }
        return others | {player: name for name, player in reversed(self.ids.items())}

    @functools.cached_property
    def aliases(self) -> dict[str, str]:
        """For each snapshot that is identical to an earlier one, that one's name."""
        return {name: self.names[p] for name, p in self.ids.items() if self.names[p] != name}

    @functools.cached_property
    def games(self) -> pd.DataFrame:
        """The results, as `arena.ratings.fit` takes them."""
        games = Ledger().details_by_name(self.rules, self.names)
        players = [self.aliases.get(name, name) for name in self.searches.index]
        if not seatings.list_players(games).isin(players).any():
            raise ArenaError(
                f"This store's ledger has no games of these snapshots in {self.rules}; "
                "`arena play` plays them, and `tracking merge` brings another store's."
            )
        if self.others:
            return games
        if (games := games[seatings.mark_games(games, players, "all")]).empty:
            raise ArenaError(
                "The selected snapshots have not played each other; leave out others=False, or "
                "play them with `arena play`."
            )
        columns = seatings.list_player_columns(games)
        met = sorted({player for seat in columns for player in games[seat].unique()})
        seats = {seat: games[seat].cat.set_categories(met) for seat in columns}
        return games.assign(**seats).reset_index(drop=True)

    @functools.cached_property
    def pairs(self) -> Pairs:
        """Each two players' games with each other, or at tables who finished above whom."""
        if not has_player_rows(games := pair_up_rows(self.games)):
            return NumberedResults(games).pairs()[1]
        pairs = Comparisons(Seatings(games)).pairs  # whose seats have rotated, and so are even
        met, wins, draws = (
            np.stack([c.mean(0)] * 2) for c in (pairs.games, pairs.wins, pairs.draws)
        )
        return Pairs(pairs.players, pairs.low, pairs.high, met, wins, draws)

    @functools.cached_property
    def anchor(self) -> str | None:
        """The name of the player to count from, or None to count from the mean."""
        players = list(seatings.list_players(self.games))
        if (published := self.names.get(self.anchor_id or "")) in players:
            return published
        if self.needs_anchor:
            wanted = anchor_of(self.channel or "")
            if (found := names.find_player(wanted, [*players, *self.aliases])) is None:
                raise ArenaError(
                    f"{wanted} has none of these games in {self.rules}, so ratings cannot "
                    "count from it; leave out channel, or name a player that has."
                )
            return self.aliases.get(found, found)
        if REFERENCE not in players:
            return None
        pairs = self.pairs
        group = graph.find_structure(pairs).group
        tied = pairs.players[group == group[pairs.players.get_loc(REFERENCE)]]
        return REFERENCE if tied.isin(self.searches.index).any() else None

    @functools.cached_property
    def fit(self) -> Fit:
        """The fit, which has raised none of its warnings."""
        fit = fitting.fit_without_warnings(self.games, self.anchor, self.first_move)
        return _add_aliases(fit, self.aliases)

    @functools.cached_property
    def ratings(self) -> pd.DataFrame:
        """The fit's table, with the ratings in the column `eelo`."""
        return self.fit.table.rename(columns={self.fit.unit: "eelo"})

    @functools.cached_property
    def labels(self) -> dict[Hashable, str]:
        """A label such as `lr=0.01 #3` for each of `snapshots`, by its player's name."""
        rows = self.snapshots
        snapshots = rows[["run", "snapshot", "nodes"]].itertuples(index=False, name=None)
        labels = _labels.label_snapshots(snapshots, variants.label_runs(rows))
        return dict(zip(rows.index, labels, strict=True))

    def label_with(self, players: Iterable[Hashable]) -> dict[Hashable, str]:
        """Returns labels that also cover `players`. A snapshot of another run changes them all."""
        if self.labels.keys() >= _labels.label_players(players := list(players)).keys():
            return self.labels
        return _labels.label_players([*self.labels, *players])

    def add_ratings(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Adds the fit's ratings to rows of players. They are NaN off the scale that most share."""
        table = self.ratings.reindex(rows.index)
        if self.anchor is None:
            largest = max(self.fit.groups, key=lambda group: rows.index.isin(group).sum())
            table.loc[~table.index.isin(largest), ["eelo", "stderr"]] = float("nan")
        if table["eelo"].isna().all():
            raise ArenaError(f"No games tie these snapshots to {self.anchor}; `arena play` does.")
        return rows.assign(**table, bound=[self.fit.bounds.get(name, "") for name in rows.index])

    def read_kept_games(self, among: Iterable[Hashable] = ()) -> pd.DataFrame:
        """Returns the snapshots' kept games: all, or those between the players named in `among`."""
        ours, wanted = set(self.snapshots.index), set(among)
        ids = [player for player, name in self.names.items() if name in wanted]
        everything = notation.load_kept_games(Ledger(), self.rules, self.names, ids)
        found = [game for game in everything if ours.intersection(game.players)]
        rows = [
            (*g.players, "" if g.winner is None else g.players[g.winner], len(g.moves))
            for g in found
        ]
        frame = pd.DataFrame(rows, columns=["player1", "player2", "winner", "length"])
        if self.unit.is_score:
            frame["score"] = pd.Series([game.score for game in found], dtype=float)
        return frame.assign(game=pd.Series(found, dtype=object))

    def warn_of_caveats(self) -> None:
        """Raises the fit's warnings, except those that the caller gives for its own snapshots."""
        for caveat in self.fit.caveats:
            if caveat.kind == "seats":
                caveat = dataclasses.replace(caveat, advice="`arena play` evens them")
            if caveat.kind not in ("bounds", "groups"):
                warnings.warn(str(caveat), RatingWarning, 3)
