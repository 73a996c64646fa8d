"""Runs jobs on this machine, in CPU and GPU slots, or hands them to Slurm through submitit."""

from __future__ import annotations

import contextlib
import functools
import getpass
import itertools
import math
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._errors import TrackingError
from .._support import disk
from .._support.arguments import check_int
from .._support.extras import import_extra
from . import _wrapper
from ._attempts import Attempt
from ._queue import Job

Choice = tuple[Job, list[str] | str]  # a job with its devices, or with why it is too big
_HIP, _CUDA = "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
# A shared file system can take this long to show a file that another machine wrote.
LAG_SECONDS = 60.0
# How long to leave Slurm alone after it has deferred a job.
RETRY_SECONDS = 30.0
# What sbatch says when the same job may be taken later: a limit on the number of jobs, such as
# QOSMaxSubmitJobPerUserLimit, a drained partition, or a controller that is full, busy or down.
_PASSING = re.compile(
    r"\w*(Max|Grp)SubmitJob\w*|Required partition not available|Resource temporarily unavailable"
    r"|Unable to create job record|Unable to contact slurm controller|Socket timed out"
    r"|Zero Bytes were transmitted|in standby mode|Communication connection failure"
)
_DEFAULTS = {"time": 24 * 60, "use_srun": False, "stderr_to_stdout": True}


class Local:
    """The backend that runs jobs on this machine. `Slurm` has the same interface.

    A supervisor sleeps for `pause` seconds between ticks. `stalled` is whether the backend cannot
    tell how its jobs are doing, or take more for now, which never happens here.
    """

    name, pause, stalled = "local", 0.25, False

    def __init__(self, cpus: int | None, gpus: Sequence[int | str] | None, grace: float) -> None:
        if isinstance(gpus, int | str):
            raise TrackingError(f"gpus is a list of devices, such as [0, 1], not {gpus!r}.")
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        self.cpus = check_int("cpus", cores if cpus is None else cpus, minimum=1)
        self._given, self._grace = gpus, grace

    @functools.cached_property
    def gpus(self) -> Counter[str]:
        """How many jobs each device may take at once."""
        if self._given is not None:
            return Counter(map(str, self._given))
        # torch serves CUDA and ROCm alike. It is asked in another process, to avoid importing it.
        command = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
        asked = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        found = int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
        visible = os.environ.get(_HIP, os.environ.get(_CUDA))
        names = visible.split(",") if visible else map(str, range(found))
        return Counter([name.strip() for name in names][:found])

    def owns(self, job: Job) -> bool:
        return job.backend == self.name and job.host == platform.node()

    def survey_jobs(self, mine: list[Attempt], wanted: bool) -> None:
        """Does the slow work before the queue is locked: finds GPUs, and kills overdue jobs.

        `mine` are its own active jobs, and `wanted` is whether a waiting job asks for a GPU.
        """
        if wanted:
            _ = self.gpus
        for attempt in mine:
            # If a cancelled job outlives its grace, its wrapper was killed, so end the job here.
            with contextlib.suppress(OSError, KeyError, TypeError):
                waited = time.time() - attempt.path("cancel").stat().st_mtime
                grace = attempt.read("json").get("grace", self._grace)
                if waited > grace + 1 and attempt.is_locked():
                    os.killpg(attempt.read("started")["group"], signal.SIGKILL)

    def find_fate(self, attempt: Attempt) -> str | None:
        """Says what became of an active job whose lock is free.

        A backend returns None if the job lives, "" if it never began, and otherwise why it is lost.
        """
        return "vanished with no exit code, as after a reboot" if attempt.has("started") else ""

    def choose_jobs(self, fresh: Iterable[Job], mine: list[Job]) -> Iterator[Choice]:
        """Yields the fresh jobs to launch beside `mine`, and those that are too big."""
        cpus = self.cpus - sum(job.cpus for job in mine)
        taken, gpus_awaited = Counter(device for job in mine for device in job.devices), False
        for job in fresh:
            if job.cpus > self.cpus:
                yield job, f"asks for {job.cpus} CPUs, and {platform.node()} has {self.cpus}"
            elif job.gpus and job.gpus > len(self.gpus):
                yield job, f"asks for {job.gpus} GPUs, and {platform.node()} has {len(self.gpus)}"
            elif job.gpus and (gpus_awaited or job.gpus > len(self.gpus - taken)):
                gpus_awaited = True  # only jobs that need no GPU may pass it
            elif job.cpus > cpus:
                return
            else:
                free = self.gpus - taken if job.gpus else Counter[str]()
                devices = [device for device, _ in free.most_common(job.gpus)]
                cpus, taken = cpus - job.cpus, taken + Counter(devices)
                yield job, devices

    def launch(self, attempt: Attempt, lock: int) -> None:
        """Starts a job's wrapper, which detaches and inherits the descriptor `lock`."""
        names = (_CUDA, _HIP) if _HIP in os.environ else (_CUDA,)  # on ROCm, _HIP overrides _CUDA
        attempt.prepare_launch(dict.fromkeys(names, ",".join(attempt.job.devices)), self._grace)
        command = [sys.executable, "-I", "-S", _wrapper.__file__, attempt.stem, str(lock)]
        with open(attempt.path("log"), "ab") as log:
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            subprocess.check_call(command, pass_fds=(lock,), start_new_session=True, **streams)


