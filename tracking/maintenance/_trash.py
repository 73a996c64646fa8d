"""Shows what takes a store's space, and empties its trash."""

from __future__ import annotations

import datetime
import os
import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import archive
from .._errors import TrackingError
from .._store import layout, planning
from .._store.edits import journal
from .._store.runs import catalog, trash
from .._store.snapshots import snapshot_files
from .._support import disk, ratings
from .._support.arguments import Selection
from . import _cleaning

if TYPE_CHECKING:
    import pandas as pd

# The column that counts each entry of a run's folder.
_PARTS = {
    "snapshots": "snapshots",
    snapshot_files.LATEST: "snapshots",
    "stats": "stats",
    "logs": "logs",
    "files": "files",
    archive._FILE: "source",
    journal.FOLDER: "edits",
}
SIZES = [*dict.fromkeys(_PARTS.values()), "other", "total"]


def size_of(path: Path) -> int:
    """Returns the bytes in a file, or in all the files under a folder. Links are not followed."""
    with suppress(FileNotFoundError):  # a writer may have renamed it
        if path.is_symlink() or not path.is_dir():
            return path.lstat().st_size
        return sum(map(size_of, path.iterdir()))
    return 0


def _parts(*runs: Path) -> Counter[str]:
    found = Counter[str]()
    for run in runs:
        for entry in run.iterdir() if run.is_dir() else [run]:
            found[_PARTS.get(entry.name, "other")] += size_of(entry)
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

    from .._support.console import any_text

    root = layout.root()
    found = catalog.scan(root / "runs")
    names = catalog.selected(root / "runs", runs, found) if runs else found
    rows = {name: _parts(root / "runs" / name) for name in names}
    if not runs:
        rows["trash"] = _parts(*(root / layout.TRASH).glob("*"))
        for name, path in (("ledger", ratings.LEDGER), ("jobs", layout.JOBS)):
            rows[name] = Counter(other=size_of(root / path))
    cells = [
        (name, found.get(name, {}).get("description", ""), *map(row.__getitem__, SIZES[:-1]), total)
        for name, row in rows.items()
        if (total := row.total())
    ]
    with any_text():
        table = pd.DataFrame(cells, columns=["name", "description", *SIZES]).set_index("name")
    return table.sort_values("total", ascending=False, kind="stable")


def _duration(given: Any) -> datetime.timedelta:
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
    limit = None if older_than is None else _duration(older_than)
    folder, removed = layout.root() / layout.TRASH, {}
    names = disk.listdir(folder) if selection is None else trash.selected(folder.parent, selection)
    for run in filter(catalog.looks_like_run, (folder / name for name in names)):
        with suppress(FileNotFoundError):  # it has been restored meanwhile
            if limit and trash.age(run) < limit:
                continue
            size = size_of(run)
            if not dry_run:
                with disk.scratch(folder) as draft:
                    os.rename(run, draft)
                    draft.unlink() if draft.is_symlink() else shutil.rmtree(draft)
            removed[run.name] = size
    for draft in () if dry_run else folder.glob(f"{disk.TEMPORARY}*"):
        _cleaning.remove_if_abandoned(draft)  # what a killed call left
    return removed
