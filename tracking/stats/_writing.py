"""Gets records to disk. Each is one `write`, so a call that has returned survives SIGKILL."""

from __future__ import annotations

import errno
import os
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from time import time_ns
from typing import Any

from .._errors import TrackingError
from .._store import layout
from .._store.edits import journal
from .._store.runs import catalog, liveness
from .._support import disk, exits
from . import _channel, _values
from ._channel import NO_STEP

# Well under the usual limits of 256 or 1,024 descriptors. Past it, files are reopened.
MAX_OPEN = 128
_PLAIN = frozenset({int, float})
_PER_SECOND = frozenset({"rate", "period", "duty", "timeaverage"})
_write = os.write
# A mean's record. Where the machine's own byte order is the format's, asking for it packs sooner.
_MEAN = struct.Struct("qqdd") if sys.byteorder == "little" else _channel.make_layout(2)
pack_mean, MEAN_BYTES = _MEAN.pack, _MEAN.size


class Stream(disk.Appender):
    """One writer's open file for one channel."""

    __slots__ = ("count", "kind", "pack", "size")

    def __init__(self, path: str, kind: str, count: int) -> None:
        super().__init__(path)
        self.kind = kind
        self.count = count
        record = _channel.make_layout(count)
        self.pack, self.size = record.pack, record.size


class Writer:
    """The files that a block or a started run appends to. With no folder, records are discarded."""

    def __init__(self, folder: Path | None, presence: liveness.WriterFile | None) -> None:
        self.folder = folder
        self.presence = presence
        self.attempt = presence.attempt if presence else 0
        self.outer = innermost.get()
        self.on_new_channel: Callable[[], None] = lambda: None
        # What `log` keeps: the step after earlier attempts' last, once known; its current step, the
        # names already there, and whether that step may yet go back; the start of the names that it
        # logs with no step; each name's last text; and a count of files.
        self.first_step: int | None = None
        self.step = 0
        self.names_at_step: set[str] | None = None
        self.may_go_back = True
        self.own_prefix = f"rank{rank}/" if (rank := liveness.find_rank()) else ""
        self.texts: dict[str, str | None] = {}
        self.n_files = 0
        self.may_count = False  # whether `log` has found that the run's steps can be counted
        self.in_main_thread = threading.current_thread() is threading.main_thread()
        self._latest = 0
        self.start_afresh()

    def now(self, kind: str) -> int:
        """Returns the time for a record with no step, in microseconds.

        Only its time can put such a record in order, so that stands still if the clock steps back.
        It does not for a kind that is divided by time.
        """
        now = time_ns() // 1000
        if now < self._latest:
            return now if kind in _PER_SECOND else self._latest
        self._latest = now
        return now

    def start_afresh(self) -> None:
        """Forgets the open files, so that a forked child writes to files of its own."""
        self.streams: dict[str, Stream] = {}
        self.means: dict[str, Stream] = {}  # those of the streams whose kind is `mean`
        self._files: dict[tuple[str, str, int], str] = {}
        self._guard = threading.Lock()

    def start_next_attempt(self, state: str) -> None:
        """Ends this attempt and goes on in another, so that a step logged again is replaced."""
        assert self.folder and self.presence
        ending, self.attempt = self.presence, liveness.find_last_attempt(self.folder) + 1
        self.presence = liveness.WriterFile(self.folder, None, False, self.attempt)
        self.presence.on_beat = ending.on_beat
        ending.end(state)
        self.first_step, self.may_go_back, self.texts = None, True, {}
        with self._guard:
            self.start_afresh()

    def open_stream(self, name: str, kind: str, count: int) -> Stream:
        assert self.folder is not None
        stream = self.streams.get(name) if isinstance(name, str) else None
        if stream is not None and stream.kind == kind and stream.count == count:
            return stream
        with self._guard:
            if is_new := not isinstance(name, str) or (name, kind, count) not in self._files:
                folder = _channel.declare(self.folder, name, kind, count).folder
                path = f"{folder}/{self.attempt:04d}-{disk.draw_token()}.bin"
                self._files[name, kind, count] = path
            if len(self.streams) >= MAX_OPEN:
                # Closes the newest file: loops log channels in turn, so the oldest is needed next.
                self.means.pop(self.streams.popitem()[0], None)
            stream = self.streams[name] = Stream(self._files[name, kind, count], kind, count)
            if kind == "mean":
                self.means[name] = stream
        if is_new:
            self.on_new_channel()
        return stream

    def append(self, name: str, kind: str, when: int, step: int, values: Sequence[float]) -> None:
        if self.folder is not None:
            stream = self.open_stream(name, kind, len(values))
            record = stream.pack(when, step, *values)
            if os.write(stream.fd, record) != len(record):
                self.abandon(name, stream)

    def save_count(self) -> None:
        _counts[self.folder, self.attempt] = self.first_step, self.step, self.names_at_step

    def load_count(self) -> None:
        """Goes on counting steps from where this process's last block in the attempt stopped."""
        if saved := _counts.get((self.folder, self.attempt)):
            self.first_step, self.step, self.names_at_step = saved

    def measure_progress(self) -> int:
        """Returns a number that is 0 at first, and changes when anything is logged."""
        return self.n_files + sum(os.fstat(s.fd).st_size for s in list(self.streams.values()))

    def abandon(self, name: str, stream: Stream) -> None:
        """Stops using a file after a short write, and raises the error for a full disk.

        The file now ends in part of a record, so nothing appended to it could be read.
        """
        with self._guard:
            self.streams.pop(name, None)
            self.means.pop(name, None)
            self._files.pop((name, stream.kind, stream.count), None)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(stream.path))


