"""Runs one attempt at a job, and outlives any supervisor. It needs only the standard library.

An attempt's files share a stem. The supervisor writes `.json`, which says what to run. The wrapper
claims the attempt by making `.started`, so that nothing runs twice, and writes `.exit` once the
job's whole process group has gone. Anyone can ask it to stop by making `.cancel`.

Slurm may requeue a job that it stops. So there the wrapper writes `.stopped` in place of `.exit`,
and the attempt goes on until Slurm either runs it again or drops it.
"""

from __future__ import annotations

import contextlib
import ctypes
import datetime
import json
import os
import signal
import subprocess
import sys
import time
from typing import Any

_POLL_SECONDS = 0.1
_SIGNAL_LAG_SECONDS = 1.0
_PR_SET_CHILD_SUBREAPER = 36


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


def write_json(path: str, **fields: Any) -> None:
    """Replaces a file atomically with `fields` as JSON."""
    with open(draft := f"{path}.{os.getpid()}.tmp", "w") as file:
        json.dump(fields, file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, path)


def read_json(path: str) -> dict[str, Any] | None:
    """Returns a file's JSON object: `{}` if the file is empty, and None if missing or damaged."""
    try:
        with open(path, "rb") as file:
            found = json.loads(file.read().decode() or "{}")
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def claim_attempt(stem: str) -> bool:
    """Makes an attempt's `.started` file, and tells whether this call was the one to make it."""
    try:
        os.close(os.open(f"{stem}.started", os.O_CREAT | os.O_EXCL, 0o666))
    except FileExistsError:
        return False
    return True


def _is_group_alive(leader: int) -> bool:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:  # adopted orphans stay in the group until reaped
            continue
    try:
        os.killpg(leader, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _end_group(process: subprocess.Popen[bytes], grace: float) -> None:
    """Waits for a job's process group to go, sending SIGTERM, and after `grace` seconds SIGKILL."""
    deadline, sent = time.monotonic() + grace, None
    while process.poll() is None or _is_group_alive(process.pid):
        number = signal.SIGTERM if sent is None or time.monotonic() < deadline else signal.SIGKILL
        if number != sent or number == signal.SIGKILL:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, sent := number)
        time.sleep(_POLL_SECONDS / 5)


def _run_command(stem: str, start: dict[str, Any], lock: int | None) -> dict[str, Any]:
    """Runs the command until it ends or is stopped, and returns the fields of `.exit`."""
    signalled: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda caught, _: signalled.append(caught))
    signal.signal(signal.SIGUSR2, lambda *_: None)  # submitit would requeue on it
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if os.path.exists(f"{stem}.cancel"):
        return {"cancelled": True}
    spec = read_json(f"{stem}.json") or {}
    if not spec.keys() >= {"command", "cwd", "source", "env", "grace"}:
        return {"reason": f"could not start: {stem}.json is damaged"}
    env = os.environ | spec["env"]
    if spec["source"]:  # ahead of any editable install of the same code
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [spec["source"], env.get("PYTHONPATH")]))
    try:
        with open(f"{stem}.log", "ab") as log:
            process = subprocess.Popen(
                spec["command"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=spec["cwd"],
                env=env,
                process_group=0,
                # The job holds the lock too, and so keeps its slot even if this process is killed.
                pass_fds=() if lock is None else (lock,),
            )
    except (OSError, ValueError) as error:
        return {"reason": f"could not start: {error}"}
    try:
        write_json(f"{stem}.started", **start, group=process.pid)
        pause = _POLL_SECONDS / 100  # so that a brief job frees its slot at once
        while process.poll() is None and not signalled and not os.path.exists(f"{stem}.cancel"):
            time.sleep(pause := min(2 * pause, _POLL_SECONDS))
        cancelled = process.returncode is None and os.path.exists(f"{stem}.cancel")
    finally:
        _end_group(process, spec["grace"])
    if lock is None and not (signalled or cancelled):
        # Slurm signals each process in turn, so the command can end before our own signal comes.
        time.sleep(_SIGNAL_LAG_SECONDS)
    stopped = f"was stopped by {signal.Signals(signalled[0]).name}" if signalled else ""
    return {"code": process.returncode, "cancelled": cancelled, "reason": stopped}


def run_attempt(stem: str, lock: int | None = None, *, requeued: bool = False) -> None:
    """Runs a claimed attempt and records it. `lock` is its lock's descriptor, or None on Slurm."""
    start = {"started": now(), "host": os.uname().nodename, "wrapper": os.getpid()}
    start |= {"slurm": os.environ.get("SLURM_JOB_ID"), "requeued": requeued}
    write_json(f"{stem}.started", **start)
    ending = _run_command(stem, start, lock)
    may_return = lock is None and "code" in ending and ending["reason"] and not ending["cancelled"]
    write_json(f"{stem}.{'stopped' if may_return else 'exit'}", **ending, ended=now())


def on_slurm(stem: str) -> None:
    """Runs an attempt on a Slurm node, unless it has ended or another Slurm job has claimed it."""
    if claim_attempt(stem):
        run_attempt(stem)
    elif not any(os.path.exists(f"{stem}.{suffix}") for suffix in ("exit", "gone")):
        started, given = (read_json(f"{stem}.{suffix}") or {} for suffix in ("started", "slurm"))
        owner = started.get("slurm") or given.get("slurm")
        if "SLURM_RESTART_COUNT" in os.environ and owner == os.environ["SLURM_JOB_ID"]:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{stem}.stopped")
            run_attempt(stem, requeued=True)


if __name__ == "__main__" and claim_attempt(sys.argv[1]) and not os.fork():
    run_attempt(sys.argv[1], int(sys.argv[2]))
