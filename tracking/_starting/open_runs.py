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
from typing import Any, NoReturn, Self, SupportsIndex

from .. import logs
from .._errors import TrackingError
from .._support import exits
from ..stats import _dicts, _writing
from .config import Config, Link

# What to write for the parts of W&B's run and TensorBoard's writer that a started run lacks.
_INSTEAD = {
    "id": "write run.name",
    "dir": "store a file by files.add(run, name, path), and weights by storage.save_snapshot",
    "save": "write files.add(run, name, path)",
    "summary": "write run.log({name: value}), and `tracking ls --metric NAME` shows its last value",
    "watch": "write stats.histogram(name, weight.grad, step=step) in the loop",
    "define_metric": "give the metric's x as its step, in run.log({name: value}, step=x)",
    "add_histogram": "write stats.histogram(name, values, step=step)",
    "add_hparams": "write run.config.update(params) and run.log(metrics)",
    **dict.fromkeys(
        ("add_scalar", "add_scalars", "add_image", "add_images", "add_figure", "add_text"),
        "write run.log({name: value}, step=step)",
    ),
}


def _get_last_error() -> BaseException | None:
    """Returns the latest error that nothing caught. Python and IPython both keep it."""
    return getattr(sys, "last_value", None)


class _Recording:
    """A started run's stats and log, and how it has fared so far."""

    def __init__(self, folder: Path, attempt: int, params: Any, rank: int | None) -> None:
        self.name, self.link = folder.name, Link(folder, params, rank, self.check_open)
        self.writer = _writing.open_writer(folder, attempt=attempt)
        assert self.writer.presence
        self.writer.on_new_channel = self.writer.presence.on_beat = self.link.store_inner_changes
        self.log = logs.listen(folder)
        self.thread = threading.current_thread()
        self.state = "finished"
        # Errors from before the run began are not its own.
        self._handled, self._uncaught = sys.exception(), _get_last_error()
        self._written, self._has_begun = 0, False
        self._how_ended = ""

    def check_open(self) -> None:
        if self._how_ended:
            raise TrackingError(
                f"Run {self.name} has ended, {self._how_ended}; add to it in "
                "`with stats.to_run(run):`, or change its params in `with runs.update(run):`."
            )

    def note_ending(self, error: BaseException | None) -> None:
        self.state = exits.judge_ending(error)
        if isinstance(error, Exception):
            self.log.store_failure(error)

    def note_cell(self) -> bool:
        """Takes the status from the code that has just run: a cell, or the whole program.

        A cell that logged nothing to a run that has begun, such as a plot with a typo, is ignored.
        Returns whether it logged anything.
        """
        self.link.store_inner_changes()
        uncaught, written = _get_last_error(), self.writer.measure_progress()
        error = None if uncaught is self._uncaught else uncaught
        logged = written != self._written
        if logged or (error is not None and not self._has_begun):
            self.note_ending(error)
        self._uncaught, self._written = uncaught, written
        self._has_begun |= logged
        return logged

    def end_cell(self) -> None:
        if self.note_cell():
            self.writer.start_next_attempt(self.state)
            self._written = self.writer.measure_progress()

    def settle_state(self) -> None:
        """Takes the status from the error that is on its way up, if any, as in a `finally`."""
        self.note_cell()
        if (error := sys.exception()) is not None and error is not self._handled:
            self.note_ending(error)

    def end(self, how: str, state: str | None = None) -> None:
        with _guard:
            if self not in _recordings:
                return
            _recordings.remove(self)
        try:
            self.settle_state()
        finally:
            self._how_ended = how
            self._handled = self._uncaught = None  # whose tracebacks may hold tensors
            logs.stop_listening(self.log)
            path = _writing.close_writer(self.writer, state or self.state)
        if not threading.current_thread().is_alive():  # as in an exit handler
            _await_exit_status(path)


def _await_exit_status(path: Path | None) -> None:
    """Has a finished writer's file say `failed`, if the exit that is under way turns out to be."""
    if path and path.suffix == ".finished":
        exits.run_if_exit_fails(shlex.join(["mv", str(path), str(path.with_suffix(".failed"))]))


_recordings: list[_Recording] = []
_guard = threading.RLock()


class Run(str):
    """The name of a run that `runs.start` opened, with the calls that its docstring lists."""

    config: Config
    _recording: _Recording

    @property
    def name(self) -> str:
        return str(self)

    def __getattr__(self, name: str) -> NoReturn:
        advice = _INSTEAD.get(name, "it has config, log, name and finish")
        raise AttributeError(f"A run has no {name!r}; {advice}.")

    def log(
        self,
        values: Mapping[Any, Any],
        step: SupportsIndex | None = None,
        *,
        commit: bool | None = None,
    ) -> None:
        self._recording.check_open()
        _dicts.write_values(self._recording.writer, values, step, commit)

    def flush(self) -> None:
        """Does nothing, since each logging call writes before it returns."""

    def finish(self, exit_code: int | None = None, **unknown: object) -> None:
        state = None if exit_code is None else "failed" if exit_code else "finished"
        self._recording.end("at run.finish()", state)  # first, so that no slip fails the run
        if unknown:
            raise TrackingError(f"finish takes no {min(unknown)}=; write run.finish().")

    close = finish

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._recording.end("with its `with` block", exits.judge_ending(error))

    def __reduce__(self) -> tuple[Any, ...]:
        # It unpickles as a plain string, by the one call that makes one which torch.load allows.
        return codecs.encode, (codecs.encode(self.name, "rot13"), "rot13")


def end_earlier_runs() -> None:
    """Ends the run that this thread started, and those of threads that have gone."""
    for recording in _recordings[:]:
        if recording.thread is threading.current_thread() or not recording.thread.is_alive():
            recording.end("since runs.start was called again, and a thread has one run at a time")


def open_run(folder: Path, attempt: int, params: Any, rank: int | None) -> Run:
    _watch_process(os.getpid())
    run = Run(folder.name)
    run._recording = _Recording(folder, attempt, params, rank)
    run.config = run._recording.link.config
    _recordings.append(run._recording)
    return run


def _note_cell(result: object) -> None:
    for recording in _recordings[:]:
        recording.end_cell()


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
            path = presence.end(recording.state) if presence else None
        _await_exit_status(path)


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
                recording.end("with an error in its thread")

    threading.excepthook = end_thread
