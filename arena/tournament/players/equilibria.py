"""Finds a league's game in OpenSpiel, and its equilibrium, which is the player `nash`."""

from __future__ import annotations

import sys

from tracking._shared import import_extra

from ... import _registry
from ..._errors import ArenaError
from ...agents.nash import NashAgent
from ...worlds import OpenSpiel
from ...worlds.adapters.openspiel.tree import GameTree, UnsolvableError
from ...worlds.games import built_in
from .leagues import League

NASH = "nash"
_solved: dict[str, NashAgent] = {}  # by rules, in case the cache cannot be written


def find_openspiel_twin(league: League) -> OpenSpiel:
    """Returns a world of OpenSpiel's with the league's rules, actions and observations."""
    world, name = league.make_worldfunc()(1), _registry.get_name(_registry.GAME, league.params)
    if type(world) is OpenSpiel:
        return world
    if name in built_in.GAMES and not _registry.find(_registry.GAME, league.params):
        import_extra("pyspiel", "games", "Working through a game's tree", ArenaError)
        twin = OpenSpiel.initial(1, name)
        if (twin.obs_shape, twin.n_actions) == (world.obs_shape, world.n_actions):
            return twin
    raise UnsolvableError("is not one of OpenSpiel's games")


def find_equilibrium(league: League, *, progress: bool = False) -> NashAgent:
    """Returns a league's equilibrium, which is solved only if it is not cached."""
    try:
        twin = find_openspiel_twin(league)
        if not (agent := NashAgent.load(twin.rules) or _solved.get(twin.rules)):
            tree = GameTree(twin)
            if progress:
                print(f"{league.rules}: solving it, in a minute or less", file=sys.stderr)
            agent = _solved[twin.rules] = NashAgent.solve(tree)
            agent.save(twin.rules)
    except UnsolvableError as error:
        other = "reference" if league.traits.is_searchable else "random"
        raise ArenaError(
            f"{NASH} cannot play {league.rules}, which {error}; use {other}."
        ) from None
    if progress:
        line = f"{NASH} has an exploitability of {agent.exploitability:.2g} a game (NashConv / 2)"
        print(f"{league.rules}: {line}", file=sys.stderr)
    return agent
