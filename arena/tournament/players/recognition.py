"""Tells whether users' games and players behave as they did when the ledger's games were played.

Each behaviour that a game, a run or an extra player has had has a label. The label is part of the
game's rules or the player's spec, so edited code plays afresh, and finds its old games again once
the edit is undone. What a ledger of format 1 holds is taken to behave as it first does afterwards,
under the empty label.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import torch

from tracking import DamageWarning, TrackingError, runs, storage
from tracking._extension import stored_ratings

from ... import _loading, _registry
from ..._errors import AgentError, ArenaError
from ..._ledger import Ledger, ratings, watched
from ..._ledger.schema import GAME, LABEL, code_of, subject_of
from ..._ledger.tables import spec_of
from ..._ledger.versions import Versions, split_label, version_of
from ...agents import RandomMix
from ...evaluator import simulating
from ...evaluator.lineup import blame_agent
from ...search.settings import Settings
from ...worlds import World
from . import behaviours, leagues, simulated
from .behaviours import Behaviour, Sample
from .leagues import League
from .player import Player, make_snapshot_players

_FAILING = "failing"  # the label of code that raises, under which no game is ever played
_SENTINELS = 3  # runs that were not selected, which are checked in case an edit has reached them
_KINDS = (_registry.GAME, _registry.NETWORK, _registry.AGENT)


# By subject, the oldest first. A run's own agent has a subject for each count of nodes, after an @.
_Observers = Mapping[str, Callable[[], Behaviour]]


def _make_label(subject: str, sample: Mapping[str, Any]) -> str:
    """Returns a label for a new behaviour. Other stores are likely to choose the same."""
    rough = {
        key: behaviours.round_numbers(value, 2) if key in behaviours.ROUNDED else value
        for key, value in sample.items()
    }
    return hashlib.sha256(json.dumps([subject, rough]).encode()).hexdigest()[:8]


class _Witnesses:
    """The subjects that share some code, such as a run's snapshots, and the ledger's records."""

    def __init__(self, observers: _Observers, records: dict[str, dict[str, str]]) -> None:
        self._observers, self._records = observers, records
        self._seen: dict[str, Behaviour | None] = {}
        self.faults: dict[str, str] = {}
        """Why the code failed, by subject. A file that cannot be read is no fault of the code."""

    def ask(self, subject: str, question: Callable[[Behaviour], Any]) -> Any:
        """Returns the answer to a question about a subject's behaviour, or None if that fails."""
        try:
            with blame_agent(lambda _: subject):
                if subject not in self._seen:
                    self._seen = {subject: None}  # only one is kept, since it holds its weights
                    self._seen[subject] = self._observers[subject]()
                return question(seen) if (seen := self._seen[subject]) else None
        except AgentError as error:
            self._seen[subject] = None
            if not isinstance(error.__cause__, TrackingError | OSError):
                self.faults[subject] = error.reason
            return None

    def take_sample(self, subject: str) -> Sample | None:
        return self.ask(subject, lambda seen: seen.sample)

    def sample_newest(self) -> tuple[str, Sample] | None:
        """Returns the newest subject that works, and its sample."""
        samples = ((s, self.take_sample(s)) for s in reversed(list(self._observers)))
        return next(((subject, sample) for subject, sample in samples if sample), None)

    def list_labels(self) -> list[str]:
        """Returns the labels that these subjects have had, the commonest first."""
        counts = Counter(label for s in self._observers for label in self._records.get(s, ()))
        return sorted(counts, key=lambda label: (-counts[label], label))

    def _compare_newest(self, subjects: list[str], label: str) -> bool | None:
        """Asks the newest subject that works whether it matches its record under a label."""
        dull = []  # a network whose values are all alike may have died, and would hide an edit
        for subject in reversed(subjects):
            recorded = json.loads(self._records[subject][label])
            matches = operator.methodcaller("matches", recorded)
            if len(set(recorded.get("values", ()))) == 1:
                dull.append((subject, matches))
            elif (same := self.ask(subject, matches)) is not None:
                return same
        return next((same for pair in dull if (same := self.ask(*pair)) is not None), None)

    def confirm(self, label: str) -> bool | None:
        """Tells whether the code still behaves as it did under a label. None is no answer."""
        by_nodes: dict[str, list[str]] = {}
        for subject in (s for s in self._observers if label in self._records.get(s, ())):
            by_nodes.setdefault(subject.partition("@")[2], []).append(subject)
        answers = {self._compare_newest(subjects, label) for subjects in by_nodes.values()}
        return min(answers - {None}, default=None)  # type: ignore[type-var]


