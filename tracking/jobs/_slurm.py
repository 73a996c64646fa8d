"""Hands jobs to Slurm, through submitit. The nodes must see the store at the same path."""

from __future__ import annotations

import contextlib
import getpass
import itertools
import math
import re
import shutil
import subprocess
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._errors import TrackingError
from .._support import disk
from .._support.arguments import check_int
from .._support.extras import import_extra
from . import _wrapper
from ._attempts import Attempt
from ._local import Choice
from ._queue import Job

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


class DeferredError(Exception):
    """Slurm will not take a job now, through no fault of the job's. The message is its reason."""


def _read_id(attempt: Attempt) -> str | None:
    """Returns Slurm's id for an attempt, or None if none is recorded.

    If Slurm was given the attempt twice, the id is that of the copy that claimed it.
    """
    return attempt.read("started").get("slurm") or attempt.read("slurm").get("slurm") or None


def _was_given(attempt: Attempt) -> bool:
    """Tells whether Slurm is known to have taken an attempt."""
    return attempt.has("started") or _read_id(attempt) is not None


def withdraw_job(attempt: Attempt) -> None:
    """Takes a job that is waiting out of Slurm's queue. One that is running stops itself."""
    if (number := _read_id(attempt)) and number.isdecimal():
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--state=PENDING", number], capture_output=True, timeout=60)


class Slurm:
    """The backend that runs jobs on Slurm. `Local` documents the methods that they share."""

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
            listed = subprocess.run(
                command, capture_output=True, text=True, timeout=120, check=True
            )
            self._queued = set(listed.stdout.split())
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
