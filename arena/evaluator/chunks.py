"""A round robin among more agents than fit in memory, two chunks at a time."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import AgentError, ArenaError, whole
from ..agents import Agent
from .fixtures import Fixtures, round_robin
from .lineup import blaming
from .pool import Pool, WorldFunc
from .results import Counts, Progress, Result

if TYPE_CHECKING:
    import pandas as pd

AgentFunc = Callable[[Any], Agent]
OnError = Callable[[AgentError], object] | None

_QUIET_SECONDS = 0.5


def split(fixtures: Fixtures, chunksize: int, n_players: int) -> list[Fixtures]:
    """Groups fixtures by their two chunks, in an order where each group shares one with the last."""
    n_chunks = -(-n_players // chunksize)
    low, high = np.sort(fixtures.players // chunksize, axis=1).T
    # A chunk's games within itself go with its games against a neighbour, which fills more slots.
    within = low == high
    low = np.where(within, np.minimum(low, max(n_chunks - 2, 0)), low)
    high = np.where(within, low + 1, high)
    task = low * (n_chunks + 1) + np.where(low % 2, n_chunks - high, high)
    order = np.argsort(task, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(task[order])) + 1)
    return [fixtures.take(group) for group in groups if len(group)]


class Runner:
    """Plays groups of fixtures one after another, holding only the agents that each needs."""

    def __init__(
        self,
        worldfunc: WorldFunc,
        agentfunc: AgentFunc,
        names: Sequence[Hashable],
        counts: Counts,
        slots: int | None,
        on_error: OnError,
    ) -> None:
        self._worldfunc, self._agentfunc, self._names = worldfunc, agentfunc, names
        self._counts, self._slots, self._on_error = counts, slots, on_error
        self._loaded: dict[int, Agent] = {}
        self._failed: set[int] = set()

    def _fail(self, error: AgentError) -> None:
        if self._on_error is None:
            raise error
        self._failed.add(self._names.index(error.name))
        self._on_error(error)

    def _pool(self, task: Fixtures) -> Pool | None:
        while True:
            playable = ~np.isin(task.players, list(self._failed)).any(1)
            self._counts.total_games -= int(task.wanted[~playable].sum())
            self._counts.total_matches -= int((~playable).sum())
            task = task.take(playable)
            if not len(task):
                return None
            needed, players = np.unique(task.players, return_inverse=True)
            indices = needed.tolist()
            self._loaded = {i: self._loaded[i] for i in indices if i in self._loaded}
            try:
                for i in indices:
                    if i not in self._loaded:
                        with blaming(lambda _, i=i: self._names[i]):  # type: ignore[misc]
                            self._loaded[i] = self._agentfunc(self._names[i])
                agents = {self._names[i]: self._loaded[i] for i in indices}
                local = dataclasses.replace(task, players=players.reshape(-1, 2))
                return Pool(self._worldfunc, agents, local, self._counts, self._slots)
            except AgentError as error:
                self._fail(error)

    def _play(self, task: Fixtures) -> Iterator[list[Result]]:
        pool = self._pool(task)
        while pool and not pool.finished():
            try:
                results = pool.step()
            except BaseException as error:
                if not (isinstance(error, AgentError) and self._on_error):
                    yield pool.abandon(everyone=True)
                    raise
                yield pool.abandon(error.name)
                self._fail(error)
            else:
                yield results

    def play(self, tasks: Iterable[Fixtures]) -> Iterator[list[Result]]:
        """Yields each step's results. Before an error, it yields the games that had finished."""
        for task in tasks:
            yield from self._play(task)


def _with_progress(
    steps: Iterator[list[Result]], progress: Callable[[], Progress]
) -> Iterator[tuple[list[Result], Progress]]:
    spoke, last = time.monotonic(), None
    for results in steps:
        if results or time.monotonic() - spoke > _QUIET_SECONDS:
            spoke, last = time.monotonic(), progress()
            yield results, last
    if last is not None and last.fraction < 1:  # the last games were a failed agent's
        yield [], progress()


def evaluate(
    worldfunc: WorldFunc,
    agentfunc: AgentFunc,
    games: pd.DataFrame,
    chunksize: int = 64,
    n_envs_per: int = 512,
    seed: int = 0,
    *,
    slots: int | None = None,
    on_error: OnError = None,
) -> Iterator[tuple[list[Result], Progress]]:
    """Brings every ordered pair up to `n_envs_per` games, and yields results as pairs complete.

    `games` is a square table of the games already played, with the first mover in the index.
    `agentfunc(name)` loads an agent; at most two chunks of `chunksize` are held at once. The list
    of results is empty when there is only progress to tell.

    If an agent fails, the games that had finished are yielded and an AgentError is raised. With
    `on_error`, that is called with the error instead, and the other agents play on.
    """
    if not hasattr(games, "columns"):
        raise ArenaError(
            "games must be a square DataFrame: pd.DataFrame(0, names, names) to start."
        )
    names = list(games.index)
    fixtures = round_robin(names, games, n_envs_per, seed)
    tasks = split(fixtures, whole("chunksize", chunksize, 1), len(names))
    counts = Counts(int(fixtures.wanted.sum()), len(fixtures))
    runner = Runner(worldfunc, agentfunc, names, counts, slots, on_error)
    return _with_progress(runner.play(tasks), counts.progress)
