"""Plays a field's missing games into the ledger."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from .. import _devices, common
from .._errors import AgentError
from .._ledger import Ledger
from ..evaluator import Result, evaluate
from ..worlds import World, lines
from .books import Book
from .entrants import Entrant, Field

# Within a chunk, results wait about this long for the ledger, whose commits wait for the disk.
_COMMIT_SECONDS = 1.0


def _world(factory: common.GameFactory, boardsize: Any, device: Any, n_envs: int) -> World:
    return factory(n_envs, boardsize, _devices.resolve(device))


def worldfunc(field: Field, device: str | torch.device) -> lines.WorldFunc:
    """It holds the game itself, since a worker has not registered the user's."""
    return functools.partial(_world, common._game(field.params), field.params["boardsize"], device)


@dataclass(frozen=True)
class Venue:
    """Where and how games are played."""

    ledger: Ledger
    device: str | torch.device
    chunksize: int = 64
    seed: int = 0
    keep: int = 1
    executor: Any = None
    progress: bool = False

    def _record(self, field: Field, book: Book, results: list[Result]) -> None:
        kept = [sample.actions for result in results for sample in result.samples]
        moves = lines.named(worldfunc(field, "cpu"), kept)
        self.ledger.record(book.rules, self.seed, results, moves)

    def play(
        self, field: Field, book: Book, players: Mapping[str, Entrant], totals: pd.DataFrame
    ) -> dict[str, str]:
        """Plays what `totals` has and the ledger lacks. Returns why any players failed, by id."""
        failed: dict[str, str] = {}

        def fail(error: AgentError) -> None:
            failed[str(error.name)] = error.reason

        remote = self.executor is not None
        devices = [torch.device("cpu")] if remote else _devices.every(self.device)
        home = torch.device("cuda") if len(devices) > 1 else devices[0]
        steps = evaluate(
            worldfunc(field, self.device if remote else home),
            lambda player: players[player].load(home),
            self.ledger.games(book.rules, list(totals.index)),
            self.chunksize,
            totals,
            self.seed,
            on_error=fail,
            devices=devices if len(devices) > 1 else None,
            executor=self.executor,
            openings=book.actions or None,
            keep=self.keep,
        )
        waiting: list[Result] = []
        chunks, committed = 0, time.monotonic()
        try:
            for results, progress in steps:
                waiting += results
                due = progress.chunks > chunks or time.monotonic() - committed > _COMMIT_SECONDS
                if waiting and due:
                    self._record(field, book, waiting)
                    waiting, chunks, committed = [], progress.chunks, time.monotonic()
                if self.progress:
                    progress.report()
        finally:
            if waiting:
                self._record(field, book, waiting)
        return failed
