"""Opens the store's SQLite files, which keep the rollback journal: WAL breaks on clusters."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

WAIT_SECONDS = 600


@contextmanager
def transaction(
    path: Path, schema: Sequence[str], known: int, write: bool, error: type[Exception]
) -> Iterator[sqlite3.Connection]:
    """Yields a connection inside one transaction. A file that is missing reads as empty."""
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
