"""Moves runs to and from the store's trash."""

from __future__ import annotations

import datetime
import os
import re
from contextlib import suppress
from pathlib import Path

from ..._errors import NotFoundError, TrackingError
from ..._support import disk
from ..._support.arguments import Selection, list_patterns
from .. import layout
from . import catalog, liveness

DELETED = ".deleted"  # a file in a deleted run, with the time of its deletion
# A run that is deleted a second time displaces its earlier copy, whose name then ends like this.
_DISPLACED = re.compile(r"~[0-9a-f]{12}$")


def refuse_running(folder: Path) -> None:
    if liveness.status(folder) == "running":
        raise TrackingError(f"Run {folder.name} is running; stop it, then delete it.")


def move_to_trash(folder: Path) -> None:
    trash = folder.parent.parent / layout.TRASH
    with disk.hold_lock(folder, "writers"):
        refuse_running(folder)
        trash.mkdir(exist_ok=True)
        if (trash / folder.name).exists():  # deleted before, and since copied back in
            os.rename(trash / folder.name, trash / f"{folder.name}~{disk.draw_token()}")
        os.rename(folder, trash / folder.name)
    with suppress(OSError):  # a full disk must not stop a deletion
        now = datetime.datetime.now(datetime.UTC)
        disk.write(trash / folder.name / DELETED, now.isoformat().encode())


def measure_age(folder: Path) -> datetime.timedelta:
    """Returns how long a run has been in the trash."""
    now = datetime.datetime.now(datetime.UTC)
    with suppress(OSError, ValueError, TypeError):
        return now - datetime.datetime.fromisoformat(disk.read(folder / DELETED).decode())
    # Moving a folder sets its ctime. So does copying the store, which only makes it seem newer.
    return now - datetime.datetime.fromtimestamp(folder.stat().st_ctime, datetime.UTC)


def _match_pattern(trash: Path, pattern: str | int) -> list[str]:
    if not isinstance(pattern, int) or isinstance(pattern, bool):
        return catalog.select_runs(trash, pattern)
    names = [name for name in catalog.scan(trash) if not _DISPLACED.search(name)]
    return [catalog.pick_position(names, pattern, trash)]


def select_runs(root: Path, selection: Selection) -> list[str]:
    """Returns the deleted runs that a selection means. A displaced copy must be asked for alone."""
    trash, found = root / layout.TRASH, list[str]()
    for pattern in list_patterns(selection):
        exact = layout.is_name(pattern) and (trash / str(pattern)).is_dir()
        names = [str(pattern)] if exact else _match_pattern(trash, pattern)
        found += [name for name in names if not _DISPLACED.search(name)] or names
    return list(dict.fromkeys(found))


def find(root: Path, run: str | int) -> str:
    trash = root / layout.TRASH
    if layout.is_name(run) and (trash / str(run)).is_dir():
        return str(run)
    with suppress(NotFoundError):
        return _match_pattern(trash, run)[0] if isinstance(run, int) else catalog.find(trash, run)
    try:
        first, *others = select_runs(root, run)
    except NotFoundError:
        advice = "`tracking ls --trash` lists what is there"
        raise NotFoundError(f"No run {run!r} in {trash}; {advice}.") from None
    if others:
        raise TrackingError(
            f"{run!r} matches {len(others) + 1} deleted runs, such as {first}; give one's name, "
            "or restore them all with `tracking restore`."
        )
    return first


def refuse_taken(root: Path, name: str) -> None:
    if (root / "runs" / name).exists():
        raise TrackingError(f"The store already holds a run {name}; `tracking rm` that one first.")


def restore_run(root: Path, name: str) -> None:
    refuse_taken(root, name)
    (root / layout.TRASH / name / DELETED).unlink(missing_ok=True)
    os.rename(root / layout.TRASH / name, root / "runs" / name)
