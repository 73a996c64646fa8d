"""Finds which of the ledger's players a selection's snapshots are, and the league they play in."""

from __future__ import annotations

import itertools
import json
import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking import runs, storage
from tracking._support import ratings as copies
from tracking._support.arguments import Selection, passes

from .._errors import ArenaError
from .._ledger import Ledger
from .._ledger.names import snapshot_name
from . import mixtures, tables


@dataclass(frozen=True)
class Roster:
    """The selected snapshots that have games in one league, whether or not they are rated."""

    ledger: Ledger
    rules: str
    runs: list[str]
    """The selected runs that play in the league, and those that have no games at all."""
    snapshots: pd.DataFrame
    """By player's name: the columns of `snapshot_data`, except for the rating's."""
    ids: dict[str, str]
    """Each of those players' ids in the ledger. Identical snapshots share one."""
    usual: list[str]
    """The players that have their run's published count of nodes, or else its usual one."""
    channel: str | None
    anchor: str | None
    """The id of the player that the channel's published ratings count from, if there are any."""


def _is_usual(spec: dict[str, Any]) -> bool:
    return not spec.keys() & {"precision", "greedy"}


class _Finder:
    """Looks up snapshots among the ledger's players, which are known by their weights."""

    def __init__(self, ledger: Ledger) -> None:
        self._ids, self._names = ledger.ids(), ledger.names()
        self._runs = set(runs.pandas().index)
        self._by_weights: dict[str, list[tuple[str, dict[str, Any]]]] = {}
        with ledger.blamed():
            for player, text in ledger.specs().items():
                if "sha256" in (spec := json.loads(text)):
                    self._by_weights.setdefault(spec["sha256"], []).append((player, spec))
        self._leagues: dict[str, list[str]] = {}
        for rules in ledger.rules():
            for player in ledger.details(rules).player1.cat.categories:
                self._leagues.setdefault(player, []).append(rules)

    def _renamed(self, player: str) -> bool:
        """Tells whether a player entered under the name of a run that the store no longer has."""
        return self._names.get(player, "").rpartition(":")[0] not in self._runs

    def players(self, run: str, idx: int, metadata: dict[str, Any]) -> dict[tuple[str, int], str]:
        """Returns a snapshot's id for each league and count of nodes that it has games at."""
        found: dict[tuple[str, int], str] = {}
        same = self._by_weights.get(metadata["_sha256"], [])
        # Later ones win: the id that entered under this name, and else the one with usual settings.
        for entered, _, player, spec in sorted(
            (self._ids.get(snapshot_name(run, idx, s["nodes"])) == p, _is_usual(s), p, s)
            for p, s in same
        ):
            # Where params decide how weights play, another run's player may not be this one's.
            if entered or "params" not in spec or self._renamed(player):
                found |= {(rules, spec["nodes"]): player for rules in self._leagues.get(player, ())}
        return found

    def published(self, rating: dict[str, Any], role: str) -> str | None:
        """Returns the id of a stored rating's `player` or `anchor`, if the ledger has its games."""
        player = rating.get("source", {}).get(role, "")
        return player if rating.get(copies.RULES) in self._leagues.get(player, ()) else None


def _commonest_channel(by_run: copies.Snapshots, rules: Any) -> str | None:
    """Returns the channel that most runs hold, in the leagues that pass the filter `rules`."""

    def channels(snapshots: dict[int, Any]) -> list[str]:
        rated = (item for about in snapshots.values() for item in copies.published(about).items())
        return [name for name, rating in rated if passes(rating.get(copies.RULES), rules)]

    # One fit has every snapshot, so the choice leaves none out to be warned of.
    with warnings.catch_warnings(action="ignore"):
        return tables.commonest_channel(map(channels, by_run.values()))


def _published(snapshots: dict[int, Any], channel: str | None = None) -> list[dict[str, Any]]:
    """Returns a run's published ratings in one channel, or with None in all of them."""
    rated = (item for about in snapshots.values() for item in copies.published(about).items())
    return [rating for name, rating in rated if channel in (None, name)]


