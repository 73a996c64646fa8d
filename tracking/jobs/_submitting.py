"""Adds jobs to the queue, and tells which points have been tried already."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import itertools
import json
import math
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .._store.files import archives, source_trees
from .._store.runs import catalog
from .._store.secrets import find_known
from .._support import disk
from .._support.arguments import check_int, matches
from . import _commands, _queue, _wrapper
from ._commands import Command
from ._queue import Job

MAX_POINTS = 10_000
_PACKED = "packed"  # a folder with an empty file for each run that was removed once it was packed
_Try = tuple[str, dict[str, Any], Job | None]  # a description, params, and the job


def _archive_source(drafts: list[Job], folder: Path) -> list[Job]:
    """Archives the working tree, and returns the jobs changed to run in a copy of it.

    The archive is named by its digest, so that jobs with the same source share a file.
    """
    here, sources = Path.cwd(), folder / _queue.SOURCES
    sources.mkdir(exist_ok=True)
    with disk.scratch(sources) as draft:
        draft.mkdir()
        entries = source_trees.list_working_tree(here, folder.parent)
        made = archives.store_entries(draft, entries, find_known())
        name = f"{disk.sha256(made.path)[:16]}.tar.gz"
        os.replace(made.path, sources / name)
    if notable := archives.describe_left_out(made.left_out):
        warnings.warn(f"Left out of the archive: {notable}.", stacklevel=3)
    inside = here.resolve().relative_to(source_trees.find_top(here)[0].resolve())
    return [dataclasses.replace(job, archive=name, cwd=str(inside)) for job in drafts]


def _draft_jobs(
    command: Command, points: Iterable[Any], description: str, cpus: int, gpus: int
) -> list[Job]:
    """Returns a checked job for each point's params, without queueing any."""
    if not isinstance(description, str):
        raise TrackingError(f"description must be text, not {description!r}.")
    words, secrets, drafts = _commands.parse_command(command), find_known(), []
    cpus, gpus = check_int("cpus", cpus, minimum=1), check_int("gpus", gpus, minimum=0)
    shared: dict[str, Any] = {"cwd": os.getcwd(), "submitted": _wrapper.now()}
    for params in map(_commands.check_params, points):
        name = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{disk.draw_token()[:10]}"
        label = _commands.fill_placeholders(description, params)
        values = {"job": name, "description": label, **params}
        filled = [_commands.fill_placeholders(word, values) for word in words]
        _commands.refuse_unfit([*filled, label], params, secrets)
        drafts.append(Job(name, "fresh", filled, params, label, words, cpus, gpus, **shared))
    return drafts


def submit(
    command: Command,
    params: Mapping[str, Any] | None = None,
    description: str = "",
    *,
    cpus: int = 1,
    gpus: int = 0,
    archive: bool = False,
) -> str:
    """Queues a command to run in the working directory. A `Supervisor` launches it.

    Params may take 100,000 bytes, nested 100 deep. With `archive`, the copy comes first on
    `PYTHONPATH`, and keeps files such as `secrets.yaml`, but not key files or `.env`.

    Args:
        command: A list of words, or text to split as a shell would. No shell runs it. In a word,
            `{name}` stands for a param, `{job}` for the job's name and `{description}` for its
            description; `{{name}}` gives the braces themselves.
        params: JSON values by name, if any. The job also gets them as JSON in `$TRACKING_PARAMS`.
        description: Text to select the job by. `{name}` stands for a param here too.
        cpus: How many cores the job needs.
        gpus: How many GPUs the job needs.
        archive: Whether to run the job in its own copy of the source as it is now.

    Returns:
        The job's name.

    Raises:
        TrackingError: A placeholder has no param, or is in code that a shell would run; or the
            command is text with a shell operator such as `|`; or something looks like a secret.

    Example:
        ```python
        from tracking import jobs

        name = jobs.submit("python train.py --lr {lr}", {"lr": 0.01}, "lr/{lr}")
        print(jobs.job(name).command)  # ['python', 'train.py', '--lr', '0.01']
        ```
    """
    drafts = _draft_jobs(command, [params], description, cpus, gpus)
    folder = _queue.find_folder(create=True)
    drafts = _archive_source(drafts, folder) if archive else drafts
    with _queue.open_queue(folder, write=True) as queue:
        queue.add_job(drafts[0])
    return drafts[0].name


