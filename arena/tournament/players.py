"""A tournament's players: each is an agent, with a name and an identity in the ledger."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .. import _loading, _registry
from .._ledger import Identity
from .._ledger.ratings import snapshot_name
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


def spec_of(**fields: Any) -> str:
    """Returns an `Identity.spec`: the fields as canonical JSON."""
    return json.dumps(fields, sort_keys=True)


def of_snapshots(
    run: str,
    params: dict[str, Any],
    snapshots: dict[int, Any],
    nodes: Sequence[int],
    precision: str,
) -> list[Player]:
    """Returns each of a run's snapshots at each count of nodes, the one to publish first."""
    own, network = params.get("nodes", DEFAULT_NODES), params.get("network", DEFAULT_NETWORK)
    counts = sorted(dict.fromkeys(nodes), key=lambda count: count != own) or [own]
    counts = [own] if network == LANGUAGE else counts  # a language model does not search
    searches = [settings.Settings(count) for count in counts]
    # Only a lower precision is named, so that players keep the ids that ledgers have for them.
    lowered = (
        {"precision": precision}
        if precision != settings.FULL_PRECISION and network != LANGUAGE
        else {}
    )
    return [
        Player(
            snapshot_name(run, idx, search.nodes),
            spec_of(
                kind="snapshot",
                sha256=metadata["_sha256"],
                network=f"{network}/v{_registry.network_version(network)}",
                search=settings.VERSION,
                nodes=search.nodes,
                c=search.c,
                **lowered,
            ),
            functools.partial(_loading.agent, run, idx, nodes=search.nodes, c=search.c, **lowered),
            cost=search.nodes / 2,
            family=run,
            run=run,
            idx=idx,
            nodes=search.nodes,
        )
        for idx, metadata in snapshots.items()
        for search in searches
    ]
