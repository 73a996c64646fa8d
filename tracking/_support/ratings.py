"""All that the tracker knows about ratings and the ledger, for cards, jobs and merging.

A rating is a fit of the ledger's games. A run holds copies of its ratings, in its snapshots'
metadata and in a channel, and `arena._ledger.ratings` keeps those copies current.
"""

from __future__ import annotations

import importlib
import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .sqlite import WAIT_SECONDS, read_only

LEDGER = "ledger.sqlite"
KEY = "rated"  # in a snapshot's metadata
SOURCE = "tournament"  # of the copies in a channel, as `stats.replace` takes it
RULES = "rules"  # in a rating: the game that it was earned in
REFERENCE = "reference"  # the usual anchor
_PREFIX = "elo-"

Snapshots = dict[str, dict[int, dict[str, Any]]]  # metadata, by run and number


def channel_of(anchor: str) -> str:
    """Returns the channel of the ratings that count from an anchor."""
    return _PREFIX + anchor


def anchor_of(channel: str) -> str:
    return channel.removeprefix(_PREFIX)


def is_channel(name: str) -> bool:
    return name.startswith(_PREFIX)


def commonest_channel(names: Iterable[str]) -> str | None:
    """Returns the channel of ratings that is named most. The reference player's wins a tie."""
    counts = Counter(filter(is_channel, names))
    usual = channel_of(REFERENCE)
    return min(counts, key=lambda name: (-counts[name], name != usual, name), default=None)


def stored(metadata: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Returns a snapshot's ratings by channel.

    Each channel has a rating for each number of search nodes. The first is the published one, which
    the channel shows.
    """
    rated = metadata.get(KEY)  # users may set it to True, to keep the snapshot
    return {c: some for c, some in rated.items() if some} if isinstance(rated, dict) else {}


def published(metadata: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the rating that each channel shows for a snapshot."""
    return {channel: some[0] for channel, some in stored(metadata).items()}


def combined(first: Mapping[str, list[Any]], second: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Joins two sets of one snapshot's ratings, as `stored` returns them.

    Where both have a rating for the same channel and number of nodes, `first`'s is kept.
    """
    both = dict(second)
    for channel, ratings in first.items():
        counts = {rating["nodes"] for rating in ratings}
        both[channel] = ratings + [r for r in second.get(channel, []) if r["nodes"] not in counts]
    return both


def _owner() -> Any:
    """Imports the module of `arena` that fits and stores ratings."""
    # The tracker's one call into the arena. It is made only in a store that has a ledger.
    return importlib.import_module("arena._ledger.ratings")


def current(root: Path, snapshots: Snapshots) -> Snapshots:
    """Returns the snapshots, with the ledger's current fit as their ratings."""
    return _owner().current(snapshots) if (root / LEDGER).exists() else snapshots


def refresh(root: Path) -> None:
    """Brings every run's copies of its ratings up to date with the ledger."""
    if (root / LEDGER).exists():
        _owner().refresh()


def merge_ledgers(theirs: Path, ours: Path, known_format: int) -> int:
    """Adds the rows that our ledger lacks, and returns how many of them are match results.

    Every table has a primary key that identifies a row, so tables are copied without knowing what
    their columns mean.
    """
    added = 0
    with (
        closing(read_only(theirs)) as source,
        closing(sqlite3.connect(ours, WAIT_SECONDS, isolation_level=None)) as target,
    ):
        source.execute("BEGIN")
        target.execute("BEGIN IMMEDIATE")
        version, mine = (db.execute("PRAGMA user_version").fetchone()[0] for db in (source, target))
        if version > known_format or (mine and version and mine != version):
            raise TrackingError(
                f"it has format {version}, and this store's has {mine}; upgrade eelo"
            )
        tables = source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        for name, definition in tables.fetchall():
            if not mine:
                target.execute(definition)
            table = '"{}"'.format(name.replace('"', '""'))
            rows = source.execute(f"SELECT * FROM {table}")
            marks = ", ".join("?" * len(rows.description))
            done = target.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            added += max(done.rowcount, 0) if name == "results" else 0
        target.execute(f"PRAGMA user_version = {int(mine or version)}")
        target.execute("COMMIT")
    return added
