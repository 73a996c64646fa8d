"""Reads the games of a league that is played at tables, each of which is a row of `seatings`."""

from __future__ import annotations

import functools
import json
import sqlite3
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .conditions import count_table_seats, is_difference, is_scored

_QUERY = """SELECT deal, players, returns, failure, cut_off, digest FROM seatings
    WHERE rules = ? ORDER BY deal, players"""


class Seatings:
    """One league's games, failed ones too: all, or those whose players are all `among` some ids."""

    def __init__(self, db: sqlite3.Connection, rules: str, among: Sequence[str] = ()) -> None:
        rows, seats = db.execute(_QUERY, (rules,)).fetchall(), count_table_seats(rules) or 0
        if wanted := set(among):
            rows = [row for row in rows if wanted.issuperset(row[1].split(","))]
        deals, players, returns, failures, cut_off, digests = list(zip(*rows)) or [()] * 6  # noqa: B905
        seated = np.array([text.split(",") for text in players], object).reshape(len(rows), seats)
        codes, ids = pd.factorize(seated.ravel(), sort=True)
        blank = json.dumps([None] * seats)
        listed = json.loads(f"[{','.join(text or blank for text in returns)}]")
        self._rules, self._digests = rules, np.array(digests, object)
        self.ids = pd.Index(ids, dtype=object)
        self.players = codes.reshape(seated.shape)  # (games, seats): places in `ids`
        self.returns = np.array(listed, float).reshape(seated.shape)  # NaN if the game failed
        self.deals = np.array(deals, np.int64)
        self.failures = np.array(failures, object)
        self.has_failed = np.isnan(self.returns).any(axis=1)
        self.is_cut_off = np.array(cut_off, bool)

    def count_games(self, chosen: np.ndarray) -> dict[str, int]:
        """Returns how many of the `chosen` games each player sat in, by id."""
        seated = np.sort(self.players[chosen], axis=1)
        once = seated[np.diff(seated, axis=1, prepend=-1) > 0]
        return dict(zip(self.ids, np.bincount(once, minlength=len(self.ids)).tolist(), strict=True))

    @functools.cached_property
    def is_repeat(self) -> np.ndarray:
        """Marks the games that tell nothing, since they repeat another move for move.

        Players who draw at random also repeat a game now and then, and those are fair samples. So a
        game is marked only if its players, together, never varied in any order of seats.
        """
        marked, rows = np.zeros(len(self.deals), bool), np.flatnonzero(pd.notna(self._digests))
        if len(rows):
            seating, company = (
                np.unique(players, axis=0, return_inverse=True)[1].ravel()
                for players in (self.players[rows], np.sort(self.players[rows], axis=1))
            )
            varies = pd.Series(self._digests[rows]).groupby(seating).transform("nunique") > 1
            marked[rows] = pd.Series(seating).duplicated() & ~varies.groupby(company).transform(
                "any"
            )
        return marked

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        """The games that count, with a row for each seat, as `ratings.fit` takes them."""
        counts = ~(self.has_failed | self.is_repeat)
        returns = self.returns[counts]
        games, seats = returns.shape
        players = pd.Categorical.from_codes(self.players[counts].ravel(), self.ids)
        columns = {
            "game": np.arange(games).repeat(seats),
            "seat": np.tile(np.arange(seats), games),
            "player": players.remove_unused_categories(),
            "deal": pd.factorize(self.deals[counts])[0].repeat(seats),
        }
        if is_difference(self._rules):
            returns = returns - (returns.sum(axis=1, keepdims=True) - returns) / (seats - 1)
        if is_scored(self._rules):
            return pd.DataFrame(columns | {"return": returns.ravel()})
        returns[self.is_cut_off[counts]] = 0  # nobody has won
        places = 1 + (returns[:, None, :] > returns[:, :, None]).sum(axis=2)
        return pd.DataFrame(columns | {"place": places.ravel()})


def list_player_columns(results: pd.DataFrame) -> list[str]:
    """Returns the columns of the ledger's results that hold players, of pairs or of tables."""
    return ["player"] if "player" in results else ["player1", "player2"]


def list_players(results: pd.DataFrame) -> pd.Index:
    """Returns the players that have games in the ledger's results."""
    return results[list_player_columns(results)[0]].cat.categories


def mark_games(results: pd.DataFrame, players: Sequence[str], how: str) -> pd.Series:
    """Marks the rows of the games in which `any` or `all` of the seats are these players'."""
    seated = results[list_player_columns(results)].isin(players).agg(how, axis=1)
    return seated.groupby(results["game"]).transform(how) if "player" in results else seated
