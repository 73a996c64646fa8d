"""Works out what a run's stored ratings should now be. It writes nothing."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from tracking import TrackingError, runs
from tracking._extension import stored_ratings

from ..._params import DEFAULT_NODES, FULL_PRECISION
from .. import conditions
from ..conditions import BOOK_MARK, Conditions, conditions_of
from ..fitter import Fitter
from ..schema import LABEL
from ..tables import Identity, Ledger, spec_of
from ..versions import Sightings, Versions

Rating = dict[str, Any]
TERMS = "error_terms"  # in a rating: what gives its error against other snapshots


def _own_conditions(run: str) -> Conditions:
    with contextlib.suppress(TrackingError):  # whoever reads its params names the damage
        return Conditions(runs.info(run)["params"].get("nodes", DEFAULT_NODES))
    return Conditions(DEFAULT_NODES)


def _mark_variant(rating: Rating, own: Conditions, shown: Conditions) -> Rating:
    """Returns a rating that says whether it is a variant, and whether its channel holds it."""
    held = conditions.resolve_conditions(rating, own)
    variant = conditions.describe(held, conditions.name_book(rating), nodes=held.nodes != own.nodes)
    marks = ({stored_ratings.CONDITIONS: variant} if variant else {}) | (
        {} if held == shown else {"published": False}
    )
    return {
        k: v for k, v in rating.items() if k not in (stored_ratings.CONDITIONS, "published")
    } | marks


def _put_published_first(rated: Mapping[int, dict[str, list[Rating]]], own: Conditions) -> None:
    """Puts first in each of a run's lists of ratings the one that its channel shows."""
    for channel in dict.fromkeys(
        channel for by_channel in rated.values() for channel in by_channel
    ):
        lists = [by_channel[channel] for by_channel in rated.values() if channel in by_channel]
        played = [conditions.resolve_conditions(rating, own) for some in lists for rating in some]
        shown = own if own in played else played[0]
        for some in lists:
            marked = (_mark_variant(rating, own, shown) for rating in some)
            some[:] = sorted(marked, key=lambda rating: "published" in rating)


def _label_of(rating: Rating) -> str:
    return (rating.get("source") or {}).get(LABEL, "")


class Refitter:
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
        with self.ledger.explain_damage():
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

    def find_source(
        self, metadata: Mapping[str, Any], channel: str, rating: Rating
    ) -> dict[str, Any]:
        """Returns a rating's source. One that was stored without it is looked up in the ledger."""
        return rating.get("source") or {
            "player": self._players.get((metadata["_sha256"], rating.get("nodes", 0))),
            "anchor": self._ids.get(stored_ratings.anchor_of(channel)),
        }

    def _fingerprint(self, rules: str) -> str:
        if rules not in self._fingerprints:
            self._fingerprints[rules] = self.ledger.fingerprint(rules)
        return self._fingerprints[rules]

    def is_overtaken(self) -> bool:
        """Tells whether another job has added games since this object looked."""
        return any(self.ledger.fingerprint(r) != seen for r, seen in self._fingerprints.items())

    def rate(self, rules: str, player: str, anchor: str) -> Rating | None:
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
        return {**found, **how, stored_ratings.RULES: rules, "source": source}

    def _find_plain_twin(self, player: str) -> str:
        """Returns the id of a player who is neither greedy nor of low precision, if this one is."""
        spec = {
            k: v for k, v in self.specs.get(player, {}).items() if k not in ("greedy", "precision")
        }
        return Identity("", spec_of(**spec)).id if spec else player

    def _refit(self, source: Mapping[str, Any], rating: Rating) -> list[Rating]:
        """Returns a stored rating, fitted again if the ledger has changed since.

        A rating whose games this ledger lacks, as in a run copied in by hand, stays as it is. One
        of format 1, which has no precision, may have taken the place of the plain one, and is
        followed by that.
        """
        rules, player, anchor = rating[stored_ratings.RULES], source["player"], source["anchor"]
        if "precision" in rating and source.get("ledger") == self._fingerprint(rules):
            return [rating]
        if not (found := self.rate(rules, player, anchor)):
            return [rating]
        found = {**rating, **found, "source": {**source, **found["source"]}}
        plain = (
            rules.partition(BOOK_MARK)[0],
            self._find_plain_twin(player),
            self._find_plain_twin(anchor),
        )
        if "precision" in rating or plain == (rules, player, anchor):
            return [found]
        return [found, *filter(None, [self.rate(*plain)])]

    def _list_current(
        self, run: str, metadata: Mapping[str, Any], channel: str
    ) -> Iterator[Rating]:
        """Yields a snapshot's stored ratings as the ledger has them now, but for outdated ones."""
        for rating in stored_ratings.read_stored(metadata).get(channel, ()):
            rules = rating.get(stored_ratings.RULES)
            if (
                rules is None
                or not (source := self.find_source(metadata, channel, rating))["player"]
            ):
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
            yield from self._refit(source, rating)

    def list_changes(
        self, run: str, snapshots: Mapping[int, Mapping[str, Any]], new: Mapping[int, Any]
    ) -> dict[int, dict[str, Any]]:
        """Returns the metadata that makes a run's ratings current, and adds the `new` ones."""
        if not (new or any(map(stored_ratings.read_stored, snapshots.values()))):
            return {}
        own, rated = _own_conditions(run), dict[int, dict[str, list[Rating]]]()
        for idx, metadata in snapshots.items():
            fresh, rated[idx] = new.get(idx, {}), {}
            # The channel that the run last played for in its own conditions goes last.
            newest = [c for c, some in fresh.items() if own in map(conditions_of, some)]
            for channel in sorted(
                {**stored_ratings.read_stored(metadata), **fresh}, key=newest.__contains__
            ):
                held: dict[Conditions, Rating] = {}
                for rating in self._list_current(run, metadata, channel):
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
        _put_published_first(rated, own)
        return {
            idx: {stored_ratings.KEY: found or {stored_ratings.OUTDATED: True}}
            for idx, found in rated.items()
            if list(found.items()) != list(stored_ratings.read_stored(snapshots[idx]).items())
        }
