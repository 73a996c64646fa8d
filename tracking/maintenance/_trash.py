"""Empties a store's trash."""

from __future__ import annotations

import datetime
import os
import shutil
from contextlib import suppress
from typing import Any

from .._errors import TrackingError
from .._store import layout, planning
from .._store.runs import catalog, trash
from .._support import disk
from .._support.arguments import Selection
from . import _cleaning
from ._usage import measure_size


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
    folder, removed = layout.root() / layout.TRASH, {}
    names = (
        disk.listdir(folder) if selection is None else trash.select_runs(folder.parent, selection)
    )
    for run in filter(catalog.looks_like_run, (folder / name for name in names)):
        with suppress(FileNotFoundError):  # it has been restored meanwhile
            if limit and trash.measure_age(run) < limit:
                continue
            size = measure_size(run)
            if not dry_run:
                with disk.scratch(folder) as draft:
                    os.rename(run, draft)
                    draft.unlink() if draft.is_symlink() else shutil.rmtree(draft)
            removed[run.name] = size
    for draft in () if dry_run else folder.glob(f"{disk.TEMPORARY}*"):
        _cleaning.remove_if_abandoned(draft)  # what a killed call left
    return removed
