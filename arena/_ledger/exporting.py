"""Some runs' games, as the tables that `tracking export` writes and `arena rate FILE` reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracking._extension.extensions import Table

from ..ratings.results import RETURN
from . import names, ratings
from .conditions import conditions_of, count_table_seats
from .seatings import mark_games
from .tables import Ledger

_SEATS = ["player1", "player2"]
_COUNTS = ["wins1", "wins2", "draws"]
_TYPES = {
    **dict.fromkeys(("rules", *_SEATS), "string"),
    **dict.fromkeys((*_COUNTS, "opening", "times"), "int64"),
}


def _find_run(name: str) -> str | None:
    """Returns the run of a player who is a snapshot."""
    name = re.sub(r"#[-\w]+$", "", name)  # which tells apart two players of one name
    return name.rpartition(":")[0] if "@" in name and names.is_snapshot(name) else None


def _count_repeats_once(games: pd.DataFrame) -> pd.DataFrame:
    """Gives each game that was repeated move for move one row, which counts it once, as a fit does.

    A file of results has no way to mark repeats, so whatever reads it would count every one.
    """
    repeated = games["game"].notna()
    keys = [*_SEATS, "opening", "game"]
    groups = games[repeated].groupby(keys, dropna=False, observed=True)
    once = groups[_COUNTS].sum().reset_index()
    once["times"] = once[_COUNTS].sum(axis=1)
    once[_COUNTS] = once[_COUNTS].div(once["times"].clip(lower=1), axis=0)
    parts = [part for part in (games[~repeated].assign(times=1.0), once) if len(part)]
    return pd.concat(parts).sort_values(_SEATS, kind="stable")


def _tabulate_pairs(games: pd.DataFrame, labels: Mapping[str, str]) -> tuple[Any, Any]:
    """Returns the types and the columns of the export of a league of pairs."""
    games = _count_repeats_once(games)
    columns: dict[str, Any] = {seat: [labels[p] for p in games[seat]] for seat in _SEATS}
    columns |= {count: games[count].to_numpy(np.int64) for count in (*_COUNTS, "times")}
    line = games["opening"].to_numpy(float)
    columns["opening"] = np.ma.array(np.nan_to_num(line), np.int64, mask=np.isnan(line))
    returns = {RETURN: games[RETURN].to_numpy(float)} if RETURN in games else {}
    return _TYPES | dict.fromkeys(returns, "float64"), columns | returns


def _tabulate_seats(games: pd.DataFrame, labels: Mapping[str, str]) -> tuple[Any, Any]:
    """The same for a league of tables, which has a row for each seat of each game."""
    types = {"rules": "string", **games.dtypes.astype(str), "player": "string"}
    columns = {column: games[column].to_numpy() for column in games}
    return types, columns | {"player": [labels[player] for player in games["player"]]}


def tabulate_results(runs: Sequence[str]) -> Iterator[Table]:
    """Yields a table of these runs' games for each league, since one fit must never mix two.

    Games between two players who are not snapshots, such as the ladder's, come too, since they tie
    the rest to an anchor. If the runs are all that the store has, so do all other games.
    """
    ledger, chosen = Ledger(), set(runs)
    everything = chosen.issuperset(ratings.list_runs())
    today = ratings.current_names(ledger, runs)
    # Identical snapshots are one player, who is named after a selected run if it is in one.
    played_as = {
        p: name for name, p in sorted(ledger.ids().items())[::-1] if _find_run(name) in chosen
    }
    for rules in ledger.rules():
        with ledger.explain_damage():
            current = today.get(rules, {})
            taken = set(current.values())  # the names of current players, and not of older code
            own = {p: name for p, name in played_as.items() if name not in taken}
            own |= {p: name for p, name in current.items() if _find_run(name) in chosen}
            labels = ledger.names(current | own)
            games = ledger.details(rules)
            if not everything:
                ours = mark_games(games, list(own), "any")
                if not ours.any():
                    continue
                others = [player for player, name in labels.items() if _find_run(name) is None]
                games = games[ours | mark_games(games, others, "all")]
            if games.empty:  # all have failed
                continue
            tabulate = _tabulate_seats if count_table_seats(rules) else _tabulate_pairs
            types, columns = tabulate(games, labels)
        yield rules, types, {"rules": rules, **columns}


def describe_rating(run: str, idx: int, rating: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a rating's player and conditions. One that a user stored may have no player."""
    player = names.snapshot_name(run, idx, rating["nodes"]) if "nodes" in rating else None
    return {"player": player, **conditions_of(rating)._asdict()}
