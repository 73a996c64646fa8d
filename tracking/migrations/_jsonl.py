"""Imports folders that hold a metrics.jsonl."""

from __future__ import annotations

import datetime
import hashlib
import os
import zoneinfo
from pathlib import Path
from typing import Any

from .. import runs
from .._errors import TrackingError
from .._store import catalog, layout
from .._support import disk
from ..stats import _channel
from . import _metrics
from ._running import Importer, Problem, Report, each, importing, moment, source_folder

_FILE = "metrics.jsonl"


def _digest(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(lines).encode(errors="surrogatepass")).hexdigest()


def _write(run: Path, found: _metrics.Metrics, start: int) -> None:
    """Replaces the run's imported records with those in `found`."""
    for name in found.points:
        folder = _channel.declare(run, name, "mean", 2).folder
        disk.write(folder / "published-jsonl.bin", found.packed(name, start))


def _import(path: Path, name: str, description: str, zone: datetime.tzinfo, job: Importer) -> None:
    """Imports one file as a new run, or adds the lines that it has gained since the last import."""
    found, report, place = _metrics.read(path.read_bytes(), zone), job.report, job.place(name)
    origin: dict[str, Any] = {
        "from": "jsonl",
        "path": str(path),
        "timezone": str(zone),
        "timed": found.timed,
        "lines": len(found.lines),
        "sha256": _digest(found.lines),
    }
    stored = catalog.read(place) if place.exists() else None
    earlier = stored.get("_imported", {}) if stored else {}
    if earlier == origin:
        report.unchanged.append(name)
        return
    report.problems += [Problem(path, problem) for problem in found.problems]
    if stored is None:
        if not (found.points or found.params):
            report.skipped[name] = f"{path} has no metrics yet"
            return
        start = path.stat().st_mtime_ns // 1000 if found.first is None else found.first

        def fill(run: Path) -> dict[str, Any]:
            _write(run, found, start)
            created = moment("timestamp", start / 1e6)
            assert created is not None
            info = {"_created": created.isoformat(timespec="microseconds"), "_env": {}}
            return info | {
                "description": description,
                "parent": "",
                "params": found.params,
                "_imported": origin,
            }

        job.add(name, fill)
        return
    if _digest(found.lines[: earlier.get("lines")]) != earlier.get("sha256"):
        raise TrackingError(
            f"{path} was rewritten, not added to, since it was imported; "
            "copy its folder to a new name to import it as another run"
        )
    if earlier["timezone"] != origin["timezone"]:
        raise TrackingError(f"it was imported with the timezone {earlier['timezone']}; give that")
    if not report.dry_run:
        _write(place, found, round(catalog.created(stored).timestamp() * 1e6))
        known = _metrics.read("\n".join(found.lines[: earlier["lines"]]).encode(), zone).params
        with runs.update(name) as run_info:  # last, so that a killed import is done again
            run_info["params"] |= {
                k: v for k, v in found.params.items() if k not in known or known[k] != v
            }
            run_info["_imported"] = origin
    report.changed.append(name)


def jsonl(
    source: str | os.PathLike[str],
    *,
    timezone: str = "UTC",
    dry_run: bool = False,
    progress: bool = True,
) -> Report:
    """Imports each folder that holds a `metrics.jsonl`, as one run.

    A `config` line gives the run's params, and each other number is a record in a `mean` channel. A
    later import adds the lines that a file has gained, and refuses a file that was rewritten. A run
    is known by its file's absolute path, so a folder that has moved is imported as another run.

    Args:
        source: A folder to search, at any depth, or one `metrics.jsonl`. It is only read.
        timezone: The zone of timestamps that give none, such as `"Europe/London"`.
        dry_run: Whether only to report what would be done.
        progress: Whether to show progress.

    Returns:
        What became of each run. One that cannot be imported is in `failed`, and the rest go on.

    Raises:
        TrackingError: There is no `metrics.jsonl` at or under `source`, or the timezone is unknown.
    """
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
                if not job.was_deleted(name):
                    _import(path, name, description, zone, job)
    return job.report
