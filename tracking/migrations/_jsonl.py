"""Imports folders that hold a metrics.jsonl."""

from __future__ import annotations

import datetime
import hashlib
import json
import os
import zoneinfo
from pathlib import Path
from typing import Any

from .. import runs
from .._errors import TrackingError
from .._store import catalog, layout
from .._support import disk
from ..stats import _channel
from . import _keys, _lines, _metrics
from ._running import Importer, Problem, Report, each, importing, moment, source_folder

_FILE = "metrics.jsonl"
# Superseded points are attempt 0, which the import, as attempt 1, hides whole.
_STANDING, _SUPERSEDED, _REWIND = "published-jsonl.bin", "0000-jsonl.bin", "writers/0001.resume"
_EARLIER = "read as an earlier eelo imported it; --afresh looks for its steps, types and resumes"


def _write(run: Path, found: _metrics.Metrics, start: int) -> None:
    """Replaces the run's imported records with those in `found`. Any others stay."""
    if any(found.superseded.values()):
        disk.write(run / _REWIND, json.dumps({"step": _channel.NO_STEP, "until": None}).encode())
    written = set()
    for name in found.points:
        folder = _channel.declare(run, name, "mean", 2).folder
        for file, points in ((_SUPERSEDED, found.superseded), (_STANDING, found.points)):
            if points.get(name):
                disk.write(folder / file, _metrics.packed(points[name], start))
                written.add(folder / file)
    for folder in _channel.folders(run):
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
        self.lines = _lines.Lines(path, _lines.MAX_BYTES if options is None else _lines.MAX_LINE)
        self.origin: dict[str, Any] = {
            "from": "jsonl",
            "path": str(path),
            "timezone": str(zone),
            "lines": len(self.lines),
            "sha256": self.lines.digest(),
            **({} if options is None else {"options": options}),
        }

    def read(self, name: str, report: Report) -> _metrics.Metrics:
        """Reads the whole file, and reports how, with any problems."""
        if self.options is None:
            found = _metrics.read(self.lines.entries(), _keys.STANDARD, self.zone, resumes=False)
        else:
            named = dict(self.options)
            resumes = named.pop("resumes", True)
            keys = _keys.choose(self.lines.entries(), named)
            found = _metrics.read(self.lines.entries(), keys, self.zone, resumes=resumes)
            if found.points:
                report.notes[name] = found.summary()
        problems = filter(None, [*found.problems, self.lines.waiting])
        report.problems += [Problem(self.path, problem) for problem in problems]
        return found


def _add(file: _File, name: str, description: str, job: Importer) -> None:
    """Imports a file as a new run."""
    found = file.read(name, job.report)
    if not (found.points or found.params):
        job.report.skipped[name] = f"{file.path} has no metrics yet"
        return
    start = file.path.stat().st_mtime_ns // 1000 if found.first is None else found.first

    def fill(run: Path) -> dict[str, Any]:
        _write(run, found, start)
        return {
            "_created": _iso(start),
            "_env": {},
            "description": description,
            "parent": "",
            "params": found.params,
            "_imported": file.origin | {"timed": found.timed},
        }

    job.add(name, fill)


def _update(file: _File, name: str, stored: dict[str, Any], job: Importer) -> None:
    """Reads a run's file again, if it has gained lines or is to be read in another way."""
    earlier, report = stored.get("_imported", {}), job.report
    if file.options is None:
        report.notes[name] = _EARLIER
    if earlier == file.origin | {"timed": earlier.get("timed")}:
        report.unchanged.append(name)
        return
    if file.lines.digest(earlier.get("lines")) != earlier.get("sha256"):
        raise TrackingError(
            f"{file.path} was rewritten, not added to, since it was imported; "
            "copy its folder to a new name to import it as another run"
        )
    found = file.read(name, report)
    if not report.dry_run:
        how = {key: file.origin[key] for key in ("timezone", "options") if key in file.origin}
        if earlier | how != earlier:
            with runs.update(name) as info:  # so that any later import finishes a killed one
                info["_imported"] |= how | {"unfinished": True}
        first = None if file.options is None else found.first
        start = first or round(catalog.created(stored).timestamp() * 1e6)
        _write(job.place(name), found, start)
        before = file.lines.entries(earlier["lines"])
        known = _metrics.read(before, found.keys, file.zone, resumes=False).params
        with runs.update(name) as info:  # last, so that a killed import is done again
            info["params"] |= {
                k: v for k, v in found.params.items() if k not in known or known[k] != v
            }
            info["_imported"] = file.origin | {"timed": found.timed}
            if first:
                info["_created"] = _iso(start)
    report.changed.append(name)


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
    later import adds the lines that a file has gained, and refuses a file that was rewritten. A run
    is known by its file's absolute path, so a folder that has moved is imported as another run.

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
            keys and timezone. Each keeps its name, and whatever has been added to it since.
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
            digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:10]
            name = f"{disk.slug(path.parent.name, 80) or 'run'}-{digest}"
            description = path.parent.relative_to(root.parent).as_posix()
            with job.attempt(name):
                if job.was_deleted(name):
                    continue
                if not job.place(name).exists():
                    _add(_File(path, zone, options), name, description, job)
                    continue
                stored = catalog.read(job.place(name))
                chosen = options if afresh else _remembered(stored, zone, options)
                _update(_File(path, zone, chosen), name, stored, job)
    return job.report
