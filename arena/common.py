"""Rebuilds a run's worlds and agents from its params and snapshots.

A run names its game and its network, and those names are looked up here. So loading a run never
imports or runs anything that the program has not registered itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from tracking import runs, storage

from . import _boardlaw
from ._errors import ArenaError
from ._kernels import hardware
from ._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES, LANGUAGE
from .agents import FCModel, LanguageAgent, SearchAgent
from .agents.language import agent as language
from .agents.networks import RELU_LAST
from .search.settings import DEFAULT_C
from .worlds import Hex, OpenSpiel, World

__all__ = ["agent", "register_game", "register_network", "worlds"]

GameFactory = Callable[[int, Any, torch.device], World]
NetworkFactory = Callable[[tuple[int, ...], int, int, int], nn.Module]

_games: dict[str, GameFactory] = {DEFAULT_GAME: Hex.initial}
_networks: dict[str, NetworkFactory] = {DEFAULT_NETWORK: FCModel}
_versions = {DEFAULT_NETWORK: 1, LANGUAGE: language.VERSION}
_BUILT_IN = (*_games, *_networks)


def _register(table: dict[str, Any], name: str, factory: Any) -> None:
    if (name in _BUILT_IN and name in table) or (name == LANGUAGE and table is _networks):
        raise ArenaError(f"{name!r} is built in; register yours under another name.")
    table[name] = factory


def register_game(name: str, factory: GameFactory) -> None:
    """Lets `train`, `play` and `worlds` use a game: `factory(n_envs, boardsize, device)`."""
    _register(_games, name, factory)


def register_network(name: str, factory: NetworkFactory, *, version: int = 1) -> None:
    """Lets `train`, `play` and `agent` use `factory(obs_shape, n_actions, width, depth)`.

    Raise `version` when the same weights would play differently, so that they are played afresh.
    """
    _register(_networks, name, factory)
    _versions[name] = version


def _look_up(table: Mapping[str, Any], what: str, name: str) -> Any:
    if name not in table:
        raise ArenaError(
            f"No {what} {name!r}; use {' or '.join(table)}, "
            f"or first call arena.common.register_{what}({name!r}, ...) in Python."
        )
    return table[name]


def _openspiel(game: str, max_moves: int | None, n_envs: int, size: Any, device: Any) -> World:
    return OpenSpiel.initial(n_envs, game, device, boardsize=size, max_moves=max_moves)


def _game(params: Mapping[str, Any]) -> GameFactory:
    """A name that is not registered is taken for one of OpenSpiel's."""
    name, max_moves = str(params.get("game", DEFAULT_GAME)), params.get("max_moves")
    if name not in _games:
        return functools.partial(_openspiel, name, max_moves)
    if max_moves is not None:
        raise ArenaError(f"max_moves is for OpenSpiel's games, and not for {name}; leave it out.")
    return _games[name]


def _registered(params: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Returns what another process must `_adopt` to load a run with these params."""
    game, network = params.get("game", DEFAULT_GAME), params.get("network", DEFAULT_NETWORK)
    if network != LANGUAGE:
        _look_up(_networks, "network", network)
    wanted: list[tuple[dict[str, Any], str]] = [
        (_games, game),
        (_networks, network),
        (_versions, network),
    ]
    return tuple({name: table[name]} if name in table else {} for table, name in wanted)


def _adopt(registered: tuple[dict[str, Any], ...]) -> None:
    tables: tuple[dict[str, Any], ...] = (_games, _networks, _versions)
    for table, entries in zip(tables, registered, strict=True):
        table.update(entries)


def _world(params: Mapping[str, Any], n_envs: int, device: str | torch.device) -> World:
    return _game(params)(n_envs, params.get("boardsize"), hardware.resolve(device))


def _network(params: Mapping[str, Any], world: World, state: Any = None) -> nn.Module:
    factory = _look_up(_networks, "network", params.get("network", DEFAULT_NETWORK))
    sizes: tuple[Any, ...] = (
        tuple(world.obs_shape),
        world.n_actions,
        params.get("width"),
        params.get("depth"),
    )
    weights = state.get("agent") if isinstance(state, Mapping) else None
    if factory is FCModel and isinstance(weights, Mapping) and RELU_LAST in weights:
        return factory(*sizes, relu_first=False)
    return factory(*sizes)


def _params(run: str | int) -> dict[str, Any]:
    about = runs.info(run)
    params = {"boardsize": about.get("boardsize"), **about["params"]}
    if params["boardsize"] is None and "game" not in params:
        raise ArenaError(
            f"Run {runs.resolve(run)} has no boardsize param, so its game is unknown; "
            "add one with runs.update."
        )
    return params


def _state(run: str, idx: int | None) -> Any:
    state = storage.load_latest(run) if idx is None else storage.load_snapshot(run, idx)
    about = runs.info(run)
    built_in = about["params"].get("network", DEFAULT_NETWORK) == DEFAULT_NETWORK
    return _boardlaw.translated(state, about["_created"]) if built_in else state


def _load(network: nn.Module, state: Any, where: str) -> None:
    if not isinstance(state, Mapping) or not isinstance(state.get("agent"), Mapping):
        raise ArenaError(f'{where} holds no agent; save {{"agent": network.state_dict()}}.')
    try:
        network.load_state_dict(state["agent"])
    except RuntimeError as error:
        cause = " ".join(str(error).split()[:40])
        raise ArenaError(
            f"{where} does not fit the network that its params give: {cause}"
        ) from None


def _agent(
    run: str,
    idx: int | None,
    state: Any,
    device: torch.device,
    nodes: int | None = None,
    c: float = DEFAULT_C,
) -> Any:
    params = _params(run)
    where = f"{'The latest state' if idx is None else f'Snapshot {idx}'} of {run}"
    if params.get("network") == LANGUAGE:
        if not isinstance(state, Mapping) or LANGUAGE not in state:
            raise ArenaError(f"{where} holds no language model; `arena ppo --model` makes those.")
        with torch.random.fork_rng(devices=[]):
            speaker = LanguageAgent._rebuild(state[LANGUAGE])
        _load(speaker.network, state, where)
        return speaker.to(device)
    with torch.random.fork_rng(devices=[]):  # the initial weights must not use the caller's draws
        network = _network(params, _world(params, 1, "cpu"), state)
    _load(network, state, where)
    nodes = params.get("nodes", DEFAULT_NODES) if nodes is None else nodes
    return SearchAgent(network.to(device).eval(), nodes, c=c)


def worlds(run: str | int, n_envs: int, device: str | torch.device = "cpu") -> World:
    """Returns `n_envs` new games of the kind that a run was trained on."""
    return _world(_params(run), n_envs, device)


def agent(
    run: str | int,
    idx: int | None = -1,
    device: str | torch.device = "cpu",
    *,
    nodes: int | None = None,
    c: float = DEFAULT_C,
) -> SearchAgent | LanguageAgent:
    """Returns a snapshot's agent: -1 is the newest snapshot, and None the run's latest state.

    It searches with no noise, and with the run's own `nodes` unless told otherwise. A language
    model does not search.
    """
    run, device = runs.resolve(run), hardware.resolve(device)
    return _agent(run, idx, _state(run, idx), device, nodes, c)
