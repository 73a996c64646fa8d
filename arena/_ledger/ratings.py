"""The one reader and writer of snapshots' ratings, which also names their players.

A rating is the current fit of the ledger. A run holds two copies, in its snapshots' metadata and in
a channel. Each copy in the metadata has a `source`: the ids of its player and anchor, and the
ledger's fingerprint when it was fitted. A reader that finds another fingerprint fits it again.

A snapshot has a rating for each anchor and set of conditions. The channel holds those in the run's
own conditions, or if there are none, those of the variant that was played first.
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
from .._params import DEFAULT_NODES, FULL_PRECISION
from . import conditions
from .conditions import BOOK_MARK, Conditions, conditions_of
from .fitter import Fitter
from .names import snapshot_name
from .schema import LABEL
from .tables import Identity, Ledger, spec_of
from .versions import Sightings, Versions, version_of

Rating = dict[str, Any]
TERMS = "error_terms"  # in a rating: what gives its error against other snapshots
# By run and snapshot, the ids of its players, of which there is one for each count of nodes.
Entries = Mapping[str, Mapping[int, Sequence[str]]]


def step_of(metadata: Mapping[str, Any]) -> Any:
    """Returns the step at which a checkpoint's rating goes in a channel, or None."""
    step = metadata.get("step")
    return metadata.get("n_samples", step if type(step) is int and 0 <= step < 2**63 else None)


def _own_conditions(run: str) -> Conditions:
    with contextlib.suppress(TrackingError):  # whoever reads its params names the damage
        return Conditions(runs.info(run)["params"].get("nodes", DEFAULT_NODES))
    return Conditions(DEFAULT_NODES)


def _marked(rating: Rating, own: Conditions, shown: Conditions) -> Rating:
    """Returns a rating that says whether it is a variant, and whether its channel holds it."""
    held = conditions.of_rating(rating, own)
    variant = conditions.describe(held, conditions.name_book(rating), nodes=held.nodes != own.nodes)
    marks = ({copies.CONDITIONS: variant} if variant else {}) | (
        {} if held == shown else {"published": False}
    )
    return {k: v for k, v in rating.items() if k not in (copies.CONDITIONS, "published")} | marks


def _arrange(rated: Mapping[int, dict[str, list[Rating]]], own: Conditions) -> None:
    """Puts first in each of a run's lists of ratings the one that its channel shows."""
    for channel in dict.fromkeys(
        channel for by_channel in rated.values() for channel in by_channel
    ):
        lists = [by_channel[channel] for by_channel in rated.values() if channel in by_channel]
        played = [conditions.of_rating(rating, own) for some in lists for rating in some]
        shown = own if own in played else played[0]
        for some in lists:
            marked = (_marked(rating, own, shown) for rating in some)
            some[:] = sorted(marked, key=lambda rating: "published" in rating)


def _label_of(rating: Rating) -> str:
    return (rating.get("source") or {}).get(LABEL, "")


