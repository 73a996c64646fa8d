"""Writes runs in other tools' formats. docs/format.md describes what is written."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ... import runs, storage
from ..._errors import TrackingError
from ..._extension import extensions, stored_ratings
from ..._store import layout, planning
from ..._support import extras
from ..._support.arguments import Selection, list_patterns
from .output import open_export

FORMATS = ("parquet", "csv", "tensorboard")
# Runs whose ratings are checked together. Each check reads the ledger, and holds their metadata.
_BATCH = 200


def _read_current_snapshots(names: list[str]) -> Iterator[tuple[str, dict[int, dict[str, Any]]]]:
    """Yields each run with its snapshots, once their ratings and their channels are current."""
    for start in range(0, len(names), _BATCH):
        batch = {run: storage.snapshots(run) for run in names[start : start + _BATCH]}
        yield from stored_ratings.refit_snapshots(layout.root(), batch).items()


def export(
    selection: Selection, folder: str | os.PathLike[str], format: str = "parquet"
) -> list[Path]:
    """Writes runs to a folder, as tables or as TensorBoard's event files.

    It replaces the folder's earlier export in the same format, and leaves every other file alone.
    If it is killed, call it again. Secrets are hidden in all that it writes.

    Args:
        selection: The runs, as `runs.select` takes them. `"*"` is every run.
        folder: Where to write. It is made if need be.
        format: `"parquet"` or `"csv"` for tables of runs, stats, snapshots, ratings, results and
            files, or `"tensorboard"` for a folder of events for each run. Parquet needs the
            `parquet` extra, and TensorBoard the `tensorboard` extra.

    Returns:
        The paths of the files that were written.

    Raises:
        NotFoundError: The selection matches no run.
        TrackingError: The format is unknown or needs an extra, or a file that no export wrote is
            in the way, or a file of the earlier export has been edited.

    Example:
        ```python
        import pandas as pd
        from tracking import maintenance, runs, stats

        with stats.to_run(runs.new_run(description="main/7")):
            stats.mean("loss", 0.5, step=1)
        maintenance.export("main/*", "tables", format="csv")
        print(pd.read_csv("tables/stats.csv")[["channel", "step", "value"]])
        ```
    """
    planning.refuse_writing()
    if format not in FORMATS:
        raise TrackingError(f"No format {format!r}; the formats are {', '.join(FORMATS)}.")
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder):
        raise TrackingError(f"Cannot export to {folder!r}; give a folder's path.")
    if format == "tensorboard":
        extras.import_extra("tensorboard", "tensorboard", "Exporting to TensorBoard")
    elif format == "parquet":
        extras.import_extra("pyarrow", "parquet", "Exporting to Parquet")
    extensions.require_for(layout.root())
    names = runs.select(list_patterns(selection))
    with open_export(Path(folder), format) as output:
        if format == "tensorboard":
            from . import events

            events.write(output, _read_current_snapshots(names))
        else:
            from . import tables

            tables.write(output, names, _read_current_snapshots(names))
    return [output.folder / name for name in sorted(output.drafts)]
