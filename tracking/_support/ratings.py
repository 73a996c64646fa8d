"""All that the tracker knows about ratings and the ledger, for cards, jobs and merging.

A rating is a fit of the ledger's games. A run holds copies of its ratings, in its snapshots'
metadata and in a channel, and `arena._ledger.ratings` keeps those copies current.
"""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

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
    if not isinstance(rated, dict):
        return {}
    return {c: some for c, some in rated.items() if some and is_channel(str(c))}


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
    # This call into the arena is made only in a store that has a ledger.
    return importlib.import_module("arena._ledger.ratings")


def current(root: Path, snapshots: Snapshots) -> Snapshots:
    """Returns the snapshots, with the ledger's current fit as their ratings."""
    return _owner().current(snapshots) if (root / LEDGER).exists() else snapshots


def refresh(root: Path) -> None:
    """Brings every run's copies of its ratings up to date with the ledger."""
    if (root / LEDGER).exists():
        _owner().refresh()
