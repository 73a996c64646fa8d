"""Runs the queue. Each tick records the jobs that ended, checks the active ones and launches more.

A tick is idempotent, so recovering from a crash is just another tick.
"""

from __future__ import annotations

import contextlib
import math
import os
import platform
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from . import _attempts, _health, _queue, _wrapper
from ._local import Local
from ._queue import Event, Job, Queue
from ._slurm import DeferredError, Slurm

_HEALTH_SECONDS = 10.0


def _has_exited(folder: Path, job: Job) -> bool:
    return os.path.exists(f"{_queue.stem(folder, job)}.exit")


def _check(folder: Path, jobs: list[Job], silence: float) -> None:
    """Adds the warnings that these jobs deserve, and clears `silent` from a job that has woken.

    It reads the jobs' runs outside the queue's lock, since runs can be big.
    """
    for job in jobs:
        found = _health.signs(folder, job, silence)
        woke = "silent" in job.warnings and "silent" not in found and not _has_exited(folder, job)
        if not woke and found.keys() <= set(job.warnings):
            continue
        with _queue.opened(folder, write=True) as queue:
            if now := queue.still_active(job):
                for kind, text in found.items():
                    now = queue.warn(now, kind, text)
                if woke:
                    queue.change(now, warnings=[kind for kind in now.warnings if kind != "silent"])


def collect(folder: Path) -> None:
    """Records the jobs that have exited. It needs no supervisor, and works from any machine."""
    with _queue.opened(folder) as queue:
        ended = [job for job in queue.jobs("active") if _has_exited(folder, job)]
    if ended:
        _check(folder, ended, math.inf)
        with _queue.opened(folder, write=True) as queue:
            for job in ended:
                if now := queue.still_active(job):
                    _attempts.conclude(queue, folder, now)


