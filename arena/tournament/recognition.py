"""Tells whether users' games and players behave as they did when the ledger's games were played.

Each behaviour that a game, a run or an extra player has had has a label. The label is part of the
game's rules or the player's spec, so edited code plays afresh, and finds its old games again once
the edit is undone. What a ledger of format 1 holds is taken to behave as it first does afterwards,
under the empty label.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NoReturn

import torch

from tracking import DamageWarning, TrackingError, runs, storage
from tracking._support import ratings as copies
from tracking._support.ledger_schema import GAME, LABEL, subject_of

from .. import _loading, _registry
from .._errors import AgentError, ArenaError
from .._ledger import Ledger, ratings
from .._ledger.tables import spec_of
from .._ledger.versions import Versions, version_of
from ..agents import RandomMix
from ..evaluator.lineup import blaming
from ..worlds import World
from . import behaviours
from .behaviours import Behaviour
from .leagues import League
from .players import Player, of_snapshots
from .rounds import worldfunc

# By subject, the oldest first. Each takes the nodes to search with, or None for its own choice.
_Observers = Mapping[str, Callable[[int | None], Behaviour]]
_FAILING = "failing"  # the label of code that raises, under which no game is ever played
_SENTINELS = 3  # runs that were not selected, which are checked in case an edit has reached them
_KINDS = (_registry.GAME, _registry.NETWORK, _registry.AGENT)


def _refuse(reason: str, _: torch.device) -> NoReturn:
    raise ArenaError(reason)


def _make_label(subject: str, sample: Mapping[str, Any]) -> str:
    """Returns a label for a new behaviour. Other stores are likely to choose the same."""
    rough = {
        key: behaviours.round_numbers(value, 2) if key in behaviours.ROUNDED else value
        for key, value in sample.items()
    }
    return hashlib.sha256(json.dumps([subject, rough]).encode()).hexdigest()[:8]


class _Witnesses:
    """The subjects that share some code, such as a run's snapshots. Each is observed only once."""

    def __init__(self, observers: _Observers, records: dict[str, dict[str, str]]) -> None:
        self._observers, self._records = observers, records
        self._seen: dict[tuple[str, int | None], Behaviour | None] = {}
        self.faults: dict[str, str] = {}
        """Why the code failed, by subject. A file that cannot be read is no fault of the code."""

    def _attempt(
        self, subject: str, question: Callable[[Behaviour], Any], nodes: int | None = None
    ) -> Any:
        """Returns the answer to a question about a subject's behaviour, or None if that fails."""
        key = subject, nodes
        try:
            with blaming(lambda _: subject):
                if key not in self._seen:
                    self._seen = {key: None}  # only one is kept, since it holds its weights
                    self._seen[key] = self._observers[subject](nodes)
                return question(seen) if (seen := self._seen[key]) else None
        except AgentError as error:
            self._seen[key] = None
            if not isinstance(error.__cause__, TrackingError | OSError):
                self.faults[subject] = error.reason
            return None

    def take_sample(self, subject: str) -> dict[str, Any] | None:
        return self._attempt(subject, lambda seen: seen.sample)

    def list_labels(self) -> list[str]:
        """Returns the labels that these subjects have had, the commonest first."""
        counts = Counter(label for s in self._observers for label in self._records.get(s, ()))
        return sorted(counts, key=lambda label: (-counts[label], label))

    def confirm(self, label: str) -> bool | None:
        """Tells whether the code still behaves as it did under a label. None is no answer."""
        dull = []  # a network whose values are all alike may have died, and would hide an edit
        for subject in reversed(list(self._observers)):
            if text := self._records.get(subject, {}).get(label):
                if len(set((recorded := json.loads(text)).get("values", "ok"))) == 1:
                    dull.append((subject, recorded))
                elif (same := self._compare(subject, recorded)) is not None:
                    return same
        return next((same for pair in dull if (same := self._compare(*pair)) is not None), None)

    def _compare(self, subject: str, recorded: dict[str, Any]) -> bool | None:
        return self._attempt(subject, lambda seen: seen.matches(recorded), recorded.get("nodes"))

    def sample_newest(self) -> tuple[str, dict[str, Any]] | None:
        """Returns the newest subject that works, and its sample."""
        samples = ((s, self.take_sample(s)) for s in reversed(list(self._observers)))
        return next(((subject, sample) for subject, sample in samples if sample), None)

    def was_misread(self, subject: str) -> bool:
        return bool(self._attempt(subject, lambda seen: getattr(seen, "was_misread", False)))


