"""The files of one attempt at a job, from the supervisor's side. `_wrapper` says what each is."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import signal
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._errors import DamagedError, DamageWarning
from .._store.files import archives
from .._support import disk, locks
from . import _queue, _wrapper
from ._queue import Job, Queue


class Attempt:
    """A job's newest attempt. Its files are `stem` with a suffix, in the job's own `home`."""

    def __init__(self, folder: Path, job: Job) -> None:
        self.folder, self.job, self.home = folder, job, folder / job.name
        self.stem = str(self.home / str(job.attempt))

    def path(self, suffix: str) -> Path:
        return Path(f"{self.stem}.{suffix}")

    def has(self, suffix: str) -> bool:
        return os.path.exists(f"{self.stem}.{suffix}")

    @contextlib.contextmanager
    def hold_lock(self) -> Iterator[int]:
        """Yields a descriptor that proves the attempt alive while any process holds it."""
        self.home.mkdir(exist_ok=True)
        with open(self.path("lock"), "a+b") as file:
            locks.flock(file, fcntl.LOCK_EX, file.name)
            yield file.fileno()

    def is_locked(self) -> bool:
        try:
            with contextlib.suppress(FileNotFoundError), open(self.path("lock"), "rb") as file:
                locks.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB, file.name)
        except BlockingIOError:
            return True
        return False

    def verify(self, suffix: str) -> dict[str, Any]:
        """Returns the JSON in one of its files, or {} if that is missing. Raises if damaged."""
        if not self.has(suffix):
            return {}
        found = _wrapper.read_json(path := f"{self.stem}.{suffix}")
        fault = _queue.find_fault(found, _queue.FILE_TESTS[suffix])
        if fault and self.has(suffix):  # a requeued wrapper removes `.stopped`
            raise DamagedError(f"{path} is damaged ({fault}); delete it once the job has ended.")
        return found or {}

    def read(self, suffix: str) -> dict[str, Any]:
        """Returns what `verify` does, or for a damaged file {}, with a warning."""
        try:
            return self.verify(suffix)
        except DamagedError as error:
            warnings.warn(str(error), DamageWarning, stacklevel=1)  # so that it shows once
            return {}

    def write(self, suffix: str, **fields: Any) -> None:
        _wrapper.write_json(f"{self.stem}.{suffix}", **fields)

    def prepare_launch(self, env: dict[str, str], grace: float) -> None:
        """Unpacks any archived source, and writes the `.json` that says what to run."""
        job, cwd, source = self.job, Path(self.job.cwd), None
        if job.archive:
            if not (source := self.home / "source").exists():
                with disk.scratch(self.home) as draft:
                    archives.unpack(self.folder / _queue.SOURCES / job.archive, draft)
                    draft.rename(source)
            (cwd := source / cwd).mkdir(parents=True, exist_ok=True)
        threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
        env = dict.fromkeys(threads, str(job.cpus)) | env
        env |= {
            "PYTHONUNBUFFERED": "1",
            "TRACKING_ROOT": str(self.folder.parent),
            "TRACKING_JOB": job.name,
            "TRACKING_ATTEMPT": str(job.attempt),
            "TRACKING_PARAMS": json.dumps(job.params),
        }
        spec = {"command": job.command, "cwd": str(cwd), "source": source and str(source)}
        self.write("json", **spec, env=env, grace=grace)

    def record_end(self, queue: Queue, why_lost: str = "") -> None:
        """Finishes an active job that has written its `.exit`, or is known to be gone.

        A job that is gone with no word of its end, and was not cancelled, is lost for the reason
        `why_lost`. So is one whose `.exit` is damaged.
        """
        start, exited = self.read("started"), self.has("exit")
        facts = {key: start[key] for key in ("started", "host") if start.get(key)}
        if ending := self.read("exit" if exited else "stopped"):
            facts |= {"exit_code": ending.get("code"), "ended": ending["ended"]}
        code = ending.get("code")
        # With no `.exit`, it may have been cancelled while it waited in Slurm to run again.
        if ending.get("cancelled") or (self.has("cancel") and not (exited and ending)):
            status, reason = "cancelled", "was cancelled"
        elif not ending:
            damaged = f"ended with no exit code, since {self.stem}.exit is damaged"
            status, reason = "lost", damaged if exited else why_lost
        elif ending.get("reason") or code is None:
            status, reason = "failed", ending.get("reason") or "ended with no exit code"
        elif code < 0:
            status, reason = "failed", f"was ended by signal {-code} ({signal.strsignal(-code)})"
        else:
            status, reason = "failed" if code else "succeeded", f"exited with {code}"
        queue.finish_job(self.job, status, reason, **facts)
