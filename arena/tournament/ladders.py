"""The players that are not snapshots: ladders and engines."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from tracking._support.ratings import REFERENCE

from .. import _registry
from .._errors import ArenaError
from ..agents import Agent, Engine, RandomMix, ReferenceAgent, baselines, opponents
from .leagues import League
from .players import Player, spec_of

# An engine's ladder: the share of random moves in each rung between random play and the engine.
SHARES = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)
Opponent = str | Engine | ReferenceAgent


def _given(agent: Agent, _: torch.device) -> Agent:
    """Returns an agent that already exists, as a `Player.load` for any device."""
    return agent


def _player(agent: ReferenceAgent | Engine, share: float = 0.0) -> Player:
    """Returns a rung or an engine as a player, which makes a `share` of its moves at random."""
    if isinstance(agent, ReferenceAgent):
        spec = spec_of(kind="reference", version=baselines.VERSION, playouts=agent.playouts)
        cost, family = float(agent.playouts), REFERENCE
    else:
        spec = spec_of(kind="engine", random=share, **agent._identity)
        cost, family = (1 - share) * baselines.PLAYOUTS, f"engine {agent.name}"
    name = agent.name + (f"+random-{share:g}" if share else "")
    load = functools.partial(_given, RandomMix(agent, share) if share else agent)
    return Player(name, spec, load, cost, family)


def ladder(top: ReferenceAgent | Engine | None = None) -> list[Player]:
    """Returns the rungs from random play up to the anchor `top`, by default `reference`."""
    if isinstance(top, Engine):
        return [_player(ReferenceAgent(0)), *(_player(top, share) for share in (*SHARES, 0.0))]
    top = top or ReferenceAgent()
    below = [rung for rung in ReferenceAgent.ladder().values() if rung.playouts < top.playouts]
    return [_player(rung) for rung in (*below, top)]


class FixedPlayers:
    """A tournament's anchor, and the extra players that `engines=` enters.

    Engines that it starts end with `stack`.
    """

    def __init__(
        self, anchor: Opponent | None, extras: Sequence[Opponent], stack: ExitStack
    ) -> None:
        def made(player: Opponent) -> ReferenceAgent | Engine:
            if isinstance(player, Engine | ReferenceAgent):
                return player
            agent = opponents.named(str(player))
            return stack.enter_context(agent) if isinstance(agent, Engine) else agent

        self._extras = [made(extra) for extra in extras]
        self._anchor = None if anchor is None else made(anchor)
        self.extras = [_player(extra) for extra in self._extras]
        seen: dict[str, Any] = {}
        for agent in filter(None, (*self._extras, self._anchor)):
            makeup = _player(agent).id, getattr(agent, "_command", None)
            if seen.setdefault(agent.name, makeup) != makeup:
                raise ArenaError(f"Two engines are called {agent.name}; give each a name= option.")

    def check(self, league: League) -> None:
        """Raises if a league would have under two players, or an engine cannot play its game."""
        if not league.snapshots and len({p.id for p in (*self.extras, *self.rungs(league))}) < 2:
            raise ArenaError("It takes at least two to play; give another engine, such as random.")
        world = _registry.make_world(league.params, 1, "cpu")
        for agent in (self._anchor, *self._extras):
            if isinstance(agent, Engine) and not agent._plays(world):
                raise ArenaError(f"{agent.name} cannot play {league.rules}; pick another engine.")

    def rungs(self, league: League) -> list[Player]:
        """Returns a league's ladder, anchor last. With no snapshots, it is the anchor alone."""
        if league.snapshots:
            return ladder(self._anchor)
        return [_player(self._anchor) if self._anchor else self.extras[0]]
