"""Rebuilds a run's worlds and agents from its params and snapshots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from tracking import runs, storage

from . import _boardlaw
from ._errors import ArenaError
from ._kernels import hardware
from ._params import DEFAULT_NETWORK, DEFAULT_NODES, LANGUAGE
from ._registry import make_network, make_world
from .agents import LanguageAgent, SearchAgent
from .search.settings import DEFAULT_C
from .worlds import World


def params_of(run: str | int) -> dict[str, Any]:
    about = runs.info(run)
    params = {"boardsize": about.get("boardsize"), **about["params"]}
    if params["boardsize"] is None and "game" not in params:
        raise ArenaError(
            f"Run {runs.resolve(run)} has no boardsize param, so its game is unknown; "
            "add one with runs.update."
        )
    return params


def state_of(run: str, idx: int | None) -> Any:
    state = storage.load_latest(run) if idx is None else storage.load_snapshot(run, idx)
    about = runs.info(run)
    built_in = about["params"].get("network", DEFAULT_NETWORK) == DEFAULT_NETWORK
    return _boardlaw.translated(state, about["_created"]) if built_in else state


def load_weights(network: nn.Module, state: Any, where: str) -> None:
    if not isinstance(state, Mapping) or not isinstance(state.get("agent"), Mapping):
        raise ArenaError(f'{where} holds no agent; save {{"agent": network.state_dict()}}.')
    try:
        network.load_state_dict(state["agent"])
    except RuntimeError as error:
        cause = " ".join(str(error).split()[:40])
        raise ArenaError(
            f"{where} does not fit the network that its params give: {cause}"
        ) from None


def agent_from(
    run: str,
    idx: int | None,
    state: Any,
    device: torch.device,
    nodes: int | None = None,
    c: float = DEFAULT_C,
) -> Any:
    params = params_of(run)
    where = f"{'The latest state' if idx is None else f'Snapshot {idx}'} of {run}"
    if params.get("network") == LANGUAGE:
        if not isinstance(state, Mapping) or LANGUAGE not in state:
            raise ArenaError(f"{where} holds no language model; `arena ppo --model` makes those.")
        with torch.random.fork_rng(devices=[]):
            speaker = LanguageAgent._rebuild(state[LANGUAGE])
        load_weights(speaker.network, state, where)
        return speaker.to(device)
    with torch.random.fork_rng(devices=[]):  # the initial weights must not use the caller's draws
        network = make_network(params, make_world(params, 1, "cpu"), state)
    load_weights(network, state, where)
    nodes = params.get("nodes", DEFAULT_NODES) if nodes is None else nodes
    return SearchAgent(network.to(device).eval(), nodes, c=c)


def worlds(run: str | int, n_envs: int, device: str | torch.device = "cpu") -> World:
    """Returns `n_envs` new games of the kind that a run was trained on."""
    return make_world(params_of(run), n_envs, device)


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
    return agent_from(run, idx, state_of(run, idx), device, nodes, c)
