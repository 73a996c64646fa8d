"""Every game that `arena play` has played in a store. docs/format.md describes the tables."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from tracking import files
from tracking._ledger import FILE, WAIT_SECONDS

from .._errors import ArenaError

if TYPE_CHECKING:
    from ..evaluator import Result
    from .entrants import Entrant

FORMAT = 1

# Rows are only ever added, and each has a key that says what it is, so the union of two ledgers is
# a ledger. `tracking merge` relies on that.
_SCHEMA = (
    "CREATE TABLE players (id TEXT PRIMARY KEY, spec TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE names (
        player TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (player, name)
    ) WITHOUT ROWID""",
    """CREATE TABLE results (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL,
        seed INTEGER NOT NULL, start INTEGER NOT NULL, games INTEGER NOT NULL,
        wins1 INTEGER NOT NULL, wins2 INTEGER NOT NULL, draws INTEGER NOT NULL,
        moves INTEGER NOT NULL,
        PRIMARY KEY (rules, player1, player2, seed, start, games)
    ) WITHOUT ROWID""",
)
# Rows that agree in seed and start hold the same games, as far as the shorter goes. So only the
# longest counts: beside max(), SQLite gives the other columns of the row that has the maximum.
_BATCHES = """
    SELECT player1, player2, max(games) AS games, wins1, wins2, draws, moves FROM results
    WHERE rules = ? {} GROUP BY player1, player2, seed, start
"""


class Ledger:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or files.root() / FILE

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """Yields a connection inside one transaction."""
        place = self.path if write or self.path.exists() else ":memory:"
        try:
            with closing(sqlite3.connect(place, WAIT_SECONDS, isolation_level=None)) as db:
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                (version,) = db.execute("PRAGMA user_version").fetchone()
                if version > FORMAT:
                    raise ArenaError(
                        f"{self.path} has format {version}, and this eelo reads up to {FORMAT}; "
                        "upgrade eelo."
                    )
                if version == 0:
                    for statement in _SCHEMA:
                        db.execute(statement if write else statement.replace("TABLE", "TEMP TABLE"))
                    if write:
                        db.execute(f"PRAGMA user_version = {FORMAT}")
                yield db
                db.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise ArenaError(f"Cannot use the ledger {self.path}: {error}.") from error

    def enter(self, entrants: Sequence[Entrant]) -> None:
        with self._open(write=True) as db:
            specs, names = ((e.id, e.spec) for e in entrants), ((e.id, e.name) for e in entrants)
            db.executemany("INSERT OR IGNORE INTO players VALUES (?, ?)", specs)
            db.executemany("INSERT OR IGNORE INTO names VALUES (?, ?)", names)

    def record(self, rules: str, seed: int, results: Iterable[Result]) -> int:
        """Adds results, and returns how many it refused because another job had got there first."""
        refused = 0
        held = f"SELECT total(games) FROM ({_BATCHES.format('AND player1 = ? AND player2 = ?')})"
        with self._open(write=True) as db:
            for r in results:
                if db.execute(held, (rules, *r.names)).fetchone()[0] != r.start:
                    refused += 1
                    continue
                row = (rules, *r.names, seed, r.start, r.games, *r.wins, r.draws, r.moves)
                db.execute("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return refused

    def results(self, rules: str) -> pd.DataFrame:
        """Returns one game's totals for each ordered pair of player ids."""
        counts = ["games", "wins1", "wins2", "draws", "moves"]
        sums = ", ".join(f"sum({count})" for count in counts)
        query = f"SELECT player1, player2, {sums} FROM ({_BATCHES.format('')}) GROUP BY 1, 2"
        with self._open() as db:
            rows = db.execute(query, (rules,)).fetchall()
        return pd.DataFrame(rows, columns=["player1", "player2", *counts])

    def games(self, rules: str, ids: Sequence[str]) -> pd.DataFrame:
        """Returns the square table of games that `evaluate` takes."""
        table = self.results(rules).pivot(index="player1", columns="player2", values="games")
        return table.reindex(index=ids, columns=ids).astype(float).fillna(0).astype(int)

    def rules(self) -> list[str]:
        with self._open() as db:
            return [rules for (rules,) in db.execute("SELECT DISTINCT rules FROM results")]

    def names(self) -> dict[str, str]:
        """Returns a name for each player id. Of identical snapshots, the first names them all."""
        with self._open() as db:
            return dict(db.execute("SELECT player, min(name) FROM names GROUP BY player"))
