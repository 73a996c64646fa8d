"""Saves a new writer from listing all the earlier ones of its run.

The cache is one hidden file in the run. It is used only while the `writers` folder looks as it did
when the cache was written, so a copied or merged run is listed again. Call these functions under
the run's `writers` lock.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import NamedTuple

from ..._support import disk
from .. import layout

_FILE = ".writers-cache.lock"  # named as a lock, since every release's merge leaves those behind


class Writers(NamedTuple):
    attempt: int  # the latest, or 0 if there has been none
    unended: list[str]  # the names of the files whose writers may be alive


def _stamp(run: Path) -> list[int]:
    folder = os.stat(run / "writers")
    return [folder.st_ino, folder.st_ctime_ns, folder.st_size]


def take(run: Path) -> Writers | None:
    """Returns the cache if it is up to date, and removes it, so that no kill leaves it stale."""
    try:
        data = disk.read(run / _FILE)
        os.unlink(run / _FILE)
        stamp, attempt, unended = json.loads(data)
        sound = type(attempt) is int and type(unended) is list and all(map(layout.is_name, unended))
        return Writers(attempt, unended) if sound and stamp == _stamp(run) else None
    except (OSError, ValueError, TypeError, RecursionError):
        return None


def put(run: Path, writers: Writers) -> None:
    """Stores the cache, after any change to the `writers` folder."""
    with contextlib.suppress(OSError):
        (run / _FILE).write_text(json.dumps([_stamp(run), *writers]))
