"""Shows what takes a store's space."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .._extension import extensions
from .._store import layout
from .._store.edits import journal
from .._store.files import archives
from .._store.runs import catalog
from .._store.snapshots import snapshot_files
from .._support.arguments import Selection

if TYPE_CHECKING:
    import pandas as pd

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
SIZES = [*dict.fromkeys(_PARTS.values()), "other", "total"]


def measure_size(path: Path) -> int:
    """Returns the bytes in a file, or in all the files under a folder. Links are not followed."""
    with suppress(FileNotFoundError):  # a writer may have renamed it
        if path.is_symlink() or not path.is_dir():
            return path.lstat().st_size
        return sum(map(measure_size, path.iterdir()))
    return 0


def _measure_parts(*runs: Path) -> Counter[str]:
    found = Counter[str]()
    for run in runs:
        for entry in run.iterdir() if run.is_dir() else [run]:
            found[_PARTS.get(entry.name, "other")] += measure_size(entry)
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
            rows[name] = Counter(other=measure_size(root / path))
    cells = [
        (name, found.get(name, {}).get("description", ""), *map(row.__getitem__, SIZES[:-1]), total)
        for name, row in rows.items()
        if (total := row.total())
    ]
    with allow_any_text():
        table = pd.DataFrame(cells, columns=["name", "description", *SIZES]).set_index("name")
    return table.sort_values("total", ascending=False, kind="stable")