_Pending = tuple[Writer, str, str, int, int, list[Any]]

_open: list[Writer] = []
_counts: dict[tuple[Path | None, int], tuple[int | None, int, set[str] | None]] = {}
innermost: ContextVar[Writer | None] = ContextVar("tracking.stats", default=None)
_deferred: ContextVar[list[_Pending] | None] = ContextVar("tracking.stats.defer", default=None)


def get_writer() -> Writer:
    """Returns this thread's writer. A thread that has none shares the main thread's."""
    writer = innermost.get()
    if writer is not None and writer in _open:
        return writer
    shared = [writer for writer in _open if writer.in_main_thread] or _open[:]
    if not shared:
        raise TrackingError(
            "No run to log to; call `runs.start()` first, or log inside `with stats.to_run(run):`."
        )
    if not shared[-1].in_main_thread and len({writer.folder for writer in shared}) > 1:
        raise TrackingError("Several runs are open; give this thread its own `stats.to_run(run)`.")
    return shared[-1]


def record(kind: str, name: str, step: Any, at: Any, x: Any, y: Any = 0, /) -> None:
    """Logs a record of one or two values. A plain number on an open channel takes a fast path."""
    try:
        writer: Any = innermost.get()
        stream = writer.streams[name]
        if type(x) in _PLAIN and at is None and stream.kind == kind and type(y) in _PLAIN:
            if step is None:
                when, number = writer.now(kind), NO_STEP
            else:
                when, number = time_ns() // 1000, step
            if stream.count == 1:
                data = stream.pack(when, number, x)
            else:
                data = stream.pack(when, number, x, y)
            if _write(stream.fd, data) != stream.size:
                writer.abandon(name, stream)
            return
    except OSError:
        raise
    except Exception:  # no open file, or a bad argument: record_any deals with both
        pass
    record_any(kind, name, step, at, (x, y)[: len(_channel.FIELDS[kind])])


def _hold_value(name: str, value: Any) -> Any:
    """Returns a value as `defer` holds it: a float, or a tensor that is still on its device."""
    if _values.is_tensor(value) and value.numel() == 1 and not value.is_complex():
        # A copy, so that a later change in place is not logged. Cloning does not wait for a GPU.
        return value.detach().reshape(()).clone()
    return _values.check_number(name, value)


def record_any(kind: str, name: str, step: Any, at: Any, values: Any) -> None:
    """Checks and logs a record of any values, or inside `defer` holds it back if it has tensors.

    `values` is a sequence, or one tensor of them all that nothing else will change.
    """
    writer = get_writer()
    when = writer.now(kind) if at is None and step is None else _values.to_microseconds(at)
    write_record(writer, kind, name, when, _values.encode_step(step), values)


def write_record(writer: Writer, kind: str, name: str, when: int, step: int, values: Any) -> None:
    """Does the work of `record_any`, once the writer, the time and the step are known."""
    pending = _deferred.get()
    whole = _values.is_tensor(values)
    if pending is None or not (whole or any(map(_values.is_tensor, values))):
        numbers = values.tolist() if whole else [_values.check_number(name, v) for v in values]
        writer.append(name, kind, when, step, numbers)
        return
    copies = list(values) if whole else [_hold_value(name, v) for v in values]
    if writer.folder is not None:
        writer.open_stream(name, kind, len(copies))  # refuses a bad name or a second kind now
        pending.append((writer, name, kind, when, step, copies))


