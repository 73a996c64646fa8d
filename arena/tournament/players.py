"""A tournament's players: each is an agent, with a name and an identity in the ledger."""

from __future__ import annotations

import functools
import hashlib
import pprint
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _loading, _registry
from .._ledger import Identity
from .._ledger.names import snapshot_name
from .._ledger.tables import spec_of
from .._params import DEFAULT_NETWORK, DEFAULT_NODES, LANGUAGE
from ..agents import Agent
from ..search import settings

# A rung whose `cost` is at most this moves about as quickly as a small network does.
CHEAP = 64


@dataclass(frozen=True)
class Player(Identity):
    """A player in a tournament. `load` makes its agent, and only a snapshot has a `run`."""

    load: Callable[[torch.device], Agent]
    cost: float
    """Roughly what a move takes, in the reference player's playouts. It is not a measurement."""
    family: str
    """Players that share this take times in proportion to their costs."""
    run: str = ""
    idx: int | None = None
    nodes: int | None = None
    published: bool = True
    """Whether a selected snapshot's rating is stored with its run."""
    zero: str = ""
    """What the channel is named after when it is the anchor, if not its name."""


@dataclass(frozen=True)
class SearchOptions:
    """How a tournament's snapshots search. With no `nodes`, each has its run's own count."""

    nodes: Sequence[int] = ()
    precision: str = settings.FULL_PRECISION
    greedy: bool = False

    def __post_init__(self) -> None:
        settings.checked_precision(self.precision)
        for count in self.nodes:
            settings.Settings(count)


USUAL_SEARCH = SearchOptions()


def _digest(params: Mapping[str, Any]) -> str:
    """Returns a short checksum of params, which is the same in every process."""
    text = pprint.pformat(dict(params), width=2**30)  # which sorts dicts' keys and sets
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _makeup(params: dict[str, Any], search: SearchOptions) -> tuple[dict[str, Any], bool]:
    """Returns what decides a run's play, but for weights and nodes, and whether it searches."""
    if agent := _loading.users_agent(params):
        # Its factory may read any of the params.
        others = {k: v for k, v in _registry.without_providers(params).items() if k != "nodes"}
        return {"agent": f"{params['agent']}/v{agent.version}", "params": _digest(others)}, True
    name, network = params.get("network", DEFAULT_NETWORK), _registry.network_of(params)
    makeup = {"network": f"{name}/v{network.version}", "search": settings.VERSION}
    makeup["c"] = settings.DEFAULT_C
    # These are named only where they apply, so that players keep the ids that ledgers have.
    if network.params is not None:
        makeup["params"] = _digest(_registry.network_arguments(params))
    if search.precision != settings.FULL_PRECISION and not _registry.is_stored(network):
        makeup["precision"] = search.precision
    if search.greedy and name != LANGUAGE:
        makeup["greedy"] = True
    return makeup, name != LANGUAGE


def of_snapshots(
    run: str,
    params: dict[str, Any],
    snapshots: Mapping[Any, Any],
    search: SearchOptions = USUAL_SEARCH,
) -> list[Player]:
    """Returns each of a run's snapshots at each count of nodes, with the run's own first."""
    own, (makeup, searches) = params.get("nodes", DEFAULT_NODES), _makeup(params, search)
    asked = sorted(dict.fromkeys(search.nodes if searches else ()), key=lambda count: count != own)
    counts = [settings.Settings(count).nodes for count in asked or [own]]
    options = {key: makeup[key] for key in ("c", "precision", "greedy") if key in makeup}
    return [
        Player(
            snapshot_name(run, idx, count),
            spec_of(kind="snapshot", sha256=metadata["_sha256"], nodes=count, **makeup),
            functools.partial(_loading.agent, run, idx, nodes=count, **options),
            cost=count / 2,
            family=run,
            run=run,
            idx=idx,
            nodes=count,
        )
        for idx, metadata in snapshots.items()
        for count in counts
    ]
