"""Copies what `logging` reports into a run, and reads it back."""

from __future__ import annotations

import datetime
import errno
import functools
import logging
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from ._errors import DamageWarning, TrackingError
from ._store import secrets
from ._store.edits import secret_records
from ._store.runs import catalog
from ._store.secrets import find_known, hide_in_text, redaction
from ._support import disk

__all__ = ["read", "to_run"]

_handlers: list[_Handler] = []
_listeners: list[_Handler] = []  # those of the handlers that no logger holds
_innermost: ContextVar[_Handler | None] = ContextVar("tracking.logs", default=None)
_root_level = logging.NOTSET
_guard = threading.Lock()
_HEAD = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z ")
_SOME_HEAD = "2000-01-01T00:00:00.000000Z "


class _Handler(logging.Handler):
    """Appends one `to_run` block's records to a file in the run. Each process has its own file."""

    def __init__(self, folder: Path, level: int) -> None:
        super().__init__(level)
        self.folder = folder
        self.secrets = find_known()
        with suppress(TrackingError, OSError):  # damaged info must not stop a run from logging
            self.secrets += redaction.list_digests(catalog.read(folder.parent))
        self.run = folder.parent.name
        self.file: disk.Appender | None = None
        self.pid = os.getpid()
        self.in_main_thread = threading.current_thread() is threading.main_thread()

    def store_failure(self, error: BaseException) -> None:
        failure = (type(error), error, error.__traceback__)
        with self.lock:  # type: ignore[union-attr]
            self._store(logging.LogRecord(__name__, logging.ERROR, "", 0, "Failed", (), failure))

    def emit(self, record: logging.LogRecord) -> None:
        # Every open block's handler sees the record, and only one may store it: that of this
        # thread's innermost block, or if the thread has none, that of the main thread's.
        own = _innermost.get()
        shared = [handler for handler in _handlers if handler.in_main_thread] or _handlers[:]
        if self is (own if own in _handlers else next(reversed(shared), None)):
            self._store(record)

    def _store(self, record: logging.LogRecord) -> None:
        try:
            message = self.format(record)
        except Exception:
            self.handleError(record)
            return
        when = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        known = sorted([*self.secrets, *redaction.remembered.get(self.run, ())], key=len)[::-1]
        # Scrubbed apart, so that a logger called `auth` does not name its message as a secret.
        name, message = (hide_in_text(part, known) for part in (str(record.name), message))
        text = f"{when:%Y-%m-%dT%H:%M:%S.%fZ} {record.levelname} {name}: {message}"
        text = text.replace("\n", "\n\t") + "\n"
        data = text.encode(errors="backslashreplace")
        if self.file is None or self.pid != os.getpid():
            self.folder.mkdir(exist_ok=True)
            self.file = disk.Appender(self.folder / f"{disk.draw_token()}.log")
            self.pid = os.getpid()
        if os.write(self.file.fd, data) != len(data):
            path, self.file = self.file.path, None
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


@contextmanager
def to_run(run: str | int, *, level: int = logging.INFO) -> Iterator[None]:
    """Opens a `with` block whose `logging` records are stored in a run.

    It stores every logger's records, and the error that ends the block, if any. Secrets are
    redacted. A thread with no block of its own logs to the main thread's run.

    A secret that is logged without its name is found only if a variable or an option held it when
    the block began, or it was hidden in the run's info.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        level: The lowest level to store. If the root logger's level is higher, it is lowered to
            this until the block ends.

    Example:
        ```python
        import logging
        from tracking import logs, runs

        run = runs.new_run()
        with logs.to_run(run):
            logging.info("Started")
        print(logs.read(run))
        ```
    """
    global _root_level
    handler = _Handler(catalog.find_writable(run) / "logs", level)
    root = logging.getLogger()
    with _guard:
        if not _list_block_levels():
            _root_level = root.level
        _handlers.append(handler)
        root.addHandler(handler)
        root.setLevel(min(root.level, level))
    token = _innermost.set(handler)
    try:
        yield
    except Exception as error:
        handler.store_failure(error)
        raise
    finally:
        _innermost.reset(token)
        with _guard:
            root.removeHandler(handler)
            _handlers.remove(handler)
            root.setLevel(min([_root_level, *_list_block_levels()]))
        handler.file = None


def _list_block_levels() -> list[int]:
    return [handler.level for handler in _handlers if handler not in _listeners]


@functools.cache
def _tap_loggers() -> None:
    """Has every record that reaches the root logger shown to the listeners too."""
    call_handlers = logging.Logger.callHandlers

    def call_listeners(logger: logging.Logger, record: logging.LogRecord) -> None:
        call_handlers(logger, record)
        while logger.propagate and logger.parent:
            logger = logger.parent
        for handler in _listeners[:] if logger is logging.root else ():
            if record.levelno >= handler.level:
                handler.handle(record)

    logging.Logger.callHandlers = call_listeners  # type: ignore[method-assign, assignment]


def listen(folder: Path) -> _Handler:
    """Stores in a run what `logging` reports, and leaves the program's own logging as it is.

    A handler on the root logger would not: `basicConfig` then does nothing, and warnings no longer
    reach the terminal.
    """
    handler = _Handler(folder / "logs", logging.INFO)
    with _guard:
        _tap_loggers()
        _listeners.append(handler)
        _handlers.append(handler)
    _innermost.set(handler)
    return handler


def stop_listening(handler: _Handler) -> None:
    with _guard:
        _handlers.remove(handler)
        _listeners.remove(handler)
    handler.file = None


def _read_records(path: Path) -> list[str]:
    """Returns one file's records, less a torn last line. It warns if the file is damaged."""
    try:
        complete, newline, torn = disk.read(path).rpartition(b"\n")
    except OSError as error:
        warnings.warn(f"Skipped {path}: {error.strerror}.", DamageWarning, 3)
        return []
    text = (complete + newline).decode(errors="replace")
    records = [record for record in re.split(r"(?<=\n)(?!\t)", text) if record]
    # A write that was cut short leaves the start of a record, or of one's later line.
    start = torn[: len(_SOME_HEAD)].decode("latin-1")
    cut_short = start.startswith("\t") or _HEAD.match(start + _SOME_HEAD[len(start) :])
    if not (cut_short and all(map(_HEAD.match, records)) and text.encode() == complete + newline):
        warnings.warn(f"{path} is damaged; some of its records are garbled.", DamageWarning, 3)
    return records


def read(run: str | int, *, tail: int | None = None) -> str:
    """Returns a run's log, with the records of all its writers in order of time.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        tail: How many records to return, counting from the end. None returns them all.

    Returns:
        The text, which is empty if nothing was logged. A record is `TIME LEVEL logger: message`, in
        UTC, and any further lines of it start with a tab. A damaged file is read as far as it can
        be, with a `DamageWarning`. Secrets that were stored are redacted.
    """
    folder, known = catalog.find_folder(run) / "logs", find_known()
    with suppress(TrackingError, OSError):  # damaged info must not keep the log from being read
        known = secret_records.find_secrets(folder.parent, known)
    records = []
    for name in disk.listdir(folder):
        if name.endswith(".log"):
            records += _read_records(folder / name)
    records.sort(key=lambda record: record[:27])
    text = "".join(records if tail is None else records[max(len(records) - tail, 0) :])
    return secrets.hide_in_log(text, known)
