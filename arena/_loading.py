"""Rebuilds a run's worlds and agents from its params and snapshots."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from tracking import runs, storage
from tracking._shared import get_user_errors, was_edited

from . import _boardlaw, _registry
from ._errors import ArenaError, describe_failure, refuse_exits
from ._params import DEFAULT_NETWORK, DEFAULT_NODES, LANGUAGE, ONNX, SB3
from ._registry import AGENT, GAME, NETWORK, Entry, make_network, make_world
from ._registry.tables import CONFIGURED
from ._weights import load_weights
from .agents import Agent, LanguageAgent, PolicyAgent, SearchAgent
from .agents.policy import is_recurrent
from .agents.searching import NetworkAgent
from .evaluator.seeding import preserve_global_state
from .networks import sb3
from .networks.models import Model, use_eval_mode
from .networks.onnx_network import OnnxNetwork
from .networks.outputs import Reading
from .networks.positions import Positions, sample_positions
from .search.settings import RUNS_OWN, Settings
from .worlds import World
from .worlds.traits import get_traits

_CPU = torch.device("cpu")
_positions: dict[Any, Positions] = {}  # by game
_policies: dict[Any, bool] = {}  # by game and network: whether it plays as a policy unasked


def read_params(run: str | int) -> dict[str, Any]:
    """Returns a run's params, which always have the key `boardsize`, though it may be None."""
    return extract_params(run, runs.info(run))