def _one_league(
    rows: pd.DataFrame, rated: dict[str, list[dict[str, Any]]], filters: dict[str, Any]
) -> str:
    """Returns the rows' league. For a rated run, only those that it is rated in count."""
    leagues: set[str] = set()
    for run, played in rows.groupby("run")["rules"]:
        published = {rating.get(copies.RULES, "") for rating in rated[run]} & set(played)
        leagues |= set(played) if "rules" in filters or not published else published
    if len(leagues) > 1:
        listed = ", ".join(sorted(leagues, key=lambda rules: (len(rules), rules)))
        raise ArenaError(f"These runs play {listed}; pick one with boardsize= or rules=.")
    return leagues.pop()


def _usual(rows: pd.DataFrame, rated: dict[str, list[Any]], own: pd.Series) -> list[str]:
    """Returns the players that have the one count of nodes that stands for each run."""
    names: list[str] = []
    for run, of_run in rows.groupby("run", sort=False):
        published, played = Counter(r["nodes"] for r in rated[run]), Counter(of_run["nodes"])
        best = max((published[n], n == own[run], played[n], n) for n in played)[-1]
        names += list(of_run.index[of_run["nodes"] == best])
    return names


def _anchor(finder: _Finder, ratings: list[dict[str, Any]], channel: str | None) -> str | None:
    """Returns the id of the anchor that most of these ratings count from."""
    anchors = Counter(filter(None, (finder.published(rating, "anchor") for rating in ratings)))
    if len(anchors) > 1:
        warnings.warn(
            f"The published ratings count from different versions of "
            f"{copies.anchor_of(channel or '')}, and these from the commonest; play the runs "
            "again, to give them one zero point.",
            stacklevel=5,
        )
    return max(anchors, key=anchors.__getitem__, default=None)


def of(selection: Selection, channel: str | None, filters: dict[str, Any]) -> Roster:
    """Returns the selection's roster, or raises unless it has games in exactly one league."""
    table, ledger = tables.narrowed(tables.selected(selection), filters), Ledger()
    sought = f"snapshots in {tables.described(selection)}"
    if table.empty:
        raise tables.nothing_rated(sought, 0)
    by_run = {run: storage.snapshots(run) for run in table.index}
    channel = tables.full_channel(channel) or _commonest_channel(by_run, filters.get("rules", "*"))
    mixtures.warn_of_greedy(by_run, channel or "")
    finder, ids = _Finder(ledger), dict[tuple[str, str], str]()
    cells: dict[str, dict[int, list[Any]]] = {run: {} for run in by_run}
    for run, snapshots in by_run.items():
        for idx, metadata in snapshots.items():
            found = finder.players(run, idx, metadata)
            stored = copies.stored(metadata)
            for rating in itertools.chain(*stored.values(), stored.get(channel or "", ())):
                if player := finder.published(rating, "player"):  # the channel's own come last
                    found[rating[copies.RULES], rating["nodes"]] = player
            cells[run][idx] = [{"rules": rules, "nodes": nodes} for rules, nodes in sorted(found)]
            ids |= {(rules, snapshot_name(run, idx, n)): p for (rules, n), p in found.items()}
    if not ids:
        raise ArenaError(
            f"This store's ledger has no games of the {sought}; `arena play` plays them, and "
            "`tracking merge` brings another store's."
        )
    in_channel = {run: _published(by_run[run], channel or "") for run in by_run}
    rated = {run: in_channel[run] or _published(by_run[run]) for run in by_run}
    rows = tables.snapshot_rows(table, by_run, cells)
    data = tables.rated_frame(rows, selection, None, table, filters)
    data = data[data["rules"] == (rules := _one_league(data, rated, filters))]
    data.index = pd.Index(map(snapshot_name, data["run"], data["snapshot"], data["nodes"]))
    playing = dict.fromkeys(data["run"])
    ours = [r for run in playing for r in in_channel[run] if r.get(copies.RULES) == rules]
    return Roster(
        ledger=ledger,
        rules=rules,
        runs=[run for run in by_run if run in playing or not any(cells[run].values())],
        snapshots=data,
        ids={name: ids[rules, name] for name in data.index},
        usual=_usual(data, rated, table["nodes"]),
        channel=channel,
        anchor=_anchor(finder, ours, channel),
    )