def _flush(pending: list[_Pending]) -> None:
    """Writes deferred records, fetching their tensors in one transfer per device and dtype."""
    groups: dict[tuple[Any, Any], list[tuple[list[Any], int]]] = {}
    for *_, values in pending:
        for i, value in enumerate(values):
            if type(value) is not float:
                groups.setdefault((value.device, value.dtype), []).append((values, i))
    for places in groups.values():
        import torch

        fetched = torch.stack([values[i] for values, i in places]).tolist()
        for (values, i), value in zip(places, fetched, strict=True):
            values[i] = float(value)
    for writer, *rest in pending:
        writer.append(*rest)  # type: ignore[arg-type]


def is_deferring() -> bool:
    return _deferred.get() is not None


@contextmanager
def defer() -> Iterator[None]:
    """Opens a `with` block that holds back logged tensors, and fetches them together at its end.

    Reading a GPU tensor waits for the GPU, so this turns many waits into one. Records keep the time
    of their call. A record with no tensor in it is written at once, and the records that are held
    back are lost if the process is killed inside the block.
    """
    pending: list[_Pending] = []
    token = _deferred.set(pending)
    try:
        yield
    finally:
        _deferred.reset(token)
        _flush(pending)


@contextmanager
def to_run(
    run: str | int | None, *, resume_step: int | None = None, helper: bool = False
) -> Iterator[None]:
    """Opens a `with` block whose stats are logged to a run.

    The run's status is `running` until the block ends, and then `finished`, `failed` or `killed`.
    Forked workers inherit the block, and a thread with no block of its own logs to the main
    thread's run.

    Blocks that overlap in time are one attempt at the run, and a block that finds the run idle
    starts the next attempt. A step that an earlier attempt also logged shows only its new value.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1. None discards the
            block's stats.
        resume_step: The step that training resumes from. All that earlier attempts logged after
            that step is hidden at once. None hides only the steps that are logged again.
        helper: Whether the block only adds to the run, as a script that adds an evaluation does. A
            helper joins the latest attempt, so it hides none of that attempt's records, and its end
            leaves the run's status as it was.

    Example:
        ```python
        from tracking import runs, stats

        run = runs.new_run()
        with stats.to_run(run):
            stats.last("lr", 1e-3, step=0)
            print(runs.status(run))  # running
        print(runs.status(run))  # finished
        ```
    """
    rewind = None if resume_step is None else _values.encode_step(resume_step)
    writer = open_writer(None if run is None else catalog.find_writable(run), rewind, helper)
    state = "finished"
    try:
        yield
    except BaseException as error:
        state = exits.judge_ending(error)
        raise
    finally:
        close_writer(writer, state)


def open_writer(
    folder: Path | None, rewind: int | None = None, helper: bool = False, attempt: int | None = None
) -> Writer:
    """Makes a run the one that this thread logs to, until `close_writer`."""
    presence = None
    if folder:
        journal.finish_interrupted(folder)
        presence = liveness.WriterFile(folder, rewind, helper, attempt)
        layout.mark_run_for_job(folder)
    writer = Writer(folder, presence)
    writer.first_step = None if rewind is None else rewind + 1
    if writer.outer and writer.outer in _open:
        writer.outer.save_count()
    writer.load_count()
    _open.append(writer)
    innermost.set(writer)
    return writer


def close_writer(writer: Writer, state: str) -> Path | None:
    """Ends a writer, and returns its file. A started run's may end in any order and any thread."""
    _open.remove(writer)
    if innermost.get() is writer:
        innermost.set(writer.outer)
    writer.save_count()
    if (outer := writer.outer) and (outer.folder, outer.attempt) == (writer.folder, writer.attempt):
        outer.load_count()
        outer.n_files += writer.measure_progress()  # so that a notebook's cell counts as logging
    writer.streams, writer.means = {}, {}
    return writer.presence.end(state) if writer.presence else None


def publish(
    folder: Path, name: str, kind: str, source: str, rows: Iterable[tuple[Any, Any, Sequence[Any]]]
) -> None:
    """Replaces all of one source's records in a channel. A row is (at, step, values)."""
    if not isinstance(source, str) or not source or disk.make_slug(source, 40).lower() != source:
        raise TrackingError(f"A source is up to 40 of a-z, 0-9, _ and -, not {source!r:.60}.")
    checked = _values.check_rows(name, rows)
    target = _channel.get_published_file(folder, name, source)
    for count in {len(row) - 2 for row in checked}:
        _channel.declare(folder, name, kind, count)
    if checked:
        pack = _channel.make_layout(len(checked[0]) - 2).pack
        data = b"".join(pack(*row) for row in checked)
        if not target.exists() or disk.read(target) != data:
            disk.write(target, data)
    else:
        target.unlink(missing_ok=True)


def _after_fork() -> None:
    for writer in _open:
        writer.start_afresh()
    if pending := _deferred.get():
        pending.clear()  # the parent process writes these records
    _deferred.set(None)


os.register_at_fork(after_in_child=_after_fork)