def extract_params(run: str | int, about: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what `read_params` would for a run that had this info."""
    params = {"boardsize": about.get("boardsize"), **about["params"]}
    if params["boardsize"] is None and "game" not in params:
        raise ArenaError(
            f"Run {runs.resolve(run)} has no boardsize param, so its game is unknown; "
            "add the param game or boardsize with runs.update, or with -p when you import it."
        )
    if not isinstance(network := params.get("network", DEFAULT_NETWORK), str):
        raise ArenaError(
            f"The network param of {runs.resolve(run)} must be a network's name, not "
            f"{network!r:.60}; change it with runs.update."
        )
    # A stored run may hold a config's own greedy or epsilon, which mean something else.
    if isinstance(origin := about.get("_imported"), dict) and "configured" in origin:
        unasked = params.keys() & {"greedy", "epsilon"} - origin.get("given", {}).keys()
        if configured := [name for name in unasked if not was_edited(run, "params", name)]:
            params[CONFIGURED] = configured
    return _registry.add_providers(params, about)


def load_state(run: str, idx: int | None) -> Any:
    """Returns the checkpoint in snapshot `idx`, or for None the run's latest state."""
    state = storage.load_latest(run) if idx is None else storage.load_snapshot(run, idx)
    about = runs.info(run)
    built_in = about["params"].get("network", DEFAULT_NETWORK) == DEFAULT_NETWORK
    return _boardlaw.translate_checkpoint(state, about["_created"]) if built_in else state


def find_users_agent(params: Mapping[str, Any]) -> Entry | None:
    """Returns the registered agent that plays a run's snapshots, or None if eelo's search does."""
    if entry := _registry.find(AGENT, params):
        return entry
    if not isinstance(params.get(AGENT), str):
        if simulator := _registry.find_simulator(params):
            raise ArenaError(
                f"The simulator {simulator.name} needs a player made from each snapshot; call "
                "arena.common.register_agent(NAME, factory), and give the run the param agent=NAME."
            )
        return None
    raise ArenaError(
        f"{_registry.make_missing_error(AGENT, params)} If the param means something else, as in "
        "an imported config, remove it with runs.update, or import again with -p agent=null."
    )


def call_agent_factory(
    entry: Entry, state: Any, params: Mapping[str, Any], device: torch.device
) -> Agent:
    try:
        made = entry.factory(state, _registry.drop_providers(params), device)
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except get_user_errors() as error:
        message = f"The agent's factory failed{describe_failure(error)}."
        if state is None:
            message += " An extra player has no state or run; for a snapshot, give RUN:3."
        raise ArenaError(message) from error
    _registry.plugins.send_by_value()
    return made


def _advise_on_game(params: Mapping[str, Any]) -> str:
    """Returns advice for weights that do not fit, if they may be for a user's game of that name."""
    if GAME not in params or _registry.get_provider(GAME, params) or _registry.find(GAME, params):
        return ""
    whose = f"{_registry.find_library(params)}'s"
    return f" The game was taken to be {whose} {params[GAME]}; for your own, pass --plugin FILE."


def identify_game(params: Mapping[str, Any]) -> tuple[Any, ...]:
    """Returns a key that is equal, within this process, for params that make the same worlds."""
    named = repr([params.get(key) for key in (GAME, "boardsize", "max_moves")])
    return named, _registry.find(GAME, params)


def has_foreign_network(params: Mapping[str, Any]) -> bool:
    """Tells whether eelo plays a run with a user's network or an ONNX model."""
    if find_users_agent(params):
        return False
    return bool(_registry.find(NETWORK, params) or params.get(NETWORK) == ONNX)


@preserve_global_state()
def _returns_only_a_policy(params: Mapping[str, Any], world: World) -> bool:
    """Tries a user's network untrained. Whatever is wrong with it is told when it is loaded."""
    try:
        model = Model(network := make_network(params, world), None)
        if is_recurrent(network):
            return True
        with use_eval_mode([model]):
            result = network(model.convert_inputs(world.obs[[0, 0]]))
    except get_user_errors():
        return False
    return getattr(result, "shape", None) == (2, world.n_actions)


def choose_policy(params: Mapping[str, Any], greedy: bool = False) -> Settings | None:
    """Returns how a run's network plays as a policy, or None if it does not.

    With `greedy`, it plays its best move whatever the run's params say.
    """
    if find_users_agent(params) or params.get(NETWORK) == LANGUAGE:
        return None
    if not (entry := _registry.get_network(params)).outputs:
        key = identify_game(params), entry, repr(_registry.get_network_arguments(params))
        if key not in _policies:
            world = make_world(params, 1, "cpu")
            _policies[key] = not get_traits(world).is_searchable or bool(
                _registry.find(NETWORK, params) and _returns_only_a_policy(params, world)
            )
        if not _policies[key]:
            return None
    asked = {key: value for key, value in params.items() if key not in params.get(CONFIGURED, ())}
    own, epsilon = asked.get("greedy"), asked.get("epsilon")
    if own not in (None, True, False):
        raise ArenaError(f"The param greedy must be true or false, not {own!r:.60}.")
    epsilon = 0.0 if greedy or epsilon is None else epsilon
    greedy = greedy or bool(own) or entry.outputs == "q"
    return Settings(1, greedy=greedy, searches=False, epsilon=epsilon)


def _examine(
    agent: NetworkAgent, params: Mapping[str, Any], where: str, device: torch.device
) -> None:
    """Has an agent find how to read its network now, so that a refusal names the snapshot."""
    if (game := identify_game(params)) not in _positions:
        _positions[game] = sample_positions(make_world(params, 1, "cpu"))
    positions = _positions[game]
    try:
        agent._examine(Positions(positions.obs.to(device), positions.valid))
    except (torch.OutOfMemoryError, MemoryError):
        raise
    except ArenaError as error:
        raise ArenaError(f"{where} cannot play. {error}") from None
    except Exception as error:
        failure = describe_failure(error)
        raise ArenaError(f"{where} cannot play. Its network failed{failure}") from error


def was_misread(agent: Any) -> bool:
    """Tells whether games of a loaded snapshot that have no record of its behaviour are void.

    In the games of a ledger of format 1, a module's policy was taken for logits, and an ONNX
    model's for probabilities only if it added up to 1 on three arrays of random bits.
    """
    if not isinstance(agent, SearchAgent) or not agent._examined:
        return False
    network, (obs_shape, _), reading = agent._examined
    guess = False
    if isinstance(network, OnnxNetwork):
        bits = np.random.default_rng(0).integers(0, 2, (3, *obs_shape))
        policy = network(torch.from_numpy(bits))[0].numpy()
        guess = bool(policy.min() >= 0 and np.allclose(policy.sum(1), 1, atol=0.01))
    return reading != Reading(policy_probabilities=guess)


def _build_network(params: Mapping[str, Any], state: Any, where: str) -> Any:
    world = make_world(params, 1, "cpu")
    if _registry.get_network(params).factory is OnnxNetwork:
        if not isinstance(state, Mapping) or ONNX not in state:
            raise ArenaError(f"{where} holds no ONNX model; `tracking migrate folders` adds those.")
        try:
            model = torch.as_tensor(state[ONNX]).numpy().tobytes()
            return OnnxNetwork(model, world.obs_shape, world.n_actions)
        except ArenaError as error:
            advice = _advise_on_game(params)
            raise ArenaError(f"{where} cannot play, since {error}{advice}") from None
    if _registry.get_network(params).factory is sb3.rebuild_policy:
        try:
            return sb3.rebuild_policy(state, world.obs_shape, world.n_actions)
        except ArenaError as error:
            raise ArenaError(f"{where} cannot play, since {error}") from None
    network = make_network(params, world, state)
    load_weights(network, state, where, _advise_on_game(params))
    return network


def load_network(run: str, idx: int | None, device: torch.device) -> Any:
    """Returns the network in one of a run's snapshots, without trying it as `agent` does."""
    network = _build_network(read_params(run), load_state(run, idx), name_checkpoint(run, idx))
    return network.to(device) if isinstance(network, torch.nn.Module) else network


def load_agent(
    run: str,
    idx: int | None,
    device: torch.device,
    settings: Settings = RUNS_OWN,
    where: str = "The snapshot",
) -> Any:
    """Returns the agent in one of a run's snapshots. `where` names that in errors."""
    state = load_state(run, idx)
    return build_agent(read_params(run), state, where, device, settings)


def name_checkpoint(run: str, idx: int | None) -> str:
    return f"{'The latest state' if idx is None else f'Snapshot {idx}'} of {run}"


@refuse_exits()
@preserve_global_state()
def build_agent(
    params: Mapping[str, Any],
    state: Any,
    where: str,
    device: torch.device = _CPU,
    settings: Settings = RUNS_OWN,
) -> Any:
    """Builds the agent of a checkpoint under these params. `where` names it in errors."""
    if entry := find_users_agent(params):
        nodes = params.get("nodes", DEFAULT_NODES) if settings.own_nodes else settings.nodes
        return call_agent_factory(entry, state, {**params, "nodes": nodes}, device)
    if params.get("network") == LANGUAGE:
        if not isinstance(state, Mapping) or LANGUAGE not in state:
            raise ArenaError(f"{where} holds no language model; `arena ppo --model` makes those.")
        language = LanguageAgent._rebuild(state[LANGUAGE])
        load_weights(language.network, state, where)
        return language.to(device)
    network = _build_network(params, state, where)
    agent: NetworkAgent
    if policy := choose_policy(params, settings.greedy):
        gives_q = params.get(NETWORK) == SB3 and getattr(network, "outputs", None) == "q"
        agent = PolicyAgent(network, policy.greedy or gives_q, policy.epsilon)
    else:
        agent = SearchAgent._from_settings(network, settings.for_run(params))
    if isinstance(network, torch.nn.Module):
        network.to(device).eval()
    if has_foreign_network(params):
        _examine(agent, params, where, device)
    return agent
