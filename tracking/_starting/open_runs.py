"""Keeps a started run open, and ends it with the status that its program's ending calls for.

No signal handler is installed: a process that a signal ends drops its lock, and so is `killed`.
"""

from __future__ import annotations

import atexit
import codecs
import functools
import os
import shlex
import sys
import threading
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any, Self, SupportsIndex

from .. import logs
from .._errors import TrackingError
from .._support import exits
from ..stats import _dicts, _writing
from .config import Config


def _get_last_error() -> BaseException | None:
    """Returns the latest error that nothing caught. Python and IPython both keep it."""
    return getattr(sys, "last_value", None)


class _Recording:
    """A started run's stats and log, and how it has fared so far."""

    def __init__(self, folder: Path, attempt: int, rank: int | None) -> None:
        self.writer = _writing.open_writer(folder, attempt=attempt)
        self.writer.own_prefix = f"rank{rank}/" if rank else ""
        self.log = logs.listen(folder)
        self.thread = threading.current_thread()
        self.state = "finished"
        # Errors from before the run began are not its own.
        self._handled, self._uncaught = sys.exception(), _get_last_error()
        self._written = 0

    def note_ending(self, error: BaseException | None) -> None:
        self.state = exits.judge_ending(error)
        if isinstance(error, Exception):
            self.log.store_failure(error)

    def note_cell(self) -> None:
        """Takes the status from the code that has just run: a cell, or the whole program.

        A cell that logged nothing to a run that has begun, such as a plot with a typo, is ignored.
        """
        uncaught, written = _get_last_error(), self.writer.measure_progress()
        error = None if uncaught is self._uncaught else uncaught
        if written != self._written or (error is not None and not written):
            self.note_ending(error)
        self._uncaught, self._written = uncaught, written

    def settle_state(self) -> None:
        """Takes the status from the error that is on its way up, if any, as in a `finally`."""
        self.note_cell()
        if (error := sys.exception()) is not None and error is not self._handled:
            self.note_ending(error)

    def end(self, state: str | None = None) -> None:
        with _guard:
            if self not in _recordings:
                return
            _recordings.remove(self)
        try:
            self.settle_state()
        finally:
            self._handled = self._uncaught = None  # whose tracebacks may hold tensors
            logs.stop_listening(self.log)
            _writing.close_writer(self.writer, state or self.state)


_recordings: list[_Recording] = []
_guard = threading.RLock()


class Run(str):
    """The name of a run that `runs.start` opened, with the calls that its docstring lists."""

    config: Config
    _recording: _Recording

    @property
    def name(self) -> str:
        return str(self)

    def log(self, values: Mapping[Any, Any], step: SupportsIndex | None = None) -> None:
        if self._recording not in _recordings:
            raise TrackingError(f"Run {self} has ended; add to it in `with stats.to_run(run):`.")
        _dicts.write_values(self._recording.writer, values, step)

    def flush(self) -> None:
        """Does nothing, since each logging call writes before it returns."""

    def finish(self, exit_code: int | None = None) -> None:
        self._recording.end(None if exit_code is None else "failed" if exit_code else "finished")

    close = finish

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._recording.end(exits.judge_ending(error))

    def __reduce__(self) -> tuple[Any, ...]:
        # It unpickles as a plain string, by the one call that makes one which torch.load allows.
        return codecs.encode, (codecs.encode(self.name, "rot13"), "rot13")


def end_earlier_runs() -> None:
    """Ends the run that this thread started, and those of threads that have gone."""
    for recording in _recordings[:]:
        if recording.thread is threading.current_thread() or not recording.thread.is_alive():
            recording.end()


def open_run(folder: Path, attempt: int, params: Any, rank: int | None) -> Run:
    _watch_process(os.getpid())
    run = Run(folder.name)
    run.config = Config(folder, params, leads=not rank)
    run._recording = _Recording(folder, attempt, rank)
    _recordings.append(run._recording)
    return run


def _note_cell(result: object) -> None:
    for recording in _recordings[:]:
        recording.note_cell()


def _end_program(worker: FrameType | None = None) -> None:
    """Gives each open run its status. Its files stay open, for exit handlers that run later.

    `worker` is the frame in which `multiprocessing` runs a process. Newer Pythons have caught the
    process's error by now, and keep only the exit code there.
    """
    for recording in _recordings[:]:
        try:
            recording.settle_state()
            if worker and worker.f_locals.get("exitcode"):
                recording.state = "failed"
        finally:
            presence = recording.writer.presence
            path = presence and presence.end(recording.state)
        if path and recording.state == "finished":
            failed = path.with_suffix(".failed")
            exits.run_if_exit_fails(shlex.join(["mv", str(path), str(failed)]))


@functools.cache
def _watch_process(pid: int) -> None:
    """Asks to be told when this process, or one of its threads or cells, ends."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():  # which may skip `atexit`
        from multiprocessing.util import Finalize

        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        worker = next((frame for frame in frames if frame.f_code.co_name == "_bootstrap"), None)
        Finalize(None, _end_program, (worker,), exitpriority=0)
    else:
        atexit.register(_end_program)
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        shell.events.register("post_run_cell", _note_cell)
    report = threading.excepthook

    def end_thread(failure: threading.ExceptHookArgs) -> None:
        report(failure)
        for recording in _recordings[:]:
            if recording.thread is failure.thread:
                recording.end()

    threading.excepthook = end_thread