class _Finding(NamedTuple):
    label: str = ""
    changed: bool = False  # whether the code was last seen to behave otherwise
    faults: dict[str, str] = {}  # noqa: RUF012


def _was_misread(seen: Behaviour) -> bool:
    return isinstance(seen, behaviours.NetworkBehaviour) and seen.was_misread


def _refuse(reason: str, _: torch.device) -> NoReturn:
    raise ArenaError(reason)


def _name_subject(spec: dict[str, Any]) -> str:
    """Returns a player's subject. A run's own agent may do anything at another count of nodes."""
    return subject_of(spec) + (f"@{spec['nodes']}" if "agent" in spec else "")


class Recognizer:
    """Gives one command's games and players their labels, and withdraws ratings of other code.

    Call `identify_game` for each league and `identify_players` for all who play in it, and then
    `withdraw_outdated`.
    """

    def __init__(self, ledger: Ledger, device: torch.device) -> None:
        self._ledger, self._device = ledger, device
        self.versions, self._sightings = Versions(), ledger.sightings()
        self._records = functools.cache(ledger.behaviours)
        self._games: dict[str, _Finding] = {}  # by rules
        self._extras: dict[tuple[str, str], _Finding] = {}  # by rules and subject
        self._positions: dict[str, World] = {}
        self._named: set[tuple[str, str]] = set()  # the kind and name of users' code that is in use
        self._seen: set[tuple[str, str]] = set()  # code and labels
        self._changed: set[str] = set()  # code
        self._edited_runs: dict[str, None] = {}
        self._edited_players: set[str] = set()  # as their channels name them
        self._news: dict[str, None] = {}
        self._adopted = False
        self._doubts: dict[str, None] = {}  # a simulator's code that may have changed its games
        self._simulated: dict[tuple[str, str], _Finding] = {}  # by rules and subject
        self._replayed: set[str] = set()  # rules
        simulating.begin_job()

    @functools.cached_property
    def _specs(self) -> dict[str, dict[str, Any]]:
        with self._ledger.explain_damage():
            return {player: json.loads(spec) for player, spec in self._ledger.specs().items()}

    @functools.cached_property
    def _unlabelled(self) -> set[str]:
        return {subject_of(spec) for spec in self._specs.values() if LABEL not in spec}

    def _is_inherited(self, rules: str, observers: _Observers) -> bool:
        """Tells whether these subjects have played with no label."""
        if GAME in observers:
            return self._ledger.has_league(rules)
        return not self._unlabelled.isdisjoint(s.partition("@")[0] for s in observers)

    def _identify(
        self, rules: str, code: str, what: str, observers: _Observers, wanted: Collection[str] = ()
    ) -> _Finding:
        """Finds the label of some subjects' code, and puts the `wanted` ones on record under it.

        `what` names the code in a message.
        """
        records = self._records(rules)
        witnesses, samples = _Witnesses(observers, records), dict[str, Any]()
        labels = sorted(witnesses.list_labels(), key=lambda x: not self._sightings.holds(code, x))
        held = [label for label in labels if self._sightings.holds(code, label)]
        label = next((label for label in labels if witnesses.confirm(label)), None)
        if label is None:
            inherited = [""] * (not labels and self._is_inherited(rules, observers))
            if not (newest := witnesses.sample_newest()):  # as in a pack with no weights
                known = [] if witnesses.faults else [*labels, *inherited]
                self._seen.update((code, label) for label in known[:1])
                return _Finding(next(iter(known), _FAILING), False, witnesses.faults)
            samples, held = dict([newest]), held + inherited
            if inherited and not witnesses.ask(newest[0], _was_misread):
                label, self._adopted = "", True
            else:
                label = _make_label(*newest)
                while label in labels:  # the change was too fine for a rough sample to show
                    label = _make_label(label, {})
                self._news |= {what: None} if labels or inherited else {}
        for subject in wanted:
            if subject not in samples and label not in records.get(subject, ()):
                samples[subject] = witnesses.take_sample(subject)
        if rows := [(subject, label, sample) for subject, sample in samples.items() if sample]:
            self._ledger.enter_behaviours(rules, rows)
        for subject, _, sample in rows:
            records.setdefault(subject, {})[label] = json.dumps(sample)
        self._seen.add((code, label))
        if changed := bool(held) and label not in held:
            self._changed.add(code)
        return _Finding(label, changed, witnesses.faults)

    def _identify_by_code(
        self,
        rules: str,
        code: str,
        subject: str,
        digest: str,
        has_changed: Callable[[str], bool],
        take_sample: Callable[[], Sample],
    ) -> _Finding:
        """Finds the label of a simulator's or a player's code. A new digest may keep the last."""
        records = self._records(rules)
        labels = sorted(records.get(subject, ()), key=lambda x: not self._sightings.holds(code, x))
        held = [label for label in labels if self._sightings.holds(code, label)]
        what = "the simulator" if subject == GAME else f"the {code}"
        if not (label := next(iter(records.get(known := f"{subject}@{digest}", ())), None)):
            if labels and not has_changed(labels[0]):
                self._doubts[what] = None
                rows: list[tuple[str, str, Sample]] = [(known, label := labels[0], {})]
            else:
                self._news |= {what: None} if labels else {}
                rows = [(subject, label := digest[:8], take_sample()), (known, label, {})]
            self._ledger.enter_behaviours(rules, rows)
            for key, _, sample in rows:
                records.setdefault(key, {})[label] = json.dumps(sample)
        self._seen.add((code, label))
        if changed := bool(held) and label not in held:
            self._changed.add(code)
        return _Finding(label, changed)

    def _identify_simulator(self, league: League, simulator: simulating.Simulator) -> _Finding:
        def has_changed(label: str) -> bool:
            """Asks the players whose own code is as it was."""
            records = self._records(f"{league.rules}/{label}")
            for subject, samples in records.items():
                for its, text in samples.items():
                    if player := simulated.find_player(sample := json.loads(text)):
                        is_same = its in records.get(
                            f"{subject}@{simulated.digest_maker(player)}", ()
                        )
                        if is_same and simulated.plays_otherwise(simulator, sample):
                            return True
            return False

        digest, code = simulated.digest_code(simulator.function), f"{GAME} {league.rules}"
        return self._identify_by_code(league.rules, code, GAME, digest, has_changed, dict)

    def _identify_simulated(
        self, league: League, simulator: simulating.Simulator, player: Player
    ) -> _Finding:
        """Finds the label of a player's factory, which all the runs that name it share."""
        rules, subject = league.ledger_rules, simulated.name_maker(player)
        if (rules, subject) not in self._simulated:
            records, digest = self._records(rules), simulated.digest_maker(player)

            def has_changed(label: str, is_edited: bool = True) -> bool:
                sample = json.loads(records[subject][label])
                return simulated.plays_otherwise(simulator, sample, player, is_edited)

            # One game may show a change to a file that it reads, or to a library.
            for label in () if rules in self._replayed else records.get(f"{subject}@{digest}", ()):
                self._replayed.add(rules)
                if has_changed(label, is_edited=False):
                    self._doubts[f"something that the simulator or {player.name} uses"] = None
            sample = functools.partial(simulated.take_sample, simulator, player)
            self._simulated[rules, subject] = self._identify_by_code(
                rules, code_of(json.loads(player.spec)), subject, digest, has_changed, sample
            )
        return self._simulated[rules, subject]

    def identify_game(self, league: League) -> League:
        """Checks a user's game, and returns its league with the label of its behaviour."""
        if not _registry.find(_registry.GAME, league.params):
            return league
        if (rules := league.rules) not in self._games:
            _registry.check_game(league.params)
            self._named.add((_registry.GAME, name := league.params[_registry.GAME]))
            if simulator := league.simulator:
                self._games[rules] = self._identify_simulator(league, simulator)
            else:
                seen = behaviours.GameBehaviour(league.make_worldfunc())
                code, what = f"{GAME} {rules}", f"the game {name}"
                self._games[rules] = self._identify(rules, code, what, {GAME: lambda: seen})
        return dataclasses.replace(league, label=self._games[rules].label)

    def _choose_positions(self, league: League) -> World:
        if (rules := league.ledger_rules) not in self._positions:
            worldfunc = league.make_worldfunc(self._device)
            self._positions[rules] = behaviours.choose_positions(worldfunc)
        return self._positions[rules]

    def _observe_run(
        self, league: League, players: list[Player], wanted: Sequence[Player], is_network: bool
    ) -> _Observers:
        """Returns the observers of a run's `players`, at the `wanted` and the recorded nodes."""

        def observe(player: Any, nodes: int | None) -> Behaviour:
            device, positions = self._device, self._choose_positions(league)
            load = functools.partial(player.load, device, settings=Settings.from_options(nodes))
            if not is_network:
                return behaviours.AgentBehaviour(load, positions)
            bare = functools.partial(_loading.load_network, player.run, player.idx, device)
            return behaviours.NetworkBehaviour(bare, load, positions)

        by_subject = {subject_of(json.loads(player.spec)): player for player in players}
        if is_network:
            return {s: functools.partial(observe, p, None) for s, p in by_subject.items()}
        keys = (key.partition("@") for key in self._records(league.ledger_rules))
        recorded = [int(nodes) for subject, _, nodes in keys if nodes and subject in by_subject]
        asked = [player.nodes for player in wanted or ([] if recorded else players[:1])]
        return {
            f"{subject}@{nodes}": functools.partial(observe, player, nodes)
            for nodes in sorted({*recorded, *asked}, key=lambda nodes: (nodes in asked, nodes))
            for subject, player in by_subject.items()
        }

    def _identify_run(
        self, league: League, run: str, wanted: Sequence[Player] = (), latest: Player | None = None
    ) -> _Finding:
        """Finds the label of a run's code, and puts its `wanted` players on record."""
        params, rules, found = _loading.read_params(run), league.ledger_rules, _Finding()
        is_network = _loading.has_foreign_network(params)
        foreign = is_network or _loading.find_users_agent(params)
        with warnings.catch_warnings(action="ignore", category=DamageWarning):
            saved = (league.saved.get(run) or storage.snapshots(run)) if foreign else {}
        # With no snapshot to hand, any checksum gives the version.
        players = make_snapshot_players(run, params, saved or {0: {"_sha256": ""}})
        version = version_of(spec := json.loads(players[0].spec))
        if foreign:
            kind = _registry.NETWORK if is_network else _registry.AGENT
            self._named.add((kind, params[kind]))
            everyone = [*players[: len(saved)], *filter(None, [latest])]
            if simulator := league.simulator:
                found = self._identify_simulated(league, simulator, (everyone or players)[-1])
            else:
                observers = self._observe_run(league, everyone, wanted, is_network)
                subjects = [_name_subject(json.loads(player.spec)) for player in wanted]
                what = f"the {kind} {params[kind]}"
                found = self._identify(rules, code_of(spec), what, observers, subjects)
            version |= {LABEL: found.label} if found.label else {}
        else:  # a user's network may have had its name
            self._seen.add((code_of(spec), ""))
        if found.label != _FAILING:
            self.versions.runs[run] = rules, version
            replaced = self._has_other_ratings(saved, version)
            self._changed |= {code_of(spec)} if replaced else set()
            if replaced or found.changed or self._games.get(league.rules, _Finding()).changed:
                self._edited_runs[run] = None
        return found

    def _has_other_ratings(self, saved: dict[int, Any], version: dict[str, Any]) -> bool:
        """Tells whether a run's ratings are of another `version=` of its code than this."""
        for metadata in reversed(saved.values()):
            for first, *_ in stored_ratings.read_stored(metadata).values():
                if spec := self._specs.get((first.get("source") or {}).get("player", "")):
                    return any(spec.get(kind) != version.get(kind) for kind in _KINDS)
        return False

    def _identify_extra(self, league: League, player: Player) -> _Finding:
        spec, load = json.loads(player.spec), functools.partial(player.load, self._device)

        def observe() -> Behaviour:
            if spec["kind"] == "agent":
                return behaviours.AgentBehaviour(load, self._choose_positions(league))
            agent: Any = load()
            engine: Any = agent.agent if isinstance(agent, RandomMix) else agent
            return behaviours.EngineBehaviour(engine)

        if spec["kind"] not in ("agent", "engine"):
            return _Finding()
        key = league.ledger_rules, subject_of(spec)
        if simulator := league.simulator:
            self._extras[key] = self._identify_simulated(league, simulator, player)
        elif key not in self._extras:
            what = f"the {player.family}"
            self._extras[key] = self._identify(key[0], code_of(spec), what, {key[1]: observe})
        if self._extras[key].changed:
            self._edited_players.add(player.anchor_name)
        return self._extras[key]

    def identify_players(
        self, league: League, players: Sequence[Player], latest: Player | None = None
    ) -> list[Player]:
        """Returns players with their labels in their specs. One whose code fails will not load.

        `league` is from `identify_game`. `latest` has a run's newest weights, if no snapshot does.
        """
        by_run: dict[str, list[Player]] = {}
        for player in filter(lambda player: player.run, players):
            by_run.setdefault(player.run, []).append(player)
        known = {
            run: self._identify_run(league, run, own, latest if latest in own else None)
            for run, own in by_run.items()
        }
        found = []
        for player in players:
            label, _, faults = known.get(player.run) or self._identify_extra(league, player)
            spec = json.loads(player.spec)
            if fault := faults and faults.get(_name_subject(spec)):
                player = dataclasses.replace(player, load=functools.partial(_refuse, fault))
                label = _FAILING
            labelled = spec_of(**spec, **{LABEL: label}) if label else player.spec
            found.append(dataclasses.replace(player, spec=labelled))
        return found

    @functools.cached_property
    def _entered(self) -> set[str]:
        return {spec.get("sha256", "") for spec in self._specs.values()}

    def _check_other(self, run: str) -> bool:
        """Identifies a run that was not selected, and tells whether it was ever rated."""
        # Whatever stops it from playing is told when it is selected.
        with suppress(ArenaError, TrackingError), warnings.catch_warnings(action="ignore"):
            weights = {about["_sha256"] for about in storage.snapshots(run).values()}
            if weights & self._entered or (weights and watched.list_bases(run)):
                league = self.identify_game(leagues.make_league(_loading.read_params(run)))
                self._identify_run(league, run)
                return True
        return False

    def _check_others(self) -> list[str]:
        """Identifies a few other runs that use the same code, and if any has changed, them all.

        Returns all that use it.
        """
        with warnings.catch_warnings(action="ignore"):
            params = runs.pandas()["params"].to_dict() if self._named else {}
        left, sharing = _SENTINELS, []
        for run in [str(run) for run in reversed(params) if run not in self.versions.runs]:
            names = {(kind, str(params[run].get(kind))) for kind in _KINDS}
            sharing += [run] * bool(names & self._named)
            if names & self._named and (left > 0 or self._changed or self._adopted):
                left -= self._check_other(run)
        return sharing

    def _is_outdated(self, run: str, basis: Mapping[str, Any]) -> bool:
        """Tells whether a watcher rated a run in other rules than today's, or another version."""
        if run in self.versions.runs:
            rules, version = self.versions.runs[run]
            code = version.get(_registry.AGENT, version.get(_registry.NETWORK))
            return (basis[stored_ratings.RULES], basis.get("code")) != (rules, code)
        game, label = split_label(basis[stored_ratings.RULES])
        return self._games.get(game, _Finding(label)).label not in (label, _FAILING)

    def _withdraw_watched(self, names: Collection[str]) -> list[str]:
        """Withdraws these runs' watchers' ratings that are outdated, and returns whose were."""
        found = []
        for run in names:
            with suppress(TrackingError, OSError), warnings.catch_warnings(action="ignore"):
                for channel, basis in watched.list_bases(run).items():
                    if self._is_outdated(run, basis) and ratings.is_watched(run, channel):
                        watched.hide_ratings(run, channel)
                        found.append(run)
        return found

    def withdraw_outdated(self) -> None:
        """Says what has changed, and withdraws every run's ratings that are of other code."""
        selected = set(self.versions.runs)
        sharing = self._check_others()
        if rows := self._sightings.list_news(self._seen, self._changed):
            self._ledger.enter_sightings(rows)
        refreshed = self._withdraw_watched([*selected, *sharing])
        if self._changed:
            refreshed += ratings.refresh(self.versions)
            watched.withdraw_ratings(self._edited_runs, self._edited_players)
        others = [r for r in dict.fromkeys([*refreshed, *self._edited_runs]) if r not in selected]
        told = []
        if self._news:
            told.append(
                f"The behaviour of {' and '.join(self._news)} has changed, so games are played "
                "afresh; the old ones are kept, in case the change is undone."
            )
        if self._doubts:
            told.append(
                f"There has been a change to {' and '.join(self._doubts)}, but the old games still "
                "count, since a few cannot show whether it matters; if it does, raise version=."
            )
        if others:
            told.append(
                f"{len(others):,} other runs, such as {others[0]}, were rated with other code, and "
                "have no ratings until `arena play` selects them."
            )
        if told:
            warnings.warn(" ".join(told), stacklevel=4)
