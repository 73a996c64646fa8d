"""Runs the queue. Each tick records the jobs that ended, checks the active ones and launches more.

A tick is idempotent, so recovering from a crash is just another tick.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .._support.progress import clock
from ..stats import _channel
from . import _queue, _wrapper
from ._attempts import Attempt
from ._backends import DeferredError, Local, Slurm
from ._queue import Event, Job, Queue

_HEALTH_SECONDS = 10.0
_NEXT_JOBS = 20  # GPUs are looked for ahead if one of this many fresh jobs asks for any
_Launch = tuple[Job, Attempt, int]  # a job as it was while fresh, its new attempt, and its lock


def _describe_divergences(run: Path) -> Iterator[str]:
    """Yields a message for each of a run's loss channels that holds NaN or infinity."""
    for channel in _channel.list_channels(run):
        if "loss" in channel.name.casefold():
            import numpy as np

            from ..stats import _records

            records = _records.load(channel)
            values = records.values
            if channel.kind == "histogram":  # it counts such values, and is itself NaN when empty
                values = np.where(values[:, [channel.fields.index("nonfinite")]] > 0, np.nan, 0)
            for row, column in np.argwhere(~np.isfinite(values))[:1]:
                value = "not all finite" if channel.kind == "histogram" else values[row, column]
                step = records.steps[row]
                when = "" if step == _channel.NO_STEP else f" at step {step}"
                yield f"{channel.name} is {value}{when} in run {run.name}"


def _update_warnings(attempt: Attempt, silence: float) -> None:
    """Adds the warnings that a job deserves, and clears `silent` if it has woken.

    It reads the job's runs outside the queue's lock, since runs can be big.
    """
    folder, had, found = attempt.folder, set(attempt.job.warnings), {}
    runs = [folder.parent / "runs" / run for run in _queue.list_runs(folder, attempt.job)]
    with contextlib.suppress(TrackingError, OSError):  # a damaged run must not stop the queue
        for run in runs if "diverged" not in had else ():
            if text := next(_describe_divergences(run), None):
                found["diverged"] = text
        if attempt.job.backend == "slurm" and attempt.read("started").get("requeued"):
            found["requeued"] = "was requeued by Slurm, and ran its command again"
        if attempt.has("started") and not (attempt.has("exit") or attempt.has("stopped")):
            paths = [attempt.path("started"), attempt.path("log")]
            paths += [p for run in runs for part in ("stats/*/*", "logs/*") for p in run.glob(part)]
            written = [path.stat().st_mtime for path in paths if path.exists()]
            if written and (quiet := time.time() - max(written)) > silence:
                found["silent"] = f"has printed and logged nothing for {clock(quiet)}"
    woke = "silent" in had and "silent" not in found and not attempt.has("exit")
    if not woke and found.keys() <= had:
        return
    with _queue.open_queue(folder, write=True) as queue:
        if job := queue.reload_active(attempt.job):
            for kind, text in found.items():
                job = queue.warn_once(job, kind, text)
            if woke:
                queue.change_job(job, warnings=[kind for kind in job.warnings if kind != "silent"])


def record_exits(folder: Path) -> None:
    """Records the jobs that have exited. It needs no supervisor, and works from any machine."""
    with _queue.open_queue(folder) as queue:
        active = [Attempt(folder, job) for job in queue.list_jobs("active")]
    if ended := [attempt for attempt in active if attempt.has("exit")]:
        for attempt in ended:
            _update_warnings(attempt, math.inf)
        with _queue.open_queue(folder, write=True) as queue:
            for attempt in ended:
                if job := queue.reload_active(attempt.job):
                    Attempt(folder, job).record_end(queue)


