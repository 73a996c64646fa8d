"""Keeps a game's live environments, in this process and in workers, and finds one for each move.

A game's *line*, which is its seed and its moves, says all about it. An environment waits at the
very tuple that it last played, and any other line is replayed by a spare one. An environment's
*ticket* tells which process holds it.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
import os
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any

import cloudpickle
import numpy as np

from ...._environments import stepping
from ...._environments.stepping import Line, Stepper
from ...._environments.turns import Source, Views, blame_errors
from ...._errors import RulesError
from ...._kernels import threads
from .trial import Findings

_MOST_PROCESSES = 1024  # a ticket's remainder by this is its process, and this one is 0
_GAMES_PER_PROCESS = 16  # fewer are not worth a message
_STARTING_SECONDS = 1.0  # less work is not worth starting workers for
_MOST_WAITING = 4096  # environments, unless one step takes over half as many


def _end_worker(process: subprocess.Popen[bytes], pipe: Connection, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child of it
        with pipe, process:
            process.kill()


class _Worker:
    """A process that runs `stepping.serve`."""

    def __init__(self, source: Source) -> None:
        self._source, (theirs, self._pipe) = source, Pipe()
        code = (
            "import sys; from multiprocessing.connection import Connection; "
            f"parent = Connection({theirs.fileno()}); sys.path[:] = parent.recv(); "
            f"from {stepping.__name__} import serve; serve(parent, {os.getpid()})"
        )
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is the parent's to deal with
            )
        self.close = weakref.finalize(self, _end_worker, self._process, self._pipe, os.getpid())
        self.send(sys.path)

    def send(self, message: Any) -> None:
        payload = cloudpickle.dumps(message)
        with contextlib.suppress(ConnectionError):  # `receive` tells of its end
            self._pipe.send_bytes(payload)

    def receive(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            advice = "OMP_NUM_THREADS=1 keeps it in this process"
            self._source.refuse(f"crashed in a worker process ({cause}); {advice}")
        if isinstance(answer, Exception):
            raise answer
        return answer


class EnvironmentPool:
    """One process's environments of one game. Threads may share it."""

    def __init__(self, source: Source, findings: Findings) -> None:
        self._source, self._findings, self._lock = source, findings, threading.Lock()
        self._workers: list[_Worker] = []
        self._is_sendable, self._work, self._most_waiting = True, 0.0, _MOST_WAITING
        self._clear()

    def _clear(self) -> None:
        self._stepper, self._numbers = Stepper(self._source), itertools.count()
        self._waiting: dict[int, int] = {}  # tickets by their lines' ids, the oldest first
        self._lines: dict[int, Line] = {}  # by ticket, so that no other object takes such an id
        self._playing = np.zeros(0, np.int64)  # the last step's tickets, and those dealt since
        self._spare: list[list[int]] = [[]]  # tickets by process
        while self._workers:
            self._workers.pop().close()

    def _start_workers(self, count: int) -> None:
        """Adds workers, unless they do not play the very game that this process does."""
        new: list[_Worker] = []
        try:
            with blame_errors("Sending it"):
                new += (_Worker(self._source) for _ in range(count))
                for worker in new:
                    worker.send(self._source)
            if any(worker.receive() != self._findings.sample for worker in new):
                raise RulesError("It plays differently there; keep its settings out of globals.")
        except RulesError as error:
            self._is_sendable = False
            for worker in new:
                worker.close()
            message = f"{self._source.title} plays on one core, and not in other processes. {error}"
            warnings.warn(message, stacklevel=2)
        else:
            self._workers += new
            self._spare += ([] for _ in new)

    def _choose_processes(self, games: int, new_games: int) -> int:
        """Returns how many processes the new games are to be shared among, once those run."""
        self._work += new_games * self._findings.seconds
        wanted = max(1, min(threads.n_threads(), games // _GAMES_PER_PROCESS, _MOST_PROCESSES))
        if wanted > len(self._spare) and self._is_sendable and self._work >= _STARTING_SECONDS:
            self._start_workers(wanted - len(self._spare))
        return min(wanted, len(self._spare))

    def _take_tickets(
        self, lines: list[Line], others: np.ndarray
    ) -> tuple[np.ndarray, list[dict[int, Line]]]:
        """Returns each game's ticket, and for each process the lines that it must replay.

        Those go to the processes that have the fewest games, counting the tickets in `others`.
        """
        taken = map(self._waiting.pop, map(id, lines), itertools.repeat(-1))
        tickets = np.fromiter(taken, np.int64, len(lines))
        lacking, held = np.flatnonzero(tickets < 0).tolist(), np.r_[tickets[tickets >= 0], others]
        count = self._choose_processes(len(lines) + len(others), len(lacking))
        loads = np.bincount(held % _MOST_PROCESSES, minlength=count).tolist()[:count]
        replays = [dict[int, Line]() for _ in self._spare]
        for row in lacking:
            spare = self._spare[process := loads.index(min(loads))]
            ticket = spare.pop() if spare else next(self._numbers) * _MOST_PROCESSES + process
            tickets[row], replays[process][ticket] = ticket, lines[row]
            loads[process] += 1
        return tickets, replays

    def _play_moves(self, tickets: np.ndarray, actions: Any, replays: list[Any]) -> Views:
        def list_work(rows: np.ndarray, lines: dict[int, Line]) -> tuple[Any, Any, Any]:
            return tickets[rows], None if actions is None else actions[rows], lines

        processes, start = tickets % _MOST_PROCESSES, self._findings.start
        own, *shares = (np.flatnonzero(processes == i) for i in range(len(replays)))
        busy = [job for job in zip(self._workers, shares, replays[1:], strict=True) if len(job[1])]
        for worker, rows, lines in busy:
            worker.send(list_work(rows, lines))
            threads.share_cores()
        parts = []
        if len(own):
            parts.append((own, self._stepper.step(*list_work(own, replays[0]))))
        parts += [(rows, worker.receive()) for worker, rows, _ in busy]
        sizes = start.returns.shape[1], start.valid.shape[1], start.obs.shape[1:]
        views = Views.allocate(len(tickets), *sizes)
        for rows, part in parts:
            for whole, some in zip(views, part, strict=True):
                whole[rows] = some
        return views

    def _return_tickets(self, tickets: np.ndarray, lines: list[Line], going: np.ndarray) -> None:
        """Files the tickets of games that are `going` on under their lines, and others as spare."""
        waiting, spare = self._waiting, tickets[~going].tolist()
        held, kept = tickets[going].tolist(), list(itertools.compress(lines, going.tolist()))
        self._lines.update(zip(held, kept, strict=True))
        waiting.update(zip(map(id, kept), held, strict=True))
        self._most_waiting = max(self._most_waiting, 2 * len(lines))
        if len(waiting) > self._most_waiting:  # the oldest have probably been given up
            oldest = list(waiting)[: len(waiting) - self._most_waiting * 3 // 4]
            spare += map(waiting.pop, oldest)
        for ticket in spare:
            self._spare[ticket % _MOST_PROCESSES].append(ticket)

    @contextlib.contextmanager
    def _change_games(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except BaseException:  # some have moved and some have not, so all are replayed
                self._clear()
                raise

    def deal(self, seeds: list[int]) -> tuple[list[Line], Views]:
        """Starts a game from each seed. Returns their lines, and what they show."""
        lines: list[Line] = [(seed,) for seed in seeds]
        with self._change_games():
            tickets, replays = self._take_tickets(lines, self._playing)
            views = self._play_moves(tickets, None, replays)
            self._return_tickets(tickets, lines, np.ones(len(lines), bool))
            self._playing = np.r_[self._playing, tickets][-self._most_waiting :]
        return lines, views

    def step(
        self, lines: list[Line], actions: np.ndarray, limit: int
    ) -> tuple[list[Line], Views, np.ndarray]:
        """Plays a legal action after each line.

        Returns the new lines, what the games show, and which have ended or reached the `limit`.
        """
        with self._change_games():
            tickets, replays = self._take_tickets(lines, self._playing[:0])
            views = self._play_moves(tickets, actions, replays)
            lines = list(map(operator.add, lines, zip(actions.tolist())))
            going = (views.seats >= 0) & (np.fromiter(map(len, lines), int, len(lines)) <= limit)
            self._return_tickets(tickets, lines, going)
            self._playing = tickets[going]
        return lines, views, ~going
