"""Adds jobs to the queue."""

from __future__ import annotations

import dataclasses
import datetime
import itertools
import json
import math
import os
import shlex
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import archive as archives
from .._errors import TrackingError
from .._store import catalog, redaction, source_trees
from .._support import disk
from .._support.arguments import checked_int, matches
from . import _commands, _queue, _wrapper
from ._commands import Command
from ._queue import Job

MAX_POINTS = 10_000
SOURCES = "sources"


def _archived(folder: Path) -> tuple[str, str]:
    """Stores the working tree once for all who submit it. Returns its name, and our place in it."""
    here, sources = Path.cwd(), folder / SOURCES
    sources.mkdir(exist_ok=True)
    with disk.scratch(sources) as draft:
        draft.mkdir()
        entries = source_trees.working_tree(here, folder.parent)
        made = archives._store_entries(draft, entries, redaction.known())
        name = f"{disk.sha256(made.path)[:16]}.tar.gz"
        os.replace(made.path, sources / name)
    if notable := archives._describe(made.left_out):
        warnings.warn(f"Left out of the archive: {notable}.", stacklevel=4)
    return name, str(here.resolve().relative_to(source_trees.top_of(here)[0].resolve()))


def _drafts(
    command: Command, points: Iterable[Any], description: str, cpus: int, gpus: int
) -> list[Job]:
    if not isinstance(description, str):
        raise TrackingError(f"description must be text, not {description!r}.")
    words, secrets, drafts = _commands.words_of(command), redaction.known(), []
    shared: dict[str, Any] = {
        "cpus": checked_int("cpus", cpus, minimum=1),
        "gpus": checked_int("gpus", gpus, minimum=0),
        "cwd": os.getcwd(),
        "submitted": _wrapper.now(),
    }
    for params in map(_commands.checked, points):
        name = f"{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{disk.token()[:10]}"
        about = _commands.filled(description, params)
        values = {"job": name, "description": about, **params}
        filled = [_commands.filled(word, values) for word in words]
        _commands.refuse_unfit([*filled, about], params, secrets)
        drafts.append(Job(name, "fresh", filled, params, about, template=words, **shared))
    return drafts


def _with_source(drafts: list[Job], folder: Path) -> list[Job]:
    name, inside = _archived(folder)
    return [dataclasses.replace(job, archive=name, cwd=inside) for job in drafts]


def _add(queue: _queue.Queue, drafts: list[Job]) -> list[str]:
    for job in drafts:
        queue.add(job)
        queue.tell(job.name, "submitted", shlex.join(job.command))
    return [job.name for job in drafts]


def submit(
    command: Command,
    params: Mapping[str, Any] | None = None,
    description: str = "",
    *,
    cpus: int = 1,
    gpus: int = 0,
    archive: bool = False,
) -> str:
    """Queues a command to run in this folder, and returns the job's name.

    `{name}` in its words or in `description` stands for a param, and all the params are in
    $TRACKING_PARAMS as JSON. With `archive`, it runs in a copy of the source as it is now.
    """
    drafts = _drafts(command, [params], description, cpus, gpus)
    folder = _queue.home(create=True)
    drafts = _with_source(drafts, folder) if archive else drafts
    with _queue.opened(folder, write=True) as queue:
        return _add(queue, drafts)[0]


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_canonical, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def identity(params: Mapping[str, Any], keys: Iterable[str]) -> str:
    """Is the same for params that agree in `keys`. 1 and 1.0 agree, and True and 1 do not."""
    chosen = {key: _canonical(params[key]) for key in keys if key in params}
    return json.dumps(chosen, sort_keys=True, default=str)


_Holder = tuple[str, dict[str, Any], Job | None]


def _holders(queue: _queue.Queue, runs: dict[str, dict[str, Any]]) -> list[_Holder]:
    """Returns the description and params of each job and run that counts, and its job."""
    known = {job.name: job for job in queue.jobs()}
    found: list[_Holder] = [(job.description, job.params, job) for job in known.values()]
    for info in runs.values():
        job = known.get(str(info.get("job")))
        found.append((info["description"], {**(job.params if job else {}), **info["params"]}, job))
    return [holder for holder in found if not holder[2] or holder[2].status != "cancelled"]


def acknowledged(description: str = "*") -> list[dict[str, Any]]:
    """Returns the params of every job and run whose description matches, cancelled ones apart."""
    folder = _queue.home()
    runs = catalog.scan(folder.parent / "runs")
    with _queue.opened(folder) as queue:
        holders = _holders(queue, runs)
    found = (params for about, params, _ in holders if matches(about, description))
    return list({identity(params, params): params for params in found}.values())


def _points(grid: Any, most: int) -> list[Any]:
    if isinstance(grid, Mapping):
        lists = (v.tolist() if hasattr(v, "tolist") else v for v in grid.values())
        axes = [v if isinstance(v, list | tuple | range | set) else [v] for v in lists]
        if empty := [key for key, axis in zip(grid, axes, strict=True) if not axis]:
            raise TrackingError(f"The grid has no values for {empty[0]!r}; give one or more.")
        size = math.prod(
            len(axis[: most + 1] if isinstance(axis, range) else axis) for axis in axes
        )
    elif isinstance(grid, Sequence) and not isinstance(grid, str):
        size = len(grid)
    else:
        raise TrackingError(f"A grid is a dict of lists or a list of dicts, not {grid!r:.60}.")
    if size > most:
        raise TrackingError(
            f"The grid has over {most:,} points; make it smaller, or raise max_points."
        )
    if not isinstance(grid, Mapping):
        return list(grid)
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*axes)]


def _stands_for(old: Job | None, new: Job) -> bool:
    """Tells whether a job, or with None a run, that is at the same point makes `new` needless."""
    if old is None:
        return bool(new.description)
    if old.status in ("failed", "lost"):  # a mended command or source has not been tried
        return (old.template, old.archive) == (new.template, new.archive)
    return bool(new.description) or old.template == new.template


def _missing(drafts: list[Job], holders: list[_Holder]) -> list[Job]:
    shapes = {tuple(sorted(job.params)) for job in drafts}
    held: dict[tuple[Any, ...], list[Job | None]] = {}
    for (about, params, job), keys in itertools.product(holders, shapes):
        held.setdefault((about, keys, identity(params, keys)), []).append(job)
    missing = []
    for new in drafts:
        key = (new.description, tuple(sorted(new.params)), identity(new.params, new.params))
        if not any(_stands_for(old, new) for old in held.get(key, [])):
            missing.append(new)
            held[key] = [new]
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
    """Submits each point of a grid that `acknowledged` does not hold. Returns their params by job.

    `grid` is a dict of each param's values, or a list of points. The rest is as for `submit`.
    """
    drafts = _drafts(
        command,
        _points(grid, checked_int("max_points", max_points, minimum=1)),
        description,
        cpus,
        gpus,
    )
    folder = _queue.home(create=not dry_run)
    runs = catalog.scan(folder.parent / "runs")
    drafts = _with_source(drafts, folder) if archive and not dry_run else drafts
    with _queue.opened(folder, write=not dry_run) as queue:
        drafts = _missing(drafts, _holders(queue, runs))
        if not dry_run:
            _add(queue, drafts)
    return {job.name: job.params for job in drafts}