class Supervisor:
    """Launches fresh jobs, oldest first, on this machine or on Slurm.

    Jobs run on if their supervisor stops. Several supervisors can share a queue, and those on one
    machine share its slots. A job that Slurm defers is tried again every 30 seconds, and one that
    it requeues is the same attempt, with the same log. One that has been gone from `squeue` for a
    minute has failed. A job whose row in the queue is damaged is left out with a warning, and one
    whose exit file is damaged is `lost`.

    Args:
        cpus: How many of this machine's cores to fill. None means all that this process may use.
        gpus: The GPUs to fill, such as `[0, 1]`, or `[0, 0]` for two jobs on one. None means all
            the visible ones.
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
            raise TrackingError("cpus and gpus are this machine's slots; with Slurm, use limit.")
        self._backend = Local(cpus, gpus, grace) if slurm is None else Slurm(slurm, limit, grace)
        self._folder = _queue.find_folder(create=True)
        self._silence, self._checked = silence, -math.inf

    def _list_mine(self, queue: Queue) -> list[Job]:
        return list(filter(self._backend.owns, queue.list_jobs("active")))

    def _reap_job(self, queue: Queue, job: Job) -> None:
        """Ends an active job that is gone with no exit code, or if it never began, queues it."""
        attempt = Attempt(self._folder, job)
        if not attempt.home.is_dir():
            queue.finish_job(job, "lost", f"cannot be followed, since {attempt.home} is gone")
            return
        # The lock is checked before `.exit`, which a wrapper writes before it lets go.
        fate = None if attempt.is_locked() else self._backend.find_fate(attempt)
        if fate is None or attempt.has("exit"):
            return
        if fate or attempt.has("cancel"):
            attempt.record_end(queue, fate)
        elif _wrapper.claim_attempt(attempt.stem):  # if Slurm did get it, it will now not run
            queue.change_job(job, status="fresh", started=None, devices=[])

    def _claim_job(self, queue: Queue, job: Job, devices: list[str]) -> Job:
        """Marks a fresh job as active, in a new attempt."""
        if self._backend.name == "local":  # Slurm may yet defer it, so those are told of later
            gpus = f", GPU {','.join(devices)}" * bool(devices)
            queue.add_event(job.name, "started", f"on {platform.node()}{gpus}")
        where = {"backend": self._backend.name, "host": platform.node(), "devices": devices}
        new = {"attempt": job.attempt + 1, "started": _wrapper.now(), "warnings": []}
        return queue.change_job(job, status="active", **new, **where)

    def _put_back(self, launches: list[_Launch], reason: str) -> None:
        """Makes jobs that Slurm deferred as they were."""
        # One transaction, since another supervisor may then wait for a lock that we still hold.
        with _queue.open_queue(self._folder, write=True) as queue:
            for i, (old, attempt, _) in enumerate(launches):
                if not (job := queue.reload_active(attempt.job)):
                    continue
                fields = ("status", "attempt", "started", "backend", "host", "warnings")
                job = queue.change_job(job, **{name: getattr(old, name) for name in fields})
                if attempt.has("cancel"):
                    # The attempt's number stays taken, or its `.cancel` would stop a retry.
                    why = "was cancelled before it began"
                    queue.finish_job(job, "cancelled", why, attempt=attempt.job.attempt)
                elif i == 0:
                    text = f"waits, as Slurm takes no job for now: {reason}"
                    queue.warn_once(job, "deferred", text)

    def _launch_jobs(self, launches: list[_Launch]) -> int:
        """Launches jobs until one is deferred, and returns how many that was."""
        for done, (_, attempt, lock) in enumerate(launches):
            try:
                self._backend.launch(attempt, lock)
            except DeferredError as error:
                self._put_back(launches[done:], str(error))
                return done
            except Exception as error:  # whatever it is, it is this job's failure alone
                cause = " ".join(str(error).split()[:60])
                attempt.write("exit", reason=f"could not start: {cause}", ended=_wrapper.now())
            if self._backend.name == "slurm":
                with _queue.open_queue(self._folder, write=True) as queue:
                    if job := queue.reload_active(attempt.job):
                        queue.add_event(job.name, "started", "on Slurm")
        return len(launches)

    def tick(self) -> int:
        """Makes one pass: records the jobs that ended, checks the active ones, and launches more.

        Returns:
            How many jobs are active on this machine, or in Slurm for a supervisor that uses it.
            While Slurm does not answer, or defers a job, it is one more, so that `work` waits.
        """
        folder, backend = self._folder, self._backend
        record_exits(folder)
        with _queue.open_queue(folder) as queue:
            active = [Attempt(folder, job) for job in queue.list_jobs("active")]
            wanted = any(job.gpus for job in itertools.islice(queue.list_jobs("fresh"), _NEXT_JOBS))
        backend.survey_jobs([attempt for attempt in active if backend.owns(attempt.job)], wanted)
        if time.monotonic() - self._checked > min(_HEALTH_SECONDS, self._silence / 4):
            for attempt in active:
                _update_warnings(attempt, self._silence)
            self._checked = time.monotonic()
        with contextlib.ExitStack() as locks:
            launches = []
            with _queue.open_queue(folder, write=True) as queue:
                for job in self._list_mine(queue):
                    self._reap_job(queue, job)
                mine = self._list_mine(queue)
                for job, place in list(backend.choose_jobs(queue.list_jobs("fresh"), mine)):
                    if isinstance(place, str):
                        text = f"{place}, so it waits for a bigger supervisor"
                        queue.warn_once(job, "too big", text)
                        continue
                    attempt = Attempt(folder, self._claim_job(queue, job, place))
                    # Locked before the commit, so the job is never seen active with a free lock.
                    launches.append((job, attempt, locks.enter_context(attempt.hold_lock())))
            launched = self._launch_jobs(launches)
        return launched + len(mine) + backend.stalled

    def work(
        self, *, forever: bool = False, on_event: Callable[[Event], object] | None = None
    ) -> None:
        """Ticks until its jobs have ended, and there is nothing left that it can launch.

        Args:
            forever: Whether to go on waiting for new jobs instead of returning.
            on_event: A function to call with each `Event` that the queue gains meanwhile, in order.
        """
        with _queue.open_queue(self._folder) as queue:
            cursor = queue.get_cursor()
        while True:
            busy = self.tick()
            with _queue.open_queue(self._folder) as queue:
                events = queue.list_events(cursor)
            for event in events:
                cursor = event.id
                if on_event:
                    on_event(event)
            if not busy and not forever:
                return
            time.sleep(self._backend.pause)
