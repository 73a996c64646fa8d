"""Checks a table of results, and sums it by ordered pair."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._errors import ArenaError

_COLUMNS = ("player1", "player2", "wins1", "wins2")


@dataclass(frozen=True)
class Pairs:
    """One entry per ordered pair that has played. Players are positions in `players`."""

    players: pd.Index
    first: np.ndarray
    second: np.ndarray
    wins: np.ndarray  # the first mover's
    losses: np.ndarray
    draws: np.ndarray

    @property
    def games(self) -> np.ndarray:
        return self.wins + self.losses + self.draws

    def by_player(self, as_first: np.ndarray, as_second: np.ndarray) -> np.ndarray:
        n = len(self.players)
        return np.bincount(self.first, as_first, n) + np.bincount(self.second, as_second, n)


def _frame(results: pd.DataFrame | Iterable[Any]) -> pd.DataFrame:
    if isinstance(results, pd.DataFrame):
        return results
    try:
        rows = [(*result.names, *result.wins, result.draws) for result in results]
    except (AttributeError, TypeError):
        raise ArenaError("results must be a DataFrame, or a list of the evaluator's.") from None
    return pd.DataFrame(rows, columns=[*_COLUMNS, "draws"])


def _counts(results: pd.DataFrame, column: str) -> np.ndarray:
    if column not in results:
        return np.zeros(len(results))
    counts = pd.to_numeric(results[column], errors="coerce").to_numpy(float, na_value=np.nan)
    if column == "draws":
        counts = np.where(results[column].isna(), 0, counts)
    bad = np.flatnonzero(~(np.isfinite(counts) & (counts >= 0)))
    if len(bad):
        raise ArenaError(
            f"{column} is {results[column].iloc[bad[0]]} in row {results.index[bad[0]]}; "
            "it must be a count of 0 or more."
        )
    return counts


def pairs_of(results: pd.DataFrame | Iterable[Any]) -> Pairs:
    results = _frame(results)
    if missing := [column for column in _COLUMNS if column not in results]:
        raise ArenaError(
            f"results has no {', '.join(missing)}; it needs the columns {', '.join(_COLUMNS)}."
        )
    counts = np.stack([_counts(results, column) for column in ("wins1", "wins2", "draws")])
    codes, players = pd.factorize(pd.concat([results["player1"], results["player2"]]))
    first, second = codes.reshape(2, -1)
    if (codes < 0).any():
        row = results.index[np.flatnonzero((first < 0) | (second < 0))[0]]
        raise ArenaError(f"Row {row} of results has no player's name.")
    # A game against oneself says nothing about ratings.
    useful = (first != second) & counts.any(0)
    if not useful.any():
        raise ArenaError("results holds no games between two players, so there is nothing to rate.")
    n = len(players)
    which, keys = pd.factorize(first[useful] * n + second[useful])
    sums = (np.bincount(which, count[useful]) for count in counts)
    index = pd.Index(list(players), name="player", tupleize_cols=False)
    return Pairs(index, keys // n, keys % n, *sums)
