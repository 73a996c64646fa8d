"""How a run stores its ratings: in its snapshots' metadata, and in a channel for each anchor.

Those are copies of a fit of the ledger's games, which the store's `Extension` keeps current.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from . import extensions
from .extensions import Snapshots

KEY = "rated"  # in a snapshot's metadata
SOURCE = "tournament"  # of the copies in a channel, as `stats.replace` takes it
# The source that lists a channel's logged ratings of other code, which hides them. In place of a
# snapshot's channels, it says that all its ratings were withdrawn.
OUTDATED = "outdated"
RULES = "rules"  # in a rating: the game that it was earned in
CONDITIONS = "conditions"  # in a rating: how they differ from its run's own, if they do
REFERENCE = "reference"  # the usual anchor
# How a channel's name starts, by the key that its ratings have their value under.
_PREFIXES = {"eelo": "elo-", "score": "score-"}
PREFIXES = tuple(_PREFIXES.values())
MARK = "ratings"  # an empty file in the folder of a channel of scores


def channel_of(anchor: str, unit: str = "eelo") -> str:
    """Returns the channel of the ratings that count from an anchor, in `eelo` or as a `score`."""
    return _PREFIXES[unit] + anchor


def unit_of(channel: str) -> str:
    """Returns the key under which a channel's ratings have their value: `eelo` or `score`."""
    return "score" if channel.startswith(_PREFIXES["score"]) else "eelo"


def value_of(rating: Mapping[str, Any]) -> float:
    return rating["score"] if "score" in rating else rating["eelo"]


def has_value(rating: Mapping[str, Any]) -> bool:
    return not rating.keys().isdisjoint(_PREFIXES)


def anchor_of(channel: str) -> str:
    return channel.removeprefix(_PREFIXES[unit_of(channel)])


def is_channel(name: str, folder: Path | None = None) -> bool:
    """Tells whether a channel holds ratings, by its name and, for scores, by its folder too.

    Users log channels such as `score-train`, so that name alone says nothing.
    """
    if unit_of(name) == "score":
        return folder is not None and (folder / MARK).exists()
    return name.startswith(_PREFIXES["eelo"])


def commonest_channel(names: Iterable[str]) -> str | None:
    """Returns the channel that is named most. The reference player's wins a tie."""
    counts = Counter(names)
    return min(counts, key=lambda n: (-counts[n], anchor_of(n) != REFERENCE, n), default=None)


def _holds_ratings(channel: str, held: Any) -> bool:
    """Tells whether an entry under KEY is ours. Users may keep their own there."""
    if unit_of(channel) == "score":
        return isinstance(held, list) and any(isinstance(r, dict) and "score" in r for r in held)
    return bool(held) and is_channel(channel)


def read_stored(metadata: Mapping[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Returns a snapshot's ratings by channel.

    Each channel has a rating for each set of conditions. The one that the channel shows is first.
    """
    rated = metadata.get(KEY)  # users may set it to True, to keep the snapshot
    if not isinstance(rated, dict):
        return {}
    return {c: some for c, some in rated.items() if _holds_ratings(str(c), some)}


def read_published(metadata: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the rating that each channel shows for a snapshot, if it shows one."""
    stored = read_stored(metadata)
    return {c: some[0] for c, some in stored.items() if some[0].get("published", True)}


class Substitute(NamedTuple):
    """Ratings to read in place of a channel's stored ones."""

    rows: Sequence[Any]  # as `stats.replace` takes them
    with_logged: bool  # whether the ratings that were logged in training belong with them


# By run and channel.
substitutes: ContextVar[Mapping[tuple[str, str], Substitute] | None] = ContextVar(
    "substitutes", default=None
)


@contextlib.contextmanager
def substitute_ratings(ratings: Mapping[tuple[str, str], Substitute]) -> Iterator[None]:
    """Has the readers of `stats` find these ratings within the block. Nothing is written."""
    token = substitutes.set(ratings)
    try:
        yield
    finally:
        substitutes.reset(token)


def refit_snapshots(root: Path, snapshots: Snapshots) -> Snapshots:
    """Returns the snapshots, with the ledger's current fit as their ratings."""
    extension = extensions.require_for(root)
    return extension.refit(snapshots) if extension else snapshots


def refresh(root: Path) -> None:
    """Brings every run's copies of its ratings up to date with the ledger."""
    if extension := extensions.require_for(root):
        extension.refresh()
