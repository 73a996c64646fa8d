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
from .search.settings import DEFAULT_C, FULL_PRECISION
from .worlds import World


def params_of(run: str | int) -> dict[str, Any]:
    """Returns a run's params, which always have the key `boardsize`, though it may be None."""
    about = runs.info(run)
    params = {"boardsize": about.get("boardsize"), **about["params"]}
    if params["boardsize"] is None and "game" not in params:
        raise ArenaError(
            f"Run {runs.resolve(run)} has no boardsize param, so its game is unknown; "
            "add one with runs.update."
        )
    if not isinstance(network := params.get("network", DEFAULT_NETWORK), str):
        raise ArenaError(
            f"The network param of {runs.resolve(run)} must be a network's name, not "
            f"{network!r:.60}; change it with runs.update."
        )
    return params


def state_of(run: str, idx: int | None) -> Any:
    """Returns the checkpoint in snapshot `idx`, or for None the run's latest state."""
    state = storage.load_latest(run) if idx is None else storage.load_snapshot(run, idx)
    about = runs.info(run)
    built_in = about["params"].get("network", DEFAULT_NETWORK) == DEFAULT_NETWORK
    return _boardlaw.translated(state, about["_created"]) if built_in else state


def load_weights(network: nn.Module, state: Any, where: str) -> None:
    """Loads a checkpoint's weights into `network`. `where` names the checkpoint in errors."""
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
    precision: str = FULL_PRECISION,
) -> Any:
    """Builds the agent of a checkpoint that is already loaded. `idx` only names it in errors."""
    params = params_of(run)
    where = f"{'The latest state' if idx is None else f'Snapshot {idx}'} of {run}"
    if params.get("network") == LANGUAGE:
        if not isinstance(state, Mapping) or LANGUAGE not in state:
            raise ArenaError(f"{where} holds no language model; `arena ppo --model` makes those.")
        with torch.random.fork_rng(devices=[]):
            language = LanguageAgent._rebuild(state[LANGUAGE])
        load_weights(language.network, state, where)
        return language.to(device)
    with torch.random.fork_rng(devices=[]):  # the initial weights must not use the caller's draws
        network = make_network(params, make_world(params, 1, "cpu"), state)
    load_weights(network, state, where)
    nodes = params.get("nodes", DEFAULT_NODES) if nodes is None else nodes
    return SearchAgent(network.to(device).eval(), nodes, c=c, precision=precision)


def worlds(run: str | int, n_envs: int, device: str | torch.device = "cpu") -> World:
    """Returns new games of the kind that a run was trained on.

    Args:
        run: A run's name, a unique part of one, or a position such as -1 for the newest.
        n_envs: The number of games.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

    Returns:
        A world of `n_envs` games, each at its start.

    Raises:
        ArenaError: If the run's params do not say which game it plays, or name an unknown game.
    """
    return make_world(params_of(run), n_envs, device)


def agent(
    run: str | int,
    idx: int | None = -1,
    device: str | torch.device = "cpu",
    *,
    nodes: int | None = None,
    c: float = DEFAULT_C,
    precision: str = FULL_PRECISION,
) -> SearchAgent | LanguageAgent:
    """Returns the agent that one of a run's snapshots holds.

    It searches with no noise. A language model does not search, and ignores the last three.

    Args:
        run: A run's name, a unique part of one, or a position such as -1 for the newest.
        idx: The snapshot's number. -1 is the newest snapshot, and None is the run's latest state,
            as `tracking.storage.save_latest` saved it.
        device: Where to put the network: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there
            is one.
        nodes: Search nodes for each move. None is the run's own count, or 64 if it has none.
        c: The search constant, as `arena.agents.SearchAgent` takes it. The default is the one
            that tournaments use, and not the one that the run trained with.
        precision: `fp32` or `bf16`, as `arena.agents.SearchAgent` takes it.

    Returns:
        A `SearchAgent`, or a `LanguageAgent` if the run trained a language model.

    Raises:
        ArenaError: If the run's game or network is not registered, or the checkpoint holds no
            weights that fit the network.

    Example:
        ```python
        import arena
        from arena import common

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        agent, world = common.agent(run, nodes=16), common.worlds(run, 1)
        print(world.move_names(agent(world).actions))
        ```
    """
    run, device = runs.resolve(run), hardware.resolve(device)
    return agent_from(run, idx, state_of(run, idx), device, nodes, c, precision)
