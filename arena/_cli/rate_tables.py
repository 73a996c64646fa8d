"""The tables that `arena rate` prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tracking import files
from tracking._support import console
from tracking._support.ratings import REFERENCE

from .. import ratings
from .._errors import ArenaError
from .._ledger import Ledger
from .._ledger import ratings as stored_ratings
from .._ledger.names import among
from ..ratings.fitting import ELO_PER_EELO
from ..ratings.reading.text import tidy


def _table(results: pd.DataFrame, anchor: str | None, first_move: bool, elo: bool) -> pd.DataFrame:
    """Fits results, and returns the ratings with each player's bound and group."""
    fit = ratings.fit(results, anchor, first_move)
    table = fit.elo() if elo else fit.table.copy()
    table["bound"] = [fit.bounds.get(player, "") for player in table.index]
    group = {player: i for i, members in enumerate(fit.groups, 1) for player in members}
    table = table.assign(group=table.index.map(group)).sort_values("group", kind="stable")
    if fit.first_move:
        value, error = (x * (ELO_PER_EELO if elo else 1) for x in fit.first_move)
        console.say(f"Moving first is worth {value:.3f} ± {error:.3f} {'Elo' if elo else 'eElo'}.")
        table = table.assign(first_move=value, first_move_stderr=error)
    return table


def brief(table: pd.DataFrame) -> pd.DataFrame:
    """Drops the columns that are the same on every row, for a table that a person will read."""
    same = ["first_move", "first_move_stderr", *(["group"] if table["group"].max() == 1 else [])]
    return table.drop(columns=same, errors="ignore")


def of_files(
    paths: Sequence[str], anchor: str | None, first_move: bool, elo: bool, **columns: Any
) -> pd.DataFrame:
    """Returns the ratings of the results in files. `columns` are `ratings.read`'s keywords."""
    results = ratings.read(paths, **columns)
    return _table(results, anchor and tidy(anchor), first_move, elo)


def of_ledger(anchor: str | None, first_move: bool, elo: bool) -> pd.DataFrame:
    """Returns the ratings of each league in the ledger, or of each that `anchor` has played in."""
    ledger, tables = Ledger(), []
    names = stored_ratings.current_names(ledger)
    for rules in ledger.rules():
        results = ledger.named(rules, names.get(rules))
        players = results.player1.cat.categories
        if (zero := among(anchor or REFERENCE, list(players))) or anchor is None:
            if not zero:
                console.say(f"The ratings in {rules} count from their mean; --anchor picks a zero.")
            tables.append(_table(results, zero, first_move, elo))
            tables[-1].insert(0, "rules", rules)
    if not tables:
        lacks = "no games" if anchor is None else f"no games of {anchor!r}"
        raise ArenaError(f"{files.root()} holds {lacks}; run `arena play`, or give a FILE to rate.")
    return pd.concat(tables)
