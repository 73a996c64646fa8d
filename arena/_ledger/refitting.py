"""Fits the ledger's games, and works out what a run's ratings should be. It writes nothing."""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from tracking import TrackingError, runs
from tracking._extension import stored_ratings
from tracking._shared import pick_params

from .._params import DEFAULT_NODES, FULL_PRECISION
from ..ratings import Fit, fitting, quasi_variances
from . import conditions
from .conditions import BOOK_MARK, Conditions, conditions_of
from .schema import LABEL
from .seatings import list_players
from .tables import Identity, Ledger, spec_of
from .versions import Versions

Rating = dict[str, Any]
TERMS = "error_terms"  # in a rating: what gives its error against other snapshots


def find_unit(rules: str) -> str:
    """Returns what a league is rated in: `score` or `eelo`."""
    return "score" if conditions.is_scored(rules) else "eelo"


def _read_params(run: str) -> dict[str, Any] | None:
    with contextlib.suppress(TrackingError):  # whoever reads its params names the damage
        return runs.info(run)["params"]
    return None


def _put_published_first(rated: Mapping[int, dict[str, list[Rating]]], own: Conditions) -> None:
    """Marks a run's variants, and puts first in each list the rating that its channel shows."""
    shown: dict[str, Conditions] = {}  # its own if it has played in those, and else the first
    lists = [item for by_channel in rated.values() for item in by_channel.items()]
    for channel, some in lists:
        played = [conditions.resolve_conditions(rating, own) for rating in some]
        shown[channel] = own if own in played else shown.get(channel, played[0])
    for channel, some in lists:
        for i, old in enumerate(some):
            held, book = conditions.resolve_conditions(old, own), conditions.name_book(old)
            some[i] = {k: old[k] for k in old if k not in (stored_ratings.CONDITIONS, "published")}
            if variant := conditions.describe(held, book, nodes=held.nodes != own.nodes):
                some[i][stored_ratings.CONDITIONS] = variant
            if held != shown[channel]:
                some[i]["published"] = False
        some.sort(key=lambda rating: "published" in rating)


class Fitter:
    """Fits one league's results, and fits them again only once there are more.

    `anchor` is a player's id. `names` maps some ids to names to use in place of the ledger's own.
    """

    def __init__(self, ledger: Ledger, rules: str, anchor: str, names: Mapping[str, str]) -> None:
        self.ledger, self.rules, self.anchor, self.names = ledger, rules, anchor, names
        self.unit = find_unit(rules)
        self._fitted: tuple[pd.DataFrame, Fit] | None = None

    def fit(self) -> Fit | None:
        """Returns the fit, by the players' names, or None if the anchor has no games."""
        results = self.ledger.details(self.rules)
        if self.anchor not in list_players(results):
            return None
        if self._fitted is None or self._fitted[0] is not results:
            self._fitted = None  # so that the two are not in memory together
            named = self.ledger.details_by_name(self.rules, self.names)
            anchor = self.ledger.names(self.names)[self.anchor]
            self._fitted = results, fitting.fit_without_warnings(named, anchor)
        return self._fitted[1]

    def ratings(self) -> dict[str, dict[str, Any]]:
        """Returns `unit`, stderr, games and bound, by id, for each player tied to the anchor."""
        if (fit := self.fit()) is None:
            return {}
        rows: Any = fit.table.dropna().to_dict("index")
        return {
            player: rows[name] | {"bound": fit.bounds.get(name, "")}
            for player, name in self.ledger.names(self.names).items()
            if name in rows
        }

    def split_errors(self, players: Iterable[str]) -> dict[str, list[float]]:
        """Returns the terms of `quasi_variances.split_covariance` for some rated players, by id."""
        ids, fit, names = sorted(players), self.fit(), self.ledger.names(self.names)
        if not ids or fit is None or len(fit.table) > quasi_variances.MOST_PLAYERS:
            return {}
        rows = [names[player] for player in ids]
        terms = quasi_variances.split_covariance(fit.covariance().loc[rows, rows].to_numpy())
        digits = 5
        if self.unit == "score" and (largest := abs(terms).max()) > 0:  # its units may be any size
            digits -= math.ceil(math.log10(largest))
        return dict(zip(ids, terms.round(digits).tolist(), strict=True))

    def forget(self) -> None:
        """Frees the fit's memory, when more games are about to outdate it."""
        self._fitted = None


