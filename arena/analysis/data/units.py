"""What ratings are measured in: eElo, or a game's own returns.

Within `analysis` a table has its ratings in the column `eelo`, whatever they are measured in. A
`Unit` names that column as the table comes in or goes out, and words whatever shows it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from tracking._extension.stored_ratings import RULES, unit_of

from ..._errors import ArenaError
from ..._ledger.conditions import is_difference, is_scored
from ...ratings.fitting import count_decimals
from .table_columns import METADATA


class Unit(NamedTuple):
    column: str  # in the tables that users get
    title: str  # in a sentence or a heading
    axis: str
    meaning: str  # ends "Ratings are ..."

    @property
    def is_score(self) -> bool:
        return self.column == "score"

    def count_decimals(self, errors: pd.Series) -> int:
        """Returns the decimals to write ratings with, which for scores depend on their errors."""
        return count_decimals(errors.astype(float)) if self.is_score else 2

    def name_column(self, table: pd.DataFrame) -> pd.DataFrame:
        """Returns a table as users get it. A param or metadata of the column's name makes way."""
        if not self.is_score:
            return table
        theirs = ("params." if self.column in table.attrs.get("params", ()) else METADATA) + "score"
        table = table.rename(columns={self.column: theirs, "eelo": self.column})
        for kind in table.attrs.keys() & {"params", "keys"}:
            table.attrs[kind] = tuple(theirs if k == self.column else k for k in table.attrs[kind])
        return table


EELO = Unit("eelo", "eElo", "eElo", "in eElo, of which one is 173.7 Elo")
SCORE = Unit(
    "score",
    "score",
    "score: mean return",
    "scores: mean returns a game, in the game's own units",
)
DIFFERENCE = Unit(
    "score",
    "score",
    "score: mean lead",
    "scores: mean differences between the two players' returns, in the game's own units",
)


def find_unit(leagues: Iterable[Any], channel: str | None = None) -> Unit:
    """Returns the unit of some leagues' ratings. With no league, it goes by their channel."""
    if known := {rules for rules in leagues if isinstance(rules, str)}:
        scored = any(map(is_scored, known))
        return DIFFERENCE if all(map(is_difference, known)) else SCORE if scored else EELO
    return SCORE if unit_of(channel or "") == "score" else EELO


def find_table_unit(table: pd.DataFrame) -> Unit:
    return find_unit(table.get(RULES, ()), table.attrs.get("channel"))


def read_table(table: pd.DataFrame) -> pd.DataFrame:
    """Returns a table of ratings that a user gave, with those in the column `eelo`."""
    if "score" not in table or not find_table_unit(table).is_score:
        return table
    if "eelo" in table and table["eelo"].notna().any():
        raise ArenaError("This table has both scores and eElo; pick one game with game=.")
    return table.drop(columns="eelo", errors="ignore").rename(columns={"score": "eelo"})
