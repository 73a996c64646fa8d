"""The players that a tournament adds to the selected snapshots: its anchor, ladder and extras."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from ..._errors import ArenaError
from ...agents import Engine, ReferenceAgent
from ...search.settings import RUNS_OWN, Settings
from .entrants import Entrant, make_entrant, make_rung
from .leagues import League
from .player import Player

# An engine's ladder: the share of random moves in each rung between random play and the engine.
SHARES = (0.8, 0.6, 0.45, 0.3, 0.2, 0.1, 0.05)
Opponent = str | Engine | ReferenceAgent
Players = Mapping[str, Any] | Opponent | Sequence[Opponent]


def make_ladder(top: ReferenceAgent | Engine | None = None) -> list[Player]:
    """Returns the rungs from random play up to the anchor `top`, by default `reference`."""
    if isinstance(top, Engine):
        return [make_rung(ReferenceAgent(0)), *(make_rung(top, share) for share in (*SHARES, 0.0))]
    top = top or ReferenceAgent()
    below = [agent for agent in ReferenceAgent.ladder().values() if agent.playouts < top.playouts]
    return [make_rung(agent) for agent in (*below, top)]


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
    ) -> None:
        self._ladder = ladder
        self.extras = [make_entrant(extra, searches, stack, name) for name, extra in extras]
        self.anchor: Entrant | None = None
        for (name, given), extra in zip(extras, self.extras, strict=True):
            if anchor is not None and (anchor in (name, given) or anchor is extra.agent):
                self.anchor = extra
        if anchor is not None and self.anchor is None:
            self.anchor = make_entrant(anchor, searches, stack)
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

    def check(self, leagues: Sequence[League]) -> None:
        """Raises if the anchor cannot play in every league, or an extra player in any."""
        for entrant in self.entrants:
            name, rules = entrant.player.name, entrant.rules
            others = [league.rules for league in leagues if rules not in (None, league.rules)]
            if others and (entrant is self.anchor or len(others) == len(leagues)):
                raise ArenaError(
                    f"{name} plays {rules}, and so cannot meet the players of {others[0]}; "
                    "pick runs of its game and board size."
                )
            for league in leagues if isinstance(entrant.agent, Engine) else ():
                if not entrant.agent._can_play(league.make_worldfunc()(1)):
                    raise ArenaError(f"{name} cannot play {league.rules}; pick another engine.")

    def list_extras(self, league: League) -> list[Player]:
        return [e.make_player(league) for e in self.extras if e.rules in (None, league.rules)]

    def list_rungs(self, league: League, first: Callable[[], Player]) -> list[Player]:
        """Returns a league's ladder, anchor last. `first` gives the default when it is off."""
        if self.anchor is None:
            return [first()] if self._ladder == "off" else make_ladder()
        top = self.anchor.make_player(league)
        if self._ladder == "off":
            return [top]
        if isinstance(self.anchor.agent, Engine | ReferenceAgent) and not self.anchor.mixed:
            return [*make_ladder(self.anchor.agent)[:-1], top]
        # The ladder leads up to no other kind of anchor, so its rungs play only on request.
        return [*make_ladder() * (self._ladder == "full"), top]
