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
from .pool import Pool, Terms, WorldFunc
from .results import Counts, Result

AgentFunc = Callable[[Any], Agent]


@dataclass(frozen=True)
class Event:
    """What all the runners of one evaluation share."""

    worldfunc: WorldFunc
    agentfunc: AgentFunc
    names: Sequence[Hashable]
    terms: Terms
    play_on: bool
    """Whether the others go on when an agent fails."""
    failed: set[int] = field(default_factory=set)


Step = list[Result] | AgentError


def playable(task: Fixtures, event: Event, counts: Counts) -> Fixtures:
    """Leaves out the pairs of agents that have failed."""
    lost = np.isin(task.players, list(event.failed)).sum(1) > 0
    counts.total_games -= int(task.wanted[lost].sum())
    counts.total_matches -= int(lost.sum())
    return task.take(~lost)


class Runner:
    """Holds only the agents that its current fixtures need."""

    def __init__(self, event: Event, counts: Counts) -> None:
        self._event, self._counts = event, counts
        self._loaded: dict[int, Agent] = {}
        self._fatal: AgentError | None = None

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
        return Pool(event.worldfunc, agents, local, self._counts, event.terms)

    def _fail(self, error: AgentError) -> AgentError:
        self._event.failed.add(self._event.names.index(error.name))
        self._fatal = self._fatal or (None if self._event.play_on else error)
        return error

    def _play(self, task: Fixtures) -> Iterator[Step]:
        pool = None
        while (
            not pool and not self._fatal and len(task := playable(task, self._event, self._counts))
        ):
            try:
                pool = self._load(task)
            except AgentError as error:
                yield self._fail(error)
        while pool and not pool.finished():
            try:
                results = pool.step()
            except AgentError as error:
                yield pool.abandon(error.name)
                yield self._fail(error)
                if self._fatal:
                    pool.wind_down()
            except Exception:
                yield pool.abandon(everyone=True)
                raise
            else:
                self._counts.chunks += pool.finished()
                yield results

    def play(self, tasks: Iterable[Fixtures]) -> Iterator[Step]:
        """Yields each step's results, and the error of each agent that fails."""
        for task in tasks:
            yield from self._play(task)
            if self._fatal:
                raise self._fatal
