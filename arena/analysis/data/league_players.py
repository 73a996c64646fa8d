"""A selection's league: which of the ledger's players it has, and their results, fit and games."""

from __future__ import annotations

import itertools
import json
import warnings
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd

from tracking import runs
from tracking._extension import stored_ratings
from tracking._shared import Selection, list_patterns

from ..._errors import ArenaError
from ..._ledger import Ledger, ratings
from ..._ledger.conditions import conditions_of, count_table_seats
from ..._ledger.names import find_snapshot, selects_snapshot, snapshot_name
from ..._ledger.ratings import Rating
from ..._ledger.seatings import list_players
from ..._ledger.versions import version_of
from ...ratings import Fit, RatingWarning
from . import rating_channels, run_tables, snapshot_tables, variants
from .league_fits import LeagueFit
from .table_columns import IDS


class _PlayerFinder:
    """Looks up snapshots among the ledger's players, which are known by their weights."""

    def __init__(self, ledger: Ledger) -> None:
        self._entered, self._names = set(ledger.entries()), ledger.names()
        self._runs, self._seen = set(runs.pandas().index), ledger.sightings()
        self._by_weights: dict[str, list[tuple[str, dict[str, Any]]]] = {}
        with ledger.explain_damage():
            self._specs = {player: json.loads(text) for player, text in ledger.specs().items()}
            for player, spec in self._specs.items():
                if "sha256" in spec:
                    self._by_weights.setdefault(spec["sha256"], []).append((player, spec))
        self._leagues: dict[str, list[str]] = {}
        for rules in ledger.rules():
            for player in list_players(ledger.details(rules)):
                self._leagues.setdefault(player, []).append(rules)

    def list_players(self, run: str, idx: int, metadata: dict[str, Any]) -> list[Rating]:
        """Returns each of a snapshot's players in each league, as a rating with no value."""
        found = []
        for player, spec in self._by_weights.get(metadata["_sha256"], []):
            entered = (player, snapshot_name(run, idx, spec["nodes"])) in self._entered
            # Where params decide how weights play, another run's player may not be this one's.
            renamed = self._names.get(player, "").rpartition(":")[0] not in self._runs
            if (entered or "params" not in spec or renamed) and self._seen.holds_player(spec):
                how: Rating = {k: spec[k] for k in ("nodes", "greedy", "precision") if k in spec}
                how["source"] = {"player": player, "entered": entered}
                leagues = filter(self._seen.holds_game, self._leagues.get(player, ()))
                found += [how | {stored_ratings.RULES: rules} for rules in leagues]
        return found

    def describe_version(self, rating: Rating) -> str:
        return repr(version_of(self._specs[rating["source"]["player"]]))

    def find_id(self, rating: dict[str, Any], role: str) -> str | None:
        """Returns the id of a stored rating's `player` or `anchor`, if the ledger has its games."""
        player = (rating.get("source") or {}).get(role, "")
        return player if rating.get(stored_ratings.RULES) in self._leagues.get(player, ()) else None


def _list_players(
    finder: _PlayerFinder, run: str, snapshots: dict[int, Any], channel: str | None
) -> dict[int, list[Rating]]:
    """Returns a run's ratings, and then its other players of the same code, by snapshot."""
    rated: dict[int, list[Rating]] = {}
    for idx, metadata in snapshots.items():
        stored = stored_ratings.read_stored(metadata)
        ours = [r | {"in_channel": True} for r in stored.get(channel or "", ())]
        every = itertools.chain(ours, *stored.values())
        rated[idx] = [rating for rating in every if finder.find_id(rating, "player")]
    versions = {finder.describe_version(rating) for some in rated.values() for rating in some}
    played = {idx: finder.list_players(run, idx, about) for idx, about in snapshots.items()}
    others = [player for players in played.values() for player in players]
    entered = [player for player in others if player["source"]["entered"]]
    if not versions and len(versions := set(map(finder.describe_version, entered or others))) > 1:
        raise ArenaError(
            f"Run {run} has played with several versions of its code, and is rated with none; "
            "`arena play` tells which is the current one."
        )
    found: dict[int, dict[Any, Rating]] = {}
    for idx in snapshots:
        current = [player for player in played[idx] if finder.describe_version(player) in versions]
        for rating in rated[idx] + current:
            key = rating[stored_ratings.RULES], conditions_of(rating)
            found.setdefault(idx, {}).setdefault(key, rating)
    return {idx: list(some.values()) for idx, some in found.items()}


