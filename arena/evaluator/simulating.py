"""Plays a simulator's games, each in a worker process that can be killed at its time limit.

A thread, here or on an executor's worker, lends each game a process and waits for its answer. The
processes are not forks, since users' code may hold a GPU, threads or connections.
"""

from __future__ import annotations

import base64
import concurrent.futures as futures
import functools
import hashlib
import io
import json
import marshal
import os
import pickle
import random
import select
import signal
import sys
import threading
import time
import types
import uuid
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import numpy as np
import torch

from .._errors import AgentError, ArenaError, describe_failure
from .._kernels import threads
from ..agents.engines.process import Fault, Process
from ..worlds.traits import Traits
from .remote import Workers, explain_failure
from .tables import Table, TableResult

Loader = Callable[[], Any]

_SETUP_SECONDS = 600.0  # to start a process and make a game's players, unless a game may take more
_IDLE_SECONDS = 30.0  # a process is lent again within this time, and ends itself after twice it
_HELD_BYTES = 1 << 29  # of pickled players, in a process or here
_POLL_SECONDS = 0.5
# So many failures in a row stop a job: if no game has worked, and if some have.
_FIRST_FAILURES, _LATER_FAILURES = 8, 32
_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve_games()"


@dataclass(frozen=True)
class Simulator:
    """A user's function that plays one whole game, as `register_simulator` describes it."""

    name: str
    function: Callable[[list[Any], int], Sequence[float]]
    seats: int = 2
    has_scores: bool = False
    is_zero_sum: bool = False
    time_limit: float = 600.0

    @property
    def traits(self) -> Traits:
        return Traits(
            self.seats,
            has_chance=True,
            has_scores=self.has_scores,
            is_zero_sum=self.is_zero_sum or not self.has_scores,
            is_simulator=True,
        )

    def __call__(self, *_: Any) -> NoReturn:
        """Stands where a game's factory of worlds would."""
        raise ArenaError(
            f"{self.name} is a simulator, which plays whole games and has no positions to train "
            "on, search or show; rate its players with `arena play`."
        )


class _Parcel(NamedTuple):
    """A pickle, which a process unpickles once and then knows by its digest."""

    digest: str
    data: bytes


class Outcome(NamedTuple):
    """A process's last word on a game."""

    returns: tuple[float, ...] | None = None
    failure: str | None = None
    unmade: int | None = None  # what failed before the game: 0 for the function, or a seat + 1
    draws: float = 0.0  # stands for the global generators' states at the end


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.CodeType):
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def pickle_code(thing: Any) -> bytes:
    """Pickles as cloudpickle does, but keeps the names of files, which failures quote."""
    _Pickler(file := io.BytesIO()).dump(thing)
    return file.getvalue()


def _pack(thing: Any) -> _Parcel:
    data = pickle_code(thing)
    return _Parcel(hashlib.sha256(data).hexdigest(), data)


def _read_returns(given: Any, seats: int) -> tuple[float, ...]:
    try:
        listed = not isinstance(given, Mapping | str | bytes | set)
        returns = tuple(float(value) for value in given) if listed else ()
    except (TypeError, ValueError):
        returns = ()
    if len(returns) != seats or not np.isfinite(returns).all():
        shown = " ".join(repr(given).split())
        raise Fault(f"returned {shown:.80}, and not a finite number for each of {seats} seats")
    return returns


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(seed)


def _play_request(request: Any, held: dict[str, Any], say: Callable[[Any], Any]) -> Outcome:
    """Makes a game's players and plays it. It says how far it has got, in case it dies."""
    digests, new, dropped, seed = request
    for digest in dropped:
        held.pop(digest, None)
    held |= new
    stage: int | None = 0
    try:
        for stage, digest in enumerate(digests):
            if isinstance(held[digest], bytes):
                say(stage)
                held[digest] = pickle.loads(held[digest])
        _seed_globals(seed + 2**31)
        players = []
        for stage, digest in enumerate(digests[1:], 1):
            say(stage)
            players.append(held[digest]())
        say(stage := None)
        _seed_globals(seed)  # again, so that a deal's chance is the same whoever plays it
        returns = _read_returns(held[digests[0]](players, seed), len(digests) - 1)
    except Fault as fault:
        return Outcome(None, str(fault), stage)
    except BaseException as error:  # as `sys.exit` raises
        if stage and isinstance(error, ArenaError):
            return Outcome(None, str(error), stage)
        return Outcome(None, f"failed{describe_failure(error)}", stage)
    draws = random.random() + np.random.random() + torch.rand(()).item()  # noqa: NPY002
    return Outcome(returns, draws=draws)


