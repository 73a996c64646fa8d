"""Names the ledger's players after the runs that hold their ratings today."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tracking._extension import stored_ratings

from .. import conditions
from ..conditions import conditions_of
from ..names import snapshot_name
from ..tables import Ledger
from .refitting import Rating, Refitter
from .storing import list_runs, read_snapshots


def _list_named_players(
    refitter: Refitter, run: str
) -> Iterator[tuple[str, str, str | None, Rating]]:
    """Yields the rules, name and id of each player and anchor of a run, and their rating."""
    for idx, metadata in read_snapshots(run).items():
        for channel, ratings in stored_ratings.read_stored(metadata).items():
            for rating in ratings:
                if rules := rating.get(stored_ratings.RULES):
                    source = refitter.find_source(metadata, channel, rating)
                    yield rules, snapshot_name(run, idx, rating["nodes"]), source["player"], rating
                    yield rules, stored_ratings.anchor_of(channel), source["anchor"], rating


def current_names(ledger: Ledger, first: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Returns the names that rated snapshots and their anchors have today, by rules and id.

    The ledger's own names are those that players had when they played, and a run's folder may have
    been renamed since. Identical snapshots are one player, who is named after the runs in `first`.
    Where a snapshot has played in several ways, the variants' names end as in `#greedy`.
    """
    refitter, taken = Refitter(ledger), set[tuple[str, str]]()
    found: dict[str, dict[str, str]] = {}
    for run in dict.fromkeys([*first, *list_runs()]):
        for rules, name, player, rating in _list_named_players(refitter, run):
            if player and player not in (names := found.setdefault(rules, {})):
                how = conditions.describe(conditions_of(rating), "", nodes=False)
                name += f"#{how.replace(', ', '-')}" * bool(how and (rules, name) in taken)
                if (rules, name) not in taken:
                    names[player] = name
                    taken.add((rules, name))
    return found