def _require_one(leagues: Collection[str]) -> None:
    if len(leagues) != 1:
        listed = ", ".join(sorted(leagues, key=lambda rules: (len(rules), rules)))
        raise ArenaError(
            f"These runs play {listed or 'no game that the ledger knows'}; pick one with "
            "boardsize=, game=, openings= or rules=."
        )


def _add_searches(
    usual: variants.ChosenRatings, every: variants.ChosenRatings
) -> variants.ChosenRatings:
    """Returns the usual players, and those that differ from them only in their nodes."""
    found = {run: {idx: list(of[idx]) for idx in of} for run, of in usual.ratings.items()}
    held = {run: {conditions_of(r) for some in found[run].values() for r in some} for run in found}
    for run, idx, rating in every.list_ratings():
        other, own = conditions_of(rating), held.get(run, ())
        if other not in own and any(other[1:] == one[1:] for one in own):
            found[run].setdefault(idx, []).append(rating)
    return variants.ChosenRatings(found, {})


def find_played_league(selection: Selection, filters: dict[str, Any]) -> LeagueFit:
    """Returns the one league in which the selected snapshots have games, rated or not."""
    request, filters = variants.split_filters(filters, table := run_tables.select_runs(selection))
    asked, table = filters.pop("channel", None), run_tables.narrow_runs(table, filters)
    sought = f"snapshots in {run_tables.describe_selection(selection)}"
    if table.empty:
        raise run_tables.explain_no_ratings(sought, 0)
    by_run, own = ratings.snapshots_of(table.index), variants.list_own_conditions(table)
    lists = (variants.list_channels(by_run[run], own[run], request) for run in by_run)
    with warnings.catch_warnings(action="ignore"):  # one fit has every run, so none is left out
        channel = rating_channels.complete_channel(asked, by_run)
        channel = channel or rating_channels.pick_channel(a or b for a, b in lists)
    finder = _PlayerFinder(Ledger())
    players = {run: _list_players(finder, run, by_run[run], channel) for run in by_run}
    rating_channels.warn_of_withdrawn({run: by_run[run] for run in by_run if not players[run]})
    if not any(players.values()):
        raise ArenaError(
            f"This store's ledger has no games of the {sought}; `arena play` plays them, and "
            "`tracking merge` brings another store's."
        )
    usual = variants.choose_conditions(players, table, request)
    usual.warn_of_variants()
    every = variants.choose_conditions(players, table, replace(request, all_nodes=True))
    shown = usual if "nodes" in request.wanted else _add_searches(usual, every)
    cells = variants.make_cells(shown, table)
    for cell in (c for of_run in cells.values() for some in of_run.values() for c in some):
        for key in ("eelo", "stderr", "games", "bound", "in_channel"):
            cell.pop(key, None)
    rows = snapshot_tables.make_rows(table, by_run, cells)
    data = snapshot_tables.tabulate_rows(rows, selection, None, table, filters, usual.variants)
    data.index = pd.Index(map(snapshot_name, data["run"], data["snapshot"], data["nodes"]))
    chosen = usual.list_ratings()
    named = {snapshot_name(run, idx, rating["nodes"]) for run, idx, rating in chosen}
    ours = data[data.index.isin(named)] if named & set(data.index) else data
    rated = ours["_anchor"].notna()  # for a rated run, only the leagues that it is rated in count
    counted = rated | ~rated.groupby(ours["run"]).transform("any") | ("rules" in filters)
    _require_one(leagues := set(ours["rules"][counted]))
    rules = leagues.pop()
    variants.check_players(data := data[data["rules"] == rules])
    playing = dict.fromkeys(data["run"])
    published = (r for run, _, r in chosen if run in playing and r.get("in_channel"))
    ids = (finder.find_id(r, "anchor") for r in published if r[stored_ratings.RULES] == rules)
    if len(anchors := Counter(filter(None, ids))) > 1:
        warnings.warn(
            f"The published ratings count from different versions of "
            f"{stored_ratings.anchor_of(channel or '')}, and these from the commonest; play the "
            "runs again, to give them one zero point.",
            stacklevel=3,
        )
    idle = {run for run in by_run if not (players[run] or ratings.is_withdrawn(by_run[run]))}
    return LeagueFit(
        rules=rules,
        channel=channel,
        snapshots=data[data.index.isin(named)].drop(columns=IDS),
        searches=data.drop(columns=IDS),
        runs=[run for run in by_run if run in playing or run in idle],
        ids=data["_player"].to_dict(),
        needs_anchor=bool(asked),
        anchor_id=max(anchors, key=anchors.__getitem__, default=None),
    )


