"""Reads one league's results into arrays, quickly enough for a ledger of millions of rows."""

from __future__ import annotations

import itertools
import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..ratings.results import COLUMNS, RETURN, clear_chance_repeats, list_tallies
from .conditions import is_scored
from .schema import RETURNS

# A row for each first mover, with lists as text: a Python object for each value would take longer
# than the fit does.
_BY_FIRST_MOVER = """
    SELECT player1, group_concat(player2), group_concat(ifnull(parts, 0)), group_concat(seed),
        group_concat(start), group_concat(wins1), group_concat(wins2), group_concat(draws),
        min(wins1 + wins2 + draws = games AND min(wins1, wins2, draws) >= 0)
    FROM results WHERE {} GROUP BY player1
"""


def filter_league(rules: str, among: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Returns SQL, and its values, for rows of these rules between any of the ids `among`."""
    listed = "IN (SELECT value FROM json_each(:among))"
    players = f" AND player1 {listed} AND player2 {listed}" if among else ""
    return f"rules = :rules{players}", {"rules": rules, "among": json.dumps(among)}


class _Numbering(dict[str, int]):
    """Numbers player ids in the order that they are looked up."""

    def __missing__(self, player: str) -> int:
        self[player] = len(self)
        return self[player]


def _make_array(rows: Iterable[Sequence[Any]]) -> np.ndarray:
    """Turns rows of COLUMNS, with players as numbers, into a (columns, rows) array of floats."""
    # A float holds 13 hex digits of a game's hash, which are plenty to tell a pair's games apart.
    plain = [(*tally, game and int(game[-13:], 16)) for *tally, game in rows]
    return np.array(plain, float).reshape(-1, len(COLUMNS)).T


def _expand_returns(players: Any, start: int, returns: Sequence[float]) -> np.ndarray:
    """As `_make_array`, with RETURN too, for the rows that `list_tallies` makes of listed games."""
    x = np.array(returns, np.float32).astype(float)  # as the evaluator had them
    columns: Any = *players, x > 0, x < 0, x == 0, start + np.arange(len(x)), np.nan, x
    return np.stack(np.broadcast_arrays(*columns))


class Reading:
    """The results that a query found, and any that this process has recorded since."""

    def __init__(self, db: sqlite3.Connection, rules: str, among: Sequence[str]) -> None:
        self._numbers = _Numbering()
        self._frame: pd.DataFrame | None = None
        where, values = filter_league(rules, among)
        self._titles = [*COLUMNS, *[RETURN] * is_scored(rules)]
        # Those columns, with players as numbers and NaN for a blank. A buffer grows in place.
        buffers = [bytearray() for _ in self._titles]
        for *group, adds_up in db.execute(_BY_FIRST_MOVER.format(where), values):
            if not adds_up:
                raise ValueError("a result's wins and draws do not add up to its games")
            for buffer, part in zip(buffers, self._parse_block(*group), strict=True):
                buffer += part.tobytes()
        self._columns = [np.frombuffer(buffer) for buffer in buffers]
        self._added: list[np.ndarray] = []

    def _parse_block(self, first: str, opponents: str, parts: str, *lists: str) -> np.ndarray:
        """Turns one first mover's results into an array with a row for each of COLUMNS."""
        seed, start, *counts = (np.fromstring(text, np.int64, sep=",") for text in lists)
        block = np.full((len(COLUMNS), len(seed)), np.nan)
        block[0] = self._numbers[first]
        block[1] = list(map(self._numbers.__getitem__, opponents.split(",")))
        block[2:5] = counts
        # Of the rows that agree in players, seed and start, only the longest counts.
        order = np.lexsort((block[2:5].sum(0), start, seed, block[1]))
        differs = [np.diff(key[order]) != 0 for key in (block[1], seed, start)]
        order = order[np.append(np.any(differs, 0), True)]
        if "[" not in parts:
            return block[:, order]
        divided = json.loads(f"[{parts}]")
        if "{" in parts:
            listed = [_expand_returns(block[:2, i], start[i], divided[i][RETURNS]) for i in order]
            if [games.shape[1] for games in listed] != block[2:5, order].sum(0).tolist():
                raise ValueError("a result's returns are not as many as its games")
            return np.hstack(listed)[: len(self._titles)]
        has_parts, players = np.fromiter(map(bool, divided), bool)[order], block[:2].T.tolist()
        rows = ((*players[i], *part) for i in order[has_parts].tolist() for part in divided[i])
        return np.hstack([block[:, order[~has_parts]], _make_array(rows)])

    def add(self, results: Iterable[Any]) -> None:
        """Adds the evaluator's results, whose names are player ids."""
        numbers, rows = self._numbers, list[Any]()
        for result in results:
            players = [numbers[name] for name in result.names]
            if result.returns:
                games = _expand_returns(players, result.start, result.returns)
                self._added.append(games[: len(self._titles)])
            else:
                rows += [(*players, *row[2:]) for row in list_tallies(result)]
        self._added += [_make_array(rows)] if rows else []
        self._frame = None

    def frame(self) -> pd.DataFrame:
        """Returns the results in the order of the players' ids, however they came in."""
        if self._frame is None:
            ids, columns = pd.Index(sorted(self._numbers), dtype=object), self._columns
            places = ids.get_indexer(list(self._numbers))
            self._numbers = _Numbering(zip(ids, itertools.count()))
            for i in range(len(columns)):
                columns[i] = np.concatenate([columns[i], *(block[i] for block in self._added)])
            self._added = []
            first, second = (places[seat.astype(np.int32)] for seat in columns[:2])
            order = np.argsort(first * len(ids) + second, kind="stable")
            columns[:2] = first.astype(np.int32), second.astype(np.int32)
            for i in range(len(columns)):
                columns[i] = columns[i][order]
            seats = (pd.Categorical.from_codes(seat, ids) for seat in columns[:2])
            named = dict(zip(self._titles, [*seats, *columns[2:]], strict=True))
            self._frame = clear_chance_repeats(pd.DataFrame(named, copy=False))
        return self._frame
