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

from .._errors import TrackingError
from .._support.arguments import check_int
from . import _wrapper
from ._attempts import Attempt
from ._queue import Job

Choice = tuple[Job, list[str] | str]  # a job with its devices, or with why it is too big
_HIP, _CUDA = "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"


def _find_visible_gpus() -> list[str]:
    """Returns the ids of the GPUs that this process may use.

    It asks torch, which serves CUDA and ROCm alike, in another process to avoid importing it here.
    """
    code = "import torch; print(torch.cuda.device_count())"
    asked = subprocess.run(
        [sys.executable, "-c", code], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    found = int(asked.stdout.split()[-1]) if asked.returncode == 0 else 0
    given = os.environ.get(_HIP, os.environ.get(_CUDA))
    names = given.split(",") if given else map(str, range(found))
    return [name.strip() for name in names][:found]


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
        return Counter(_find_visible_gpus() if self._given is None else map(str, self._given))

    def owns(self, job: Job) -> bool:
        """Tells whether a job was launched by this kind of backend, on this machine."""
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
        with open(attempt.path("log"), "ab") as log:
            subprocess.run(
                [sys.executable, "-I", "-S", _wrapper.__file__, attempt.stem, str(lock)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(lock,),
                start_new_session=True,
                check=True,
            )
