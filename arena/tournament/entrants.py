"""Who plays in a tournament, and the identity that each has in the ledger."""

from __future__ import annotations

import functools
import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from tracking import runs, storage

from .. import common
from .._errors import ArenaError
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES
from ..agents import Agent, ReferenceAgent, baselines
from ..search import settings


@dataclass(frozen=True)
class Entrant:
    name: str
    spec: str
    """All that decides how it plays, as canonical JSON."""
    load: Callable[[torch.device], Agent]
    run: str = ""
    idx: int | None = None
    nodes: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    published: bool = False
    """Whether its rating is the one that goes to its run's channel."""

    @functools.cached_property
    def id(self) -> str:
        return hashlib.sha256(self.spec.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Field:
    """The snapshots that play one game on one size of board."""

    rules: str
    params: dict[str, Any]  # enough to make its worlds
    entrants: list[Entrant]


def _spec(**fields: Any) -> str:
    return json.dumps(fields, sort_keys=True)


def _rung(playouts: int, _: torch.device) -> Agent:
    return ReferenceAgent(playouts)


def ladder() -> list[Entrant]:
    return [
        Entrant(
            name,
            _spec(kind="reference", version=baselines.VERSION, playouts=rung.playouts),
            functools.partial(_rung, rung.playouts),
        )
        for name, rung in ReferenceAgent.ladder().items()
    ]


def snapshots(run: str, params: dict[str, Any], nodes: Sequence[int]) -> list[Entrant]:
    """Returns each of a run's snapshots at each count of nodes, or at the run's own."""
    counts = list(dict.fromkeys(nodes)) or [params.get("nodes", DEFAULT_NODES)]
    searches = [settings.Settings(count) for count in counts]
    return [
        Entrant(
            f"{run}:{idx}@{search.nodes}",
            _spec(
                kind="snapshot",
                sha256=metadata["_sha256"],
                network=params.get("network", DEFAULT_NETWORK),
                search=settings.VERSION,
                nodes=search.nodes,
                c=search.c,
            ),
            functools.partial(common.agent, run, idx, nodes=search.nodes, c=search.c),
            run,
            idx,
            search.nodes,
            metadata,
            published=search is searches[0],
        )
        for idx, metadata in storage.snapshots(run).items()
        for search in searches
    ]


def rules_of(params: dict[str, Any]) -> str:
    plain = f"{params.get('game', DEFAULT_GAME)}-{params['boardsize'] or ''}".removesuffix("-")
    return getattr(common._world(params, 1, "cpu"), "rules", plain)


def fields(selection: Sequence[str], nodes: Sequence[int]) -> list[Field]:
    """Sorts the selected runs' snapshots into one field for each game and board size."""
    if not selection:
        raise ArenaError("The selection is empty; give a run or a description, such as 'main/*'.")
    found: dict[str, Field] = {}
    chosen, bare = runs.select(*selection), []
    for run in chosen:
        if not storage.snapshots(run):
            bare.append(run)
            continue
        params = common._params(run)
        rules = rules_of(params)
        found.setdefault(rules, Field(rules, params, [])).entrants.extend(
            snapshots(run, params, nodes)
        )
    if not found:
        raise ArenaError(
            f"{' '.join(selection)} selects {len(chosen)} runs, but none has a snapshot; "
            "`arena train` makes some."
        )
    if bare:
        warnings.warn(
            f"Left out {len(bare)} runs with no snapshots, such as {bare[0]}.", stacklevel=3
        )
    return sorted(found.values(), key=lambda field: (len(field.rules), field.rules))
