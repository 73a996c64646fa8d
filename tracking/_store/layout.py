"""Where the store is, what version it has, and where a run lies in it."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from .._errors import MALFORMED, DamagedError, TrackingError
from .._support import STORE_MARKER, disk

FORMAT = 1
MARKER = STORE_MARKER
INFO = "run.json"
# The files that this store's imports have read for a run, and their records in each channel.
IMPORTED, IMPORTED_RECORDS = "imported.json", "published-jsonl.bin"
IMPORT_WRITER = "writers/0001-main-import"  # less its state
TRASH = "trash"
JOBS, QUEUE = "jobs", "queue.sqlite"


def check_format(version: object, where: str | Path, known: int = FORMAT) -> None:
    if type(version) is not int or version < 1:
        raise DamagedError(f"{where} gives no format version; restore it from a backup.")
    if version > known:
        raise TrackingError(
            f"{where} has format {version}, and this eelo reads up to {known}; upgrade eelo."
        )


def open_store(folder: Path, *, create: bool = False) -> Path:
    """Returns a store's folder, after checking its format. `create` makes a missing store."""
    marker = folder / MARKER
    try:
        version = json.loads(disk.read(marker))["format"]
    except FileNotFoundError:
        if create:
            (folder / "runs").mkdir(parents=True, exist_ok=True)
            disk.write(marker, json.dumps({"format": FORMAT}).encode() + b"\n")
        return folder
    except NotADirectoryError:
        raise TrackingError(f"{folder} is a file; set TRACKING_ROOT to a folder.") from None
    except MALFORMED:
        version = None
    check_format(version, marker)
    return folder


def locate() -> Path:
    """Returns the store's path, as `root` does, without checking its format."""
    if given := os.environ.get("TRACKING_ROOT"):
        return Path(given).expanduser().absolute()
    here = Path.cwd()
    places = (place for folder in (here, *here.parents) for place in (folder, folder / "output"))
    return next((place for place in places if os.path.exists(place / MARKER)), here / "output")


def root(*, create: bool = False) -> Path:
    """Returns the store's folder, as `files.root` describes it."""
    return open_store(locate(), create=create)


def is_name(name: object) -> bool:
    """Tells whether `name` can only mean one visible entry of a folder."""
    return isinstance(name, str) and name[:1] not in ("", ".") and set("/\\\0").isdisjoint(name)


def mark_run_for_job(run: Path) -> None:
    """Records that the job which this process belongs to, if any, has written to a run.

    The mark is an empty file in the job's folder, so a supervisor finds a job's runs without
    reading every run. Nothing is marked if the job belongs to another store.
    """
    job, attempt = (os.environ.get(name, "") for name in ("TRACKING_JOB", "TRACKING_ATTEMPT"))
    if is_name(job) and attempt.isdecimal():
        with contextlib.suppress(OSError):
            (marks := run.parent.parent / JOBS / job / f"{attempt}.runs").mkdir(exist_ok=True)
            (marks / run.name).touch()
