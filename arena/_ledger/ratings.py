"""The one reader and writer of snapshots' ratings, which also names their players.

A rating is the current fit of the ledger. A run holds two copies, in its snapshots' metadata and in
a channel. Each copy in the metadata has a `source`: the ids of its player and anchor, and the
ledger's fingerprint when it was fitted. A reader that finds another fingerprint fits it again.
"""

from __future__ import annotations

import contextlib
import functools
import json
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from tracking import DamageWarning, TrackingError, runs, stats, storage
from tracking._support import disk
from tracking._support import ratings as copies
from tracking._support.ratings import Snapshots

from .._errors import ArenaError
from .fitter import Fitter
from .names import snapshot_name
from .tables import Ledger

Rating = dict[str, Any]
# By run and snapshot, the id of the player at each count of nodes. The first is to be published.
Entries = Mapping[str, Mapping[int, Mapping[int, str]]]


def step_of(metadata: Mapping[str, Any]) -> Any:
    """Returns the step at which a checkpoint's rating goes in a channel, or None."""
    step = metadata.get("step")
    return metadata.get("n_samples", step if type(step) is int and 0 <= step < 2**63 else None)


class _Refitter:
    """Gives ratings from the ledger as it is now, and fits each league and anchor at most once."""

    def __init__(self, ledger: Ledger, fitter: Fitter | None = None) -> None:
        self.ledger, self._fitter = ledger, fitter
        self._fingerprints: dict[str, str] = {}
        self._ratings: dict[tuple[str, str], dict[str, Rating]] = {}

    @functools.cached_property
    def _players(self) -> dict[tuple[str, int], str]:
        """Snapshots' player ids, by checksum and nodes. Of several, the highest version's wins."""
        by_version = sorted(self.ledger.specs().items(), key=lambda item: (len(item[1]), item[1]))
        specs = ((player, json.loads(spec)) for player, spec in by_version)
        return {
            (s["sha256"], s["nodes"]): player
            for player, s in specs
            if "sha256" in s and not s.keys() & {"precision", "agent", "greedy"}
        }

    @functools.cached_property
    def _greedy(self) -> set[str]:
        return {p for p, spec in self.ledger.specs().items() if '"greedy": true' in str(spec)}

    @functools.cached_property
    def _ids(self) -> dict[str, str]:
        return self.ledger.ids()

    def source(self, metadata: Mapping[str, Any], channel: str, rating: Rating) -> dict[str, Any]:
        """Returns a rating's source. One that was stored without it is looked up in the ledger."""
        return rating.get("source") or {
            "player": self._players.get((metadata["_sha256"], rating["nodes"])),
            "anchor": self._ids.get(copies.anchor_of(channel)),
        }

    def _fingerprint(self, rules: str) -> str:
        if rules not in self._fingerprints:
            self._fingerprints[rules] = self.ledger.fingerprint(rules)
        return self._fingerprints[rules]

    def overtaken(self) -> bool:
        """Tells whether another job has added games since this object looked."""
        return any(self.ledger.fingerprint(r) != seen for r, seen in self._fingerprints.items())

    def rating(self, rules: str, player: str, anchor: str, nodes: int) -> Rating | None:
        """Returns a player's rating as a snapshot stores it, or None if not tied to the anchor."""
        # The fingerprint comes first, so that games which arrive during the fit outdate it.
        source = {"player": player, "anchor": anchor, "ledger": self._fingerprint(rules)}
        if (rules, anchor) not in self._ratings:
            fitter = self._fitter
            if fitter is None or (fitter.rules, fitter.anchor) != (rules, anchor):
                fitter = Fitter(self.ledger, rules, anchor, {})
            self._ratings[rules, anchor] = fitter.ratings()
        found = self._ratings[rules, anchor].get(player)
        greedy = {"greedy": True} if player in self._greedy else {}
        return found and {**found, "nodes": nodes, **greedy, copies.RULES: rules, "source": source}

    def _current(self, metadata: Mapping[str, Any], channel: str, rating: Rating) -> Rating:
        """Returns a stored rating, fitted again if the ledger has changed since.

        A rating whose games this ledger lacks, as in a run copied in by hand, stays as it is.
        """
        if (rules := rating.get(copies.RULES)) is None:
            return rating
        source = self.source(metadata, channel, rating)
        if not source["player"] or source.get("ledger") == self._fingerprint(rules):
            return rating
        return self.rating(rules, source["player"], source["anchor"], rating["nodes"]) or rating

    def changes(
        self, snapshots: Mapping[int, Mapping[str, Any]], new: Mapping[int, Any]
    ) -> dict[int, dict[str, Any]]:
        """Returns the metadata that makes a run's ratings current, and adds the `new` ones."""
        found = {}
        for idx, metadata in snapshots.items():
            stored = copies.stored(metadata)
            fresh = new.get(idx, {})
            both = copies.combined(fresh, stored)
            rated = {
                channel: [self._current(metadata, channel, rating) for rating in both[channel]]
                for channel in sorted(both, key=fresh.__contains__)  # the newest goes last
            }
            if list(rated.items()) != list(stored.items()):
                found[idx] = {copies.KEY: rated}
        return found


def _readable(run: str) -> dict[int, dict[str, Any]]:
    """Returns a run's snapshots with no warning of damage, since the user did not ask for them."""
    with warnings.catch_warnings(action="ignore", category=DamageWarning):
        return storage.snapshots(run)


def _all_runs() -> list[str]:
    with warnings.catch_warnings(action="ignore", category=DamageWarning):
        return list(runs.pandas().index)