class _Refitter:
    """Gives ratings from the ledger as it is now, and fits each league and anchor at most once."""

    def __init__(
        self, ledger: Ledger, fitter: Fitter | None = None, versions: Versions | None = None
    ) -> None:
        self.ledger, self._fitter, self._versions = ledger, fitter, versions or Versions()
        self.withdrawn: dict[str, None] = {}  # runs
        self._fingerprints: dict[str, str] = {}
        self._ratings: dict[tuple[str, str], dict[str, Rating]] = {}

    @functools.cached_property
    def specs(self) -> dict[str, dict[str, Any]]:
        """The players' specs by id. Of two versions, the higher is later."""
        by_version = sorted(self.ledger.specs().items(), key=lambda item: (len(item[1]), item[1]))
        with self.ledger.blamed():
            return {player: dict(json.loads(spec)) for player, spec in by_version}

    @functools.cached_property
    def _players(self) -> dict[tuple[str, int], str]:
        """The ids of the players of ratings that have no source, by checksum and nodes."""
        return {
            (s["sha256"], s["nodes"]): player
            for player, s in self.specs.items()
            if "sha256" in s and not s.keys() & {"precision", "agent", "greedy", LABEL}
        }

    @functools.cached_property
    def _sightings(self) -> Sightings:
        return self.ledger.sightings()

    @functools.cached_property
    def _ids(self) -> dict[str, str]:
        return self.ledger.ids()

    def source(self, metadata: Mapping[str, Any], channel: str, rating: Rating) -> dict[str, Any]:
        """Returns a rating's source. One that was stored without it is looked up in the ledger."""
        return rating.get("source") or {
            "player": self._players.get((metadata["_sha256"], rating.get("nodes", 0))),
            "anchor": self._ids.get(copies.anchor_of(channel)),
        }

    def _fingerprint(self, rules: str) -> str:
        if rules not in self._fingerprints:
            self._fingerprints[rules] = self.ledger.fingerprint(rules)
        return self._fingerprints[rules]

    def overtaken(self) -> bool:
        """Tells whether another job has added games since this object looked."""
        return any(self.ledger.fingerprint(r) != seen for r, seen in self._fingerprints.items())

    def rating(self, rules: str, player: str, anchor: str) -> Rating | None:
        """Returns a player's rating as a snapshot stores it, or None if not tied to the anchor."""
        # The fingerprint comes first, so that games which arrive during the fit outdate it.
        source = {"player": player, "anchor": anchor, "ledger": self._fingerprint(rules)}
        if (rules, anchor) not in self._ratings:
            fitter = self._fitter
            if fitter is None or (fitter.rules, fitter.anchor) != (rules, anchor):
                fitter = Fitter(self.ledger, rules, anchor, {})
            rated = fitter.ratings()
            terms = fitter.split_errors(p for p in rated if "nodes" in self.specs.get(p, {}))
            self._ratings[rules, anchor] = {p: r | {TERMS: terms.get(p)} for p, r in rated.items()}
        found, spec = self._ratings[rules, anchor].get(player), self.specs.get(player, {})
        if not found or "nodes" not in spec:
            return None
        either = self.specs.get(anchor, {}) | spec  # a greedy anchor is another zero point
        how: Rating = {key: either[key] for key in ("nodes", "greedy") if key in either}
        how["precision"] = either.get("precision", FULL_PRECISION)
        source |= {LABEL: spec[LABEL]} if LABEL in spec else {}
        return {**found, **how, copies.RULES: rules, "source": source}

    def _plain_twin(self, player: str) -> str:
        """Returns the id of a player who is neither greedy nor of low precision, if this one is."""
        spec = {
            k: v for k, v in self.specs.get(player, {}).items() if k not in ("greedy", "precision")
        }
        return Identity("", spec_of(**spec)).id if spec else player

    def _refitted(self, source: Mapping[str, Any], rating: Rating) -> list[Rating]:
        """Returns a stored rating, fitted again if the ledger has changed since.

        A rating whose games this ledger lacks, as in a run copied in by hand, stays as it is. One
        of format 1, which has no precision, may have taken the place of the plain one, and is
        followed by that.
        """
        rules, player, anchor = rating[copies.RULES], source["player"], source["anchor"]
        if "precision" in rating and source.get("ledger") == self._fingerprint(rules):
            return [rating]
        if not (found := self.rating(rules, player, anchor)):
            return [rating]
        found = {**rating, **found, "source": {**source, **found["source"]}}
        plain = rules.partition(BOOK_MARK)[0], self._plain_twin(player), self._plain_twin(anchor)
        if "precision" in rating or plain == (rules, player, anchor):
            return [found]
        return [found, *filter(None, [self.rating(*plain)])]

    def _current(self, run: str, metadata: Mapping[str, Any], channel: str) -> Iterator[Rating]:
        """Yields a snapshot's stored ratings as the ledger has them now, but for outdated ones."""
        for rating in copies.stored(metadata).get(channel, ()):
            rules = rating.get(copies.RULES)
            if rules is None or not (source := self.source(metadata, channel, rating))["player"]:
                yield rating
                continue
            player, anchor = self.specs.get(source["player"]), self.specs.get(source["anchor"])
            if player and anchor:
                seen = self._sightings
                held = seen.holds_game(rules) and all(map(seen.holds_player, (player, anchor)))
                if not held or self._versions.outdate(run, channel, rules, player, anchor):
                    self.withdrawn[run] = None
                    continue
            game, _, book = rules.partition(BOOK_MARK)
            if self._versions.books.get((game, rating.get(conditions.OPENINGS)), book) != book:
                rating = rating | {conditions.OPENINGS: ""}  # the file of that name has been edited
            yield from self._refitted(source, rating)

    def changes(
        self, run: str, snapshots: Mapping[int, Mapping[str, Any]], new: Mapping[int, Any]
    ) -> dict[int, dict[str, Any]]:
        """Returns the metadata that makes a run's ratings current, and adds the `new` ones."""
        if not (new or any(map(copies.stored, snapshots.values()))):
            return {}
        own, rated = _own_conditions(run), dict[int, dict[str, list[Rating]]]()
        for idx, metadata in snapshots.items():
            fresh, rated[idx] = new.get(idx, {}), {}
            # The channel that the run last played for in its own conditions goes last.
            newest = [c for c, some in fresh.items() if own in map(conditions_of, some)]
            for channel in sorted({**copies.stored(metadata), **fresh}, key=newest.__contains__):
                held: dict[Conditions, Rating] = {}
                for rating in self._current(run, metadata, channel):
                    held.setdefault(conditions_of(rating), rating)
                held |= {conditions_of(rating): rating for rating in fresh.get(channel, ())}
                rated[idx][channel] = list(held.values())
        # A merge can bring ratings of other code than the newest snapshot's, which would be a jump.
        every = [r for of in reversed(rated.values()) for some in of.values() for r in some]
        label = next((_label_of(rating) for rating in every if rating.get("source")), "")
        for idx, by_channel in rated.items():
            alike = {
                channel: [r for r in some if not r.get("source") or _label_of(r) == label]
                for channel, some in by_channel.items()
            }
            rated[idx] = {channel: some for channel, some in alike.items() if some}
        _arrange(rated, own)
        return {
            idx: {copies.KEY: found or {copies.OUTDATED: True}}
            for idx, found in rated.items()
            if list(found.items()) != list(copies.stored(snapshots[idx]).items())
        }


