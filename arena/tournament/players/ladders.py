"""The players that a tournament adds to the selected snapshots: its anchor, ladder and extras."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from tracking import NotFoundError, runs, storage
from tracking import _console as console
from tracking._extension.stored_ratings import REFERENCE

from ... import _loading, _registry
from ..._errors import ArenaError
from ..._ledger import names
from ..._ledger.tables import spec_of
from ..._params import LANGUAGE
from ...agents import (
    Agent,
    Engine,
    LanguageAgent,
    RandomMix,
    ReferenceAgent,
    baselines,
    nash,
    opponents,
)
from ...agents.language import agent as language
from ...search.settings import RUNS_OWN, Settings
from ...worlds.traits import why_unsearchable
from .equilibria import NASH, find_equilibrium
from .leagues import League
from .player import CHEAP, Player, choose_searches, make_snapshot_players

# An engine's ladder: the share of random moves in each rung between random play and the engine.
SHARES = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)
_KINDS = "nash, a run, a snapshot such as RUN:3, lm:MODEL, an agent that a --plugin registers"
Opponent = str | Engine | ReferenceAgent
Players = Mapping[str, Any] | Opponent | Sequence[Opponent]


def _find_registered_agent(name: str | None) -> _registry.Entry | None:
    return _registry.find(_registry.AGENT, {_registry.AGENT: name})


@dataclass(frozen=True, eq=False)
class Entrant:
    """An anchor or an extra player, before it is put in a league."""

    player: Player
    agent: Any = None  # if it exists already
    params: Mapping[str, Any] | None = None  # a snapshot's run's, which say what game it plays
    mixed: bool = False  # whether it is an engine that makes some of its moves at random
    registered: str | None = None  # the name of an agent whose factory each league calls
    is_nash: bool = False  # whether it is each league's equilibrium

    @property
    def rules(self) -> str | None:
        """The one league that it can play in, if it is a snapshot."""
        return self.params and _registry.name_rules(self.params)  # type: ignore[return-value]

    def make_player(self, league: League) -> Player:
        if self.is_nash:
            agent = find_equilibrium(league)
            spec = spec_of(kind=NASH, version=nash.VERSION, table=agent.digest)
            load = functools.partial(_return_agent, agent)
            return dataclasses.replace(self.player, spec=spec, load=load)
        if not (entry := _find_registered_agent(self.registered)):
            return self.player
        game = {key: league.params.get(key) for key in ("boardsize", "max_moves")}
        game["game"] = _registry.get_name(_registry.GAME, league.params)
        load = functools.partial(_loading.call_agent_factory, entry, None, game)
        return dataclasses.replace(self.player, load=load)


def _return_agent(agent: Any, _: torch.device) -> Agent:
    """Returns an agent that already exists, as a `Player.load` for any device."""
    return agent


def _make_rung(agent: ReferenceAgent | Engine, share: float = 0.0) -> Player:
    """Returns a rung or an engine as a player, which makes a `share` of its moves at random."""
    if isinstance(agent, ReferenceAgent):
        spec = spec_of(kind="reference", version=baselines.VERSION, playouts=agent.playouts)
        cost, family = float(agent.playouts), REFERENCE
    else:
        spec = spec_of(kind="engine", random=share, **agent._identity)
        cost, family = (1 - share) * baselines.PLAYOUTS, f"engine {agent.name}"
    name = agent.name + (f"+random-{share:g}" if share else "")
    load = functools.partial(_return_agent, RandomMix(agent, share) if share else agent)
    return Player(name, spec, load, cost, family)


def _make_python_player(name: str, version: Any, agent: Any = None) -> Player:
    if not isinstance(version, int | str):
        raise ArenaError(f"The version of {name} must be a whole number or text, not {version!r}.")
    spec = spec_of(kind="agent", name=name, version=version)
    load = functools.partial(_return_agent, agent)
    versioned = "" if version == 1 else f"{name}-v{version}"
    return Player(name, spec, load, baselines.PLAYOUTS, f"agent {name}", channel_name=versioned)


def _load_language_model(name: str, model: str) -> Entrant:
    """Returns a stock language model, which is known by its weights wherever it came from."""
    agent, digest = LanguageAgent(model), hashlib.sha256()
    for tensor in agent.network.state_dict().values():
        digest.update(tensor.contiguous().reshape(-1).view(torch.uint8).numpy().data)
    asked = {"prompt": agent.prompt, "frame": agent.network.frame}
    spec = spec_of(kind=LANGUAGE, version=language.VERSION, weights=digest.hexdigest(), **asked)
    return Entrant(Player(name, spec, agent.to, CHEAP, name), agent)


def _find_snapshot(text: str, searches: Sequence[Settings]) -> Entrant:
    """Returns the snapshot that text names. With no count, it plays as a selected one would."""
    run, idx, nodes = names.find_snapshot(text)
    searches = choose_searches(run, searches, nodes)
    params, saved = _loading.read_params(run), {idx: storage.snapshots(run)[idx]}
    return Entrant(make_snapshot_players(run, params, saved, searches)[0], params=params)


def _parse_entrant(
    text: str, searches: Sequence[Settings], stack: ExitStack, is_simulated: bool
) -> Entrant:
    entry = _find_registered_agent(text)
    snapshot = names.is_snapshot(text)
    mixed = re.fullmatch(r"(.+)\+random-(0\.\d+)", text)
    plain = mixed[1] if mixed and not opponents.is_rung(mixed[1]) else text
    # An engine's options have = in them, so mohex:3 can only be a snapshot.
    if opponents.is_named(plain) and ("=" in text or not snapshot) and not (is_simulated and entry):
        agent = opponents.make_opponent(plain)
        if not isinstance(agent, Engine):
            return Entrant(_make_rung(agent), agent)
        share = float(mixed[2]) if mixed else 0.0
        return Entrant(_make_rung(stack.enter_context(agent), share), agent, mixed=bool(mixed))
    if entry:
        return Entrant(_make_python_player(text, entry.version), registered=text)
    if text == NASH:
        load = functools.partial(_return_agent, None)  # `make_player` gives each league its own
        return Entrant(Player(NASH, spec_of(kind=NASH), load, 1.0, NASH), is_nash=True)
    if snapshot:
        return _find_snapshot(text, searches)
    if text.startswith(f"{LANGUAGE}:"):
        return _load_language_model(text, text.partition(":")[2])
    run, nodes = re.fullmatch(r"(.*?)(@\d+|)", text, re.DOTALL).groups()  # type: ignore[union-attr]
    try:
        runs.select(console.parse_run(run))
    except NotFoundError:
        raise opponents.make_unknown_error(text, _KINDS) from None
    return _find_snapshot(f"{run}:-1{nodes}", searches)


def _make_entrant(
    given: Any, searches: Sequence[Settings], stack: ExitStack, is_simulated: bool, name: Any = None
) -> Entrant:
    """Returns an entrant, under `name` if that is given. A new engine ends with `stack`.

    `given` is a description, a `ReferenceAgent` or an `Engine`. With a name, it may also be any
    agent, or a pair of an agent and its version. For a simulator, an agent is any object.
    """
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise ArenaError(f"A player's name must be text, not {name!r}.")
    if isinstance(given, str | int):
        entrant = _parse_entrant(str(given), searches, stack, is_simulated)
    elif isinstance(given, Engine | ReferenceAgent):
        entrant = Entrant(_make_rung(given), given)
    else:
        pair = isinstance(given, tuple) and len(given) == 2
        agent, version = given if pair else (given, getattr(given, "version", 1))
        if not is_simulated and (not callable(agent) or isinstance(agent, type)):
            raise ArenaError(f"{name or 'A player'} must be an agent or a name, not {agent!r:.60}.")
        if name is None:
            raise ArenaError(
                f'The agent {agent!r:.60} needs a name; give it as players={{"NAME": agent}}, and '
                'to count from it, anchor="NAME".'
            )
        entrant = Entrant(_make_python_player(name, version, agent), agent)
    player = entrant.player
    if name is None:
        return entrant
    is_misnamed = opponents.is_rung(name) and (player.family, player.name) != (REFERENCE, name)
    if is_misnamed and not is_simulated:
        raise ArenaError(f"{name} is a rung of the ladder; give your player another name.")
    # Its channel keeps the name that says who it is, so that no other zero point can share it.
    player = dataclasses.replace(player, name=name, channel_name=player.anchor_name)
    return dataclasses.replace(entrant, player=player)


def make_ladder(top: ReferenceAgent | Engine | None = None) -> list[Player]:
    """Returns the rungs from random play up to the anchor `top`, by default `reference`."""
    if isinstance(top, Engine):
        return [
            _make_rung(ReferenceAgent(0)),
            *(_make_rung(top, share) for share in (*SHARES, 0.0)),
        ]
    top = top or ReferenceAgent()
    below = [agent for agent in ReferenceAgent.ladder().values() if agent.playouts < top.playouts]
    return [_make_rung(agent) for agent in (*below, top)]


def as_list(value: Any) -> list[Any]:
    """Returns an argument that may be None, one value or several as a list."""
    alone = isinstance(value, str) or not isinstance(value, Iterable)
    return [] if value is None else [value] if alone else list(value)


def pair_with_names(players: Players | None) -> list[tuple[Any, Any]]:
    """Returns each of `players` after the name that it was given, which may be None."""
    if isinstance(players, Mapping):
        return list(players.items())
    return [(None, player) for player in as_list(players)]


class FixedPlayers:
    """A tournament's anchor and ladder, and its extra players, each as `pair_with_names` gives it.

    Engines that it starts end with `stack`.
    """

    def __init__(
        self,
        anchor: Any,
        extras: Sequence[tuple[Any, Any]],
        ladder: str,
        stack: ExitStack,
        searches: Sequence[Settings] = (RUNS_OWN,),
        leagues: Sequence[League] = (),
    ) -> None:
        self._ladder = ladder
        is_simulated = bool(leagues) and all(league.simulator for league in leagues)
        self.extras = [
            _make_entrant(extra, searches, stack, is_simulated, name) for name, extra in extras
        ]
        self.anchor: Entrant | None = None
        for (name, given), extra in zip(extras, self.extras, strict=True):
            if anchor is not None and (anchor in (name, given) or anchor is extra.agent):
                self.anchor = extra
        if anchor is not None and self.anchor is None:
            self.anchor = _make_entrant(anchor, searches, stack, is_simulated)
        seen: dict[str, Any] = {}
        for entrant in self.entrants:
            makeup = entrant.player.id, getattr(entrant.agent, "_command", None)
            if seen.setdefault(name := entrant.player.name, makeup) != makeup:
                if isinstance(entrant.agent, Engine):
                    raise ArenaError(f"Two engines are called {name}; give each a name= option.")
                raise ArenaError(f"Two players are called {name}; give each its own name.")

    @property
    def entrants(self) -> list[Entrant]:
        return [*self.extras, *filter(None, [self.anchor])]

    def check(self, leagues: Sequence[League], progress: bool = False) -> None:
        """Raises if the anchor cannot play in every league, or an extra player in any.

        With `progress`, it says how exploitable any equilibrium among them is.
        """
        for entrant in self.entrants:
            name, rules = entrant.player.name, entrant.rules
            others = [league.rules for league in leagues if rules not in (None, league.rules)]
            if others and (entrant is self.anchor or len(others) == len(leagues)):
                raise ArenaError(
                    f"{name} plays {rules}, and so cannot meet the players of {others[0]}; "
                    "pick runs of its game and board size."
                )
            if entrant.is_nash or isinstance(
                entrant.agent, ReferenceAgent | Engine | LanguageAgent
            ):
                for simulator in filter(None, (league.simulator for league in leagues)):
                    raise ArenaError(
                        f"eelo's {name} cannot play the simulator {simulator.name}; register a "
                        f"player of your own with arena.common.register_agent({name!r}, factory)."
                    )
            if isinstance(entrant.agent, ReferenceAgent) and entrant.agent.playouts:
                for league in leagues:
                    if why := why_unsearchable(league.traits):
                        raise ArenaError(f"{name} cannot play {league.rules}. {why}; use random.")
            for league in leagues if isinstance(entrant.agent, Engine) else ():
                if not entrant.agent._can_play(league.make_worldfunc()(1)):
                    raise ArenaError(f"{name} cannot play {league.rules}; pick another engine.")
            for league in leagues if isinstance(entrant.agent, LanguageAgent) else ():
                language.check_game(league.traits, entrant.agent.free_text)
        for league in leagues if any(entrant.is_nash for entrant in self.entrants) else ():
            find_equilibrium(league, progress=progress)

    def list_extras(self, league: League) -> list[Player]:
        return [e.make_player(league) for e in self.extras if e.rules in (None, league.rules)]

    def list_rungs(self, league: League, first: Callable[[], Player]) -> list[Player]:
        """Returns a league's ladder, anchor last. `first` gives the default when it is off."""
        if league.simulator:  # which has no ladder
            return [self.anchor.make_player(league) if self.anchor else first()]
        usual = make_ladder(None if league.traits.is_searchable else ReferenceAgent(0))
        if self.anchor is None:
            return [first()] if self._ladder == "off" else usual
        top = self.anchor.make_player(league)
        if self._ladder == "off":
            return [top]
        if isinstance(self.anchor.agent, Engine | ReferenceAgent) and not self.anchor.mixed:
            return [*make_ladder(self.anchor.agent)[:-1], top]
        # The ladder leads up to no other kind of anchor, so its rungs play only on request.
        return [*usual * (self._ladder == "full"), top]
