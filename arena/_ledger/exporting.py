"""Some runs' games, as the tables that `tracking export` writes and `arena rate FILE` reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._errors import ArenaError
from . import names, ratings
from .tables import Ledger

__all__ = ["ArenaError", "by_league"]

_SEATS = ["player1", "player2"]
_COUNTS = ["wins1", "wins2", "draws"]


def _run_of(name: str) -> str | None:
    """Returns the run of a player who is a snapshot."""
    name = re.sub(r"#[-\w]+$", "", name)  # which tells apart two players of one name
    return name.rpartition(":")[0] if "@" in name and names.is_snapshot(name) else None


def _counted_once(games: pd.DataFrame) -> pd.DataFrame:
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


def _columns(games: pd.DataFrame, labels: dict[str, str]) -> dict[str, Any]:
    opening = games["opening"].to_numpy(float)
    return {
        **{seat: [labels[player] for player in games[seat]] for seat in _SEATS},
        **{count: games[count].to_numpy(np.int64) for count in (*_COUNTS, "times")},
        "opening": np.ma.array(np.nan_to_num(opening).astype(np.int64), mask=np.isnan(opening)),
    }


def by_league(runs: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each league's rules, and the columns of a table of these runs' games in it.

    Games between two players who are not snapshots, such as the ladder's, come too, since they tie
    the rest to an anchor. If the runs are all that the store has, so do all other games.
    """
    ledger, chosen = Ledger(), set(runs)
    everything = chosen.issuperset(ratings.list_runs())
    today = ratings.current_names(ledger, runs)
    # Identical snapshots are one player, who is named after a selected run if it is in one.
    played_as = {
        p: name for name, p in sorted(ledger.ids().items())[::-1] if _run_of(name) in chosen
    }
    for rules in ledger.rules():
        with ledger.blamed():
            current = today.get(rules, {})
            taken = set(current.values())  # the names of current players, and not of older code
            own = {p: name for p, name in played_as.items() if name not in taken}
            own |= {p: name for p, name in current.items() if _run_of(name) in chosen}
            labels = ledger.names(current | own)
            games = ledger.details(rules)
            if not everything:
                ours = games[_SEATS].isin(list(own)).any(axis=1)
                if not ours.any():
                    continue
                others = [player for player, name in labels.items() if _run_of(name) is None]
                games = games[ours | games[_SEATS].isin(others).all(axis=1)]
            columns = _columns(_counted_once(games), labels)
        yield rules, columns
