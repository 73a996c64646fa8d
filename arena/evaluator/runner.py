"""Plays groups of matches, loading and dropping agents as it goes."""

from __future__ import annotations

import dataclasses
import queue
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .._errors import AgentError, refuse_exits
from .._kernels.gpu_guard import generators_lock
from ..agents import Agent
from . import forking
from .matches import Matches
from .pool import PlayOptions, Pool, WorldFunc
from .results import Counts, Result
from .roster import LoadedAgents
from .seeding import seed_generators

AgentFunc = Callable[[Any], Agent]


@dataclass(frozen=True)
class Evaluation:
    """What all the runners of one evaluation share."""

    worldfunc: WorldFunc
    agentfunc: AgentFunc
    names: Sequence[Hashable]
    options: PlayOptions
    play_on: bool  # whether the others go on when an agent fails
    failed: set[int] = field(default_factory=set)
    # The agents that each device has loaded, by its place among the devices.
    rosters: dict[int, LoadedAgents] = field(default_factory=lambda: defaultdict(LoadedAgents))

    def load_agent(self, name: Hashable) -> Agent:
        """Calls `agentfunc`, which may draw from torch's generators, while no other thread does."""
        with generators_lock:
            return self.agentfunc(name)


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

    def _drop_failed(self, task: Matches) -> Matches:
        lost = np.isin(task.players, list(self._evaluation.failed)).sum(1) > 0
        self._counts.total_games -= int(task.wanted[lost].sum())
        self._counts.total_matches -= int(lost.sum())
        return task.take(~lost)


def _mark_among(task: Matches, agents: np.ndarray) -> np.ndarray:
    """Returns whether both players of each pair are among these agents."""
    return np.logical_and(*np.isin(task.players, agents).T)


class Runner(Driver):
    """Plays tasks in this process, each in as many passes as memory calls for.

    After the first pass, half of the loaded agents stay as *hosts*, while their opponents come and
    go. With `whole_tasks`, it loads all of a task's agents, and holds no others.
    """

    def __init__(
        self, evaluation: Evaluation, counts: Counts, place: int = 0, *, whole_tasks: bool = False
    ) -> None:
        super().__init__(evaluation, counts)
        self._roster, self._whole_tasks = evaluation.rosters[place], whole_tasks
        self._cuts: list[int] = []  # between the shares of the pool that was last loaded

    def _order_agents(self, task: Matches, hosts: np.ndarray) -> np.ndarray:
        """Returns a task's agents: the hosts, their opponents and the rest, the loaded first."""
        needed, names = np.unique(task.players), self._evaluation.names
        hosted = task.players[np.isin(task.players, hosts).any(1)]
        loaded = np.array([names[i] in self._roster for i in needed.tolist()])
        return needed[np.lexsort((~loaded, ~np.isin(needed, hosted), ~np.isin(needed, hosts)))]

    @refuse_exits()
    def _load(self, task: Matches, order: np.ndarray) -> tuple[Pool | None, np.ndarray]:
        """Loads the first agents in `order`. Returns a pool of their games, if any, and them."""
        evaluation, names = self._evaluation, self._evaluation.names
        with seed_generators(int(task.seeds[0]), torch.device("cpu")):
            sample = evaluation.worldfunc(1)
        wanted = [names[i] for i in order.tolist()]
        loaded = self._roster.load(wanted, evaluation.load_agent, sample, exactly=self._whole_tasks)
        held = order[: len(loaded)]
        if not len(task := task.take(_mark_among(task, held))):
            return None, held
        playing, players = np.unique(task.players, return_inverse=True)
        agents = {names[i]: loaded[names[i]] for i in playing.tolist()}
        local = dataclasses.replace(task, players=players.reshape(-1, 2))
        self._cuts = forking.choose_shares(sample, agents.values(), local)
        return Pool(evaluation.worldfunc, agents, local, self._counts, evaluation.options), held

    def _play(self, task: Matches) -> Iterator[Step]:
        hosts = np.empty(0, np.int64)
        while not self._fatal and len(task := self._drop_failed(task)):
            try:
                pool, held = self._load(task, self._order_agents(task, hosts))
            except AgentError as error:
                self._roster.drop(error.name)
                yield self._fail(error)
                continue
            task = task.take(~_mark_among(task, held))
            hosts = hosts[np.isin(hosts, task.players)]
            if not len(hosts):
                hosts = held[np.isin(held, task.players)][: len(held) // 2]
            elif len(hosts) >= len(held):  # they have left no room for an opponent
                hosts = hosts[: len(held) // 2]
            if pool:
                yield from self._play_pool(pool)
            del pool  # or its agents would stay while the next are loaded

    def _play_pool(self, pool: Pool) -> Iterator[Step]:
        for results in forking.play_shares(pool, self._cuts):
            self._counts.chunks += bool(results) and pool.is_finished()
            yield results
        while not pool.is_finished():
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
                self._counts.chunks += pool.is_finished()
                yield results

    def play(self, tasks: Iterable[Matches]) -> Iterator[Step]:
        """Yields each step's results, and the error of each agent that fails."""
        for task in tasks:
            yield from self._play(task)
            if self._fatal:
                raise self._fatal


def play_on_devices(
    evaluation: Evaluation,
    tasks: list[Matches],
    counts: Counts,
    devices: Sequence[torch.device],
    *,
    whole_tasks: bool,
) -> Iterator[Step]:
    """Yields what `Runner.play` does. Each device's thread takes the next task when it is free."""
    pieces = -(-len(devices) // max(len(tasks), 1))  # of each task, so that every device gets one
    cut = [task.take(np.arange(i, len(task), pieces)) for task in tasks for i in range(pieces)]
    steps: queue.SimpleQueue[Step | None] = queue.SimpleQueue()
    waiting, stopping = iter([task for task in cut if len(task)]), threading.Event()
    errors: list[BaseException] = []

    def work(device: torch.device, runner: Runner) -> None:
        try:
            with torch.cuda.device(-1 if device.index is None else device.index):
                for step in runner.play(waiting):
                    steps.put(step)
                    if stopping.is_set():
                        break
        except BaseException as error:
            errors.append(error)
            stopping.set()
        finally:
            steps.put(None)

    with ThreadPoolExecutor(running := len(devices)) as threads:
        try:
            for place, device in enumerate(devices):
                runner = Runner(evaluation, counts.add_part(), place, whole_tasks=whole_tasks)
                threads.submit(work, device, runner)
            while running:
                try:
                    step = steps.get()
                except KeyboardInterrupt as error:
                    errors.append(error)
                    stopping.set()
                    continue
                if step is None:
                    running -= 1
                else:
                    yield step
        finally:
            stopping.set()
    if errors:
        raise errors[0]
