"""Imports folders that hold a metrics.jsonl."""

from __future__ import annotations

import datetime
import json
import os
import zoneinfo
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .. import runs
from .._errors import TrackingError
from .._store import layout
from .._store.changes import is_same
from .._store.edits import journal
from .._store.runs import catalog, run_ids
from .._support import disk
from ..stats import _channel
from ._log_readers import json_lines, metrics
from ._log_readers import keys as _keys
from ._reports import Earlier, Importer, Problem, Report, each, importing, moment, source_folder

_FILE = "metrics.jsonl"
# Superseded points are attempt 0, which the import, as attempt 1, hides whole.
_STANDING, _SUPERSEDED, _REWIND = layout.IMPORTED_RECORDS, "0000-jsonl.bin", "writers/0001.resume"
_EARLIER = "read as an earlier eelo imported it; --afresh looks for its steps, types and resumes"


def locate_channels(run: Path, names: Iterable[str] = ()) -> dict[str, Path | None]:
    """Returns the folder of each channel that a run has or these name, by its name in the logs.

    Records follow a channel that was renamed or deleted. A name that was given to another channel
    has None.
    """
    history = journal.history(run)
    former = (move.old.channel for edit in history for move in edit.moves)
    everything = (*names, *(channel.name for channel in _channel.listing(run)), *former)
    return {
        name: journal.find_destination(run, _channel.folder_of(run, name).name, history)
        for name in everything
    }


def _write(run: Path, found: metrics.Metrics, start: int, report: Report) -> None:
    """Replaces the run's imported records with those in `found`. Any others stay."""
    if any(found.superseded.values()):
        disk.write(run / _REWIND, json.dumps({"step": _channel.NO_STEP, "until": None}).encode())
    written, homes = set(), locate_channels(run, found.points)
    for name in found.points:
        if not (folder := homes[name]):
            reason = f"its logs' {name!r} was left out, as another channel was renamed to that"
            report.problems.append(Problem(run, reason))
            continue
        if folder == _channel.folder_of(run, name) or not folder.exists():
            folder = _channel.declare(run, name, "mean", 2).folder
        for file, points in ((_SUPERSEDED, found.superseded), (_STANDING, found.points)):
            if points.get(name):
                disk.write(folder / file, metrics.packed(points[name], start))
                written.add(folder / file)
    for folder in set(filter(None, homes.values())):
        files = {folder / name for name in disk.listdir(folder) if name.endswith(".bin")}
        stale = (files - written) & {folder / _STANDING, folder / _SUPERSEDED}
        if stale and stale == files:
            with disk.scratch(folder.parent) as gone:
                os.rename(folder, gone)
        else:
            for path in stale:
                path.unlink()


def _iso(microseconds: int) -> str:
    created = moment("timestamp", microseconds / 1e6)
    assert created is not None
    return created.isoformat(timespec="microseconds")


def _remembered(
    stored: dict[str, Any], zone: datetime.tzinfo, options: dict[str, Any]
) -> dict[str, Any] | None:
    """Returns the options that a run was imported with. Raises if this call asks for others."""
    earlier = stored.get("_imported", {})
    if earlier.get("timezone", str(zone)) != str(zone):
        raise TrackingError(
            f"it was imported with the timezone {earlier['timezone']}; give that, or add --afresh"
        )
    for role, key in options.items():
        if earlier.get("options", {}).get(role) != key:
            flag = "--no-resumes" if role == "resumes" else f"--{role}-key {key!r}"
            raise TrackingError(f"it was imported without {flag}; add --afresh to read it that way")
    return earlier.get("options")


