"""Plays groups of fixtures, loading and dropping agents as it goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import AgentError
from ..agents import Agent
from .fixtures import Fixtures
from .lineup import blaming
from .pool import Pool, WorldFunc
from .results import Counts, Result

AgentFunc = Callable[[Any], Agent]


@dataclass(frozen=True)
class Event:
    """What all the runners of one evaluation share."""

    worldfunc: WorldFunc
    agentfunc: AgentFunc
    names: Sequence[Hashable]
    slots: int | None
    play_on: bool
    """Whether the others go on when an agent fails."""
    failed: set[int] = field(default_factory=set)


Step = list[Result] | AgentError


class Runner:
    """Holds only the agents that its current fixtures need."""

    def __init__(self, event: Event, counts: Counts) -> None:
        self._event, self._counts = event, counts
        self._loaded: dict[int, Agent] = {}
        self._pool: Pool | None = None

    def _fail(self, error: AgentError) -> Iterator[Step]:
        if not self._event.play_on:
            raise error
        self._event.failed.add(self._event.names.index(error.name))
        yield error

    def _playable(self, task: Fixtures) -> Fixtures:
        lost = np.isin(task.players, list(self._event.failed)).any(1)
        self._counts.total_games -= int(task.wanted[lost].sum())
        self._counts.total_matches -= int(lost.sum())
        return task.take(~lost)

    def _load(self, task: Fixtures) -> Pool:
        event, names = self._event, self._event.names
        needed, players = np.unique(task.players, return_inverse=True)
        indices = needed.tolist()
        self._loaded = {i: self._loaded[i] for i in indices if i in self._loaded}
        for i in indices:
            if i not in self._loaded:
                with blaming(lambda _, i=i: names[i]):  # type: ignore[misc]
                    self._loaded[i] = event.agentfunc(names[i])
        agents = {names[i]: self._loaded[i] for i in indices}
        local = dataclasses.replace(task, players=players.reshape(-1, 2))
        return Pool(event.worldfunc, agents, local, self._counts, event.slots)

    def _play(self, task: Fixtures) -> Iterator[Step]:
        while self._pool is None and len(task := self._playable(task)):
            try:
                self._pool = self._load(task)
            except AgentError as error:
                yield from self._fail(error)
        while self._pool and not self._pool.finished():
            try:
                results = self._pool.step()
            except AgentError as error:
                yield self._pool.abandon(error.name)
                yield from self._fail(error)
            else:
                yield results
        self._pool = None

    def play(self, tasks: Iterable[Fixtures]) -> Iterator[Step]:
        """Yields each step's results, and the errors of agents that the rest play on without."""
        try:
            for task in tasks:
                yield from self._play(task)
        except (Exception, KeyboardInterrupt):
            yield self.stop()
            raise

    def stop(self) -> list[Result]:
        """Returns the finished games of the pairs that are under way."""
        return self._pool.abandon(everyone=True) if self._pool else []
