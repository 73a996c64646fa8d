"""Opens the store's SQLite files, which keep the rollback journal: WAL breaks on clusters."""

from __future__ import annotations

import fcntl
import filecmp
import functools
import itertools
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from .._errors import DamagedError, TrackingError
from . import STORE_MARKER, disk, locks

WAIT_SECONDS = 600
MAX_INT = 2**63 - 1
_ACCESS = {"write": "rwc", "read": "rw", "untouched": "ro"}
# SQLite says that a disk is full only for ENOSPC from a write. A quota, or NFS, gives the others.
_NO_ROOM = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC")


class FullDiskError(TrackingError):
    """A database could not be written for lack of room. Nothing is damaged."""


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        room = os.statvfs(folder)
        return bool((room.f_blocks and not room.f_bavail) or (room.f_files and not room.f_favail))
    return False


@contextmanager
def explain_full_disk(folder: Path | None) -> Iterator[None]:
    """Raises FullDiskError if SQLite runs out of room in `folder`, or with None for its own use."""
    try:
        yield
    except sqlite3.OperationalError as error:
        code = getattr(error, "sqlite_errorname", None)
        if code in _NO_ROOM or (code == "SQLITE_CANTOPEN" and folder and _is_full(folder)):
            place = folder.absolute() if folder else "temporary files, which SQLITE_TMPDIR moves,"
            raise FullDiskError(disk.describe_full(place, error)) from None
        raise


@functools.cache
def _require_locks(folder: Path) -> None:
    """Raises if a database's folder has no locks, which SQLite may take for a busy database."""
    # The store's marker is tried, since closing the database would drop this process's locks on it.
    for root in (folder, folder.parent):  # the ledger's folder, or the one above the queue's
        with suppress(FileNotFoundError, PermissionError):
            locks.probe(root / STORE_MARKER, fcntl.lockf)


@contextmanager
def _begin(place: str, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Yields a connection to a URI, in a transaction that has its lock and has read the schema."""
    with closing(sqlite3.connect(place, WAIT_SECONDS, isolation_level=None, uri=True)) as db:
        try:
            db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            (entries,) = db.execute("SELECT count(*) FROM sqlite_master").fetchone()
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged bytes
            raise sqlite3.DatabaseError("malformed database schema") from None
        if entries and version(db) < 1:
            raise sqlite3.DatabaseError("its format version is damaged")
        yield db


def _locate_journal(path: Path) -> Path:
    return Path(f"{path.resolve()}-journal")


def _cannot_roll_back(path: Path, error: sqlite3.OperationalError) -> bool:
    """Tells whether SQLite may not write a database, open its journal or delete that."""
    if error.sqlite_errorname == "SQLITE_CANTOPEN":
        return _locate_journal(path).exists()
    return error.sqlite_errorname in ("SQLITE_READONLY_ROLLBACK", "SQLITE_IOERR_DELETE")


def _copy_with_journal(path: Path, copy: Path) -> bool:
    """Copies a database and its journal, and tells whether the copies belong together."""
    try:
        shutil.copyfile(_locate_journal(path), _locate_journal(copy))
        shutil.copyfile(path, copy)
        return filecmp.cmp(_locate_journal(path), _locate_journal(copy), shallow=False)
    except FileNotFoundError:  # another process has rolled it back
        return False


@contextmanager
def connect(path: Path, mode: str) -> Iterator[sqlite3.Connection]:
    """Yields a connection inside a transaction, which the caller commits if it writes.

    A kill in mid-commit leaves a journal, which must be rolled back before anything is read.
    The mode `"write"` makes a missing database. `"read"` rolls a journal back in place if it may,
    and otherwise in a temporary copy. `"untouched"` always does so in a copy.
    """
    _require_locks((path := path.absolute()).parent)
    place = f"{path.as_uri()}?mode={_ACCESS[mode]}"
    with explain_full_disk(path.parent if mode == "write" else None), ExitStack() as stack:
        while True:
            try:
                db = stack.enter_context(_begin(place, write=mode == "write"))
                break
            except sqlite3.OperationalError as error:
                if mode == "write" or not (path.is_file() and _cannot_roll_back(path, error)):
                    raise
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name).absolute()
            if _copy_with_journal(path, copy):
                db = stack.enter_context(_begin(copy.as_uri()))
                break
        yield db


def version(db: sqlite3.Connection) -> int:
    """Returns a database's format, which is 0 until its first commit."""
    return db.execute("PRAGMA user_version").fetchone()[0]


def refuse_newer(
    db: sqlite3.Connection, path: Path, known: int, error: type[Exception] = TrackingError
) -> None:
    if (found := version(db)) > known:
        raise error(f"{path} has format {found}, and this eelo reads up to {known}; upgrade eelo.")


@contextmanager
def open_verified(path: Path, known: int) -> Iterator[sqlite3.Connection]:
    """Yields a connection that changes nothing, once the database passes SQLite's integrity check.

    A failure of that, a format above `known` or any database error but a full disk is raised as
    DamagedError.
    """
    try:
        with connect(path, "untouched") as db:
            refuse_newer(db, path, known, DamagedError)
            (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(" ".join(verdict.split()))
            yield db
    except sqlite3.DatabaseError as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None


@contextmanager
def transaction(
    path: Path, formats: Sequence[Sequence[str]], write: bool, error: type[Exception]
) -> Iterator[sqlite3.Connection]:
    """Yields a connection inside one transaction. A file that is missing reads as empty.

    `formats` has the statements that each format adds. A write brings an older database up to the
    newest, and a read finds the tables that it lacks empty. A newer format, or any database error,
    is raised as `error`.
    """
    try:
        stored = write or path.exists()
        with connect(path, "write" if write else "read") if stored else _begin(":memory:") as db:
            refuse_newer(db, path, len(formats), error)
            for statement in itertools.chain(*formats[version(db) :]):
                db.execute(statement if write else statement.replace("TABLE", "TEMP TABLE"))
            if write and version(db) < len(formats):
                db.execute(f"PRAGMA user_version = {len(formats)}")
            yield db
            db.execute("COMMIT")
    except (locks.NoLocksError, FullDiskError) as fault:
        raise error(str(fault)) from None
    except sqlite3.DatabaseError as fault:
        raise error(f"Cannot use {path}: {fault}.") from fault