class _File:
    """One metrics.jsonl, and how to read it.

    `options` are the keys that the user named, and `resumes` if that is off. They are None for a
    run that was imported before keys were chosen, which goes on being read as it was then.
    """

    def __init__(self, path: Path, zone: datetime.tzinfo, options: dict[str, Any] | None) -> None:
        self.path, self.zone, self.options = path, zone, options
        self.lines = json_lines.Lines(
            path, json_lines.MAX_BYTES if options is None else json_lines.MAX_LINE
        )
        self.origin: dict[str, Any] = {
            "from": "jsonl",
            "path": str(path),
            "timezone": str(zone),
            "lines": len(self.lines),
            "sha256": self.lines.digest(),
            **({} if options is None else {"options": options}),
        }

    def continues(self, origin: dict[str, Any]) -> bool:
        """Tells whether it starts with the lines that a run was imported from."""
        return bool(self.lines.digest(origin.get("lines")) == origin.get("sha256"))

    def read(self, report: Report) -> metrics.Metrics:
        """Reads the whole file, and reports any problems."""
        if self.options is None:
            found = metrics.read(self.lines.entries(), _keys.STANDARD, self.zone, resumes=False)
        else:
            named = dict(self.options)
            resumes = named.pop("resumes", True)
            keys = _keys.choose(self.lines.entries(), named)
            found = metrics.read(self.lines.entries(), keys, self.zone, resumes=resumes)
        problems = filter(None, [*found.problems, self.lines.waiting])
        report.problems += [Problem(self.path, problem) for problem in problems]
        return found


def _add(file: _File, description: str, job: Importer) -> None:
    """Imports a file as a new run."""
    found = file.read(job.report)
    if not (found.points or found.params):
        job.report.skipped[description] = f"{file.path} has no metrics yet"
        return
    start = file.path.stat().st_mtime_ns // 1000 if found.first is None else found.first
    label, opening = disk.slug(file.path.parent.name, 80) or "run", min(len(file.lines), 2)
    name, run_id = job.name_run(label, str(file.path), start, file.lines.digest(opening))
    notes = [found.summary()] * bool(found.points)
    if others := [run for run in job.list_earlier("jsonl", file.path) if not run.is_deleted]:
        notes.append(
            f"it is a new run, as the file no longer starts as {others[0].folder.name} did"
        )
    job.report.notes |= {name: "; ".join(notes)} if notes else {}

    def fill(run: Path) -> dict[str, Any]:
        _write(run, found, start, job.report)
        return {
            run_ids.KEY: run_id,
            "_created": _iso(start),
            "_env": {},
            "description": description,
            "parent": "",
            "params": found.params,
            "_imported": file.origin | {"timed": found.timed},
        }

    job.add(name, fill)


def _update(file: _File, name: str, stored: dict[str, Any], job: Importer, afresh: bool) -> None:
    """Reads a run's file again, if it has gained lines or is to be read in another way."""
    earlier, report = stored["_imported"], job.report
    if file.options is None:
        report.notes[name] = _EARLIER
    if earlier == file.origin | {"timed": earlier.get("timed")}:
        report.unchanged.append(name)
        return
    found = file.read(report)
    if file.options is not None and found.points:
        report.notes[name] = found.summary()
    before = file.lines.entries(earlier["lines"])
    known = metrics.read(before, found.keys, file.zone, resumes=False).params
    fresh = {k: v for k, v in found.params.items() if k not in known or not is_same(known[k], v)}
    went_back = any(line > earlier["lines"] for line in found.resumed)
    if went_back and not afresh and (changed := [name for name in fresh if name in known]):
        raise TrackingError(
            f"{file.path} goes back to an earlier step with another {changed[0]!r}. If that "
            "resumed this run, add --afresh; if it is another, give its lines a file of their own"
        )
    if not report.dry_run:
        how = {key: file.origin[key] for key in ("timezone", "options") if key in file.origin}
        if earlier | how != earlier:
            with runs.update(name) as info:  # so that any later import finishes a killed one
                info["_imported"] |= how | {"unfinished": True}
        first = None if file.options is None else found.first
        start = first or round(catalog.created(stored).timestamp() * 1e6)
        _write(job.place(name), found, start, report)
        with runs.update(name) as info:  # last, so that a killed import is done again
            info["params"] |= fresh
            info["_imported"] = file.origin | {"timed": found.timed}
            if first:
                info["_created"] = _iso(start)
    report.changed.append(name)


