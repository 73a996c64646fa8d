"""A cache of every run's info and status, so that listing a large store reads one file.

An entry is used only while the run's `run.json` and `writers` folder look as they did when it was
made. So the cache is never the truth: it may be deleted, damaged or out of date at any time.
"""

from __future__ import annotations

import json
import os
import time
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..._errors import DamageWarning
from ..._support import disk
from .. import codec, layout

FILE = ".index"
MIN_RUNS = 64
# A file system's clock is coarse, so a second change soon after the first could go unseen.
_SETTLE_NS = 2 * 10**9


def stamp_run(run: str) -> list[int] | None:
    """Returns numbers that change whenever a run's info or writers do.

    It returns None if the run changed so recently that a further change might not alter them.
    """
    info = os.stat(f"{run}/{layout.INFO}")
    try:
        writers = os.stat(f"{run}/writers").st_ctime_ns
    except (FileNotFoundError, NotADirectoryError):
        writers = 0
    if max(info.st_ctime_ns, writers) > time.time_ns() - _SETTLE_NS:
        return None
    return [info.st_ino, info.st_size, info.st_ctime_ns, writers]


def _make_header(body: bytes) -> bytes:
    return b"%d %d" % (layout.FORMAT, zlib.crc32(body))


class ListingCache:
    """The cache, for the length of one listing. Only entries that the listing uses are saved.

    The file is a checksum, then a line of JSON for each run: name, stamp, status and info.
    """

    def __init__(self, folder: str) -> None:
        self._path = f"{folder}/{FILE}"
        self._kept: list[bytes] = []
        self._changed = False
        self._entries: dict[str, tuple[Any, str, dict[str, Any], bytes]] = {}
        try:
            header, _, body = disk.read(self._path).partition(b"\n")
            if header != _make_header(body):
                raise ValueError("its checksum is wrong")
            lines = body.splitlines()
            rows = zip(codec.loads(b"[%b]" % b",".join(lines)), lines, strict=True)
            for (name, stamp, status, info), line in rows:
                self._entries[name] = stamp, status, info, line
        except OSError:  # there is none yet, or it is another user's
            pass
        except (ValueError, TypeError):
            self._changed = True
            message = f"{self._path} is damaged; it is only a cache, and may be deleted."
            warnings.warn(message, DamageWarning, 5)

    def get(self, name: str, stamp: list[int] | None) -> tuple[dict[str, Any], str] | None:
        """Returns a run's cached info and status, or None if no entry has this stamp."""
        if (entry := self._entries.get(name)) is None or entry[0] != stamp:
            return None
        _, status, info, line = entry
        self._kept.append(line)
        return info, status

    def put(self, name: str, stamp: list[int] | None, info: dict[str, Any], status: str) -> None:
        if stamp and status != "running":  # a process can die without touching a file
            head = json.dumps([name, stamp, status])[:-1]
            self._kept.append(f"{head},{codec.dumps(info, 'info')}]".encode())
            self._changed = True

    def save(self) -> None:
        if self._changed or len(self._kept) != len(self._entries):
            body = b"\n".join(self._kept)
            with suppress(OSError):  # a read-only store is listed all the same
                disk.write(Path(self._path), _make_header(body) + b"\n" + body)
