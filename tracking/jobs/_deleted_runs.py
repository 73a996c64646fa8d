"""Tells the jobs whose runs were deleted as bad from those whose runs were packed away."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._support import disk
from . import _queue
from ._queue import Job

_PACKED = "packed"  # a folder with an empty file for each run that was removed once it was packed


def mark_packed(run: str) -> None:
    """Records that a run is leaving the store for a pack, so that its job still counts as a try."""
    if (folder := _queue.find_folder()).is_dir():
        with suppress(OSError):  # a full disk must not stop the removal that would relieve it
            (folder / _PACKED).mkdir(exist_ok=True)
            (folder / _PACKED / run).touch()


def list_lost_runs(folder: Path, job: Job) -> list[str]:
    """Returns the runs of a finished job's newest attempt, if the store now has none of them."""
    lost = job.status in _queue.FINAL and not _queue.list_runs(folder, job)
    return _queue.list_marked_runs(folder, job) if lost else []


def find_undone_jobs(folder: Path, jobs: Iterable[Job], runs: Mapping[str, Any]) -> set[str]:
    """Returns the names of the finished jobs whose runs are all deleted. `runs` has runs' info."""
    packed = set(disk.listdir(folder / _PACKED))
    lost = {job.name: list_lost_runs(folder, job) for job in jobs}
    undone = {job for job, names in lost.items() if names and packed.isdisjoint(names)}
    for run, info in runs.items():
        # No attempt wrote to a run of this name, so its folder was renamed and not deleted.
        job = str(info.get("job"))
        if job in undone and not any((m / run).exists() for m in (folder / job).glob("*.runs")):
            undone.remove(job)
    return undone