class DeferredError(Exception):
    """Slurm will not take a job now, through no fault of the job's. The message is its reason."""


def _read_id(attempt: Attempt) -> str | None:
    """Returns Slurm's id for an attempt. If it has two, it is that of the copy that claimed it."""
    return attempt.read("started").get("slurm") or attempt.read("slurm").get("slurm") or None


def _was_given(attempt: Attempt) -> bool:
    return attempt.has("started") or _read_id(attempt) is not None


def withdraw_job(attempt: Attempt) -> None:
    """Takes a job that is waiting out of Slurm's queue. One that is running stops itself."""
    if (number := _read_id(attempt)) and number.isdecimal():
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--state=PENDING", number], capture_output=True, timeout=60)


class Slurm:
    """The backend for Slurm, whose nodes must see the store at the same path."""

    name, pause = "slurm", 5.0

    def __init__(self, options: Mapping[str, Any], limit: int, grace: float) -> None:
        self._submitit = import_extra("submitit", "slurm", "Running on Slurm")
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise TrackingError("Slurm's commands are not on the PATH; run this on a login node.")
        self._options, self._grace = dict(options), grace
        self._limit = check_int("limit", limit, minimum=1)
        known = self._submitit.SlurmExecutor._valid_parameters()
        if unknown := sorted(self._options.keys() - known):
            raise TrackingError(f"No Slurm option {unknown[0]!r}; use {', '.join(sorted(known))}.")
        self._queued: set[str] | None = set()
        self._surveyed: set[str] = set()
        self._deferred_at: float | None = None

    @property
    def stalled(self) -> bool:
        """Whether the last `squeue` failed, or a job is waiting for Slurm to take it."""
        return self._queued is None or self._deferred_at is not None

    def owns(self, job: Job) -> bool:
        return job.backend == self.name

    def survey_jobs(self, mine: list[Attempt], wanted: bool) -> None:
        """Asks `squeue` which jobs Slurm still has."""
        # A job counts as missing from this listing only if Slurm had it before the listing began.
        self._surveyed, self._queued = {each.stem for each in filter(_was_given, mine)}, None
        command = ["squeue", "--noheader", "--all", "--format=%i", f"--user={getpass.getuser()}"]
        try:
            listed = subprocess.check_output(command, stderr=subprocess.PIPE, timeout=120)
            self._queued = set(listed.decode().split())
        except subprocess.SubprocessError:
            warnings.warn("Slurm does not answer squeue; waiting for it.", stacklevel=2)

    def find_fate(self, attempt: Attempt) -> str | None:
        if not _was_given(attempt):
            return ""
        if self._queued is None or attempt.stem not in self._surveyed:
            return None
        number, gone, logs = _read_id(attempt), attempt.path("gone"), attempt.home / "slurm"
        # If the record of its id is damaged, it may be that of any of the job's attempts.
        numbers = {number} if number else {n.split("_")[0] for n in disk.listdir(logs) if "_" in n}
        if numbers & self._queued:
            gone.unlink(missing_ok=True)
            return None
        if not gone.exists():
            gone.touch()
        withdrawn = attempt.has("cancel") and not attempt.has("started")
        if not withdrawn and time.time() - gone.stat().st_mtime < LAG_SECONDS:
            return None
        which = f", as its job {min(numbers)}," if len(numbers) == 1 else ""
        return f"left Slurm{which} with no exit code; see {logs}"

    def choose_jobs(self, fresh: Iterable[Job], mine: list[Job]) -> Iterator[Choice]:
        room = 0 if self._queued is None else self._limit - len(mine)
        chosen = list(itertools.islice(fresh, max(room, 0)))
        if chosen and time.monotonic() < (self._deferred_at or -math.inf) + RETRY_SECONDS:
            return iter(())
        self._deferred_at = None
        return ((job, []) for job in chosen)

    def launch(self, attempt: Attempt, lock: int) -> None:
        attempt.prepare_launch({}, self._grace)
        job = attempt.job
        executor = self._submitit.SlurmExecutor(attempt.home / "slurm", max_num_timeout=0)
        asked = {"job_name": job.name, "cpus_per_task": job.cpus, "gpus_per_node": job.gpus or None}
        executor.update_parameters(**_DEFAULTS | asked | self._options)
        before = set(executor.folder.glob("*"))
        try:
            number = executor.submit(_wrapper.on_slurm, attempt.stem).job_id
        except self._submitit.core.utils.FailedJobError as error:
            if not (passing := _PASSING.search(str(error))):
                raise
            # If Slurm took the job after all, that copy finds no pickle of the call to run.
            for path in set(executor.folder.glob("*")) - before:
                path.unlink(missing_ok=True)
            self._deferred_at = time.monotonic()
            raise DeferredError(passing[0]) from None
        attempt.write("slurm", slurm=number)
