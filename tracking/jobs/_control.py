"""Looks at jobs, and stops or repeats them."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from .._errors import NotFoundError, TrackingError
from .._store.runs import catalog
from .._store.secrets import find_known, hide_in_text
from .._support import sqlite
from .._support.arguments import check_int, matches
from . import _backends, _queue, _supervisor
from ._attempts import Attempt
from ._queue import Event, Job, Queue
from ._submitting import find_undone_jobs, identify_point, list_lost_runs

_TAIL_BYTES = 1_000_000


def _refresh_queue() -> Path:
    """Returns the jobs folder, after recording the end of any job that has exited."""
    folder = _queue.find_folder()
    with contextlib.suppress(TrackingError, OSError):  # a store that is only readable still reads
        _supervisor.record_exits(folder)
    return folder


def _select_jobs(queue: Queue, pattern: str | int) -> list[Job]:
    """Returns the jobs that a name, a position, a glob or a unique part of a name stands for."""
    if isinstance(pattern, str) and (exact := queue.get_job(pattern)):
        return [exact]
    everyone = list(queue.list_jobs())
    found = []
    if isinstance(pattern, int) and -len(everyone) <= pattern < len(everyone):
        found = [everyone[pattern]]
    elif pattern and isinstance(pattern, str):
        if found := [job for job in everyone if _is_selected(job, pattern)]:
            return found
        if len(found := [job for job in everyone if pattern in job.name]) > 1:
            raise TrackingError(f"{pattern!r} is in {len(found)} jobs' names; give more of it.")
    if not found:
        raise NotFoundError(f"No job matches {pattern!r}; `tracking jobs ls` lists them.")
    return found


def _is_selected(job: Job, pattern: str) -> bool:
    return matches(job.description, pattern) or matches(job.name, pattern)


def jobs(status: str | None = None, description: str = "*") -> dict[str, Job]:
    """Lists the jobs in the queue.

    Args:
        status: One of those that `Job` lists, for only those jobs. None lists jobs of any status.
        description: A glob that a job's description or name must match.

    Returns:
        The jobs by name, oldest first.
    """
    if status not in (None, *_queue.STATES):
        raise TrackingError(f"No status {status!r}; use {', '.join(_queue.STATES)}.")
    with _queue.open_queue(_refresh_queue()) as queue:
        return {job.name: job for job in queue.list_jobs(status) if _is_selected(job, description)}


def job(name: str | int) -> Job:
    """Returns one job.

    Args:
        name: A job's name, a unique part of one, a position such as -1, or a glob that matches one
            job's name or description.

    Returns:
        The job as it is now.

    Raises:
        NotFoundError: No job matches.
        TrackingError: Several jobs match.
    """
    with _queue.open_queue(_refresh_queue()) as queue:
        found = _select_jobs(queue, name)
    if len(found) > 1:
        raise TrackingError(f"{name!r} matches {len(found)} jobs; name one, like {found[0].name}.")
    return found[0]


def cancel(selection: str | int) -> list[str]:
    """Cancels the selected jobs that have not finished.

    An active job gets SIGTERM and then SIGKILL, and stays active until all its processes have gone.
    This call does not wait for that.

    Args:
        selection: What `job` takes as a name, but a glob may match many jobs.

    Returns:
        The names of the selected jobs that were fresh or active.

    Raises:
        NotFoundError: No job matches.
    """
    folder = _refresh_queue()
    with _queue.open_queue(folder, write=folder.exists()) as queue:
        chosen = [job for job in _select_jobs(queue, selection) if job.status not in _queue.FINAL]
        for job in chosen:
            if job.status == "fresh":
                queue.finish_job(job, "cancelled", "was cancelled before it began")
            elif not (request := Attempt(folder, job).path("cancel")).exists():
                request.parent.mkdir(exist_ok=True)
                request.touch()
    for job in chosen:
        if job.backend == "slurm":
            _backends.withdraw_job(Attempt(folder, job))
    return [job.name for job in chosen]


def _identify_try(job: Job) -> tuple[str, str]:
    """Returns a key that is equal for jobs that run the same point of the same experiment."""
    return job.description or str(job.template), identify_point(job.params)


def retry(selection: str | int) -> list[str]:
    """Makes the selected failed and lost jobs fresh again.

    If only one job is selected, it may also be cancelled, or have succeeded and since had its runs
    deleted. A job with params is passed over if another with the same description and params is
    fresh, active or has succeeded, unless that one's runs have been deleted.

    Args:
        selection: The jobs, as `cancel` takes them.

    Returns:
        The names of the jobs that are fresh again.

    Raises:
        NotFoundError: No job matches.
        TrackingError: There is just one job to retry, and it would be passed over.
    """
    folder = _refresh_queue()
    runs = catalog.scan(folder.parent / "runs")
    with _queue.open_queue(folder, write=folder.exists()) as queue:
        found = _select_jobs(queue, selection)
        chosen = [job for job in found if job.status in ("failed", "lost")]
        if len(found) == 1 and (found[0].status == "cancelled" or list_lost_runs(folder, found[0])):
            chosen = found
        # A sweep may have queued the same point again since.
        others = [j for j in queue.list_jobs() if j.status in ("fresh", "active", "succeeded")]
        void = find_undone_jobs(folder, others, runs) | {job.name for job in chosen}
        taken = {_identify_try(j): j.name for j in others if j.params and j.name not in void}
        if len(chosen) == 1 and (twin := taken.get(_identify_try(chosen[0]))):
            raise TrackingError(f"Job {twin} has the same description and params; submit a copy.")
        chosen = [job for job in chosen if _identify_try(job) not in taken]
        for job in chosen:
            queue.add_event(job.name, "retried", f"after it {job.reason}")
            blank = dict.fromkeys(("started", "ended", "exit_code", "backend", "host"))
            queue.change_job(job, status="fresh", reason="", devices=[], warnings=[], **blank)
    return [job.name for job in chosen]


def log(name: str | int, *, tail: int | None = None) -> str:
    """Returns what a job's newest attempt has printed, to standard output and standard error.

    Colour codes are removed, secrets are redacted, and a line that a progress bar redrew appears
    only in its last form.

    Args:
        name: The job, as `job` takes it.
        tail: How many of the last lines to return, within the last 1 MB. None returns them all.

    Returns:
        The text, which is empty if the job has not been launched.
    """
    try:
        with open(Attempt(_queue.find_folder(), job(name)).path("log"), "rb") as file:
            if tail is not None:
                file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            text = file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""
    # Of a line that a progress bar redrew, only the last version would be on a screen.
    lines = [line.rstrip("\r").rpartition("\r")[2] for line in text.removesuffix("\n").split("\n")]
    if tail is not None:
        del lines[: max(len(lines) - check_int("tail", tail, minimum=0), 0)]
    text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", "".join(f"{line}\n" for line in lines if text))
    return hide_in_text(text, find_known())


def events(
    after: int = 0, name: str | int | None = None, *, limit: int | None = None
) -> list[Event]:
    """Returns what has happened in the queue.

    Args:
        after: The `id` of the last event that you have seen. The default starts from the first.
        name: One job, as `job` takes it, to return only its events. None returns every event.
        limit: The most events to return, earliest first. None sets no limit.

    Returns:
        The events whose `id` is above `after`, in order.
    """
    only = None if name is None else job(name).name
    after = check_int("after", after, minimum=0, maximum=sqlite.MAX_INT)
    limit = -1 if limit is None else check_int("limit", limit, minimum=1, maximum=sqlite.MAX_INT)
    with _queue.open_queue(_refresh_queue()) as queue:
        return queue.list_events(after, only, limit)


def note(text: str, name: str | int | None = None) -> Event:
    """Adds a note to the queue's events.

    Args:
        text: The note. Secrets in it are redacted.
        name: The job that the note is about, as `job` takes it. None means the whole queue.

    Returns:
        The new event.

    Raises:
        TrackingError: The text is blank.
    """
    if not isinstance(text, str) or not text.strip():
        raise TrackingError("A note needs some text.")
    job_name = "" if name is None else job(name).name
    with _queue.open_queue(_queue.find_folder(create=True), write=True) as queue:
        return queue.add_event(job_name, "note", hide_in_text(text, find_known()))
