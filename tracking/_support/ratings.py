"""The store's file of match results, as far as it can be handled with no knowledge of games."""

from __future__ import annotations

import sqlite3
from contextlib import closing
from pathlib import Path

from .._errors import DamagedError, TrackingError
from .._store import layout
from .sqlite import WAIT_SECONDS

FILE = "ledger.sqlite"


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", WAIT_SECONDS, uri=True)


def merge(theirs: Path, ours: Path) -> int:
    """Adds the rows that ours lacks. Every table of a ledger has a key that says what a row is."""
    added = 0
    with (
        closing(_read_only(theirs)) as source,
        closing(sqlite3.connect(ours, WAIT_SECONDS, isolation_level=None)) as target,
    ):
        source.execute("BEGIN")
        target.execute("BEGIN IMMEDIATE")
        version, held = (db.execute("PRAGMA user_version").fetchone()[0] for db in (source, target))
        if version > layout.FORMAT or (held and version and held != version):
            raise TrackingError(
                f"it has format {version}, and this store's has {held}; upgrade eelo"
            )
        tables = source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        for name, definition in tables.fetchall():
            if not held:
                target.execute(definition)
            table = '"{}"'.format(name.replace('"', '""'))
            rows = source.execute(f"SELECT * FROM {table}")
            marks = ", ".join("?" * len(rows.description))
            done = target.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            added += max(done.rowcount, 0) if name == "results" else 0
        target.execute(f"PRAGMA user_version = {int(held or version)}")
        target.execute("COMMIT")
    return added


def verify(path: Path) -> None:
    try:
        with closing(_read_only(path)) as db:
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    except sqlite3.DatabaseError as error:
        verdict = str(error)
    if verdict != "ok":
        raise DamagedError(verdict)
