"""Plays the games that the ledger lacks, and publishes the ratings."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from .. import _devices, common
from .._errors import AgentError, ArenaError, whole
from ..evaluator import Result, evaluate
from . import entrants, publishing
from .entrants import Entrant, Field
from .ledger import Ledger

# Results wait at most about this long for the ledger, whose every commit waits for the disk.
_COMMIT_SECONDS = 1.0


class TournamentError(ArenaError):
    """Some entrants failed. The others played on, and `table` holds their ratings."""

    def __init__(self, failures: dict[str, str], table: pd.DataFrame) -> None:
        super().__init__(failures, table)
        self.failures = failures
        self.table = table

    def __str__(self) -> str:
        name, reason = next(iter(self.failures.items()))
        others = f" So did {len(self.failures) - 1} more." if len(self.failures) > 1 else ""
        return f"{name} failed: {reason}{others} The rest were played and rated."


@dataclass(frozen=True)
class _Job:
    ledger: Ledger
    games: int
    chunksize: int
    seed: int
    devices: list[torch.device]
    progress: bool

    def _round(self, field: Field, players: dict[str, Entrant], failed: dict[str, str]) -> int:
        """Plays what is missing. Returns how many results another job had recorded first."""

        def fail(error: AgentError) -> None:
            failed[str(error.name)] = error.reason

        several = len(self.devices) > 1
        device = torch.device("cuda") if several else self.devices[0]
        steps = evaluate(
            lambda n_envs: common._world(field.params, n_envs, device),
            lambda player: players[player].load(device),
            self.ledger.games(field.rules, list(players)),
            self.chunksize,
            self.games,
            self.seed,
            on_error=fail,
            devices=self.devices if several else None,
        )
        waiting: list[Result] = []
        refused, committed = 0, time.monotonic()
        try:
            for results, progress in steps:
                waiting += results
                if waiting and time.monotonic() - committed > _COMMIT_SECONDS:
                    refused += self.ledger.record(field.rules, self.seed, waiting)
                    waiting, committed = [], time.monotonic()
                if self.progress:
                    progress.report()
        finally:
            if waiting:
                refused += self.ledger.record(field.rules, self.seed, waiting)
        return refused

    def play(self, field: Field, failures: dict[str, str]) -> pd.DataFrame:
        rungs = entrants.ladder()
        everyone = [*field.entrants, *rungs]
        players = {entrant.id: entrant for entrant in everyone}
        if self.progress:
            print(f"{field.rules}: {len(players)} players", file=sys.stderr)
        self.ledger.enter(everyone)
        failed: dict[str, str] = {}
        while self._round(field, {k: v for k, v in players.items() if k not in failed}, failed):
            continue
        failures.update({players[player].name: reason for player, reason in failed.items()})
        table = publishing.rate(self.ledger.results(field.rules), everyone, rungs[-1])
        publishing.publish(table, field.entrants, rungs[-1])
        return table.assign(rules=field.rules)


def _several(value: Any) -> list[Any]:
    alone = isinstance(value, str) or not isinstance(value, Iterable)
    return [] if value is None else [value] if alone else list(value)


def play(
    selection: str | int | Iterable[str | int],
    *,
    games: int = 64,
    nodes: int | Sequence[int] | None = None,
    chunksize: int = 64,
    seed: int = 0,
    device: str | torch.device = "auto",
    progress: bool = True,
) -> pd.DataFrame:
    """Rates the snapshots of the runs whose names or descriptions match `selection`.

    Each board size is its own round robin, with the reference ladder in it, of `games` games per
    ordered pair. Only games that the store's ledger lacks are played. Each snapshot enters at each
    count of `nodes` (default: its run's), and its rating at its run's count, or else at the
    first, replaces the one in its run's `elo-reference` channel. Returns every entrant's rating.
    """
    job = _Job(
        Ledger(),
        whole("games", games, 1),
        whole("chunksize", chunksize, 1),
        whole("seed", seed, 0, 2**63 - 1),
        _devices.every(device),
        progress,
    )
    failures: dict[str, str] = {}
    fields = entrants.fields(_several(selection), _several(nodes), failures)
    table = pd.concat([job.play(field, failures) for field in fields])
    table = table[["rules", *table.columns[:-1]]]
    if failures:
        raise TournamentError(failures, table)
    return table
