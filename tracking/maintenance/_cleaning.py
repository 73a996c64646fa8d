"""Finds and removes the unfinished writes that killed processes left."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .._store import layout
from .._store.runs import catalog
from .._support import disk
from .._support.arguments import Selection

# A writer on another machine cannot be asked whether it lives, so it gets this long.
IDLE_SECONDS = 24 * 3600


def _find_drafts(folder: Path, *, deep: bool) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        drafts = set(filter(disk.DRAFT.fullmatch, folders + files))
        yield from (Path(parent, name) for name in sorted(drafts))
        folders[:] = sorted(set(folders) - drafts) if deep else []


def list_drafts(*runs: Selection) -> list[Path]:
    """Returns the unfinished writes, live or not, in these runs or else in the whole store."""
    root = layout.root()

    def list_inside(name: str) -> list[Path]:
        return [root / name / entry for entry in disk.listdir(root / name)]

    if runs:
        deep, shallow = (
            [root / "runs" / run for run in catalog.select_runs(root / "runs", runs)],
            [],
        )
    else:  # a job's own files, below its folder, are not ours to look through
        deep, shallow = (
            list_inside("runs") + list_inside("trash"),
            [root, root / "runs", root / layout.TRASH, *list_inside(layout.JOBS)],
        )
    found = [path for folder in shallow for path in _find_drafts(folder, deep=False)]
    return found + [path for folder in deep for path in _find_drafts(folder, deep=True)]


def _is_abandoned(draft: Path) -> bool:
    if (lives := disk.writer_lives(draft.name)) is not None:
        return not lives and os.path.lexists(draft)  # it may have finished since the listing
    try:
        # ctime, since a copy that is being made may have been given its original's mtime.
        changed = max(path.lstat().st_ctime for path in (draft, *draft.rglob("*")))
    except FileNotFoundError:
        return False
    return time.time() - changed > IDLE_SECONDS


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def remove_if_abandoned(draft: Path) -> None:
    if disk.DRAFT.fullmatch(draft.name) and _is_abandoned(draft):
        _remove(draft)


def remove_dead_drafts(folder: Path) -> None:
    """Removes the drafts in any folder whose writers are known to have died. They may be huge."""
    for path in folder.glob(f"{disk.TEMPORARY}*"):
        if disk.writer_lives(path.name) is False:
            with suppress(OSError):
                _remove(path)


def clean(*runs: Selection, dry_run: bool = False) -> list[Path]:
    """Removes the `.tmp-*` files and folders that killed writers left. No reader uses them.

    One that a live process is writing stays. So does one from another machine, another container
    or an earlier boot, until it has not changed for a day.

    Args:
        *runs: Selections, as `runs.select` takes them. With none, it cleans the whole store.
        dry_run: Whether only to say what would be removed.

    Returns:
        What was removed, or would be.
    """
    found = list(filter(_is_abandoned, list_drafts(*runs)))
    for path in () if dry_run else found:
        _remove(path)
    return found
