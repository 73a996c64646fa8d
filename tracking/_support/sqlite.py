"""Opens the store's SQLite files, which keep the rollback journal: WAL breaks on clusters."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from .._errors import DamagedError

WAIT_SECONDS = 600
MAX_INT = 2**63 - 1


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", WAIT_SECONDS, uri=True)


def verify(path: Path) -> None:
    """Raises DamagedError if a database fails SQLite's integrity check."""
    try:
        with closing(read_only(path)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    if verdict != "ok":
        raise DamagedError(verdict)


@contextmanager
def transaction(
    path: Path, schema: Sequence[str], known: int, write: bool, error: type[Exception]
) -> Iterator[sqlite3.Connection]:
    """Yields a connection inside one transaction. A file that is missing reads as empty.

    `schema` has the statements that set up a new database, and `known` is the newest format that
    the caller reads. A newer format, or any database error, is raised as `error`.
    """
    try:
        place = path if write or path.exists() else ":memory:"
        with closing(sqlite3.connect(place, WAIT_SECONDS, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > known:
                raise error(
                    f"{path} has format {version}, and this eelo reads up to {known}; upgrade eelo."
                )
            if version == 0:
                for statement in schema:
                    db.execute(statement if write else statement.replace("TABLE", "TEMP TABLE"))
                if write:
                    db.execute(f"PRAGMA user_version = {known}")
            yield db
            db.execute("COMMIT")
    except sqlite3.DatabaseError as fault:
        raise error(f"Cannot use {path}: {fault}.") from fault