def serve_games() -> None:
    """A worker process's whole life. Users' code can neither read nor write its two pipes."""
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "w", buffering=1)  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=replies.close)  # or a child would hide this one's crash

    def say(word: Any) -> None:
        replies.write(json.dumps(word) + "\n")

    held: dict[str, Any] = {}
    while select.select([requests], [], [], 2 * _IDLE_SECONDS)[0] and (line := requests.readline()):
        os.ftruncate(2, 0)  # a crash is told with the last line of its own game's output
        say(_play_request(pickle.loads(base64.b64decode(line)), held, say))
    os.killpg(0, signal.SIGKILL)


class _Worker:
    """A process that plays one game at a time, and the sizes of the parcels that it holds."""

    def __init__(self, job: str) -> None:
        usual = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        settings = [f"{name}={os.environ.get(name, value)}" for name, value in usual.items()]
        command = ["env", *settings, sys.executable, "-u", "-c", _BOOT, *map(str, sys.path)]
        self.process, self.job, self.used = Process(command, _SETUP_SECONDS), job, time.monotonic()
        self._held: dict[str, int] = {}  # the least recently used first

    def play(self, parcels: Sequence[_Parcel], seed: int, time_limit: float) -> Outcome:
        new = {digest: data for digest, data in parcels if digest not in self._held}
        for digest, data in parcels:
            self._held.pop(digest, None)
            self._held[digest] = len(data)
        dropped = []
        while len(self._held) > len(parcels) and sum(self._held.values()) > _HELD_BYTES:
            dropped.append(next(iter(self._held)))
            del self._held[dropped[-1]]
        request = pickle.dumps(([parcel.digest for parcel in parcels], new, dropped, seed))
        stage = 0
        try:
            limit = max(time_limit, _SETUP_SECONDS)
            self.process.send(base64.b64encode(request).decode(), timeout=limit)
            while not isinstance(word := json.loads(self.process.read_line()), list):
                if (stage := word) is None:
                    self.process.send(timeout=time_limit)
        except Fault as fault:
            self.process.close()
            return Outcome(None, str(fault), stage)
        self.used = time.monotonic()
        return Outcome(word[0] and tuple(word[0]), *word[1:])


_lock = threading.Lock()
_idle: list[_Worker] = []
_busy: dict[_Worker, str] = {}  # with the call that each is playing for
_job = uuid.uuid4().hex
_working: set[str] = set()  # the simulators that have finished a game in this job
os.register_at_fork(after_in_child=_idle.clear)


def begin_job() -> None:
    """Has later games played by new processes, which import users' code as it is now."""
    global _job
    _job = uuid.uuid4().hex
    _working.clear()


def _play_game(job: str, call: str, parcels: list[_Parcel], seed: int, limit: float) -> Outcome:
    """Plays a game in an idle process of the job's, or else in a new one."""
    with _lock:
        for old in [w for w in _idle if w.job != job or w.used < time.monotonic() - _IDLE_SECONDS]:
            _idle.remove(old)
            old.process.close()
        is_new = not _idle
        _busy[worker := _Worker(job) if is_new else _idle.pop()] = call
    try:
        outcome = worker.play(parcels, seed, limit)
    finally:
        with _lock:
            if (is_wanted := _busy.pop(worker, None)) and worker.process.close.alive:
                _idle.append(worker)
    died_idle = outcome.unmade == 0 and not (is_new or worker.process.close.alive)
    return _play_game(job, call, parcels, seed, limit) if died_idle and is_wanted else outcome


def _end_call(call: str, pool: futures.Executor, pending: Iterable[futures.Future[Any]]) -> None:
    """Kills the games that a call's threads are still waiting for."""
    pool.shutdown(wait=False, cancel_futures=True)
    while running := [future for future in pending if not future.done()]:
        with _lock:
            for worker in [worker for worker, its in _busy.items() if its == call]:
                del _busy[worker]
                worker.process.kill()
        futures.wait(running, 0.05)


def _accept_outcome(simulator: Simulator, outcome: Outcome) -> Outcome:
    """Notes that a game has worked, or fails it if its scores should cancel and do not."""
    if returns := outcome.returns:
        cancels = abs(sum(returns)) <= 1e-4 * sum(map(abs, returns))
        if simulator.has_scores and simulator.is_zero_sum and not cancels:
            return Outcome(None, f"returned {returns}, which do not cancel as is_zero_sum says")
        _working.add(simulator.name)
    return outcome


