"""File operations that leave either the old state or the new one, wherever they are killed."""

from __future__ import annotations

import errno
import fcntl
import functools
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._errors import TrackingError
from . import locks

TEMPORARY = ".tmp-"
# The name of an unfinished write: a token, then the machine and process id if it gives its writer.
DRAFT = re.compile(r"\.tmp-[0-9a-f]{12}(?:-([0-9a-f]{12})-([0-9]{1,9}))?")
LOCK_SECONDS = 600
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SMALL = 65_536


def draw_token() -> str:
    """Returns a name that no other writer will pick, whatever `random.seed` was given."""
    return os.urandom(6).hex()


def make_slug(text: str, length: int) -> str:
    """Returns up to `length` characters of `text`, made safe for a file name on any system."""
    return re.sub(r"[^A-Za-z0-9_-]+", "-", text)[:length].strip("-")


def listdir(folder: str | Path) -> list[str]:
    """Lists a folder in order, less hidden and half-written entries. A missing one is empty."""
    try:
        return sorted([name for name in os.listdir(folder) if name[0] != "."])
    except (FileNotFoundError, NotADirectoryError):
        return []


def read(path: str | Path) -> bytes:
    # Most files are small, and reading one without a file object takes half the time.
    fd = os.open(path, os.O_RDONLY)
    try:
        data = os.read(fd, _SMALL)
        if len(data) == _SMALL:
            os.lseek(fd, 0, os.SEEK_SET)
            with open(fd, "rb", buffering=0, closefd=False) as file:
                return file.readall()
        return data
    finally:
        os.close(fd)


def sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@functools.cache
def _identify_machine() -> str:
    """Returns a name that is shared only by processes that see the same process ids."""
    facts = [os.uname().nodename]
    with suppress(OSError):  # two containers, or two machines, may have one host name
        facts += [os.readlink("/proc/self/ns/pid"), read("/proc/sys/kernel/random/boot_id").hex()]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:12]


def writer_lives(name: str) -> bool | None:
    """Tells whether the process that named a `scratch` path lives. None if that cannot be known."""
    parts = DRAFT.fullmatch(name)
    if not parts or parts[1] != _identify_machine():
        return None
    try:
        with suppress(PermissionError):  # another user's
            os.kill(int(parts[2]), 0)
    except ProcessLookupError:
        return False
    return True


def describe_full(place: object, cause: object) -> str:
    where = f" for {place}" if place else ""
    return f"The disk{where} is full, or over a limit ({cause}); make room there, and try again."


@contextmanager
def scratch(folder: Path) -> Iterator[Path]:
    """Yields an unused path in `folder`, and removes whatever is left there afterwards."""
    path = folder / f"{TEMPORARY}{draw_token()}-{_identify_machine()}-{os.getpid()}"
    try:
        yield path
    except OSError as error:
        # A failed write names no file, and a draft's name means nothing to a user.
        if error.errno in NO_ROOM and path.name in str(error.filename2 or error.filename or path):
            error.filename = str(folder.absolute())
            del error.filename2
        raise
    finally:
        if path.is_dir():
            import shutil

            shutil.rmtree(path, ignore_errors=True)
        elif path.exists():
            path.unlink()


def sync(path: Path) -> None:
    """Waits until a file is on disk, so that a power cut cannot rename an empty one into place."""
    with open(path, "rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yields a path to write, and renames it over `target` if the block succeeds."""
    with scratch(target.parent) as path:
        yield path
        sync(path)
        os.replace(path, target)


def write(target: Path, data: bytes) -> None:
    """Replaces a file's contents atomically."""
    with replace_atomically(target) as path:
        path.write_bytes(data)


@contextmanager
def hold_lock(folder: Path, name: str) -> Iterator[None]:
    """Holds one of a folder's locks against other threads, processes and machines."""
    import filelock

    path = folder / f".{name}.lock"
    if not folder.is_dir():  # filelock would make it, and so bring a deleted run back
        raise TrackingError(f"{folder} is gone; was the run deleted or moved?")
    # Where there is no flock, filelock may wait, or use a marker that a kill would leave locked.
    with suppress(FileExistsError):
        path.touch(exist_ok=False)
    with suppress(FileNotFoundError):  # some versions of filelock delete it on release
        locks.probe(path, fcntl.flock)
    lock = filelock.FileLock(path, timeout=LOCK_SECONDS)
    try:
        with locks.explain_refusal(path):
            lock.acquire(poll_interval=0.005)
    except filelock.Timeout:
        raise TrackingError(
            f"Waited {LOCK_SECONDS} s for {path}; end the process that holds it."
        ) from None
    try:
        yield
    finally:
        lock.release()


class Appender:
    """A file that records are appended to, each by one system call.

    It closes when the last reference goes. Closing it any sooner could hand its descriptor to
    another file while a second thread is about to write.
    """

    __slots__ = ("fd", "path")

    def __init__(self, path: str | Path) -> None:
        self.fd = -1
        self.path = path
        self.fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)

    def __del__(self, close=os.close) -> None:  # type: ignore[no-untyped-def]
        if self.fd >= 0:
            close(self.fd)