class Supervisor:
    """Launches fresh jobs, oldest first, on this machine or on Slurm.

    Jobs run on if their supervisor stops, and several supervisors can share a queue.

    Args:
        cpus: How many of this machine's cores to fill. None means all that this process may use.
        gpus: This machine's GPUs to fill, such as `[0, 1]`. A device that is listed twice takes two
            jobs. None means all the visible ones.
        slurm: Options for submitit's `SlurmExecutor`, such as `{"partition": "gpu"}`, to hand the
            jobs to Slurm. `{}` uses the defaults, and None runs the jobs on this machine.
        limit: The most jobs to keep in Slurm at once. It has no effect without `slurm`.
        silence: The seconds for which a job may print and log nothing, before it gets a warning.
        grace: The seconds that a cancelled job has between SIGTERM and SIGKILL.

    Raises:
        TrackingError: `slurm` is given with `cpus` or `gpus`, or has an unknown option, or Slurm or
            submitit is not installed.
    """

    def __init__(
        self,
        *,
        cpus: int | None = None,
        gpus: Sequence[int | str] | None = None,
        slurm: Mapping[str, Any] | None = None,
        limit: int = 64,
        silence: float = 900.0,
        grace: float = 10.0,
    ) -> None:
        if not (silence > 0 and 0 <= grace < math.inf):
            raise TrackingError("silence must be above 0 seconds, and grace 0 or more.")
        if slurm is not None and (cpus is not None or gpus is not None):
            raise TrackingError(
                "cpus and gpus are this machine's slots; Slurm takes limit instead."
            )
        self._backend = Local(cpus, gpus, grace) if slurm is None else Slurm(slurm, limit, grace)
        self._folder, self._silence, self._checked = _queue.home(create=True), silence, -math.inf

    def _reap(self, queue: Queue) -> list[Job]:
        """Deals with this backend's jobs that are gone with no exit code. Returns all active jobs.

        A job that never began is made fresh again, and any other is recorded as lost or cancelled.
        """
        for job in filter(self._backend.owns, list(queue.jobs("active"))):
            stem = _queue.stem(self._folder, job)
            if not stem.parent.is_dir():
                queue.finish(job, "lost", f"cannot be followed, since {stem.parent} is gone")
                continue
            # The lock is checked before `.exit`, which a wrapper writes before it lets go.
            if _attempts.locked(stem) or (fate := self._backend.fate(stem, job)) is None:
                continue
            if _has_exited(self._folder, job):
                continue
            if fate or _attempts.has(stem, "cancel"):
                _attempts.conclude(queue, self._folder, job, fate)
            elif _wrapper.claim(str(stem)):  # if Slurm did get this attempt, it will now not run
                queue.change(job, status="fresh", started=None, devices=[])
        return list(queue.jobs("active"))

    def _claim(self, queue: Queue, job: Job, devices: list[str]) -> Job:
        """Marks a fresh job as active, in a new attempt."""
        if self._backend.name == "local":  # Slurm may yet defer it, so `_launch` tells of those
            gpus = f", GPU {','.join(devices)}" * bool(devices)
            queue.tell(job.name, "started", f"on {platform.node()}{gpus}")
        return queue.change(
            job,
            status="active",
            attempt=job.attempt + 1,
            started=_wrapper.now(),
            backend=self._backend.name,
            host=platform.node(),
            devices=devices,
            warnings=[],
        )

    def _put_back(self, jobs: list[tuple[Job, Job]], reason: str) -> None:
        """Makes jobs that Slurm deferred as they were. Each is given as it was, and as claimed."""
        # One transaction, since another supervisor may then wait for a lock that we still hold.
        with _queue.opened(self._folder, write=True) as queue:
            for i, (old, claimed) in enumerate(jobs):
                if not (job := queue.still_active(claimed)):
                    continue
                fields = ("status", "attempt", "started", "backend", "host", "warnings")
                job = queue.change(job, **{name: getattr(old, name) for name in fields})
                if _attempts.has(_queue.stem(self._folder, claimed), "cancel"):
                    # The attempt's number stays taken, or its `.cancel` would stop a retry.
                    why = "was cancelled before it began"
                    queue.finish(job, "cancelled", why, attempt=claimed.attempt)
                elif i == 0:
                    queue.warn(job, "deferred", f"waits, as Slurm takes no job for now: {reason}")

    def _launch(self, launches: list[tuple[Job, Job, int]]) -> int:
        """Launches jobs, each given as it was, as claimed and with its lock. Returns how many."""
        for done, (_, job, lock) in enumerate(launches):
            failure = None
            try:
                self._backend.launch(self._folder, job, lock)
            except DeferredError as error:
                self._put_back([launch[:2] for launch in launches[done:]], str(error))
                return done
            except Exception as error:  # whatever it is, it is this job's failure alone
                failure = " ".join(str(error).split()[:60])
            if self._backend.name == "slurm":
                with _queue.opened(self._folder, write=True) as queue:
                    if queue.still_active(job):
                        queue.tell(job.name, "started", "on Slurm")
            if failure is not None:
                _attempts.give_up(_queue.stem(self._folder, job), failure)
        return len(launches)

    def tick(self) -> int:
        """Makes one pass: records the jobs that ended, checks the active ones, and launches more.

        Returns:
            How many jobs are active on this machine, or in Slurm for a supervisor that uses it.
            While Slurm does not answer, or defers a job, it is one more, so that `work` waits.
        """
        folder, backend = self._folder, self._backend
        collect(folder)
        with _queue.opened(folder) as queue:
            active, wanted = list(queue.jobs("active")), queue.wants_gpus()
        backend.survey(folder, active, wanted)
        if time.monotonic() - self._checked > min(_HEALTH_SECONDS, self._silence / 4):
            _check(folder, active, self._silence)
            self._checked = time.monotonic()
        with contextlib.ExitStack() as locks:
            launches = []
            with _queue.opened(folder, write=True) as queue:
                active = self._reap(queue)
                for job, place in list(backend.choose(queue.jobs("fresh"), active)):
                    if isinstance(place, str):
                        queue.warn(job, "too big", f"{place}, so it waits for a bigger supervisor")
                        continue
                    claimed = self._claim(queue, job, place)
                    # Locked before the commit, so the job is never seen active with a free lock.
                    locks.callback(os.close, lock := _attempts.lock(_queue.stem(folder, claimed)))
                    launches.append((job, claimed, lock))
            launched = self._launch(launches)
        return launched + sum(map(backend.owns, active)) + backend.stalled

    def work(
        self, *, forever: bool = False, on_event: Callable[[Event], object] | None = None
    ) -> None:
        """Ticks until its jobs have ended, and there is nothing left that it can launch.

        Args:
            forever: Whether to go on waiting for new jobs instead of returning.
            on_event: A function to call with each `Event` that the queue gains meanwhile, in order.
                None reports nothing.
        """
        with _queue.opened(self._folder) as queue:
            cursor = queue.cursor()
        while True:
            busy = self.tick()
            with _queue.opened(self._folder) as queue:
                events = queue.events(cursor)
            for event in events:
                cursor = event.id
                if on_event:
                    on_event(event)
            if not busy and not forever:
                return
            time.sleep(self._backend.pause)
