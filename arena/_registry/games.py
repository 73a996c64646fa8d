"""Makes the worlds of the game that a run names: a user's, a built-in one or a library's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .._environments import Source
from .._errors import ArenaError, refuse_exits
from .._kernels import hardware
from .._params import DEFAULT_GAME, DIFFERENCE_MARK, SCORES_MARK, SEATS_MARK
from ..evaluator.simulating import Simulator
from ..worlds import CompiledGame, Hex, OpenSpiel, PythonGame, World, check_world
from ..worlds.adapters.pettingzoo import names
from ..worlds.adapters.pettingzoo.functions import makes_environments
from ..worlds.adapters.pettingzoo.world import EnvironmentFactory, find_factory, limit_moves
from ..worlds.games import built_in
from ..worlds.moves import limits
from ..worlds.protocol import draw_actions
from ..worlds.traits import Traits, get_traits
from . import plugins, tables
from .tables import GAME

GameFactory = Callable[[int, Any, torch.device], World]
_CHECKED_GAMES, _SAMPLED_GAMES = 8, 64


def _start_openspiel(
    game: str, max_moves: int | None, n_envs: int, size: Any, device: Any
) -> World:
    return OpenSpiel.initial(n_envs, game, device, boardsize=size, max_moves=max_moves)


def make_game_factory(name: str, game: Any) -> GameFactory:
    """Returns the factory for anything that `register_game` takes."""
    if isinstance(game, CompiledGame | PythonGame):
        return game.initial
    if makes_environments(game):
        return EnvironmentFactory(Source(game, f"The environment {name}"))
    return game


def find_library(params: Mapping[str, Any]) -> str:
    """Returns whose game the params name, unless it is a user's: eelo, OpenSpiel or PettingZoo."""
    name = str(tables.get_name(GAME, params))
    if names.is_name(name):
        return "PettingZoo"
    in_the_kit = name in built_in.GAMES and params.get("max_moves") is None
    return "eelo" if name == DEFAULT_GAME or in_the_kit else "OpenSpiel"


def is_openspiel(params: Mapping[str, Any]) -> bool:
    """Tells whether the params' game is left to OpenSpiel."""
    return not tables.find(GAME, params) and find_library(params) == "OpenSpiel"


def find_simulator(params: Mapping[str, Any]) -> Simulator | None:
    entry = tables.find(GAME, params)
    return entry.factory if entry and isinstance(entry.factory, Simulator) else None


def find_traits(params: Mapping[str, Any]) -> Traits:
    simulator = find_simulator(params)
    return simulator.traits if simulator else get_traits(make_world(params, 1, "cpu"))


def find_game_factory(params: Mapping[str, Any]) -> GameFactory:
    if simulator := find_simulator(params):
        simulator()  # which says that it has no worlds
    name, max_moves = str(tables.get_name(GAME, params)), params.get("max_moves")
    if is_openspiel(params):
        return functools.partial(_start_openspiel, name, max_moves)
    if entry := tables.find(GAME, params):
        factory = entry.factory
    elif names.is_name(name):
        factory = find_factory(name)
    else:
        factory = Hex.initial if name == DEFAULT_GAME else built_in.GAMES[name].initial
    return limit_moves(factory, name, max_moves)


@refuse_exits()
def make_world(params: Mapping[str, Any], n_envs: int, device: str | torch.device) -> World:
    return find_game_factory(params)(n_envs, params.get("boardsize"), hardware.resolve(device))


def check_game(params: Mapping[str, Any]) -> None:
    """Raises if the params' game is a user's, and breaks the contract of a world."""
    if not (entry := tables.find(GAME, params)):
        return
    if isinstance(entry.factory, EnvironmentFactory):  # whose own trial needs no copies of a game
        entry.factory.refresh()
        make_world(params, 1, "cpu")
    elif not find_simulator(params):
        try:
            check_world(lambda n: make_world(params, n, "cpu"), n_envs=_CHECKED_GAMES)
        except AssertionError as error:
            raise ArenaError(f"Cannot rate games of {params[GAME]}. {error}") from None
    plugins.send_by_value()


def check_training_game(params: Mapping[str, Any]) -> None:
    """As `check_game`, and raises if a default limit cuts off too many random games."""
    check_game(params)
    world, rng = make_world(params, _SAMPLED_GAMES, "cpu"), torch.Generator().manual_seed(0)
    if tables.find(GAME, params) and isinstance(limits.get_move_limit(world), limits.DefaultLimit):
        cut_off = 0
        while world.n_envs:
            world, transition = world.step(draw_actions(world, rng))
            cut_off += 0 if transition.truncated is None else int(transition.truncated.sum())
            world = world[~transition.terminal]
        limits.refuse_cut_offs(world, cut_off, _SAMPLED_GAMES)


def name_rules(params: Mapping[str, Any]) -> str:
    """Names a game for the ledger. A user's game never shares a name with a built-in one."""
    simulator = find_simulator(params)
    world = None if simulator else make_world(params, 1, "cpu")
    own, traits = getattr(world, "rules", ""), simulator.traits if simulator else get_traits(world)
    mark = f"{SEATS_MARK}{traits.n_seats}" * traits.has_tables
    mark += (SCORES_MARK if traits.is_zero_sum else DIFFERENCE_MARK) * traits.has_scores
    if not (entry := tables.find(GAME, params)):
        return own + mark
    if simulator:
        return f"user/{params[GAME]}/simulator-v{entry.version}{mark}"
    sized = params["boardsize"] and not str(own).startswith("kit/")  # the kit names the size itself
    size = f"-{params['boardsize']}" if sized else ""
    return f"user/{params[GAME]}{size}" + (own and f"/{own}") + mark
