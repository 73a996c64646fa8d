"""File locks, with a clear error on a file system that has none."""

from __future__ import annotations

import errno
import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from .._errors import TrackingError

_UNSUPPORTED = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP}


class NoLocksError(TrackingError, OSError):
    """The file system cannot lock files. A reader that needs no lock may catch it as an OSError."""


@contextmanager
def explain_refusal(path: str | Path) -> Iterator[None]:
    """Raises NoLocksError in place of the system's refusal to lock `path` within the block."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        raise NoLocksError(
            f"The file system cannot lock {path} ({error.strerror}); set TRACKING_ROOT to a folder "
            "on one that can, or mount it with locks (`-o flock` on Lustre, lockd on NFS)."
        ) from None


def flock(file: int | IO[Any], operation: int, path: str | Path) -> None:
    """Calls `fcntl.flock` on an open file or a descriptor. `path` names the file in an error."""
    with explain_refusal(path):
        fcntl.flock(file, operation)


def probe(path: Path, lock: Callable[[int, int], object]) -> None:
    """Raises NoLocksError if `lock`, which is `fcntl.flock` or `fcntl.lockf`, cannot lock a file.

    It does not wait for another holder, and keeps no lock.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with suppress(BlockingIOError, PermissionError), explain_refusal(path.parent):
            lock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    finally:
        os.close(descriptor)
