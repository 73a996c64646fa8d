"""The entrants that are not snapshots: ladders and engines."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch

from .. import common
from .._errors import ArenaError
from .._params import REFERENCE
from ..agents import Agent, Engine, RandomMix, ReferenceAgent, baselines, opponents
from .entering import Entrant, Field, spec_of

# An engine's ladder: the share of random moves in each rung between random play and the engine.
SHARES = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)
Player = str | Engine | ReferenceAgent


def _given(agent: Agent, _: torch.device) -> Agent:
    return agent


def _entrant(agent: ReferenceAgent | Engine, share: float = 0.0) -> Entrant:
    if isinstance(agent, ReferenceAgent):
        spec = spec_of(kind="reference", version=baselines.VERSION, playouts=agent.playouts)
        cost, family = float(agent.playouts), REFERENCE
    else:
        spec = spec_of(kind="engine", random=share, **agent._identity)
        cost, family = (1 - share) * baselines.PLAYOUTS, f"engine {agent.name}"
    name = agent.name + (f"+random-{share:g}" if share else "")
    load = functools.partial(_given, RandomMix(agent, share) if share else agent)
    return Entrant(name, spec, load, cost, family)


def ladder(top: ReferenceAgent | Engine | None = None) -> list[Entrant]:
    """Returns the rungs from random play up to the anchor."""
    if isinstance(top, Engine):
        return [_entrant(ReferenceAgent(0)), *(_entrant(top, share) for share in (*SHARES, 0.0))]
    top = top or ReferenceAgent()
    below = [rung for rung in ReferenceAgent.ladder().values() if rung.playouts < top.playouts]
    return [_entrant(rung) for rung in (*below, top)]


class Fixed:
    """A tournament's anchor and guests. Engines that it starts end with `stack`."""

    def __init__(self, anchor: Player | None, guests: Sequence[Player], stack: ExitStack) -> None:
        def made(player: Player) -> ReferenceAgent | Engine:
            if isinstance(player, Engine | ReferenceAgent):
                return player
            agent = opponents.named(str(player))
            return stack.enter_context(agent) if isinstance(agent, Engine) else agent

        self._guests = [made(guest) for guest in guests]
        self._anchor = None if anchor is None else made(anchor)
        self.guests = [_entrant(guest) for guest in self._guests]
        seen: dict[str, Any] = {}
        for agent in filter(None, (*self._guests, self._anchor)):
            makeup = _entrant(agent).id, getattr(agent, "_command", None)
            if seen.setdefault(agent.name, makeup) != makeup:
                raise ArenaError(f"Two engines are called {agent.name}; give each a name= option.")

    def check(self, field: Field) -> None:
        if not field.entrants and len({e.id for e in (*self.guests, *self.rungs(field))}) < 2:
            raise ArenaError("It takes at least two to play; give another engine, such as random.")
        world = common._world(field.params, 1, "cpu")
        for agent in (self._anchor, *self._guests):
            if isinstance(agent, Engine) and not agent._plays(world):
                raise ArenaError(f"{agent.name} cannot play {field.rules}; pick another engine.")

    def rungs(self, field: Field) -> list[Entrant]:
        """The last is the anchor. With no snapshots to place, there is no need of the rest."""
        if field.entrants:
            return ladder(self._anchor)
        return [_entrant(self._anchor) if self._anchor else self.guests[0]]
