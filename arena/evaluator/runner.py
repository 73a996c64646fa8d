"""Plays groups of matches, loading and dropping agents as it goes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._errors import AgentError, refuse_exits
from ..agents import Agent
from .lineup import blaming
from .matches import Matches
from .pool import PlayOptions, Pool, WorldFunc
from .results import Counts, Result

AgentFunc = Callable[[Any], Agent]


@dataclass(frozen=True)
class Evaluation:
    """What all the runners of one evaluation share."""

    worldfunc: WorldFunc
    agentfunc: AgentFunc
    names: Sequence[Hashable]
    options: PlayOptions
    play_on: bool
    """Whether the others go on when an agent fails."""
    failed: set[int] = field(default_factory=set)


Step = list[Result] | AgentError


class Driver:
    """The base of playing here and playing on workers, which deals with agents that fail."""

    def __init__(self, evaluation: Evaluation, counts: Counts) -> None:
        self._evaluation, self._counts = evaluation, counts
        self._fatal: BaseException | None = None  # to be raised when the games under way have ended

    def _fail(self, error: AgentError) -> AgentError:
        """Marks an agent as failed. Unless the others are to play on, its error is raised later."""
        self._evaluation.failed.add(self._evaluation.names.index(error.name))
        self._fatal = self._fatal or (None if self._evaluation.play_on else error)
        return error

    def _playable(self, task: Matches) -> Matches:
        """Leaves out the pairs of agents that have failed."""
        lost = np.isin(task.players, list(self._evaluation.failed)).sum(1) > 0
        self._counts.total_games -= int(task.wanted[lost].sum())
        self._counts.total_matches -= int(lost.sum())
        return task.take(~lost)


class Runner(Driver):
    """Plays tasks in this process, and holds only the agents that the current one needs."""

    def __init__(self, evaluation: Evaluation, counts: Counts) -> None:
        super().__init__(evaluation, counts)
        self._loaded: dict[int, Agent] = {}

    @refuse_exits()
    def _load(self, task: Matches) -> Pool:
        """Loads a task's agents, drops all others, and returns a pool of its games."""
        evaluation, names = self._evaluation, self._evaluation.names
        needed, players = np.unique(task.players, return_inverse=True)
        indices = needed.tolist()
        self._loaded = {i: self._loaded[i] for i in indices if i in self._loaded}
        for i in indices:
            if i not in self._loaded:
                with blaming(lambda _, i=i: names[i]):  # type: ignore[misc]
                    self._loaded[i] = evaluation.agentfunc(names[i])
        agents = {names[i]: self._loaded[i] for i in indices}
        local = dataclasses.replace(task, players=players.reshape(-1, 2))
        return Pool(evaluation.worldfunc, agents, local, self._counts, evaluation.options)

    def _play(self, task: Matches) -> Iterator[Step]:
        pool = None
        while not pool and not self._fatal and len(task := self._playable(task)):
            try:
                pool = self._load(task)
            except AgentError as error:
                yield self._fail(error)
        while pool and not pool.finished():
            try:
                with refuse_exits():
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

    def play(self, tasks: Iterable[Matches]) -> Iterator[Step]:
        """Yields each step's results, and the error of each agent that fails."""
        for task in tasks:
            yield from self._play(task)
            if self._fatal:
                raise self._fatal