def _find_earlier(file: _File, job: Importer) -> Earlier | None:
    """Returns the run whose lines the file starts with. Of several, it is the longest."""
    earlier = sorted(
        job.list_earlier("jsonl", file.path),
        key=lambda run: (run.is_deleted, -run.origin.get("lines", 0)),
    )
    return next((run for run in earlier if file.continues(run.origin)), None)


def jsonl(
    source: str | os.PathLike[str],
    *,
    step_key: str | None = None,
    time_key: str | None = None,
    type_key: str | None = None,
    resumes: bool = True,
    timezone: str = "UTC",
    afresh: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Imports each folder that holds a `metrics.jsonl`, as one run.

    A `config` line gives the run's params, and each other number is a record in a `mean` channel. A
    file that goes back to an earlier step has resumed, and its abandoned records are hidden. A
    later import adds the lines that a file has gained. A file that was rewritten or has moved is
    imported as another run.

    Args:
        source: A folder to search, at any depth, or one `metrics.jsonl`. It is only read.
        step_key: The key of a line's step. None looks for `step`, `iter`, `epoch` and the like, and
            `""` uses no key. A run remembers the keys that were named for it.
        time_key: The key of a line's date, or of its seconds since the start. None looks for
            `timestamp` and the like, and `""` uses no key.
        type_key: The key that tells sorts of line apart, so that `loss` on a `val` line becomes
            `val/loss`. None looks for `type`, `split`, `phase` and `mode`, and `""` uses no key.
        resumes: Whether going back to an earlier step means that training resumed. If not, no
            record is hidden, and the run remembers that.
        timezone: The zone of timestamps that give none, such as `"Europe/London"`.
        afresh: Whether to read runs that were imported before as if they were new, with this call's
            keys and timezone. Each keeps its name, and whatever has been added to it since. One
            that is in the trash is imported as a new run.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run, with the keys that were chosen in `notes`. One that cannot be
        imported is in `failed`, and the rest go on.

    Raises:
        TrackingError: There is no `metrics.jsonl` at or under `source`, or the timezone is unknown.
    """
    named = {"step": step_key, "time": time_key, "type": type_key}
    options: dict[str, Any] = {role: key for role, key in named.items() if key is not None}
    keys = [key for key in options.values() if key != ""]
    if not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise TrackingError(f"The step, time and type keys must be different names, not {keys}.")
    options |= {} if resumes else {"resumes": False}
    given = Path(source).expanduser()
    root = source_folder(given.parent if given.name == _FILE and given.is_file() else given)
    try:
        zone = datetime.UTC if timezone == "UTC" else zoneinfo.ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise TrackingError(f"No timezone {timezone!r}; give one such as Europe/London.") from None
    store = layout.root().resolve()
    found = [root / _FILE] if given.is_file() else sorted(root.rglob(_FILE))
    paths = [
        path
        for path in found
        if path.is_file()
        and not (path.is_relative_to(store) and (path.parent / layout.INFO).exists())
    ]
    if not paths:
        raise TrackingError(
            f"There is no {_FILE} at or under {root}; give the folder of your runs."
        )
    with importing(dry_run) as job:
        for path in each(paths, "Imported", progress):
            description = path.parent.relative_to(root.parent).as_posix()
            with job.attempt(description):
                run = _find_earlier(file := _File(path, zone, options), job)
                if run is None or (run.is_deleted and afresh):
                    _add(file, description, job)
                elif run.is_deleted:
                    job.skip_deleted(run.folder.name)
                else:
                    with job.attempt(name := run.folder.name):
                        stored = catalog.read(run.folder)
                        chosen = options if afresh else _remembered(stored, zone, options)
                        file = file if chosen == options else _File(path, zone, chosen)
                        _update(file, name, stored, job, afresh)
    return job.report
