"""Joins two ledgers, and two copies of a snapshot's ratings."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tracking import TrackingError
from tracking._extension.stored_ratings import RULES
from tracking._shared import sqlite

from . import checking
from .conditions import conditions_of
from .schema import FORMATS


def insert_rows(db: sqlite3.Connection, table: str, rows: Iterable[Any]) -> int:
    """Adds the rows that one of eelo's tables lacks, and returns how many those are."""
    width = len(checking.list_columns(table))
    statement = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * width)})"
    return max(db.executemany(statement, (row[:width] for row in rows)).rowcount, 0)


def merge(theirs: Path, ours: Path, *, packed: bool) -> tuple[int, list[str]]:
    """Adds the sound rows that our ledger lacks, and runs none of their ledger's own statements.

    Returns how many of them are match results, and a message about any rows that were left out.
    A `packed` ledger has passed `checking.check_packed`, so all its rows are sound.
    """
    added = {}
    with (
        sqlite.connect(theirs, "untouched")
        if packed
        else sqlite.open_verified(theirs, len(FORMATS))
    ) as db:
        source = checking.SoundRows(db)
        with sqlite.transaction(ours, FORMATS, True, TrackingError) as target:
            for table in source.tables:
                rows = db.execute(f"SELECT * FROM {table}") if packed else source.read(table)
                added[table] = insert_rows(target, table, rows)
    problems = [f"{theirs} was merged without {source.describe_faults()}."] if source.faults else []
    return added.get("results", 0), problems


def join_ratings(ours: Mapping[str, list[Any]], theirs: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Where both have a rating of the same channel, conditions and code, ours is kept."""

    def identify(rating: Mapping[str, Any]) -> tuple[Any, ...]:
        source = rating.get("source") or {}
        return conditions_of(rating), rating.get(RULES), source.get("player"), source.get("anchor")

    both = dict(theirs)
    for channel, ratings in ours.items():
        held = set(map(identify, ratings))
        both[channel] = ratings + [r for r in theirs.get(channel, []) if identify(r) not in held]
    return both
