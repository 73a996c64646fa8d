"""Notices which runs change while a store is watched.

It polls, since a cluster's file system tells no one of what other machines write.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..._extension import stored_ratings
from ..._support import disk
from .. import layout
from . import liveness

_BUSY_SECONDS = 30  # for which a run that has changed is expected to change again
# Ratings, imports and added files come with no writer. This many idle runs get a look each time.
_IN_TURN = 16
_Mark = tuple[int, int] | None


class Stamp(NamedTuple):
    """What is known of a run's files without reading them. Each part differs after any change."""

    info: tuple[_Mark, str]  # of its `run.json`, and its status
    writers: _Mark
    channels: dict[str, object]  # by folder
    ratings: list[object]  # those of `channels` that hold ratings
    snapshots: _Mark
    logs: object
    files: object


def _mark_path(path: str) -> _Mark:
    try:
        about = os.stat(path)
    except OSError:
        return None
    return about.st_size, about.st_ctime_ns


def _mark_files(folder: str) -> list[tuple[str, _Mark]]:
    return [(name, _mark_path(f"{folder}/{name}")) for name in disk.listdir(folder)]


def _stamp_run(run: str) -> Stamp:
    stats = f"{run}/stats"
    channels: dict[str, object] = {n: _mark_files(f"{stats}/{n}") for n in disk.listdir(stats)}
    # A channel's folder starts as its name does.
    rated = (name for name in channels if name.startswith(stored_ratings.PREFIXES))
    return Stamp(
        (_mark_path(f"{run}/{layout.INFO}"), liveness.status(run)),
        _mark_path(f"{run}/writers"),
        channels,
        [channels[name] for name in rated if stored_ratings.is_channel(name, Path(stats, name))],
        _mark_path(f"{run}/snapshots"),
        _mark_files(f"{run}/logs"),
        disk.listdir(f"{run}/files"),
    )


class Watch:
    """Keeps stamps of some runs up to date. An idle run costs two calls of `stat` a poll.

    Attributes:
        stamps: By run. One is replaced only if the run has changed.
        busy: When each run that is running, or has changed lately, will count as idle.
    """

    def __init__(self) -> None:
        self.stamps: dict[str, Stamp] = {}
        self.busy: dict[str, float] = {}
        self._marks: dict[str, tuple[_Mark, _Mark]] | None = None
        self._touched: set[str] = set()
        self._home, self._turn, self._was_changed = "", 0, False

    def sweep_store(self) -> bool:
        """Tells whether any run may have been made, edited, opened, closed or removed."""
        home = self._home = f"{layout.root()}/runs"
        marks = {
            run: (_mark_path(f"{home}/{run}/{layout.INFO}"), _mark_path(f"{home}/{run}/writers"))
            for run in disk.listdir(home)
        }
        was_changed, self._was_changed = self._was_changed, marks != self._marks
        if self._was_changed and self._marks is not None:
            self._touched |= {run for run in marks if marks[run] != self._marks.get(run)}
        self._marks = marks
        # A file system's clock is coarse, so a change just after another may leave no mark.
        return self._was_changed or was_changed

    def restamp_runs(self, runs: Sequence[str]) -> list[str]:
        """Watches these runs from now on. Returns those that have changed, come or gone."""
        now, watched = time.monotonic(), set(runs)
        changed = list(self.stamps.keys() - watched)
        for run in changed:
            del self.stamps[run]
        self.busy = {run: end for run, end in self.busy.items() if end > now and run in watched}
        self.busy |= dict.fromkeys(self._touched & watched, now + _BUSY_SECONDS)
        self._turn = (self._turn + _IN_TURN) * (self._turn + _IN_TURN < len(runs))
        due = {*self.busy, *runs[self._turn : self._turn + _IN_TURN]}
        self._touched = set()
        for run in due | (watched - self.stamps.keys()):
            with suppress(OSError):  # it is being removed
                stamp, before = _stamp_run(f"{self._home}/{run}"), self.stamps.get(run)
                if stamp != before:
                    self.stamps[run] = stamp
                    changed.append(run)
                if stamp.info[1] == "running":  # its writer can die without touching a file
                    self.busy[run] = float("inf")
                elif before and stamp != before:
                    self.busy[run] = now + _BUSY_SECONDS
        return changed
