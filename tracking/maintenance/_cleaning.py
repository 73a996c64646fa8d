"""Shows what takes a store's space, and frees what its trash and its killed writers hold."""

from __future__ import annotations

import datetime
import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._errors import TrackingError
from .._extension import extensions
from .._store import layout, planning
from .._store.edits import journal
from .._store.files import archives
from .._store.runs import catalog, trash
from .._store.snapshots import snapshot_files
from .._support import disk
from .._support.arguments import Selection

if TYPE_CHECKING:
    import pandas as pd

# A writer on another machine cannot be asked whether it lives, so it gets this long.
IDLE_SECONDS = 24 * 3600
# The column that counts each entry of a run's folder.
_PARTS = {
    "snapshots": "snapshots",
    snapshot_files.LATEST: "snapshots",
    "stats": "stats",
    "logs": "logs",
    "files": "files",
    archives.FILE: "source",
    journal.FOLDER: "edits",
}
_SIZES = [*dict.fromkeys(_PARTS.values()), "other", "total"]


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
        chosen = (root / "runs" / run for run in catalog.select_runs(root / "runs", runs))
        return [path for run in chosen for path in _find_drafts(run, deep=True)]
    deep = list_inside("runs") + list_inside(layout.TRASH)
    # A job's own files, below its folder, are not ours to look through.
    shallow = [root, root / "runs", root / layout.TRASH, *list_inside(layout.JOBS)]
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


def _parse_age(given: Any) -> datetime.timedelta:
    import pandas as pd

    if given in (0, "0") and given is not False:
        return datetime.timedelta(0)
    # A bare 30 might mean days or seconds, and a wrong guess could not be taken back.
    if isinstance(given, datetime.timedelta) or (isinstance(given, str) and given[-1:].isalpha()):
        with suppress(ValueError, OverflowError):
            # pandas reads "m" as minutes, where months may be meant.
            spelt = given.replace("d", "D").replace("w", "W") if isinstance(given, str) else given
            if not str(given).lower().endswith("m") and (span := pd.Timedelta(spelt)).value >= 0:
                return span.to_pytimedelta()
    raise TrackingError(
        f"An age is a time such as 30days, 12h or 10min, or 0 for any, not {given!r:.60}."
    )


def empty_trash(
    older_than: Any = None, *, selection: Selection | None = None, dry_run: bool = False
) -> dict[str, int]:
    """Removes runs from the trash, for good. Their games stay in the ledger.

    It can be killed and called again, and never leaves a part of a run to be restored.

    Args:
        older_than: How long a run must have been in the trash: text with a unit, such as
            `"30days"`, or a timedelta. 0 means any time, and so does None, which needs a selection.
        selection: Which of the deleted runs to remove, as `runs.select` takes it. None means any.
        dry_run: Whether only to say what would be removed.

    Returns:
        The size in bytes of each run that was removed, or would be, by its name.

    Raises:
        NotFoundError: A part of the selection matches no deleted run. Nothing is then removed.
        TrackingError: `older_than` is not a length of time, or neither it nor a selection is given.
    """
    planning.refuse_writing()
    if older_than is None and selection is None:
        raise TrackingError(
            "Say what to remove: a selection, or older_than, such as 30days, or 0 for all."
        )
    limit = None if older_than is None else _parse_age(older_than)
    root, removed = layout.root(), {}
    folder = root / layout.TRASH
    names = disk.listdir(folder) if selection is None else trash.select_runs(root, selection)
    for run in filter(catalog.looks_like_run, (folder / name for name in names)):
        with suppress(FileNotFoundError):  # it has been restored meanwhile
            if limit and trash.measure_age(run) < limit:
                continue
            size = _measure_size(run)
            if not dry_run:
                with disk.scratch(folder) as draft:
                    os.rename(run, draft)
                    draft.unlink() if draft.is_symlink() else shutil.rmtree(draft)
            removed[run.name] = size
    for draft in () if dry_run else filter(_is_abandoned, _find_drafts(folder, deep=False)):
        _remove(draft)  # what a killed call left
    return removed


def _measure_size(path: Path) -> int:
    """Returns the bytes in a file, or in all the files under a folder. Links are not followed."""
    with suppress(FileNotFoundError):  # a writer may have renamed it
        if path.is_symlink() or not path.is_dir():
            return path.lstat().st_size
        return sum(map(_measure_size, path.iterdir()))
    return 0


def _measure_parts(*runs: Path) -> Counter[str]:
    found = Counter[str]()
    for run in runs:
        for entry in run.iterdir() if run.is_dir() else [run]:
            found[_PARTS.get(entry.name, "other")] += _measure_size(entry)
    return found


def usage(*runs: Selection) -> pd.DataFrame:
    """Returns how many bytes each run takes, and in what.

    Args:
        *runs: Selections, as `runs.select` takes them. With none, it covers every run, and there
            are also rows for the `trash`, the `ledger` and the `jobs`, if the store has them.

    Returns:
        A row for each, largest first, indexed by `name`. The columns are `description`, and the
        bytes in `snapshots` (with the latest state), `stats`, `logs`, `files`, `source`, `edits`
        (deleted channels, and what migrations need to be undone), `other` and `total`.
    """
    import pandas as pd

    from .._support.console import allow_any_text

    root = layout.root()
    found = catalog.scan(root / "runs")
    names = catalog.select_runs(root / "runs", runs, found) if runs else found
    rows = {name: _measure_parts(root / "runs" / name) for name in names}
    if not runs:
        rows["trash"] = _measure_parts(*(root / layout.TRASH).glob("*"))
        for name, path in (("ledger", extensions.LEDGER), ("jobs", layout.JOBS)):
            rows[name] = Counter(other=_measure_size(root / path))
    cells = [
        (name, found.get(name, {}).get("description", ""), *(row[s] for s in _SIZES[:-1]), total)
        for name, row in rows.items()
        if (total := row.total())
    ]
    with allow_any_text():
        table = pd.DataFrame(cells, columns=["name", "description", *_SIZES]).set_index("name")
    return table.sort_values("total", ascending=False, kind="stable")
