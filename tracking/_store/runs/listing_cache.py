"""A cache of every run's info and status, so that listing a large store reads one file.

A run's entry is used only while its `run.json` and its writers look as they did when the entry was
made. So the cache is never the truth: it may be deleted, damaged or out of date at any time.
"""

from __future__ import annotations

import json
import os
import time
import warnings
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._errors import DamageWarning, TrackingError
from ..._support import disk
from .. import codec, layout
from . import blocks, liveness
from .blocks import Block, Scan

FILE = ".index"
MIN_RUNS = 64
_BLOCK_RUNS = 128  # on average
# Raise the second number after any change to what a block holds, or to `make_row`.
_VERSION = b"%d.2" % layout.FORMAT
# A file system's clock is coarse, so a second change soon after the first could go unseen.
_SETTLE_NS = 2 * 10**9


def stamp_runs(folder: str, names: list[str]) -> dict[str, int]:
    """Returns a number for each run that changes whenever its info or its list of writers does.

    It leaves out a run that changed so recently that a further change might not alter the number.
    """
    stamps, settled = {}, time.time_ns() - _SETTLE_NS
    parent = os.open(folder, os.O_RDONLY)
    try:
        for name in names:
            writers = 0
            try:
                info = os.stat(f"{name}/{layout.INFO}", dir_fd=parent)
                try:  # noqa: SIM105, since `suppress` takes a third as long as the call
                    writers = os.stat(f"{name}/writers", dir_fd=parent).st_ctime_ns
                except (FileNotFoundError, NotADirectoryError):
                    pass
            except OSError:  # reading the run will say what is wrong
                continue
            if info.st_ctime_ns <= settled >= writers:
                # The hash of whole numbers is the same in every process.
                stamps[name] = hash((info.st_ino, info.st_size, info.st_ctime_ns, writers))
    finally:
        os.close(parent)
    return stamps


def _has_status(run: str, status: str, unended: list[str]) -> bool:
    """Tells whether a run with some writers that never ended still has a status.

    A writer can die without touching a file. One on another machine that fell silent can go on.
    """
    beats = (os.stat(f"{run}/writers/{name}").st_mtime for name in unended)
    try:
        is_dead = status != "running" and max(beats) < time.time() - liveness.SILENCE_SECONDS
        return is_dead or liveness.status(run) == status
    except OSError:
        return False


def _split_runs(names: list[str]) -> Iterator[tuple[str, ...]]:
    """Cuts after certain names, so that adding or removing a run leaves the other blocks alone."""
    start = 0
    for end, name in enumerate(names, 1):
        if end == len(names) or zlib.crc32(os.fsencode(name)) % _BLOCK_RUNS == 0:
            yield tuple(names[start:end])
            start = end


class _Entry(NamedTuple):
    block: Block
    lines: tuple[bytes, ...]  # as the file has them
    stale: set[str]  # the runs that have changed since, or gone


class ListingCache:
    """The cache, for the length of one listing. A small store has none.

    The file is a version and a checksum, then two lines of JSON for each block, oldest first: its
    runs' stamps and unended writers, and the block itself.

    Attributes:
        unknown: The names that the cache has no current entry for.
    """

    def __init__(self, folder: str, names: list[str]) -> None:
        self._folder, self._is_used = folder, len(names) >= MIN_RUNS
        # The stamps are taken first, so that a change while reading shows.
        self._stamps = stamp_runs(folder, names) if self._is_used else {}
        self._entries: list[_Entry] = []
        self._is_damaged = False
        try:
            self._entries = list(self._load()) if self._is_used else []
        except OSError:  # there is none yet, or it is another user's
            pass
        except (ValueError, TypeError):
            self._is_damaged = True
            message = f"{folder}/{FILE} is damaged; it is only a cache, and may be deleted."
            warnings.warn(message, DamageWarning, 6)
        known = set[str]().union(*(entry.block.names for entry in self._entries))
        known.difference_update(*(entry.stale for entry in self._entries))
        self.unknown = [name for name in names if name not in known]

    def _load(self) -> Iterator[_Entry]:
        header, _, body = disk.read(f"{self._folder}/{FILE}").partition(b"\n")
        version, checksum = header.split()
        if int(checksum) != zlib.crc32(body):
            raise ValueError("its checksum is wrong")
        lines = body.split(b"\n") if body and version == _VERSION else []
        for pair in zip(lines[::2], lines[1::2], strict=True):
            (stamps, watched), block = codec.loads(pair[0]), blocks.decode_block(pair[1])
            stamped = zip(block.names, stamps, strict=True)
            stale = {name for name, stamp in stamped if stamp != self._stamps.get(name)}
            for name, status, unended in watched:
                if name not in stale and not _has_status(f"{self._folder}/{name}", status, unended):
                    stale.add(name)
            yield _Entry(block, pair, stale)

    def _make_entry(self, found: Scan) -> _Entry:
        block, watched = blocks.make_block(found), []
        with suppress(OSError, TrackingError):  # a block that cannot be cached is read each time
            for name, info in found.items():
                writers = disk.listdir(f"{self._folder}/{name}/writers")
                if unended := [writer for writer in writers if writer.endswith(".running")]:
                    watched.append((name, info["status"], unended))
            checks = json.dumps([[self._stamps.get(name, "unsettled") for name in found], watched])
            return _Entry(block, (checks.encode(), blocks.encode_block(block).encode()), set())
        return _Entry(block, (), set())

    def update(self, read: Scan) -> list[Block]:
        """Takes the unknown runs that could be read, and returns every run, oldest first."""
        if not (read or self._is_damaged or any(entry.stale for entry in self._entries)):
            return [entry.block for entry in self._entries]
        found = dict(read)
        for block, _, stale in self._entries:
            found |= {name: info for name, info in block.list_infos().items() if name not in stale}
        order = sorted(sorted(found), key=lambda name: blocks.parse_created(found[name]))
        if not self._is_used:
            return [blocks.make_block({name: found[name] for name in order})]
        kept = {tuple(entry.block.names): entry for entry in self._entries if not entry.stale}
        entries = [
            kept.get(names) or self._make_entry({name: found[name] for name in names})
            for names in _split_runs(order)
        ]
        old, new = ([line for e in some for line in e.lines] for some in (self._entries, entries))
        if new != old or self._is_damaged:
            body = b"\n".join(new)
            header = b"%b %d\n" % (_VERSION, zlib.crc32(body))
            with suppress(OSError):  # a read-only store is listed all the same
                disk.write(Path(self._folder, FILE), header + body)
        return [entry.block for entry in entries]
