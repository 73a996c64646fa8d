"""The jobs and their events on disk. docs/format.md describes the tables."""

from __future__ import annotations

import dataclasses
import datetime
import json
import shlex
import signal
import sqlite3
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import DamagedError, DamageWarning, TrackingError
from .._store import layout
from .._support import disk, sqlite
from .._support.params import is_too_deep
from ._wrapper import now

FORMAT = 1
MAX_DEPTH = 100
_Test = Callable[[Any], bool]
SOURCES = "sources"  # the folder of the archives that jobs run in
FINAL = ("succeeded", "failed", "cancelled", "lost")
STATES = ("fresh", "active", *FINAL)
_SELECT_JOBS = "SELECT name, status, CAST(about AS BLOB) FROM jobs"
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
    """A job as it was when it was read. Times are ISO 8601, in UTC.

    Attributes:
        name: The UTC time of its submission, and a random part.
        status: `fresh` (waiting), `active` (launched), `succeeded`, `failed`, `cancelled`, or
            `lost` (vanished with no exit code).
        command: The words that it runs, with the placeholders filled in.
        params: Its params, by name.
        description: Text to select it by, with the placeholders filled in.
        template: The command's words as they were given.
        cpus: How many cores it asks for.
        gpus: How many GPUs it asks for.
        cwd: The folder that it was submitted from and runs in, relative to any archive.
        archive: The name of its source archive in the store's `jobs/sources`, if it has one.
        submitted: When it was queued.
        attempt: The number of its newest attempt, from 1. It is 0 before the first launch.
        started: When that attempt began, or None while the job is fresh or if it never ran.
        ended: When that attempt ended, or None if no end was recorded, as for a lost job.
        exit_code: The command's exit code, or minus the signal that ended it. None if it has none.
        reason: Why it has its final status, such as `"exited with 1"`. Empty until it has one.
        backend: `local` or `slurm`, or None before it is launched.
        host: The machine that it ran on, or None before it is launched. While it is active on
            Slurm, this is the supervisor's machine.
        devices: The GPUs that a local supervisor gave it.
        warnings: The kinds of warning that this attempt has brought: `diverged`, `silent` or
            `requeued`; or while it is fresh, `too big` for its supervisor or `deferred` by Slurm.
    """

    name: str
    status: str
    command: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    template: list[str] = field(default_factory=list)
    cpus: int = 1
    gpus: int = 0
    cwd: str = "."
    archive: str | None = None
    submitted: str | None = None
    attempt: int = 0
    started: str | None = None
    ended: str | None = None
    exit_code: int | None = None
    reason: str = ""
    backend: str | None = None
    host: str | None = None
    devices: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float | None:
        """The wall time of its newest attempt in seconds, or the time so far if it is active.

        It is None if the job has not started, or has finished with no recorded end.
        """
        if self.started is None or (self.ended is None and self.status != "active"):
            return None
        began, ended = map(datetime.datetime.fromisoformat, (self.started, self.ended or now()))
        return (ended - began).total_seconds()

    @property
    def runs(self) -> list[str]:
        """The names of the runs that its newest attempt has made or written to, oldest first.

        They are read from the store on each access, and deleted runs are left out.
        """
        return list_runs(find_folder(), self)


@dataclass(frozen=True)
class Event:
    """Something that happened in the queue.

    Attributes:
        id: A number that rises with each event. Give the last that you saw to `events` as `after`.
        at: When it was recorded, as ISO 8601 in UTC.
        job: The job's name, or `""` for a note about the whole queue.
        kind: `submitted`, `started`, `retried`, `warning`, `note`, or a job's final status.
        text: The details, such as the command, the warning or the reason for the status.
    """

    id: int
    at: str
    job: str
    kind: str
    text: str


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_time(value: Any) -> bool:
    try:
        return datetime.datetime.fromisoformat(value).tzinfo is not None
    except (TypeError, ValueError):
        return False


def _allow_whole(least: int, most: int = 2**63 - 1) -> _Test:
    return lambda value: type(value) is int and least <= value <= most


def _allow_none(test: _Test) -> _Test:
    return lambda value: value is None or test(value)


_is_exit_code = _allow_none(_allow_whole(1 - signal.NSIG, 255))
_JOB_TESTS: dict[str, _Test] = {
    "command": lambda value: _is_texts(value) and bool(value),
    "params": lambda value: isinstance(value, dict) and not is_too_deep(value, MAX_DEPTH),
    **dict.fromkeys(("description", "cwd", "reason"), _is_text),
    **dict.fromkeys(("template", "devices", "warnings"), _is_texts),
    **dict.fromkeys(("submitted", "started", "ended"), _allow_none(_is_time)),
    **dict.fromkeys(("gpus", "attempt"), _allow_whole(0)),
    "cpus": _allow_whole(1),
    "archive": _allow_none(layout.is_name),
    "exit_code": _is_exit_code,
    "backend": lambda value: value in (None, "local", "slurm"),
    "host": _allow_none(_is_text),
}
_ENDING: dict[str, _Test] = {
    "ended": _is_time,
    "code": _is_exit_code,
    "cancelled": lambda value: value is None or isinstance(value, bool),
    "reason": _allow_none(_is_text),
}
# By the suffix of an attempt's file.
FILE_TESTS: dict[str, dict[str, _Test]] = {
    "json": {"command": _is_texts, "grace": lambda value: type(value) in (int, float)},
    "started": {  # empty from when it is claimed until the wrapper fills it in
        "started": _allow_none(_is_time),
        "host": _allow_none(_is_text),
        "group": _allow_none(_allow_whole(2, 2**31 - 1)),
        "slurm": _allow_none(_is_text),
    },
    "slurm": {"slurm": _is_text},
    "stopped": _ENDING,
    "exit": _ENDING,
}


