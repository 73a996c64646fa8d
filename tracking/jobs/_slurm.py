"""Hands jobs to Slurm, through submitit. The nodes must see the store at the same path."""

from __future__ import annotations

import contextlib
import getpass
import itertools
import os
import shutil
import subprocess
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .._support.arguments import checked_int
from .._support.extras import need
from . import _attempts, _queue, _wrapper
from ._queue import Job

# A shared file system can take this long to show a file that another machine wrote.
LAG_SECONDS = 60.0
_DEFAULTS = {"time": 24 * 60, "use_srun": False, "stderr_to_stdout": True}


def _number(stem: Path) -> str | None:
    """Returns Slurm's id for an attempt, or None if none is recorded.

    If Slurm was given the attempt twice, the id is that of the copy that claimed it.
    """
    found = ((_attempts.read(stem, suffix) or {}).get("slurm") for suffix in ("started", "slurm"))
    return next(filter(None, found), None)


def withdraw(stem: Path) -> None:
    """Takes a job that has not begun out of Slurm's queue. One that has begun stops itself."""
    if (number := _number(stem)) and _attempts.read(stem, "started") is None:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(["scancel", "--state=PENDING", number], capture_output=True, timeout=60)


class Slurm:
    """The backend that runs jobs on Slurm. `Local` documents the methods that they share."""

    name, pause = "slurm", 5.0

    def __init__(self, options: Mapping[str, Any], limit: int, grace: float) -> None:
        self._submitit = need("submitit", "slurm", "Running on Slurm")
        if not all(map(shutil.which, ("sbatch", "squeue", "srun"))):
            raise TrackingError("Slurm's commands are not on the PATH; run this on a login node.")
        self._options, self._limit, self._grace = (
            dict(options),
            checked_int("limit", limit, minimum=1),
            grace,
        )
        known = self._submitit.SlurmExecutor._valid_parameters()
        if unknown := sorted(self._options.keys() - known):
            raise TrackingError(f"No Slurm option {unknown[0]!r}; use {', '.join(sorted(known))}.")
        self._queued: set[str] | None = set()
        self._surveyed: set[tuple[str, int]] = set()

    @property
    def stalled(self) -> bool:
        """Whether the last `squeue` failed."""
        return self._queued is None

    def owns(self, job: Job) -> bool:
        return job.backend == self.name

    def survey(self, folder: Path, active: list[Job], wanted: bool) -> None:
        """Asks `squeue` which jobs Slurm still has."""
        # A job counts as missing from this listing only if Slurm had it before the listing began.
        given = (job for job in filter(self.owns, active) if _number(_queue.stem(folder, job)))
        self._surveyed, self._queued = {(job.name, job.attempt) for job in given}, None
        command = ["squeue", "--noheader", "--all", "--format=%i", f"--user={getpass.getuser()}"]
        try:
            listed = subprocess.run(
                command, capture_output=True, text=True, timeout=120, check=True
            )
            self._queued = set(listed.stdout.split())
        except subprocess.SubprocessError:
            warnings.warn("Slurm does not answer squeue; waiting for it.", stacklevel=2)

    def fate(self, stem: Path, job: Job) -> str | None:
        if (number := _number(stem)) is None:
            return "" if _attempts.read(stem, "started") is None else None
        surveyed = (job.name, job.attempt) in self._surveyed
        if self._queued is None or number in self._queued or not surveyed:
            return None
        if _attempts.read(stem, "gone") is None:
            Path(f"{stem}.gone").touch()
        withdrawn = _attempts.read(stem, "cancel") is not None and not _attempts.read(
            stem, "started"
        )
        if not withdrawn and time.time() - os.stat(f"{stem}.gone").st_mtime < LAG_SECONDS:
            return None
        return f"left Slurm, as its job {number}, with no exit code; see {stem.parent / 'slurm'}"

    def choose(
        self, fresh: Iterable[Job], active: list[Job]
    ) -> Iterator[tuple[Job, list[str] | str]]:
        room = 0 if self._queued is None else self._limit - sum(map(self.owns, active))
        return ((job, []) for job in itertools.islice(fresh, max(room, 0)))

    def launch(self, folder: Path, job: Job, lock: int) -> None:
        _attempts.prepare(folder, job, {}, self._grace)
        stem = _queue.stem(folder, job)
        executor = self._submitit.SlurmExecutor(stem.parent / "slurm", max_num_timeout=0)
        asked = {"job_name": job.name, "cpus_per_task": job.cpus, "gpus_per_node": job.gpus or None}
        executor.update_parameters(**_DEFAULTS | asked | self._options)
        number = executor.submit(_wrapper.on_slurm, str(stem)).job_id
        _wrapper.write(f"{stem}.slurm", slurm=number)