def _write(run: str, refitter: _Refitter, new: Mapping[int, Any]) -> None:
    """Stores both copies of a run's ratings. The caller holds the lock."""
    snapshots = _readable(run)
    changes = refitter.changes(snapshots, new)
    channels: dict[str, list[Any]] = {}
    for idx, metadata in snapshots.items():
        for channel, rating in copies.published(changes.get(idx, metadata)).items():
            values = rating["eelo"], rating["stderr"]
            row = metadata["_created"], step_of(metadata), values
            channels.setdefault(channel, []).append(row)
    for channel, rows in channels.items():
        stats.replace(run, channel, "mean_std", rows, source=copies.SOURCE)
    if changes:  # last, so that a kill leaves the old fingerprints, and a reader writes both again
        storage.annotate(run, changes)


def _locked(ledger: Ledger) -> contextlib.AbstractContextManager[None]:
    """Returns the store's lock on writing ratings."""
    # Of two jobs, the one that writes last is then the one that saw the most games.
    return disk.locked(ledger.path.parent, "ratings")


def _write_all(refitter: _Refitter, names: Iterable[str]) -> None:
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


def publish(fitter: Fitter, anchor_name: str, entries: Entries) -> None:
    """Gives snapshots their ratings from a tournament, and brings all other runs' up to date."""
    channel, refitter = copies.channel_of(anchor_name), _Refitter(fitter.ledger, fitter)

    def rated(players: Mapping[int, str]) -> dict[str, list[Rating]]:
        found = (refitter.rating(fitter.rules, p, fitter.anchor, n) for n, p in players.items())
        return {channel: ratings} if (ratings := list(filter(None, found))) else {}

    with _locked(fitter.ledger):
        for run, snapshots in entries.items():
            _write(run, refitter, {idx: rated(players) for idx, players in snapshots.items()})
        _write_all(refitter, (run for run in _all_runs() if run not in entries))


def refresh() -> None:
    """Brings every run's ratings up to date, after games were added to the ledger."""
    with _locked(ledger := Ledger()):
        _write_all(_Refitter(ledger), _all_runs())


def current(snapshots: Snapshots) -> Snapshots:
    """Returns the snapshots with the ledger's current fit, and stores that if it was not yet."""
    refitter = _Refitter(Ledger())
    try:
        changes = {run: refitter.changes(of_run, {}) for run, of_run in snapshots.items()}
    except ArenaError as error:
        warnings.warn(f"The stored ratings may be out of date: {error}", stacklevel=2)
        return snapshots
    if outdated := [run for run in changes if changes[run]]:
        with contextlib.suppress(OSError), _locked(refitter.ledger):  # a store may be read-only
            if not refitter.overtaken():
                _write_all(refitter, outdated)
    return {
        run: {idx: metadata | changes[run].get(idx, {}) for idx, metadata in of_run.items()}
        for run, of_run in snapshots.items()
    }


def snapshots_of(names: Iterable[str]) -> Snapshots:
    """Returns these runs' snapshots with their current ratings."""
    return current({run: storage.snapshots(run) for run in names})


def update_channels(names: Iterable[str]) -> None:
    """Makes these runs' channels of ratings current, for a caller that is about to read them."""
    if Ledger().path.exists():
        current({run: _readable(run) for run in names})


def as_rows(metadata: Mapping[str, Any], channel: str) -> list[Rating]:
    """Returns a snapshot's ratings as rows: one for each count of nodes, the published first."""
    ratings = copies.stored(metadata).get(channel, [])
    return [{copies.RULES: None, **{k: v for k, v in r.items() if k != "source"}} for r in ratings]


def _named(refitter: _Refitter, run: str) -> Iterator[tuple[str, str, str | None]]:
    """Yields the rules, name and id of each player and anchor of a run's ratings."""
    for idx, metadata in _readable(run).items():
        for channel, ratings in copies.stored(metadata).items():
            for rating in ratings:
                rules, source = (
                    rating.get(copies.RULES, ""),
                    refitter.source(metadata, channel, rating),
                )
                yield rules, snapshot_name(run, idx, rating["nodes"]), source["player"]
                yield rules, copies.anchor_of(channel), source["anchor"]


def current_names(ledger: Ledger, first: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Returns the names that rated snapshots and their anchors have today, by rules and id.

    The ledger's own names are those that players had when they played, and a run's folder may have
    been renamed since. Identical snapshots are one player, who is named after the runs in `first`.
    """
    refitter, ids = _Refitter(ledger), dict[tuple[str, str], str]()
    for run in dict.fromkeys([*first, *_all_runs()]):
        for rules, name, player in _named(refitter, run):
            if player:
                ids.setdefault((rules, name), player)
    found: dict[str, dict[str, str]] = {}
    for (rules, name), player in ids.items():
        found.setdefault(rules, {}).setdefault(player, name)
    return found


def at_time(run: str, channel: str, saved: pd.Timestamp) -> tuple[float, float] | None:
    """Returns the eElo and error of the weights saved at a time: a tournament's, or a watcher's."""
    if not stats.exists(run, channel):
        return None
    update_channels([run])
    for superseded in (False, True):
        records = stats.records(run, channel, superseded=superseded)
        for eelo, error in records.loc[records["at"] == saved, ["μ", "σ"]].to_numpy().tolist():
            return eelo, error
    return None


def log_watched(run: str, channel: str, rating: tuple[float, float], saved: Any, step: Any) -> None:
    """Adds a watcher's rating to a channel. A tournament's rating of those weights hides it."""
    # Only for a moment, since a run counts as running while anything writes to it.
    with stats.to_run(run, helper=True):
        stats.mean_std(channel, *rating, at=saved, step=step)
