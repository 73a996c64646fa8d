"""Who plays in a tournament, and the identity that each has in the ledger."""

from __future__ import annotations

import functools
import hashlib
import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tracking import DamageWarning, runs, storage

from .. import common
from .._errors import ArenaError
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES, LANGUAGE
from ..agents import Agent
from ..search import settings

# A rung whose `cost` is at most this moves about as quickly as a small network does.
CHEAP = 64


@dataclass(frozen=True)
class Entrant:
    name: str
    spec: str
    """All that decides how it plays, as canonical JSON."""
    load: Callable[[torch.device], Agent]
    cost: float
    """Roughly what a move takes, in the reference player's playouts. It is not a measurement."""
    family: str
    """Players that share this take times in proportion to their costs."""
    run: str = ""
    idx: int | None = None
    nodes: int | None = None

    @functools.cached_property
    def id(self) -> str:
        return hashlib.sha256(self.spec.encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Field:
    """The snapshots that play one game on one size of board."""

    rules: str
    params: dict[str, Any]  # enough to make its worlds
    entrants: list[Entrant]


def spec_of(**fields: Any) -> str:
    return json.dumps(fields, sort_keys=True)


def snapshots(
    run: str, params: dict[str, Any], held: dict[int, Any], nodes: Sequence[int]
) -> list[Entrant]:
    """Returns each of a run's snapshots at each count of nodes, the one to publish first."""
    own, network = params.get("nodes", DEFAULT_NODES), params.get("network", DEFAULT_NETWORK)
    counts = sorted(dict.fromkeys(nodes), key=lambda count: count != own) or [own]
    counts = [own] if network == LANGUAGE else counts  # it does not search
    searches = [settings.Settings(count) for count in counts]
    return [
        Entrant(
            f"{run}:{idx}@{search.nodes}",
            spec_of(
                kind="snapshot",
                sha256=metadata["_sha256"],
                network=f"{network}/v{common._versions.get(network)}",
                search=settings.VERSION,
                nodes=search.nodes,
                c=search.c,
            ),
            functools.partial(common.agent, run, idx, nodes=search.nodes, c=search.c),
            cost=search.nodes / 2,
            family=run,
            run=run,
            idx=idx,
            nodes=search.nodes,
        )
        for idx, metadata in held.items()
        for search in searches
    ]


def rules_of(params: dict[str, Any]) -> str:
    """Names a game for the ledger. A user's game never shares a name with a built-in one."""
    game = params.get("game", DEFAULT_GAME)
    own = getattr(common._world(params, 1, "cpu"), "rules", "")
    if game == DEFAULT_GAME or game not in common._games:
        return own
    return (
        f"user/{game}"
        + (f"-{params['boardsize']}" if params["boardsize"] else "")
        + (own and f"/{own}")
    )


def bare(game: str, boardsize: int | None, max_moves: int | None) -> Field:
    """Returns a field with no snapshots in it."""
    params = {"game": game, "boardsize": boardsize, "max_moves": max_moves}
    return Field(rules_of(params), params, [])


def _held(run: str, failures: dict[str, str]) -> dict[int, Any]:
    with warnings.catch_warnings(record=True, action="always", category=DamageWarning) as caught:
        held = storage.snapshots(run)
    if caught:
        failures[run] = " ".join(str(warning.message) for warning in caught)
    return held


def fields(
    selection: Sequence[str | int], nodes: Sequence[int], failures: dict[str, str]
) -> list[Field]:
    """Sorts the selected snapshots into a field for each game and board size.

    A run that cannot take part is added to `failures`.
    """
    if not selection:
        raise ArenaError("The selection is empty; give a run or a description, such as 'main/*'.")
    for count in nodes:
        settings.Settings(count)
    found: dict[str, Field] = {}
    chosen, empty = runs.select(*selection), []
    for run in chosen:
        if not (held := _held(run, failures)):
            empty.append(run)
            continue
        try:
            params = common._params(run)
            rules, entered = rules_of(params), snapshots(run, params, held, nodes)
        except ArenaError as error:
            failures[run] = str(error)
            continue
        found.setdefault(rules, Field(rules, params, [])).entrants.extend(entered)
    if not found and failures:
        raise ArenaError("{} cannot play: {}".format(*next(iter(failures.items()))))
    if not found:
        raise ArenaError(
            f"{' '.join(map(str, selection))} selects {len(chosen)} runs, but none has a snapshot; "
            "`arena train` makes some."
        )
    if empty:
        warnings.warn(
            f"Left out {len(empty)} runs with no snapshots, such as {empty[0]}.", stacklevel=3
        )
    return sorted(found.values(), key=lambda field: (len(field.rules), field.rules))
