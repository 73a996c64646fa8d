"""An engine's process, which exchanges lines under a deadline and never outlives its parent."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from typing import IO

_MAX_LINE = 1 << 20
# The warden is a small process that kills our engines once its input closes. That happens however
# we end, SIGKILL included. A hung engine would not notice that its own input had closed.
_WARDEN = """
import os, sys
groups = set()
for line in sys.stdin:
    groups ^= {int(line)}
for group in groups:
    try:
        os.killpg(group, 9)
    except OSError:
        pass
"""
_wardens: dict[int, IO[bytes]] = {}
_guard = threading.RLock()


class Fault(Exception):
    """What an engine did wrong. The text is worded to follow the engine's name."""

    def __init__(self, text: str, advice: str = "check its install and options") -> None:
        super().__init__(text)
        self.advice = advice


def _tell_warden(group: int) -> None:
    """Adds a process group to those that the warden will kill, or removes it if it is there."""
    with _guard, contextlib.suppress(BrokenPipeError):
        if os.getpid() not in _wardens:
            theirs, ours = os.pipe()
            actions = [(os.POSIX_SPAWN_DUP2, theirs, 0), (os.POSIX_SPAWN_CLOSE, 1)]
            command = [sys.executable, "-I", "-S", "-c", _WARDEN]
            os.posix_spawn(sys.executable, command, os.environ, file_actions=actions, setsid=True)
            os.close(theirs)
            _wardens[os.getpid()] = open(ours, "wb", buffering=0, closefd=False)  # noqa: SIM115
        _wardens[os.getpid()].write(b"%d\n" % group)


def _forget_wardens() -> None:
    global _guard
    _guard = threading.RLock()
    while _wardens:  # a child that held the pipe open would keep its parent's engines alive
        os.close(_wardens.popitem()[1].fileno())


os.register_at_fork(after_in_child=_forget_wardens)


def _end_engine(process: subprocess.Popen[bytes], errors: IO[bytes], owner: int) -> None:
    """Kills an engine's process group and closes its files, except in a forked child of `owner`."""
    if os.getpid() == owner:
        with errors, process:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            _tell_warden(process.pid)


class Process:
    """A running engine. Each `send` gives it `timeout` seconds to answer, and `close` ends it."""

    def __init__(self, command: list[str], timeout: float, on_crash: str = "") -> None:
        self._errors = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        pipe = subprocess.PIPE
        try:
            self._process = subprocess.Popen(
                command, 0, stdin=pipe, stdout=pipe, stderr=self._errors, start_new_session=True
            )
        except OSError as error:
            self._errors.close()
            raise Fault(f"could not start: {error.strerror}") from None
        _tell_warden(self._process.pid)
        self.close = weakref.finalize(self, _end_engine, self._process, self._errors, os.getpid())
        self._timeout, self._deadline, self._unread = timeout, 0.0, b""
        self._on_crash = on_crash  # the advice to give then

    def kill(self) -> None:
        """Kills the process, which wakes any thread that is waiting for its answer."""
        if self.close.alive:
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _describe_crash(self) -> Fault:
        """Returns a fault with the exit status and the last line of standard error."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._errors.seek(max(0, self._errors.seek(0, os.SEEK_END) - 1000))
        last = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2][:200]
        text = f"crashed with status {self._process.returncode}" + (last and f": {last}")
        return Fault(text, self._on_crash)

    def send(self, *lines: str, timeout: float | None = None) -> None:
        """Writes lines to the engine, and starts one deadline for the answers to all of them."""
        assert self._process.stdin
        self._timeout = timeout or self._timeout
        self._deadline = time.monotonic() + self._timeout
        if self._errors.tell() > _MAX_LINE:
            self._errors.truncate(0)
        try:
            self._process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        except BrokenPipeError:
            raise self._describe_crash() from None

    def read_line(self) -> str:
        """Returns the next line of output, or raises a Fault at a crash or at the deadline."""
        assert self._process.stdout
        while b"\n" not in self._unread:
            waiting, left = select.poll(), self._deadline - time.monotonic()
            waiting.register(self._process.stdout, select.POLLIN)
            if left <= 0 or not waiting.poll(1000 * left):
                raise Fault(f"gave no answer in {self._timeout:g} seconds", "raise its timeout")
            if not (more := self._process.stdout.read(65536)):
                raise self._describe_crash()
            if len(self._unread) > _MAX_LINE:
                raise Fault("printed noise with no end")
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace").strip()