def play_outcomes(
    simulator: Simulator,
    loaders: Mapping[Any, Loader],
    waiting: deque[Table],
    executor: Any = None,
) -> Generator[list[tuple[Table, Outcome]], None, None]:
    """Yields games as they end, or nothing after a while. The caller may edit `waiting`."""
    call, pending = uuid.uuid4().hex, dict[futures.Future[Outcome], Table]()
    pool = futures.ThreadPoolExecutor(threads.n_threads()) if executor is None else None
    workers, parcels = Workers(pool or executor), dict[Hashable, _Parcel]()
    try:
        function = _pack(simulator.function)
    except Exception as error:
        raise _explain_unsent(simulator, f"failed{describe_failure(error)}") from error

    def send(table: Table) -> Outcome | None:
        if sum(len(parcel.data) for parcel in parcels.values()) > _HELD_BYTES:
            parcels.clear()
        for seat, name in enumerate(table.players):
            try:
                parcels[name] = parcels.get(name) or _pack(loaders[name])
            except Exception as error:
                reason = f"It cannot be sent to a worker{describe_failure(error)}"
                return Outcome(None, reason, seat + 1)
        sent = [function, *(parcels[name] for name in table.players)]
        game = _job, call, sent, table.deal % 2**31, simulator.time_limit
        pending[workers.submit(_play_game, *game)] = table
        return None

    try:
        while pending or waiting:
            ended = []
            try:
                # A queue keeps the workers busy while the caller records results.
                while waiting and len(pending) < 3 * workers.count():
                    if unsent := send(table := waiting.popleft()):
                        ended.append((table, unsent))
                        break
            except (OSError, RuntimeError) as error:
                raise explain_failure(error) from error
            done = futures.wait(pending, 0 if ended else _POLL_SECONDS, "FIRST_COMPLETED").done
            lost = None
            for future in done:
                try:
                    ended.append((pending.pop(future), _accept_outcome(simulator, future.result())))
                except Exception as error:
                    lost = explain_failure(error)
            yield ended
            if lost:
                raise lost
    finally:
        for future in pending:
            future.cancel()
        if pool:
            _end_call(call, pool, pending)


def _explain_unsent(simulator: Simulator, failure: str | None) -> ArenaError:
    return ArenaError(
        f"Sending the simulator {simulator.name} to a worker {failure}; make what cannot be "
        "pickled inside the function, and install what it imports wherever it runs."
    )


def _try_others(failed: Sequence[TableResult], waiting: deque[Table], left: set[Table]) -> bool:
    """Tells whether a game is `left` without a player who was in all these, and hurries one."""
    suspects = _list_suspects(failed)
    other = next((table for table in waiting if suspects - {*table.players}), None)
    if other:
        waiting.remove(other)
        waiting.appendleft(other)
    return not left or any(suspects - {*table.players} for table in left)


def _list_suspects(failed: Sequence[TableResult]) -> set[Hashable]:
    return functools.reduce(set.intersection, (set(result.table.players) for result in failed))


def play_tables(
    simulator: Simulator,
    loaders: Mapping[Any, Loader],
    tables: Iterable[Table],
    *,
    executor: Any = None,
    on_error: Callable[[AgentError], Any] | None = None,
) -> Iterator[list[TableResult]]:
    """Yields lists of results as games end. Each seat of each game gets a new `loaders[name]()`.

    A player that cannot be made goes to `on_error`, and its tables are left out. Failed games are
    held back until another works, so that an outage raises, and leaves nothing to record.
    """
    waiting, unmade, failed = deque(tables), set[Hashable](), list[TableResult]()
    left = set(waiting)

    def refuse() -> ArenaError:
        return ArenaError(
            f"{len(failed)} games of {simulator.name} in a row have failed, so none of them "
            f"counts. The last {str(failed[-1].failure).rstrip('.')}. Mend that, or if the games "
            "need longer raise time_limit, and run this again."
        )

    games = play_outcomes(simulator, loaders, waiting, executor)
    try:
        for ended in games:
            results, errors = [], list[ArenaError]()
            left.difference_update(table for table, _ in ended)
            for table, (returns, failure, stage, _) in ended:
                if returns:
                    results += [*failed, TableResult(table, returns)]
                    failed.clear()
                elif stage is None:
                    failed.append(TableResult(table, None, failure))
                elif stage == 0:
                    errors.append(_explain_unsent(simulator, failure))
                elif (name := table.players[stage - 1]) not in unmade:
                    unmade.add(name)
                    reason = str(failure)
                    errors.append(AgentError(name, "Making it " * reason[0].islower() + reason))
                    others = [other for other in waiting if name not in other.players]
                    left = {other for other in left if name not in other.players}
                    waiting.clear()
                    waiting.extend(others)
            yield results
            for error in errors:
                if not (on_error and isinstance(error, AgentError)):
                    raise error
                on_error(error)
            if simulator.name in _working:
                if len(failed) >= _LATER_FAILURES:
                    if not _list_suspects(failed):
                        raise refuse()
                    yield failed  # so that the caller can give up the player who was in them all
                    failed = []
            elif len(failed) >= _FIRST_FAILURES and not _try_others(failed, waiting, left):
                raise refuse()
    finally:
        games.close()
    if failed and simulator.name not in _working:
        raise refuse()
    yield failed
