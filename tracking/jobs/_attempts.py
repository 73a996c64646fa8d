"""Prepares an attempt's files, and reads from them how it ended."""

from __future__ import annotations

import fcntl
import json
import os
import signal
import warnings
from pathlib import Path
from typing import Any

from .. import archive
from .._errors import DamagedError, DamageWarning
from .._support import disk, locks
from . import _fields, _queue, _wrapper
from ._queue import Job, Queue
from ._submitting import SOURCES


def lock(stem: Path) -> int:
    """Returns a descriptor that proves the attempt alive for as long as any process holds it."""
    stem.parent.mkdir(exist_ok=True)
    descriptor = os.open(f"{stem}.lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        locks.flock(descriptor, fcntl.LOCK_EX, f"{stem}.lock")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def locked(stem: Path) -> bool:
    """Tells whether any process holds an attempt's lock."""
    try:
        with open(f"{stem}.lock", "rb") as file:
            locks.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB, file.name)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def has(stem: Path, suffix: str) -> bool:
    """Tells whether an attempt has one of its files."""
    return os.path.exists(f"{stem}.{suffix}")


def verified(stem: Path, suffix: str) -> dict[str, Any]:
    """Returns the JSON in one of an attempt's files, or {} if it is missing.

    Raises DamagedError if the file is torn, or holds what no wrapper or supervisor writes.
    """
    try:
        if (found := _wrapper.read(f"{stem}.{suffix}")) is None:
            return {}
    except ValueError:
        found = None
    if (fault := _fields.fault(found, _fields.ATTEMPT[suffix])) or found is None:
        raise DamagedError(
            f"{stem}.{suffix} is damaged ({fault}); delete it once the job has ended."
        )
    return found


def read(stem: Path, suffix: str) -> dict[str, Any]:
    """Returns what `verified` does, or for a damaged file {}, with a warning."""
    try:
        return verified(stem, suffix)
    except DamagedError as error:
        warnings.warn(str(error), DamageWarning, stacklevel=1)  # so that it shows once
        return {}


def prepare(folder: Path, job: Job, env: dict[str, str], grace: float) -> None:
    """Writes the `.json` that tells the wrapper what to run, and unpacks any archived source."""
    stem, cwd, source = _queue.stem(folder, job), Path(job.cwd), None
    if job.archive:
        if not (source := stem.parent / "source").exists():
            with disk.scratch(stem.parent) as draft:
                archive._unpack(folder / SOURCES / job.archive, draft)
                draft.rename(source)
        (cwd := source / cwd).mkdir(parents=True, exist_ok=True)
    threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    env = dict.fromkeys(threads, str(job.cpus)) | env
    env |= {
        "PYTHONUNBUFFERED": "1",
        "TRACKING_ROOT": str(folder.parent),
        "TRACKING_JOB": job.name,
        "TRACKING_ATTEMPT": str(job.attempt),
        "TRACKING_PARAMS": json.dumps(job.params),
    }
    spec = {"command": job.command, "cwd": str(cwd), "source": source and str(source)}
    _wrapper.write(f"{stem}.json", **spec, env=env, grace=grace)


def give_up(stem: Path, reason: str) -> None:
    """Writes the `.exit` of an attempt that could not be launched."""
    _wrapper.write(f"{stem}.exit", reason=f"could not start: {reason}", ended=_wrapper.now())


def _verdict(ending: dict[str, Any]) -> tuple[str, str]:
    """Returns the final status and the reason for it, given the contents of `.exit`."""
    code = ending.get("code")
    if ending.get("cancelled"):
        return "cancelled", "was cancelled"
    if ending.get("reason") or code is None:
        return "failed", ending.get("reason") or "ended with no exit code"
    if code < 0:
        return "failed", f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return "failed" if code else "succeeded", f"exited with {code}"


def conclude(queue: Queue, folder: Path, job: Job, why_lost: str = "") -> None:
    """Records the end of an active job that has written its `.exit`, or is known to be gone.

    A job that is gone with no word of its end, and was not cancelled, is lost for the reason
    `why_lost`. So is one whose `.exit` is damaged.
    """
    stem = _queue.stem(folder, job)
    start, exited = read(stem, "started"), has(stem, "exit")
    facts = {key: start[key] for key in ("started", "host") if start.get(key)}
    if ending := read(stem, "exit" if exited else "stopped"):
        if not exited and has(stem, "cancel"):  # while it waited in Slurm to run again
            ending["cancelled"] = True
        status, reason = _verdict(ending)
        queue.finish(
            job, status, reason, exit_code=ending.get("code"), ended=ending["ended"], **facts
        )
    elif has(stem, "cancel"):
        queue.finish(job, "cancelled", "was cancelled", **facts)
    elif exited:
        queue.finish(job, "lost", f"ended with no exit code, since {stem}.exit is damaged", **facts)
    else:
        queue.finish(job, "lost", why_lost, **facts)
