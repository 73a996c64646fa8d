"""A tournament's players: each is an agent, with a name and an identity in the ledger."""

from __future__ import annotations

import functools
import hashlib
import itertools
import pickle
import pprint
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from ... import _loading, _registry
from ..._ledger import Identity
from ..._ledger.names import snapshot_name
from ..._ledger.tables import spec_of
from ..._params import DEFAULT_NETWORK, DEFAULT_NODES, FULL_PRECISION, LANGUAGE
from ...agents import Agent
from ...evaluator.simulating import pickle_code
from ...search.settings import RUNS_OWN, VERSION, Settings

# A rung whose `cost` is at most this moves about as quickly as a small network does.
CHEAP = 64


@dataclass(frozen=True)
class Player(Identity):
    """A player in a tournament. `load` makes its agent, and only a snapshot has a `run`."""

    load: Callable[[torch.device], Agent]
    cost: float  # roughly what a move takes, in the reference player's playouts; not a measurement
    family: str  # players that share this take times in proportion to their costs
    run: str = ""
    idx: int | None = None
    nodes: int | None = None  # 0 for a policy
    published: bool = True  # whether a selected snapshot's rating is stored with its run
    channel_name: str = ""  # what the channel is named after when it is the anchor, if not its name
    step: int | None = None  # of a snapshot that has one

    @property
    def anchor_name(self) -> str:
        return self.channel_name or self.name

    @property
    def loader(self) -> Callable[[], Any]:
        """What makes it for a simulator. Once pickled it needs no store, and no registry."""
        return _Loader(self.load)


def _call_with_copies(function: Callable[..., Any], arguments: bytes) -> Any:
    return function(*pickle.loads(arguments))


@dataclass(frozen=True)
class _Loader:
    """Makes a player from new copies of its state, so that no seat or game can affect another."""

    load: Any

    def __call__(self) -> Any:
        return pickle.loads(pickle_code(self))()

    def __reduce__(self) -> tuple[Any, ...]:
        function, arguments = self.load.func, self.load.args
        if function is _loading.load_agent:
            params = _loading.read_params(arguments[0])
            params["nodes"] = self.load.keywords["settings"].for_run(params).nodes
            function = _loading.call_agent_factory
            arguments = _loading.find_users_agent(params), _loading.load_state(*arguments), params
        if function is _loading.call_agent_factory:  # whose globals last, and may hold a cache
            function, arguments = functools.partial(function, arguments[0]), arguments[1:]
        copied = pickle_code((*arguments, torch.device("cpu")))
        return functools.partial, (_call_with_copies, function, copied)


def _digest_params(params: Mapping[str, Any]) -> str:
    """Returns a short checksum of params, which is the same in every process."""
    text = pprint.pformat(dict(params), width=2**30)  # which sorts dicts' keys and sets
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _list_identity_fields(params: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Returns what decides a run's play, but for its weights and nodes."""
    if agent := _loading.find_users_agent(params):
        # Its factory may read any of the params.
        others = {k: v for k, v in _registry.drop_providers(params).items() if k != "nodes"}
        return {"agent": f"{params['agent']}/v{agent.version}", "params": _digest_params(others)}
    name, network = params.get("network", DEFAULT_NETWORK), _registry.get_network(params)
    fields: dict[str, Any] = {"network": f"{name}/v{network.version}"}
    if policy := _loading.choose_policy(params):
        fields |= {
            "policy": "greedy" if policy.greedy else "drawn",
            "epsilon": float(policy.epsilon),
        }
    else:
        fields |= {"search": VERSION, "c": settings.c}
    # These are named only where they apply, so that players keep the ids that ledgers have.
    if network.params is not None:
        fields["params"] = _digest_params(_registry.get_network_arguments(params))
    if settings.precision != FULL_PRECISION and not (policy or _registry.is_stored(network)):
        fields["precision"] = settings.precision
    if settings.greedy and name != LANGUAGE:
        fields["greedy"] = True
    return fields


def choose_searches(run: str, usual: Sequence[Settings], nodes: int | None) -> Sequence[Settings]:
    """Returns the searches of a snapshot whose name may end in `@nodes`, or for a policy `@0`."""
    if nodes is None or (nodes == 0 and _loading.choose_policy(_loading.read_params(run))):
        return usual
    return [usual[0].with_nodes(nodes)]


def make_snapshot_players(
    run: str,
    params: dict[str, Any],
    snapshots: Mapping[Any, Any],
    searches: Sequence[Settings] = (RUNS_OWN,),
) -> list[Player]:
    """Returns each of a run's snapshots with each search, and that of the run's own nodes first."""
    if params.get("network") == LANGUAGE and not _loading.find_users_agent(params):
        searches = [RUNS_OWN]  # it does not search
    if is_policy := bool(_loading.choose_policy(params)):
        searches = [searches[0].with_nodes(1)]
    own, players = params.get("nodes", DEFAULT_NODES), []
    distinct = dict.fromkeys(settings.for_run(params) for settings in searches)
    ordered = sorted(distinct, key=lambda settings: settings.nodes != own)
    fields = _list_identity_fields(params, ordered[0])
    if "precision" not in fields:
        ordered = [replace(settings, precision=FULL_PRECISION) for settings in ordered]
    for (idx, metadata), settings in itertools.product(snapshots.items(), ordered):
        nodes = 0 if is_policy else settings.nodes
        spec = spec_of(kind="snapshot", sha256=metadata["_sha256"], nodes=nodes, **fields)
        load = functools.partial(_loading.load_agent, run, idx, settings=settings)
        name = snapshot_name(run, idx, nodes)
        step = metadata["step"] if type(metadata.get("step")) is int else None
        players.append(Player(name, spec, load, max(nodes, 1) / 2, run, run, idx, nodes, step=step))
    return players