def make_rated_league(rows: pd.DataFrame) -> LeagueFit:
    """Returns the league of some rows of `snapshot_tables.gather_ratings`, all of one `rules`."""
    rows = rows.set_axis(list(map(snapshot_name, rows["run"], rows["snapshot"], rows["nodes"])))
    variants.check_players(rows)
    channel, rules = rows.attrs["channel"], rows["rules"].iloc[0]
    ids = dict(zip([stored_ratings.anchor_of(channel)], rows["_anchor"].mode(), strict=False))
    ids |= rows["_player"].dropna().to_dict()
    rows = rows.drop(columns=IDS)
    return LeagueFit(rules, channel, rows, rows, list(rows["run"].unique()), ids)


def find_rated_league(selection: Selection, filters: dict[str, Any]) -> LeagueFit:
    filters = dict(filters)
    channel, all_nodes = filters.pop("channel", None), filters.pop("all_nodes", False)
    data = snapshot_tables.gather_ratings(selection, channel, filters, all_nodes=all_nodes)
    _require_one(set(data["rules"].dropna()))
    return make_rated_league(data[data["rules"].notna()])


def _find_league(selection: Selection, filters: dict[str, Any], **options: Any) -> LeagueFit:
    """Returns the league of a selection in which a snapshot's name stands for its run."""
    named = [
        find_snapshot(str(pattern)).run if selects_snapshot(pattern) else pattern
        for pattern in list_patterns(selection, ArenaError)
    ]
    return replace(find_played_league(named, filters), **options)


def results(selection: Selection = "*", *, others: bool = True, **filters: Any) -> pd.DataFrame:
    """Returns the ledger's games in the selected runs' league, as `arena.ratings.fit` takes them.

    Args:
        selection: As `fit` takes it.
        others: Whether to give all of the league's games, which the published ratings rest on.
            False keeps only those between two selected snapshots.
        **filters: Select only some snapshots, as `fit` does. `channel` is as there too.

    Returns:
        Rows of `player1` (who moved first), `player2`, `wins1`, `wins2`, `draws`, `opening` and
        `game`, and if the game has scores `return1`. A snapshot is named `RUN:SNAPSHOT@NODES`.
        Identical snapshots are one player, named after the first, and `attrs["aliases"]` gives that
        name for each of the others. `attrs["rules"]` is the league, and `attrs["anchor"]` the
        player that `fit` counts from. With more seats, or a simulator, a row is one `seat` of a
        `game`, with its `player`, `deal`, and `place` or `return`.

    Raises:
        ArenaError: Where `fit` does.
    """
    league = _find_league(selection, filters, others=others)
    found = league.games.copy()
    found.attrs.update(rules=league.rules, anchor=league.anchor, aliases=league.aliases)
    return found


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

    A snapshot that has also played in other conditions, or with other code, has a second name there
    that ends as in `#greedy`.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied. They need games, but no published ratings.
            A snapshot's name selects its run.
        channel: The zero point: a channel of ratings, or the name of any player. None is the one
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
    filters["channel"] = channel
    found = _find_league(selection, filters, others=others, first_move=first_move).fit
    for message in found.warnings:
        warnings.warn(message, RatingWarning, 2)
    return found


def games(selection: Selection = "*", **filters: object) -> pd.DataFrame:
    """Returns the games of the selected runs' snapshots whose moves a tournament kept.

    Args:
        selection: As `leaderboard` takes it.
        **filters: As `snapshot_data` takes them, such as `boardsize=7`.

    Returns:
        A row for each game. The columns are `player1` (who moved first, or in chess was White),
        `player2`, the `winner`'s name (empty for a draw), the `length` in moves, and the `Game`
        itself in `game`. A game that has scores also has `player1`'s `score`.

    Raises:
        ArenaError: If the runs are not rated or play in several leagues, or no moves were kept.
    """
    league = find_rated_league(selection, filters)
    if count_table_seats(league.rules):
        raise ArenaError(f"No moves of {league.rules} are kept; `analysis.results` has its games.")
    if (frame := league.read_kept_games()).empty:
        raise ArenaError(
            f"The ledger holds no moves for these snapshots in {league.rules}; "
            "`arena play` keeps those of each new pair's first game."
        )
    return frame
