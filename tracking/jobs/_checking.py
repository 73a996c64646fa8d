"""The queue's part of `maintenance.check`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from .._errors import DamagedError, DamageWarning
from .._store import layout
from .._store.files import archives
from .._support import sqlite
from . import _queue
from ._attempts import Attempt
from ._queue import SOURCES, Job, Queue


def _read_rows(path: Path, sound: list[Job]) -> None:
    """Adds the queue's sound jobs to `sound`, and raises DamagedError if any row is damaged."""
    with sqlite.open_verified(path, _queue.FORMAT) as db:
        if not sqlite.version(db):
            return
        with warnings.catch_warnings(record=True, action="always") as caught:
            sound += Queue(db, path).list_jobs()
        faults = [str(w.message) for w in caught if w.category is DamageWarning]
        db.text_factory = str
        for number, *texts in db.execute("SELECT id, at, job, kind, text FROM events"):
            if not all(isinstance(text, str) for text in texts):
                faults.append(f"Event {number} is damaged; delete its row.")
    if faults:
        more = f" So are {len(faults) - 3:,} more rows." * (len(faults) > 3)
        raise DamagedError(" ".join(faults[:3]) + more)


def _verify_source(path: Path) -> None:
    if not path.exists():
        raise DamagedError(f"{path} is missing; submit its jobs again.")
    archives.verify(path)


def list_checks(folder: Path) -> Iterator[tuple[Path, Callable[[], object]]]:
    """Yields each file to check, with a function that raises if it is damaged.

    Each function must be called before the next is asked for.
    """
    found: list[Job] = []
    if (path := folder / layout.QUEUE).exists():
        yield path, partial(_read_rows, path, found)
    for attempt in (Attempt(folder, job) for job in found):
        for suffix in filter(attempt.has, _queue.FILE_TESTS):
            yield attempt.path(suffix), partial(attempt.verify, suffix)
    # Only a job that has not unpacked its source will read the archive.
    waiting = (job for job in found if not (folder / job.name / "source").exists())
    for name in sorted({job.archive for job in waiting if job.archive and job.status == "fresh"}):
        yield folder / SOURCES / name, partial(_verify_source, folder / SOURCES / name)