class Refitter:
    """Gives ratings from the ledger as it is now, and fits each league and anchor at most once."""

    def __init__(
        self, ledger: Ledger, fitter: Fitter | None = None, versions: Versions | None = None
    ) -> None:
        self.ledger, self._fitter, self._versions = ledger, fitter, versions or Versions()
        self.withdrawn: dict[str, None] = {}  # runs
        self.read_params = functools.cache(_read_params)
        self._read_ids = functools.cache(ledger.ids)
        self._read_sightings = functools.cache(ledger.sightings)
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

    def find_source(
        self, metadata: Mapping[str, Any], channel: str, rating: Rating
    ) -> dict[str, Any]:
        """Returns a rating's source. One that was stored without it is looked up in the ledger."""
        return rating.get("source") or {
            "player": self._players.get((metadata["_sha256"], rating.get("nodes", 0))),
            "anchor": self._read_ids().get(stored_ratings.anchor_of(channel)),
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
        spec = self.specs.get(player, {})
        spec = {k: v for k, v in spec.items() if k not in ("greedy", "precision")}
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
        plain = rules.partition(BOOK_MARK)[0], *map(self._find_plain_twin, (player, anchor))
        if "precision" in rating or plain == (rules, player, anchor):
            return [found]
        return [found, *filter(None, [self.rate(*plain)])]

    def _list_current(
        self, run: str, metadata: Mapping[str, Any], channel: str
    ) -> Iterator[Rating]:
        """Yields a snapshot's stored ratings as the ledger has them now, but for outdated ones."""
        for rating in stored_ratings.read_stored(metadata).get(channel, ()):
            rules: Any = rating.get(stored_ratings.RULES)
            source = self.find_source(metadata, channel, rating) if rules is not None else {}
            if not source.get("player"):
                yield rating
                continue
            then, now = source.get("params"), self.read_params(run)
            if isinstance(then, dict) and now is not None and pick_params(now, then) != then:
                self.withdrawn[run] = None
                continue
            player, anchor = self.specs.get(source["player"]), self.specs.get(source["anchor"])
            if player and anchor:
                seen = self._read_sightings()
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
        own = Conditions((self.read_params(run) or {}).get("nodes", DEFAULT_NODES))
        rated = dict[int, dict[str, list[Rating]]]()
        for idx, metadata in snapshots.items():
            fresh, rated[idx] = new.get(idx, {}), {}
            # The channel that the run last played for in its own conditions goes last.
            newest = [c for c, some in fresh.items() if own in map(conditions_of, some)]
            channels = stored_ratings.read_stored(metadata) | fresh
            for channel in sorted(channels, key=newest.__contains__):
                held: dict[Conditions, Rating] = {}
                for rating in self._list_current(run, metadata, channel):
                    held.setdefault(conditions_of(rating), rating)
                held |= {conditions_of(rating): rating for rating in fresh.get(channel, ())}
                rated[idx][channel] = list(held.values())
        # A merge can bring ratings of other code than the newest snapshot's, which would be a jump.
        every = [r for of in reversed(rated.values()) for some in of.values() for r in some]
        label = next((r["source"].get(LABEL, "") for r in every if r.get("source")), "")
        for idx, by_channel in rated.items():
            alike = {
                c: [r for r in some if not r.get("source") or r["source"].get(LABEL, "") == label]
                for c, some in by_channel.items()
            }
            rated[idx] = {channel: some for channel, some in alike.items() if some}
        _put_published_first(rated, own)
        return {
            idx: {stored_ratings.KEY: found or {stored_ratings.OUTDATED: True}}
            for idx, found in rated.items()
            if list(found.items()) != list(stored_ratings.read_stored(snapshots[idx]).items())
        }
