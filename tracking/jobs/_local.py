"""Runs jobs on this machine, in CPU and GPU slots."""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .._errors import TrackingError
from .._support.arguments import checked_int
from . import _attempts, _queue, _wrapper
from ._queue import Job

_HIP, _CUDA = "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """Returns the ids of the GPUs that this process may use.

    It asks torch, which serves CUDA and ROCm alike, in another process to avoid importing it here.
    """
    code = "import torch; print(torch.cuda.device_count())"
    asked = subprocess.run(
        [sys.executable, "-c", code], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    found = int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
    given = os.environ.get(_HIP, os.environ.get(_CUDA))
    return (
        [name.strip() for name in given.split(",")][:found]
        if given
        else list(map(str, range(found)))
    )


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
        self.cpus = checked_int("cpus", cores if cpus is None else cpus, minimum=1)
        self._given, self._grace = gpus, grace

    @functools.cached_property
    def gpus(self) -> Counter[str]:
        """How many jobs each device may take at once."""
        return Counter(visible_gpus() if self._given is None else map(str, self._given))

    def owns(self, job: Job) -> bool:
        """Tells whether a job was launched by this kind of backend, on this machine."""
        return job.backend == self.name and job.host == platform.node()

    def survey(self, folder: Path, active: list[Job], wanted: bool) -> None:
        """Does the slow work before the queue is locked: finds GPUs, and kills overdue jobs.

        `wanted` is whether a waiting job asks for a GPU.
        """
        if wanted:
            _ = self.gpus
        for job in filter(self.owns, active):
            stem = _queue.stem(folder, job)
            # If a cancelled job outlives its grace, its wrapper was killed, so end the job here.
            with contextlib.suppress(OSError, KeyError, TypeError):
                waited = time.time() - os.stat(f"{stem}.cancel").st_mtime
                grace = _attempts.read(stem, "json").get("grace", self._grace)
                if waited > grace + 1 and _attempts.locked(stem):
                    os.killpg(_attempts.read(stem, "started")["group"], signal.SIGKILL)

    def fate(self, stem: Path, job: Job) -> str | None:
        """Says what became of an active job whose lock is free.

        A backend returns None if the job lives, "" if it never began, and otherwise why it is lost.
        """
        began = _attempts.has(stem, "started")
        return "vanished with no exit code, as after a reboot" if began else ""

    def choose(
        self, fresh: Iterable[Job], active: list[Job]
    ) -> Iterator[tuple[Job, list[str] | str]]:
        """Yields `(job, devices)` for each job to launch, or `(job, reason)` if it is too big."""
        mine = list(filter(self.owns, active))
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

    def launch(self, folder: Path, job: Job, lock: int) -> None:
        """Starts a job's wrapper, which detaches and inherits the descriptor `lock`."""
        names = (_CUDA, _HIP) if _HIP in os.environ else (_CUDA,)  # on ROCm, _HIP overrides _CUDA
        _attempts.prepare(folder, job, dict.fromkeys(names, ",".join(job.devices)), self._grace)
        stem = _queue.stem(folder, job)
        with open(f"{stem}.log", "ab") as log:
            subprocess.run(
                [sys.executable, "-I", "-S", _wrapper.__file__, stem, str(lock)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(lock,),
                start_new_session=True,
                check=True,
            )