def find_fault(record: Any, tests: Mapping[str, _Test]) -> str | None:
    """Says what is wrong with a JSON object, or returns None. A missing key counts as null."""
    if not isinstance(record, dict):
        return "it is not a JSON object"
    wrong = (key for key, test in tests.items() if not test(record.get(key)))
    return next((f"{key!r} is missing or invalid" for key in wrong), None)


def find_folder(*, create: bool = False) -> Path:
    """Returns the store's `jobs` folder, which is what `folder` means throughout this package."""
    folder = layout.root(create=create) / layout.JOBS
    if create:
        folder.mkdir(exist_ok=True)
    return folder


def list_marked_runs(folder: Path, job: Job) -> list[str]:
    """Returns the runs that a job's newest attempt made or wrote to, even if they are deleted."""
    return disk.listdir(folder / job.name / f"{job.attempt}.runs")


def list_runs(folder: Path, job: Job) -> list[str]:
    """Returns those of `list_marked_runs` that are still in the store."""
    marked = list_marked_runs(folder, job)
    return [run for run in marked if (folder.parent / "runs" / run / layout.INFO).exists()]


class Queue:
    """Reads and changes the jobs and events, within one transaction."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self._path = db, path
        db.text_factory = lambda data: data.decode(errors="replace")

    def _parse_row(self, name: str, status: str, about: bytes) -> Job:
        """Returns the job in a row, or raises DamagedError."""
        try:
            fields = json.loads(about.decode())
        except (ValueError, AttributeError, RecursionError):
            fields = None
        fault = find_fault(fields, _JOB_TESTS)
        if not layout.is_name(name) or not (name.isascii() and name.isprintable()):
            fault = "its name is invalid"
        elif status not in STATES:
            fault = "its status is invalid"
        elif not fault and status == "active" and not fields.get("backend"):
            fault = "it is active on no backend"
        if fault:
            fix = f"mend or delete its row in {self._path}"
            raise DamagedError(f"Job {name} is damaged ({fault}); {fix}.")
        return Job(name, status, **{key: fields[key] for key in fields.keys() & _JOB_TESTS})

    def list_jobs(self, status: str | None = None) -> Iterator[Job]:
        """Yields the jobs, oldest first. A damaged one is left out, with a warning."""
        where, values = ("WHERE status = ?", [status]) if status else ("", [])
        for row in self._db.execute(f"{_SELECT_JOBS} {where} ORDER BY number", values):
            try:
                yield self._parse_row(*row)
            except DamagedError as error:
                warnings.warn(str(error), DamageWarning, stacklevel=1)  # so that it shows once

    def get_job(self, name: str) -> Job | None:
        row = self._db.execute(f"{_SELECT_JOBS} WHERE name = ?", (name,)).fetchone()
        return row and self._parse_row(*row)

    def reload_active(self, job: Job) -> Job | None:
        """Returns `job` as it is stored now, or None if that attempt is no longer active."""
        try:
            new = self.get_job(job.name)
        except DamagedError:
            return None
        return new if new and (new.status, new.attempt) == ("active", job.attempt) else None

    def add_job(self, job: Job) -> None:
        about = json.dumps({key: value for key, value in vars(job).items() if key in _JOB_TESTS})
        query = "INSERT INTO jobs (name, status, about) VALUES (?, ?, ?)"
        self._db.execute(query, (job.name, job.status, about))
        self.add_event(job.name, "submitted", shlex.join(job.command))

    def change_job(self, job: Job, **changes: Any) -> Job:
        """Stores and returns a changed job. Stored fields that this release does not know stay."""
        job = dataclasses.replace(job, **changes)
        row = self._db.execute(f"{_SELECT_JOBS} WHERE name = ?", (job.name,)).fetchone()
        if row is None:
            raise sqlite3.DatabaseError(f"its index has lost job {job.name}")
        about = json.loads(row[2]) | {key: changes[key] for key in changes.keys() & _JOB_TESTS}
        query = "UPDATE jobs SET status = ?, about = ? WHERE name = ?"
        self._db.execute(query, (job.status, json.dumps(about), job.name))
        return job

    def finish_job(self, job: Job, status: str, reason: str, **changes: Any) -> Job:
        self.add_event(job.name, status, reason)
        return self.change_job(job, status=status, reason=reason, **changes)

    def warn_once(self, job: Job, kind: str, text: str) -> Job:
        """Adds a warning event, unless the job's attempt has had that kind of warning already."""
        if kind in job.warnings:
            return job
        self.add_event(job.name, "warning", text)
        return self.change_job(job, warnings=[*job.warnings, kind])

    def add_event(self, name: str, kind: str, text: str) -> Event:
        row = (now(), name, kind, text.encode(errors="backslashreplace").decode())
        query = "INSERT INTO events (at, job, kind, text) VALUES (?, ?, ?, ?)"
        return Event(self._db.execute(query, row).lastrowid or 0, *row)

    def list_events(self, after: int, name: str | None = None, limit: int = -1) -> list[Event]:
        texts = ", ".join(f"CAST(ifnull({c}, '') AS TEXT)" for c in ("at", "job", "kind", "text"))
        query = f"""SELECT id, {texts} FROM events
            WHERE id > ? AND job = coalesce(?, job) ORDER BY id LIMIT ?"""
        return [Event(*row) for row in self._db.execute(query, (after, name, limit))]

    def get_cursor(self) -> int:
        """Returns the newest event's id, or 0 if there are none."""
        return self._db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0]


@contextmanager
def open_queue(folder: Path, *, write: bool = False) -> Iterator[Queue]:
    with sqlite.transaction(folder / layout.QUEUE, [_SCHEMA], write, TrackingError) as db:
        yield Queue(db, folder / layout.QUEUE)
