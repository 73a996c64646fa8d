"""Shares an evaluation among an executor's workers. Each task carries the agents that it needs."""

from __future__ import annotations

import concurrent.futures as futures
import time
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
import torch

from .._errors import AgentError, ArenaError
from . import worker
from .lineup import blame_agent
from .matches import Matches
from .results import Counts
from .roster import measure_room
from .runner import Driver, Evaluation, Step

# Long enough to hide the sending of weights, and short enough to be cheap to lose.
_TASK_SECONDS = 30.0
_TASK_BYTES = 1 << 30
_FIRST_GAMES = 2048
_POLL_SECONDS = 0.5
_PATIENCE_SECONDS = 30.0
_ATTEMPTS = 3


def _sort_in_z_order(task: Matches) -> Matches:
    """Puts the pairs in Z-order, in which any stretch of them needs few agents."""
    low, high = np.sort(task.players, 1).T
    code = sum((low >> b & 1) << 2 * b + 1 | (high >> b & 1) << 2 * b for b in range(24))
    return task.take(np.argsort(code, kind="stable"))


def measure_task_room(held: Iterable[bytes], width: int) -> int:
    """Returns how many bytes of agents a task may carry, if these are already pickled."""
    room = measure_room(torch.device("cpu"), sum(map(len, held)))
    # Two tasks wait here for each worker, and one is copied as it is pickled.
    return min(_TASK_BYTES, room // (2 * width + 2))


class Workers:
    """A `concurrent.futures` executor, or a Dask client."""

    def __init__(self, executor: Any) -> None:
        if not hasattr(executor, "submit"):
            wanted = "a concurrent.futures executor or a Dask client"
            raise ArenaError(f"executor must be {wanted}, not {executor!r}.")
        self._client = executor if hasattr(executor, "get_executor") else None
        self._executor = executor.get_executor(pure=False) if self._client else executor
        self._client = self._client or getattr(executor, "_client", None)
        self._count, self._counted, self._seen = 0, -np.inf, time.monotonic()

    def count(self) -> int:
        """Returns how many tasks can run at once. A cluster may grow and shrink."""
        if self._client is None:
            return getattr(self._executor, "_max_workers", 16)
        if (now := time.monotonic()) > self._counted + 2:
            self._count, self._counted = sum(self._client.nthreads().values()), now
            if self._count:
                self._seen = now
            elif now > self._seen + _PATIENCE_SECONDS:
                self._seen = np.inf
                warnings.warn("The cluster has no workers; waiting for one.", stacklevel=2)
        return max(self._count, 1)

    def submit(self, function: Any, *args: Any) -> futures.Future[Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # weights have to travel
            return self._executor.submit(function, *args)


class Coordinator(Driver):
    """Sends tasks to the workers, sized by their measured speed, and gathers the replies."""

    def __init__(
        self, evaluation: Evaluation, tasks: list[Matches], counts: Counts, executor: Any
    ) -> None:
        super().__init__(evaluation, counts)
        self._workers = Workers(executor)
        self._waiting = deque((_sort_in_z_order(task), 0) for task in tasks)
        self._unsent = sum(int(task.wanted.sum()) for task in tasks)
        self._pending: dict[futures.Future[bytes], tuple[Matches, int]] = {}
        self._packed: dict[int, bytes] = {}
        self._games = _FIRST_GAMES

    def _cut_task(self, width: int) -> tuple[Matches, int]:
        """Cuts off whole pairs for one task, and returns it with the times that it has failed.

        Tasks shrink towards the end, so that all `width` workers finish together.
        """
        task, failures = self._waiting.popleft()
        needed = np.unique(task.players).tolist()
        self._packed = {i: self._packed[i] for i in needed if i in self._packed}
        games = min(self._games, max(self._unsent / (2 * width), self._games / 16))
        size = int(np.searchsorted(task.wanted.cumsum(), games)) + 1
        if size < len(task):
            self._waiting.appendleft((task.take(slice(size, None)), failures))
        task = task.take(slice(size))
        self._unsent -= int(task.wanted.sum())
        return task, failures

    def _send(self, task: Matches, failures: int, width: int) -> Iterator[Step]:
        """Loads and pickles a task's agents, and submits it. Yields the errors of any that fail.

        If they weigh too much to send at once, its later pairs go back in the queue.
        """
        evaluation, size = self._evaluation, 0
        most = measure_task_room(self._packed.values(), width)
        needed, firsts = np.unique(task.players, return_index=True)
        for place, i in sorted(zip(firsts.tolist(), needed.tolist(), strict=True)):
            if size > most and (pair := place // 2):
                self._waiting.appendleft((rest := task.take(slice(pair, None)), failures))
                self._unsent += int(rest.wanted.sum())
                task = task.take(slice(pair))
                break
            if i not in self._packed and i not in evaluation.failed:
                try:
                    with blame_agent(lambda _, i=i: evaluation.names[i]):  # type: ignore[misc]
                        agent = evaluation.load_agent(evaluation.names[i])
                        self._packed[i] = cloudpickle.dumps(agent)
                except AgentError as error:
                    yield self._fail(error)
            size += len(self._packed.get(i, b""))
        if sum(map(len, self._packed.values())) > 2 * most:
            self._packed = {i: b for i, b in self._packed.items() if i in task.players}
        if len(task := self._drop_failed(task)) and not self._fatal:
            agents = {i: self._packed[i] for i in np.unique(task.players).tolist()}
            request = worker.Request(
                evaluation.worldfunc, agents, task, evaluation.options, evaluation.play_on
            )
            sent = worker.get_versions(), cloudpickle.dumps(request)
            self._pending[self._workers.submit(worker.play, *sent)] = task, failures

    def _receive(self, future: futures.Future[bytes]) -> Iterator[Step]:
        """Yields a finished task's results and errors, or queues it again if its worker died."""
        task, failures = self._pending.pop(future)
        try:
            reply: worker.Reply = cloudpickle.loads(future.result())
        except Exception as error:
            if may_retry(error, failures):
                self._waiting.append((task, failures + 1))
                self._unsent += int(task.wanted.sum())
            else:
                self._fatal = self._fatal or explain_failure(error)
            return
        names = self._evaluation.names
        self._counts.add(reply.counts)
        pace = int(task.wanted.sum()) / reply.seconds
        self._games = int(min(max(pace * _TASK_SECONDS, self._games / 4, 1), 8 * self._games))
        yield [replace(r, names=(names[r.names[0]], names[r.names[1]])) for r in reply.results]
        for i, reason in reply.failures.items():
            yield self._fail(AgentError(names[i], reason))
        self._fatal = self._fatal or reply.error

    def play(self) -> Iterator[Step]:
        """Yields what `Runner.play` does, a whole task at a time."""
        try:
            while self._pending or (self._waiting and not self._fatal):
                try:
                    width = self._workers.count()
                    while self._waiting and not self._fatal and len(self._pending) < 2 * width:
                        yield from self._send(*self._cut_task(width), width)
                except (OSError, RuntimeError) as error:
                    raise explain_failure(error) from error
                for future in futures.wait(self._pending, _POLL_SECONDS, "FIRST_COMPLETED").done:
                    yield from self._receive(future)
                yield []
        finally:
            for future in self._pending:
                future.cancel()
        if self._fatal:
            raise self._fatal


def may_retry(error: Exception, failures: int) -> bool:
    """Tells whether to send a task again, which had failed so many times before this."""
    # Dask blames a task that was on a few workers as they died, but nodes get pre-empted.
    return type(error).__name__ == "KilledWorker" and failures + 1 < _ATTEMPTS


def explain_failure(error: Exception) -> ArenaError:
    """Turns a failure of the executor or its workers into an error that says what to do."""
    if isinstance(error, ArenaError):
        return error
    if "Cancelled" in type(error).__name__ or isinstance(error, OSError):
        return ArenaError(
            "Lost touch with the scheduler or executor; start it, and run this again."
        )
    cause = " ".join(f"{type(error).__name__} {error}".split()[:40]).rstrip(".")
    lost = ArenaError(f"The workers failed ({cause}); see their logs, then run this again.")
    lost.__cause__ = error
    return lost
