"""Tells who is writing to a run, and how its writers ended, without a server.

Each `stats.to_run` block owns one file, `writers/<attempt>-<role>-<id>.<state>`. The block holds a
lock on the file while it is open, and renames the file when it ends. So a file that is still
`.running`, but whose lock is free, was left by a writer that was killed. Writers that overlap in
time share an attempt. A writer that finds no other alive, or that resumes from another step, starts
the next attempt.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import platform
import sys
import threading
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ..._errors import MALFORMED, DamagedError, DamageWarning
from ..._support import disk, locks
from .. import layout

# Some cluster file systems keep locks to one machine, so other machines go by a heartbeat.
HEARTBEAT_SECONDS = 15.0
SILENCE_SECONDS = 120.0
_STATES = ("running", "finished", "failed", "killed")
# Saves a new writer from listing all the earlier ones. It is named as a lock, which merges skip.
_CACHE = ".writers-cache.lock"
# Names the rank's own process, since the programs that it starts inherit all its other variables.
_RANK_PID = "TRACKING_RANK_PID"


class _Entry(NamedTuple):
    """A writer's file name, and its parts."""

    attempt: int
    role: str
    state: str
    name: str


def _list_writers(folder: str | Path) -> list[_Entry]:
    entries = []
    for name in disk.listdir(f"{folder}/writers"):
        stem, _, state = name.partition(".")
        parts = stem.split("-")
        if len(parts) == 3 and parts[0].isdecimal() and state in _STATES:
            entries.append(_Entry(int(parts[0]), parts[1], state, name))
    return entries


def find_rank() -> int | None:
    """Returns this process's rank, or None if `torchrun` did not start it."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    own = os.environ.setdefault(_RANK_PID, str(os.getpid())) == str(os.getpid())
    return int(os.environ["RANK"]) if own else None


def read_owner(path: str | Path) -> tuple[str, int]:
    """Returns the host and the process id in a `.running` file."""
    with contextlib.suppress(*MALFORMED):
        owner = json.loads(disk.read(path))
        if isinstance(owner["host"], str) and isinstance(owner["pid"], int):
            return owner["host"], owner["pid"]
    advice = "rename it to end in .killed"
    raise DamagedError(f"{path} is damaged, so its writer counts as killed; {advice}.")


def _is_alive(path: str) -> bool:
    """Tells whether a `.running` file's writer lives, by its lock or else by its heartbeat."""
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            lock_counts = True
        except BlockingIOError:
            return True
        except OSError:
            lock_counts = False
        try:
            lock_counts &= read_owner(path)[0] == platform.node()
        except DamagedError as error:
            warnings.warn(str(error), DamageWarning, 2)
            return False
        silence = time.time() - os.fstat(file.fileno()).st_mtime
        return not lock_counts and silence < SILENCE_SECONDS


def status(folder: str | Path) -> str:
    """Returns new, running, finished, failed or killed."""
    while True:
        entries = _list_writers(folder)
        if len(entries) == 1 and entries[0].state != "running" and entries[0].role == "main":
            return entries[0].state  # as for most runs
        unended = [f"{folder}/writers/{e.name}" for e in entries if e.state == "running"]
        with contextlib.suppress(FileNotFoundError):
            if any(map(_is_alive, unended)):
                return "running"
        # A writer that ended since the listing has a free lock too, but was not killed.
        if not unended or entries == _list_writers(folder):
            break
    mains = [e for e in entries if e.role == "main"]
    if not mains:
        return "new"
    last = max(e.attempt for e in mains)
    states = {e.state for e in mains if e.attempt == last}
    return "failed" if "failed" in states else "finished" if states == {"finished"} else "killed"


def find_last_attempt(folder: Path) -> int:
    return max((entry.attempt for entry in _list_writers(folder)), default=0)


def _stamp_writers(run: Path) -> list[int]:
    folder = os.stat(run / "writers")
    return [folder.st_ino, folder.st_ctime_ns, folder.st_size]


def _take_cache(run: Path) -> tuple[int, list[str]] | None:
    """Returns the latest attempt and the unended writers' names, if the cache is up to date.

    The cache is removed, so that no kill leaves it stale. The caller holds the `writers` lock.
    """
    try:
        data = disk.read(run / _CACHE)
        os.unlink(run / _CACHE)
        stamp, attempt, unended = json.loads(data)
        sound = type(attempt) is int and type(unended) is list and all(map(layout.is_name, unended))
        return (attempt, unended) if sound and stamp == _stamp_writers(run) else None
    except (OSError, ValueError, TypeError, RecursionError):
        return None