def _readable(run: str) -> dict[int, dict[str, Any]]:
    """Returns a run's snapshots with no warning of damage, since the user did not ask for them."""
    with warnings.catch_warnings(action="ignore", category=DamageWarning):
        return storage.snapshots(run)


def list_runs() -> list[str]:
    with warnings.catch_warnings(action="ignore", category=DamageWarning):
        return list(runs.pandas().index)


def as_record(metadata: Mapping[str, Any], rating: Rating) -> tuple[Any, Any, tuple[float, float]]:
    """Returns a snapshot's rating as a row of a channel."""
    return metadata["_created"], step_of(metadata), (rating["eelo"], rating.get("stderr", 0))


def list_logged(run: str, channel: str, **options: bool) -> list[Any]:
    """Returns the rows of a channel that no tournament stored."""
    if not stats.exists(run, channel):
        return []
    with copies.substituting({(run, channel): copies.Substitute([], with_logged=True)}):
        found = stats.records(run, channel, **options).reindex(columns=["at", "step", "μ", "σ"])
    return [
        (at, None if pd.isna(step) else step, (eelo, error))
        for at, step, eelo, error in found.itertuples(index=False)
    ]


def is_watched(run: str, channel: str) -> bool:
    """Tells whether a channel has ratings that were logged in training."""
    return bool(list_logged(run, channel))