def _normalize_value(value: Any) -> Any:
    """Rewrites a value so that equal params give equal JSON: 1.0 as 1, and a tuple as a list."""
    if isinstance(value, dict):
        return {str(key): _normalize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_normalize_value, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def identify_point(params: Mapping[str, Any], keys: Iterable[str] | None = None) -> str:
    """Returns equal text for params that agree in `keys`, or in all. 1 is 1.0, but is not True."""
    chosen = {key: params[key] for key in (params if keys is None else keys) if key in params}
    return json.dumps(_normalize_value(chosen), sort_keys=True, default=str)


def mark_packed(run: str) -> None:
    """Records that a run is leaving the store for a pack, so that its job still counts as a try."""
    if (folder := _queue.find_folder()).is_dir():
        with contextlib.suppress(
            OSError
        ):  # a full disk must not stop the removal that would relieve it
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


def _list_tries(folder: Path, queue: _queue.Queue, runs: dict[str, dict[str, Any]]) -> list[_Try]:
    """Returns each job and run that counts as a try. A run that no known job made has None."""
    known = {job.name: job for job in queue.list_jobs()}
    found: list[_Try] = [(job.description, job.params, job) for job in known.values()]
    for info in runs.values():
        job = known.get(str(info.get("job")))
        found.append((info["description"], {**(job.params if job else {}), **info["params"]}, job))
    void = {job.name for job in known.values() if job.status == "cancelled"}
    void |= find_undone_jobs(folder, known.values(), runs)
    return [each for each in found if not each[2] or each[2].name not in void]


def acknowledged(description: str = "*") -> list[dict[str, Any]]:
    """Returns the params that have been queued or run already.

    Every job and run counts, except cancelled jobs and their runs, and finished jobs whose runs
    have been deleted. A run that a job made has the job's params as well as its own.

    Args:
        description: A glob that a job's or run's description must match.

    Returns:
        Each distinct dict of params, once.
    """
    folder = _queue.find_folder()
    runs = catalog.scan(folder.parent / "runs")
    with _queue.open_queue(folder) as queue:
        tries = _list_tries(folder, queue, runs)
    found = (params for label, params, _ in tries if matches(label, description))
    return list({identify_point(params): params for params in found}.values())


def _list_points(grid: Any, most: int) -> list[Any]:
    """Returns a grid's points as a list of dicts. A grid of over `most` points is refused."""
    if isinstance(grid, Mapping):
        lists = (v.tolist() if hasattr(v, "tolist") else v for v in grid.values())
        axes = [v if isinstance(v, list | tuple | range | set) else [v] for v in lists]
        if empty := [key for key, axis in zip(grid, axes, strict=True) if not axis]:
            raise TrackingError(f"The grid has no values for {empty[0]!r}; give one or more.")
        sizes = (len(axis[: most + 1] if isinstance(axis, range) else axis) for axis in axes)
        if math.prod(sizes) <= most:
            return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]
    elif not isinstance(grid, Sequence) or isinstance(grid, str):
        raise TrackingError(f"A grid is a dict of lists or a list of dicts, not {grid!r:.60}.")
    elif len(grid) <= most:
        return list(grid)
    raise TrackingError(f"The grid has over {most:,} points; make it smaller, or raise max_points.")


def _stands_for(old: Job | None, new: Job) -> bool:
    """Tells whether a try at the same point, by job `old` or by no job, makes `new` needless."""
    if old and old.status in ("failed", "lost"):  # a mended command or source has not been tried
        return (old.template, old.archive) == (new.template, new.archive)
    return bool(new.description or (old and old.template == new.template))


def _find_missing(drafts: list[Job], tries: list[_Try]) -> list[Job]:
    """Returns the drafts that no earlier job, run or draft makes needless."""
    shapes = {tuple(sorted(job.params)) for job in drafts}
    by_point: dict[tuple[Any, ...], list[Job | None]] = {}
    for (description, params, job), keys in itertools.product(tries, shapes):
        by_point.setdefault((description, keys, identify_point(params, keys)), []).append(job)
    missing = []
    for new in drafts:
        key = (new.description, tuple(sorted(new.params)), identify_point(new.params))
        if not any(_stands_for(old, new) for old in by_point.get(key, [])):
            missing.append(new)
            by_point[key] = [new]
    return missing


def sweep(
    command: Command,
    grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    description: str = "",
    *,
    cpus: int = 1,
    gpus: int = 0,
    archive: bool = False,
    max_points: int = MAX_POINTS,
    dry_run: bool = False,
) -> dict[str, dict[str, Any]]:
    """Queues a job for each point of a grid that has not been queued or run.

    A point is skipped if a job or run with the same description agrees with it in all the params
    that the point gives; `acknowledged` lists those. A failed or lost job counts only while the
    command and archive are unchanged. With no description, only jobs with the same command count.
    Deleting a finished job's runs frees its point, and packing them away does not.

    Args:
        command: The command, with `{name}` for each param, as for `submit`.
        grid: A dict of each param's values, for every combination of them, or a list of points,
            each a dict of params. In the first form, a lone value stands for a list of one.
        description: Text that names the experiment. `{name}` in it stands for a param.
        cpus: How many cores each job needs.
        gpus: How many GPUs each job needs.
        archive: Whether to run each job in its own copy of the source as it is now.
        max_points: The most points that the grid may have.
        dry_run: Whether only to say what is missing, under names that no job will have.

    Returns:
        The params of each new job, by the job's name.

    Raises:
        TrackingError: The grid has over `max_points` points or a param with no values, or `submit`
            would refuse one of the jobs.

    Example:
        ```python
        from tracking import jobs

        command = "python train.py --width {width} --seed {seed}"
        first = jobs.sweep(command, {"width": [16, 32], "seed": [1, 2]}, "widths")
        second = jobs.sweep(command, {"width": [16, 32, 64], "seed": [1, 2]}, "widths")
        print(len(first), len(second))  # 4 2
        ```
    """
    points = _list_points(grid, check_int("max_points", max_points, minimum=1))
    drafts = _draft_jobs(command, points, description, cpus, gpus)
    folder = _queue.find_folder(create=not dry_run)
    runs = catalog.scan(folder.parent / "runs")
    drafts = _archive_source(drafts, folder) if archive and not dry_run else drafts
    with _queue.open_queue(folder, write=not dry_run) as queue:
        drafts = _find_missing(drafts, _list_tries(folder, queue, runs))
        for job in () if dry_run else drafts:
            queue.add_job(job)
    return {job.name: job.params for job in drafts}