def _put_cache(run: Path, attempt: int, unended: list[str]) -> None:
    """Stores the cache, after any change to the `writers` folder and under its lock."""
    with contextlib.suppress(OSError):
        (run / _CACHE).write_text(json.dumps([_stamp_writers(run), attempt, unended]))


def _find_live_writers(folder: Path) -> tuple[int, list[str]]:
    """Returns a run's latest attempt, and the names of its live writers' files."""
    if known := _take_cache(folder):
        attempt, unended = known
    else:
        entries = _list_writers(folder)
        attempt = max((e.attempt for e in entries), default=0)
        unended = [e.name for e in entries if e.state == "running"]
    live = []
    for name in unended:
        with contextlib.suppress(FileNotFoundError):  # it has ended since
            if _is_alive(f"{folder}/writers/{name}"):
                live.append(name)
    return attempt, live


class WriterFile:
    """One `stats.to_run` block's file in `writers/`, kept locked and touched as a heartbeat.

    Writers that are given an `attempt`, as a launch's ranks are, share it even if they never
    overlap, and each of them decides the run's status.
    """

    def __init__(
        self, folder: Path, resume_step: int | None, helper: bool, attempt: int | None = None
    ) -> None:
        writers = folder / "writers"
        with disk.hold_lock(folder, "writers"):
            writers.mkdir(exist_ok=True)
            last, live = _find_live_writers(folder)
            joining, resuming = bool(live), resume_step is not None
            if joining and resuming:  # unless it is joining others who resumed from the same step
                with contextlib.suppress(OSError, *MALFORMED):
                    earlier = json.loads(disk.read(writers / f"{last:04d}.resume"))
                    resuming = earlier["step"] != resume_step or (folder, last) in _left
            self.attempt = attempt or (last if (joining or helper) and not resuming else last + 1)
            if resuming:
                # Writers that are still alive go on, and what they log from now is not hidden.
                marker = {"step": resume_step, "until": time.time_ns() // 1000 if joining else None}
                disk.write(writers / f"{self.attempt:04d}.resume", json.dumps(marker).encode())
            helps = helper or (joining and not resuming and _is_helper(folder, live))
            role = "helper" if helps and not attempt else "main"
            self._path = writers / f"{self.attempt:04d}-{role}-{disk.draw_token()}.running"
            with disk.scratch(writers) as path:
                owner = {"host": platform.node(), "pid": os.getpid(), "started": time.time()}
                path.write_text(json.dumps(owner))
                self._file = open(path, "rb+", buffering=0)  # noqa: SIM115
                locks.flock(self._file, fcntl.LOCK_EX, writers)
                os.replace(path, self._path)
            _put_cache(folder, max(last, self.attempt), [*live, self._path.name])
        self._folder = folder
        self.on_beat: Callable[[], None] = lambda: None
        self._ended = threading.Event()
        _present.append(self)
        threading.Thread(target=self._beat, name="tracking-heartbeat", daemon=True).start()

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(self._path)
            with contextlib.suppress(Exception):  # which must not stop the heartbeat
                self.on_beat()

    def end(self, state: str) -> Path | None:
        """Renames the file to say how the block ended, releases the lock, and returns the file."""
        if self not in _present:  # a forked child, leaving its parent's block
            return None
        _present.remove(self)
        if find_rank() is not None:
            _left.add((self._folder, self.attempt))
        self._ended.set()
        with self._file, contextlib.ExitStack() as stack:
            known = None
            with contextlib.suppress(Exception):  # the cache must never stop the renaming
                stack.enter_context(disk.hold_lock(self._folder, "writers"))
                known = _take_cache(self._folder)
            if ended := self._path.with_suffix(f".{state}") if self._path.exists() else None:
                os.replace(self._path, ended)
            if known:
                _put_cache(self._folder, *known)
        return ended


_present: list[WriterFile] = []
# The runs and attempts that this process has left, if it is a rank, since the others may be slower.
_left: set[tuple[Path, int]] = set()


def _is_helper(folder: Path, live: list[str]) -> bool:
    """Tells whether a new block is in a worker process, or inside another block on the run.

    The end of such a block does not decide the run's status.
    """
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        return True
    if any(presence._folder == folder for presence in _present):
        return True
    for name in live:
        with contextlib.suppress(OSError, DamagedError):
            if read_owner(folder / "writers" / name) == (platform.node(), os.getppid()):
                return True
    return False


def _close_inherited_files() -> None:
    # A forked child that kept the lock would keep a killed parent looking alive.
    while _present:
        _present.pop()._file.close()


os.register_at_fork(after_in_child=_close_inherited_files)
