"""The jobs and their events on disk. docs/format.md describes the tables."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import DamagedError, TrackingError
from .._store import layout
from .._support import disk, sqlite
from ._wrapper import now

FORMAT = 1
FINAL = ("succeeded", "failed", "cancelled", "lost")
STATES = ("fresh", "active", *FINAL)
_SCHEMA = (
    """CREATE TABLE jobs (
        number INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, status TEXT NOT NULL,
        about TEXT NOT NULL
    )""",
    "CREATE INDEX by_status ON jobs (status)",
    """CREATE TABLE events (
        id INTEGER PRIMARY KEY, at TEXT NOT NULL, job TEXT NOT NULL, kind TEXT NOT NULL,
        text TEXT NOT NULL
    )""",
)


@dataclass(frozen=True)
class Job:
    """A job as it was when it was read. Times are ISO 8601, in UTC."""

    name: str
    status: str
    """fresh, active, succeeded, failed, cancelled or lost."""
    command: list[str] = field(default_factory=list)
    """Its words, with the placeholders filled in."""
    params: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    template: list[str] = field(default_factory=list)
    """The words as they were given."""
    cpus: int = 1
    gpus: int = 0
    cwd: str = "."
    """Within the archive, if it has one."""
    archive: str | None = None
    submitted: str | None = None
    attempt: int = 0
    started: str | None = None
    ended: str | None = None
    exit_code: int | None = None
    """Negative for the signal that ended it."""
    reason: str = ""
    backend: str | None = None
    """local or slurm."""
    host: str | None = None
    devices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    """The kinds of warning that this attempt has brought."""

    @property
    def seconds(self) -> float | None:
        """Wall time, so far if it is active."""
        if self.started is None or (self.ended is None and self.status != "active"):
            return None
        began, ended = map(datetime.datetime.fromisoformat, (self.started, self.ended or now()))
        return (ended - began).total_seconds()

    @property
    def runs(self) -> list[str]:
        """The runs that its newest attempt has made or written to by now, oldest first."""
        return runs_of(home(), self)


@dataclass(frozen=True)
class Event:
    id: int
    """It rises with each event. Give the last that you saw as `after`."""
    at: str
    job: str
    kind: str
    """submitted, started, a final status, retried, warning or note."""
    text: str


_FIELDS = {f.name for f in dataclasses.fields(Job)} - {"name", "status"}


def home(*, create: bool = False) -> Path:
    folder = layout.root(create=create) / layout.JOBS
    if create:
        folder.mkdir(exist_ok=True)
    return folder


def stem(folder: Path, job: Job) -> Path:
    """Returns the path, less a suffix, of the files of a job's newest attempt."""
    return folder / job.name / str(job.attempt)


def runs_of(folder: Path, job: Job) -> list[str]:
    """Returns the runs still there that its newest attempt made or wrote to, oldest first."""
    marked = disk.listdir(f"{stem(folder, job)}.runs")
    return [run for run in marked if (folder.parent / "runs" / run / layout.INFO).exists()]


class Queue:
    """One transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def _job(self, name: str, status: str, about: str) -> Job:
        try:
            known = {key: value for key, value in json.loads(about).items() if key in _FIELDS}
        except (ValueError, AttributeError):
            raise DamagedError(f"Job {name} is damaged; restore the queue from a backup.") from None
        return Job(name, status, **known)

    def jobs(self, status: str | None = None) -> Iterator[Job]:
        where, values = ("WHERE status = ?", [status]) if status else ("", [])
        query = f"SELECT name, status, about FROM jobs {where} ORDER BY number"
        return (self._job(*row) for row in self._db.execute(query, values))

    def wants_gpus(self) -> bool:
        """Tells whether any of the next few fresh jobs does."""
        return any(job.gpus for job in itertools.islice(self.jobs("fresh"), 20))

    def get(self, name: str) -> Job | None:
        query = "SELECT name, status, about FROM jobs WHERE name = ?"
        row = self._db.execute(query, (name,)).fetchone()
        return row and self._job(*row)

    def still_active(self, job: Job) -> Job | None:
        """Returns a job that was read earlier as it is now, if that attempt is still going."""
        held = self.get(job.name)
        return held if held and (held.status, held.attempt) == ("active", job.attempt) else None

    def add(self, job: Job) -> None:
        about = json.dumps({key: value for key, value in vars(job).items() if key in _FIELDS})
        query = "INSERT INTO jobs (name, status, about) VALUES (?, ?, ?)"
        self._db.execute(query, (job.name, job.status, about))

    def change(self, job: Job, **changes: Any) -> Job:
        """Fields that this release does not know stay as they are."""
        job = dataclasses.replace(job, **changes)
        (held,) = self._db.execute("SELECT about FROM jobs WHERE name = ?", (job.name,)).fetchone()
        about = json.loads(held) | {key: changes[key] for key in changes.keys() & _FIELDS}
        query = "UPDATE jobs SET status = ?, about = ? WHERE name = ?"
        self._db.execute(query, (job.status, json.dumps(about), job.name))
        return job

    def finish(self, job: Job, status: str, reason: str, **changes: Any) -> Job:
        self.tell(job.name, status, reason)
        return self.change(job, status=status, reason=reason, **changes)

    def warn(self, job: Job, kind: str, text: str) -> Job:
        """Gives each kind of warning once to an attempt."""
        if kind in job.warnings:
            return job
        self.tell(job.name, "warning", text)
        return self.change(job, warnings=[*job.warnings, kind])

    def tell(self, name: str, kind: str, text: str) -> Event:
        row = (now(), name, kind, text.encode(errors="backslashreplace").decode())
        query = "INSERT INTO events (at, job, kind, text) VALUES (?, ?, ?, ?)"
        return Event(self._db.execute(query, row).lastrowid or 0, *row)

    def events(self, after: int, name: str | None = None, limit: int = -1) -> list[Event]:
        query = """SELECT id, at, job, kind, text FROM events
            WHERE id > ? AND job = coalesce(?, job) ORDER BY id LIMIT ?"""
        return [Event(*row) for row in self._db.execute(query, (after, name, limit))]

    def cursor(self) -> int:
        return self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]


@contextmanager
def opened(folder: Path, *, write: bool = False) -> Iterator[Queue]:
    with sqlite.transaction(folder / layout.QUEUE, _SCHEMA, FORMAT, write, TrackingError) as db:
        yield Queue(db)
