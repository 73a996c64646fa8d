"""The one reader and writer of snapshots' ratings, which also names their players.

A rating is the current fit of the ledger. A run holds two copies, in its snapshots' metadata and in
a channel. Each copy in the metadata has a `source`: the ids of its player and anchor, and the
ledger's fingerprint when it was fitted. A reader that finds another fingerprint fits it again.

A snapshot has a rating for each anchor and set of conditions. The channel holds those in the run's
own conditions, or if there are none, those of the variant that was played first.
"""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from tracking import DamageWarning, TrackingError, runs, stats, storage
from tracking._extension import stored_ratings
from tracking._extension.extensions import Snapshots
from tracking._shared import claim_rating_channel, hold_lock, pick_params

from .._errors import ArenaError
from . import conditions
from .conditions import BOOK_MARK, conditions_of
from .names import snapshot_name
from .refitting import TERMS as TERMS
from .refitting import Fitter, Rating, Refitter
from .tables import Ledger
from .versions import Versions, list_deciding_params, version_of

# By run and snapshot, the ids of its players, of which there is one for each count of nodes.
Entries = Mapping[str, Mapping[int, Sequence[str]]]


def step_of(metadata: Mapping[str, Any]) -> Any:
    """Returns the step at which a checkpoint's rating goes in a channel, or None."""
    step = metadata.get("step")
    return metadata.get("n_samples", step if type(step) is int and 0 <= step < 2**63 else None)


def _read_snapshots(run: str) -> dict[int, dict[str, Any]]:
    """Returns a run's snapshots with no warning of damage, since the user did not ask for them."""
    with warnings.catch_warnings(action="ignore", category=DamageWarning):
        return storage.snapshots(run)


def list_runs() -> list[str]:
    with warnings.catch_warnings(action="ignore", category=DamageWarning):
        return list(runs.pandas().index)


def as_record(metadata: Mapping[str, Any], rating: Rating) -> tuple[Any, Any, tuple[float, float]]:
    """Returns a snapshot's rating as a row of a channel."""
    value = stored_ratings.value_of(rating)
    return metadata["_created"], step_of(metadata), (value, rating.get("stderr", 0))


def list_logged(run: str, channel: str, **options: bool) -> list[Any]:
    """Returns the rows of a channel that no tournament stored."""
    if not stats.exists(run, channel):
        return []
    only_logged = stored_ratings.Substitute([], with_logged=True)
    with stored_ratings.substitute_ratings({(run, channel): only_logged}):
        found = stats.records(run, channel, **options).reindex(columns=["at", "step", "μ", "σ"])
    return [
        (at, None if pd.isna(step) else step, (value, error))
        for at, step, value, error in found.itertuples(index=False)
    ]


def is_watched(run: str, channel: str) -> bool:
    """Tells whether a channel has ratings that were logged in training."""
    return bool(list_logged(run, channel))


def _write(run: str, refitter: Refitter, new: Mapping[int, Any]) -> None:
    """Stores both copies of a run's ratings. The caller holds the lock."""
    snapshots = _read_snapshots(run)
    changes = refitter.list_changes(run, snapshots, new)
    stored = map(stored_ratings.read_stored, snapshots.values())
    channels: dict[str, list[Any]] = {channel: [] for found in stored for channel in found}
    variants = set()
    for idx, metadata in snapshots.items():
        for channel, rating in stored_ratings.read_published(changes.get(idx, metadata)).items():
            channels.setdefault(channel, []).append(as_record(metadata, rating))
            variants |= {channel} if stored_ratings.CONDITIONS in rating else set()
    for channel, rows in channels.items():
        if channel in variants and is_watched(run, channel):  # in the run's own conditions
            rows = []
        claim_rating_channel(run, channel)
        stats.replace(run, channel, "mean_std", rows, source=stored_ratings.SOURCE)
    if changes:  # last, so that a kill leaves the old fingerprints, and a reader writes both again
        storage.annotate(run, changes)


def _lock_ratings(ledger: Ledger) -> contextlib.AbstractContextManager[None]:
    """Returns the store's lock on writing ratings."""
    # Of two jobs, the one that writes last is then the one that saw the most games.
    return hold_lock(ledger.path.parent, "ratings")


def _write_all(refitter: Refitter, names: Iterable[str]) -> None:
    """Stores the ratings of each run that can be written to, and warns of the others."""
    failures = {}
    for run in names:
        try:
            _write(run, refitter, {})
        except (ArenaError, TrackingError, OSError) as error:
            failures[run] = error
    if failures:
        run, cause = next(iter(failures.items()))
        message = f"The stored ratings of {len(failures)} runs may be out of date, such as {run}'s"
        warnings.warn(f"{message}: {cause}", stacklevel=3)