class Recognizer:
    """Gives one command's games and players their labels, and withdraws ratings of other code.

    Call `identify_game` for each league and `identify_players` for all who play in it, and then
    `withdraw_outdated`.
    """

    def __init__(self, ledger: Ledger, device: torch.device) -> None:
        self._ledger, self._device = ledger, device
        self.versions = Versions()
        self._records = functools.cache(ledger.behaviours)
        self._leagues: dict[str, str] = {}  # each game's label, by its rules
        self._positions: dict[str, World] = {}
        self._named: set[tuple[str, str]] = set()  # the kind and name of users' code that is in use
        self._edited: set[str] = set()  # games, by their rules, and runs
        self._news: dict[str, None] = {}
        self._unsettled = False  # whether other runs' ratings may be of other code

    @functools.cached_property
    def _specs(self) -> dict[str, dict[str, Any]]:
        with self._ledger.blamed():
            return {player: json.loads(spec) for player, spec in self._ledger.specs().items()}

    @functools.cached_property
    def _unlabelled(self) -> set[str]:
        return {subject_of(spec) for spec in self._specs.values() if LABEL not in spec}

    def _identify(
        self, rules: str, observers: _Observers, wanted: Collection[str], what: str
    ) -> tuple[str, bool, dict[str, str]]:
        """Returns the label of some subjects' code, whether that is an edit, and any faults.

        The `wanted` subjects are put on record under it. `what` names the code in a message.
        """
        records = self._records(rules)
        witnesses, samples, edited = _Witnesses(observers, records), {}, False
        labels = witnesses.list_labels()
        label = next((label for label in labels if witnesses.confirm(label)), None)
        if label is None:
            if GAME in observers:
                inherited = self._ledger.has_league(rules)
            else:
                inherited = not self._unlabelled.isdisjoint(observers)
            if not (newest := witnesses.sample_newest()):  # as in a pack with no weights
                known = [*labels, *[""] * inherited] if not witnesses.faults else []
                return next(iter(known), _FAILING), False, witnesses.faults
            samples = dict([newest])
            if inherited and not labels and not witnesses.was_misread(newest[0]):
                label = ""
            else:
                label, edited = _make_label(*newest), bool(labels or inherited)
                while label in labels:  # the change was too fine for a rough sample to show
                    label = _make_label(label, {})
            self._unsettled |= bool(labels or inherited)
        if edited:
            self._news[what] = None
        for subject in wanted:
            if subject not in samples and label not in records.get(subject, ()):
                samples[subject] = witnesses.take_sample(subject)  # type: ignore[assignment]
        if rows := [(subject, label, sample) for subject, sample in samples.items() if sample]:
            self._ledger.enter_behaviours(rules, rows)
        for subject, _, sample in rows:
            records.setdefault(subject, {})[label] = json.dumps(sample)
        self.versions.labels |= {(rules, subject): label for subject in observers}
        return label, edited, witnesses.faults

    def identify_game(self, league: League) -> League:
        """Checks a user's game, and returns its league with the label of its behaviour."""
        if not _registry.find(_registry.GAME, league.params):
            return league
        if league.rules not in self._leagues:
            _registry.check_game(league.params)
            self._named.add((_registry.GAME, name := league.params[_registry.GAME]))
            seen = behaviours.GameBehaviour(worldfunc(league, "cpu"))
            label, edited, _ = self._identify(
                league.rules, {GAME: lambda _: seen}, (), f"the game {name}"
            )
            self._leagues[league.rules] = label
            self._edited |= {league.rules} if edited else set()
        return dataclasses.replace(league, label=self._leagues[league.rules])

    def _choose_positions(self, league: League) -> World:
        if (rules := league.ledger_rules) not in self._positions:
            self._positions[rules] = behaviours.choose_positions(worldfunc(league, self._device))
        return self._positions[rules]

    def _identify_run(
        self, league: League, run: str, wanted: Mapping[str, Player], latest: Player | None = None
    ) -> tuple[str, dict[str, str]]:
        """Returns the label of a run's code, and its faults. `wanted` has players by subject."""
        params, rules = _loading.params_of(run), league.ledger_rules
        is_network, label, faults = _loading.has_foreign_network(params), "", dict[str, str]()
        kind = _registry.NETWORK if is_network else _registry.AGENT
        foreign = is_network or _loading.users_agent(params)
        with warnings.catch_warnings(action="ignore", category=DamageWarning):
            saved = storage.snapshots(run) if foreign or league.rules in self._leagues else {}
        # With no snapshot to hand, any checksum gives the version.
        players = of_snapshots(run, params, saved or {0: {"_sha256": ""}})
        version = version_of(json.loads(players[0].spec))
        played = min(player.nodes or 0 for player in wanted.values() or players[:1])

        def observe(player: Any, nodes: int | None) -> Behaviour:
            load = functools.partial(player.load, self._device, nodes=nodes or played)
            if is_network:
                return behaviours.NetworkBehaviour(load(), self._choose_positions(league))
            return behaviours.AgentBehaviour(load, self._choose_positions(league), nodes or played)

        if foreign:
            self._named.add((kind, params[kind]))
            everyone = (*players[: len(saved)], *filter(None, [latest]))
            observers = {
                subject_of(json.loads(p.spec)): functools.partial(observe, p) for p in everyone
            }
            what = f"the {kind} {params[kind]}"
            label, edited, faults = self._identify(rules, observers, wanted, what)
            version |= {LABEL: label} if label else {}
            self._edited |= {run} if edited else set()
        if label != _FAILING:
            self.versions.runs[run] = rules, version
            if league.rules in self._edited or self._has_other_ratings(saved, rules, version):
                self._edited.add(run)
                self._unsettled = True
        return label, faults

    def _has_other_ratings(self, saved: dict[int, Any], rules: str, version: Any) -> bool:
        """Tells whether a run's stored ratings are of another game or version than this."""
        for metadata in reversed(saved.values()):
            for first, *_ in copies.stored(metadata).values():
                if spec := self._specs.get((first.get("source") or {}).get("player", "")):
                    held = first[copies.RULES].partition(copies.BOOK_MARK)[0], version_of(spec)
                    return held != (rules, version)
        return False

    def _identify_extra(self, league: League, player: Player) -> tuple[str, dict[str, str]]:
        spec, load = json.loads(player.spec), functools.partial(player.load, self._device)

        def observe(_: int | None) -> Behaviour:
            if spec["kind"] == "agent":
                return behaviours.AgentBehaviour(load, self._choose_positions(league))
            agent: Any = load()
            engine: Any = agent.agent if isinstance(agent, RandomMix) else agent
            return behaviours.EngineBehaviour(engine)

        key, rules = subject_of(spec), league.ledger_rules
        if (label := self.versions.labels.get((rules, key))) is not None:
            return label, {}
        if spec["kind"] not in ("agent", "engine"):
            return "", {}
        label, _, faults = self._identify(rules, {key: observe}, (), f"the {player.family}")
        return label, faults

    def identify_players(
        self, league: League, players: Sequence[Player], latest: Player | None = None
    ) -> list[Player]:
        """Returns players with their labels in their specs. One whose code fails will not load.

        `league` is from `identify_game`. `latest` has a run's newest weights, if no snapshot does.
        """
        specs = [json.loads(player.spec) for player in players]
        subjects = list(map(subject_of, specs))
        by_run: dict[str, dict[str, Player]] = {}
        for player, subject in zip(players, subjects, strict=True):
            by_run.setdefault(player.run, {}).setdefault(subject, player)
        known = {run: self._identify_run(league, run, by_run[run], latest) for run in by_run if run}
        found = []
        for player, spec, subject in zip(players, specs, subjects, strict=True):
            label, faults = known.get(player.run) or self._identify_extra(league, player)
            if subject in faults:
                player = dataclasses.replace(
                    player, load=functools.partial(_refuse, faults[subject])
                )
                label = _FAILING
            labelled = spec_of(**spec, **{LABEL: label}) if label else player.spec
            found.append(dataclasses.replace(player, spec=labelled))
        return found

    def _check_others(self) -> None:
        """Identifies a few other runs that use the same code, and if any has changed, them all."""
        if not self._named:
            return
        with warnings.catch_warnings(action="ignore"):
            table = runs.pandas()
        left = _SENTINELS
        for run, params in reversed(list(table["params"].items())):
            names = {(kind, params[kind]) for kind in _KINDS if isinstance(params.get(kind), str)}
            if (run := str(run)) in self.versions.runs or not names & self._named:
                continue
            if not (left or self._unsettled):
                return
            # Whatever stops another run from playing is told when that run is selected.
            with (
                contextlib.suppress(ArenaError, TrackingError),
                warnings.catch_warnings(action="ignore"),
            ):
                if self._has_played(run):
                    left, params = max(left - 1, 0), _loading.params_of(run)
                    league = self.identify_game(League(_registry.rules_of(params), params, []))
                    self._identify_run(league, run, {})

    @functools.cached_property
    def _entered(self) -> set[str]:
        return {spec.get("sha256", "") for spec in self._specs.values()}

    def _has_played(self, run: str) -> bool:
        return any(about["_sha256"] in self._entered for about in storage.snapshots(run).values())

    def withdraw_outdated(self) -> None:
        """Says what has changed, and withdraws every run's ratings that are of other code."""
        selected = set(self.versions.runs)
        self._check_others()
        edited = [run for run in self.versions.runs if run in self._edited]
        if self._unsettled:
            ratings.refresh(self.versions)
            for run in edited:
                ratings.withdraw_watched(run)
        others = [run for run in edited if run not in selected]
        told = []
        if self._news:
            told.append(
                f"The behaviour of {' and '.join(self._news)} has changed, so games are "
                "played afresh; the old ones are kept, in case the change is undone."
            )
        if others:
            told.append(
                f"{len(others):,} other runs, such as {others[0]}, were rated with other code, and "
                "have no ratings until `arena play` selects them."
            )
        if told:
            warnings.warn(" ".join(told), stacklevel=3)