def _write(run: str, refitter: _Refitter, new: Mapping[int, Any]) -> None:
    """Stores both copies of a run's ratings. The caller holds the lock."""
    snapshots = _readable(run)
    changes = refitter.changes(run, snapshots, new)
    channels: dict[str, list[Any]] = {c: [] for m in snapshots.values() for c in copies.stored(m)}
    variants = set()
    for idx, metadata in snapshots.items():
        for channel, rating in copies.published(changes.get(idx, metadata)).items():
            channels.setdefault(channel, []).append(as_record(metadata, rating))
            variants |= {channel} if copies.CONDITIONS in rating else set()
    for channel, rows in channels.items():
        unlike = channel in variants and is_watched(run, channel)  # in the run's own conditions
        stats.replace(run, channel, "mean_std", [] if unlike else rows, source=copies.SOURCE)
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
    channel, versions = copies.channel_of(anchor_name), versions or Versions()
    refitter = _Refitter(fitter.ledger, fitter, versions)
    game, _, digest = fitter.rules.partition(BOOK_MARK)
    if entries:
        versions.anchors[game, channel] = version_of(refitter.specs[fitter.anchor])
        versions.books |= {(game, book[0]): digest} if book[0] else {}

    def rated(players: Sequence[str]) -> dict[str, list[Rating]]:
        found = [r for p in players if (r := refitter.rating(fitter.rules, p, fitter.anchor))]
        for rating in found if book[1] else ():
            rating[conditions.OPENINGS], rating["source"]["book"] = book
        return {channel: found} if found else {}

    with _locked(fitter.ledger):
        for run, snapshots in entries.items():
            _write(run, refitter, {idx: rated(players) for idx, players in snapshots.items()})
        _write_all(refitter, (run for run in list_runs() if run not in entries))


def refresh(versions: Versions | None = None, names: Sequence[str] = ()) -> list[str]:
    """Brings these runs' ratings up to date, or all runs'. Returns those that it withdrew."""
    with _locked(ledger := Ledger()):
        _write_all(refitter := _Refitter(ledger, versions=versions), names or list_runs())
    return list(refitter.withdrawn)


def current(snapshots: Snapshots) -> Snapshots:
    """Returns the snapshots with the ledger's current fit, and stores that if it was not yet."""
    refitter = _Refitter(Ledger())
    try:
        changes = {run: refitter.changes(run, of_run, {}) for run, of_run in snapshots.items()}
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


def readable_snapshots_of(names: Iterable[str]) -> Snapshots:
    """As `snapshots_of`, for a caller that reads channels, and so is not told of damage."""
    found = {run: _readable(run) for run in names}
    return current(found) if Ledger().path.exists() else found


def _named(refitter: _Refitter, run: str) -> Iterator[tuple[str, str, str | None, Rating]]:
    """Yields the rules, name and id of each player and anchor of a run, and their rating."""
    for idx, metadata in _readable(run).items():
        for channel, ratings in copies.stored(metadata).items():
            for rating in ratings:
                if rules := rating.get(copies.RULES):
                    source = refitter.source(metadata, channel, rating)
                    yield rules, snapshot_name(run, idx, rating["nodes"]), source["player"], rating
                    yield rules, copies.anchor_of(channel), source["anchor"], rating


def current_names(ledger: Ledger, first: Sequence[str] = ()) -> dict[str, dict[str, str]]:
    """Returns the names that rated snapshots and their anchors have today, by rules and id.

    The ledger's own names are those that players had when they played, and a run's folder may have
    been renamed since. Identical snapshots are one player, who is named after the runs in `first`.
    Where a snapshot has played in several ways, the variants' names end as in `#greedy`.
    """
    refitter, taken = _Refitter(ledger), set[tuple[str, str]]()
    found: dict[str, dict[str, str]] = {}
    for run in dict.fromkeys([*first, *list_runs()]):
        for rules, name, player, rating in _named(refitter, run):
            if player and player not in (names := found.setdefault(rules, {})):
                how = conditions.describe(conditions_of(rating), "", nodes=False)
                name += f"#{how.replace(', ', '-')}" * bool(how and (rules, name) in taken)
                if (rules, name) not in taken:
                    names[player] = name
                    taken.add((rules, name))
    return found


def is_withdrawn(snapshots: Mapping[int, Mapping[str, Any]]) -> bool:
    """Tells whether a run has no ratings, since those that it had were of other code."""
    marks = [metadata.get(copies.KEY) for metadata in snapshots.values()]
    return {copies.OUTDATED: True} in marks and not any(map(copies.stored, snapshots.values()))