def publish(
    fitter: Fitter,
    anchor_name: str,
    entries: Entries,
    versions: Versions | None = None,
    book: tuple[str, str] = ("", ""),
) -> None:
    """Gives snapshots their ratings from a tournament, and brings all other runs' up to date.

    Ratings that `versions` outdate are withdrawn. `book` is the file name of the tournament's
    openings, and their `conditions.digest_book`.
    """
    channel, versions = stored_ratings.channel_of(anchor_name, fitter.unit), versions or Versions()
    refitter = Refitter(fitter.ledger, fitter, versions)
    game, _, digest = fitter.rules.partition(BOOK_MARK)
    if entries:
        versions.anchors[game, channel] = version_of(refitter.specs[fitter.anchor])
        versions.books |= {(game, book[0]): digest} if book[0] else {}

    def rate_players(run: str, players: Sequence[str]) -> dict[str, list[Rating]]:
        found = [r for p in players if (r := refitter.rate(fitter.rules, p, fitter.anchor))]
        for rating in found if book[1] else ():
            rating[conditions.OPENINGS], rating["source"]["book"] = book
        for source in (rating["source"] for rating in found):
            if deciding := list_deciding_params(refitter.specs[source["player"]]):
                source["params"] = pick_params(refitter.read_params(run) or {}, deciding)
        return {channel: found} if found else {}

    with _lock_ratings(fitter.ledger):
        for run, snapshots in entries.items():
            _write(run, refitter, {idx: rate_players(run, ids) for idx, ids in snapshots.items()})
        _write_all(refitter, (run for run in list_runs() if run not in entries))


def refresh(versions: Versions | None = None, names: Sequence[str] = ()) -> list[str]:
    """Brings these runs' ratings up to date, or all runs'. Returns those that it withdrew."""
    with _lock_ratings(ledger := Ledger()):
        _write_all(refitter := Refitter(ledger, versions=versions), names or list_runs())
    return list(refitter.withdrawn)


def refit_snapshots(snapshots: Snapshots) -> Snapshots:
    """Returns the snapshots with the ledger's current fit, and stores that if it was not yet."""
    refitter = Refitter(Ledger())
    try:
        changes = {run: refitter.list_changes(run, of_run, {}) for run, of_run in snapshots.items()}
    except ArenaError as error:
        warnings.warn(f"The stored ratings may be out of date: {error}", stacklevel=2)
        return snapshots
    if outdated := [run for run in changes if changes[run]]:
        with contextlib.suppress(OSError), _lock_ratings(refitter.ledger):  # it may be read-only
            if not refitter.is_overtaken():
                _write_all(refitter, outdated)
    return {
        run: {idx: metadata | changes[run].get(idx, {}) for idx, metadata in of_run.items()}
        for run, of_run in snapshots.items()
    }


def snapshots_of(names: Iterable[str]) -> Snapshots:
    """Returns these runs' snapshots with their current ratings."""
    return refit_snapshots({run: storage.snapshots(run) for run in names})


def readable_snapshots_of(names: Iterable[str]) -> Snapshots:
    """As `snapshots_of`, for a caller that reads channels, and so is not told of damage."""
    found = {run: _read_snapshots(run) for run in names}
    return refit_snapshots(found) if Ledger().path.exists() else found


def is_withdrawn(snapshots: Mapping[int, Mapping[str, Any]]) -> bool:
    """Tells whether a run has no ratings, since those that it had were of other code."""
    marks = [metadata.get(stored_ratings.KEY) for metadata in snapshots.values()]
    is_rated = any(map(stored_ratings.read_stored, snapshots.values()))
    return {stored_ratings.OUTDATED: True} in marks and not is_rated


def _list_named_players(refitter: Refitter, run: str) -> Iterator[tuple[str, Any, Rating]]:
    """Yields the name and id of each player and anchor of a run, and their rating."""
    for idx, metadata in _read_snapshots(run).items():
        for channel, ratings in stored_ratings.read_stored(metadata).items():
            for rating in (rating for rating in ratings if rating.get(stored_ratings.RULES)):
                source = refitter.find_source(metadata, channel, rating)
                yield snapshot_name(run, idx, rating["nodes"]), source["player"], rating
                yield stored_ratings.anchor_of(channel), source["anchor"], rating


def current_names(ledger: Ledger, first: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Returns the names that rated snapshots and their anchors have today, by rules and id.

    The ledger's own names are those that players had when they played, and a run's folder may have
    been renamed since. Identical snapshots are one player, who is named after the runs in `first`.
    Where a snapshot has played in several ways, the variants' names end as in `#greedy`.
    """
    refitter, taken = Refitter(ledger), set[tuple[str, str]]()
    found: dict[str, dict[str, str]] = {}
    for run in dict.fromkeys([*first, *list_runs()]):
        for name, player, rating in _list_named_players(refitter, run):
            rules = rating[stored_ratings.RULES]
            if player and player not in (names := found.setdefault(rules, {})):
                how = conditions.describe(conditions_of(rating), "", nodes=False)
                name += f"#{how.replace(', ', '-')}" * bool(how and (rules, name) in taken)
                if (rules, name) not in taken:
                    names[player] = name
                    taken.add((rules, name))
    return found
