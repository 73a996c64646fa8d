"""Creates, finds, lists, changes and deletes runs."""

from __future__ import annotations

import datetime
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from . import storage
from ._errors import NotFoundError, TrackingError
from ._store import catalog, layout, liveness, provenance, redaction, snapshot_files
from ._support import disk, ratings
from ._support.arguments import Selection

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "delete",
    "info",
    "lineage",
    "new_run",
    "pandas",
    "resolve",
    "restore",
    "select",
    "status",
    "update",
]

_MAX_SUFFIX = 100
_updating: set[tuple[int, int, str]] = set()


def new_run(
    suffix: str = "",
    *,
    description: str = "",
    params: Mapping[str, Any] | None = None,
    parent: str = "",
    **keys: Any,
) -> str:
    """Creates a run and returns its name: the UTC time, a random part and `suffix`.

    `parent` is the run that this one was forked from. Any other keyword is stored with the run;
    `parent_snapshot=3` names the snapshot that it was forked from.
    """
    if not isinstance(suffix, str) or len(suffix) > _MAX_SUFFIX:
        raise TrackingError(f"A run's suffix is a string of at most {_MAX_SUFFIX} characters.")
    if params is not None and not isinstance(params, Mapping):
        raise TrackingError(f"params must be a dict, not a {type(params).__name__}; try vars().")
    if own := [key for key in keys if key.startswith("_") and key != "_created"]:
        raise TrackingError(f"Keys that start with _ are eelo's; rename {own[0]!r}.")
    parent = resolve(parent) if parent not in ("", None) else ""
    if parent and keys.get("parent_snapshot") is not None:
        keys["parent_snapshot"] = snapshot_files.existing(parent, keys["parent_snapshot"])
    now = datetime.datetime.now(datetime.UTC)
    safe = disk.slug(redaction.scrub(suffix, redaction.known()), _MAX_SUFFIX)
    about = {
        "_created": now.isoformat(timespec="microseconds"),
        "description": description,
        "parent": parent,
        "params": dict(params or {}),
        "job": os.environ.get("TRACKING_JOB", ""),
        **({"_suffix": suffix} if safe != suffix else {}),
        **provenance.collect(),
        **keys,
    }
    data = catalog.encode(about, {})
    name = f"{now:%Y%m%d-%H%M%S}-{disk.token()[:10]}-{safe}".removesuffix("-")
    folder = layout.root(create=True) / "runs"
    with disk.scratch(folder) as draft:
        draft.mkdir(parents=True)
        disk.write(draft / layout.INFO, data)
        os.rename(draft, folder / name)
    layout.mark_as_our_jobs(folder / name)
    return name


def resolve(run: str | int) -> str:
    """Returns the full name for a name, a unique part or glob of one, or a position such as -1."""
    return catalog.run_folder(run).name


def info(run: str | int) -> dict[str, Any]:
    """Returns all that is stored about a run. Change it with `update`."""
    return catalog.read(catalog.run_folder(run))


def status(run: str | int) -> str:
    """Returns new, running, finished, failed or killed, by how its `stats.to_run` blocks ended."""
    return liveness.status(catalog.run_folder(run))


@contextmanager
def update(run: str | int) -> Iterator[dict[str, Any]]:
    """Yields a run's info under a lock, and stores it if the block ends without an error."""
    folder = catalog.run_folder(run)
    holder = (os.getpid(), threading.get_ident(), str(folder))
    if holder in _updating:
        raise TrackingError(f"Already inside runs.update({folder.name!r}); change that dict.")
    with disk.locked(folder, "info"):
        _updating.add(holder)
        try:
            about = catalog.read(folder)
            yield about
            disk.write(folder / layout.INFO, catalog.encode(about, catalog.read(folder)))
        finally:
            _updating.discard(holder)


def select(*patterns: Selection) -> list[str]:
    """Returns the runs that a selection means, oldest first.

    A selection is a run's name or a unique part of one, a glob of names or descriptions, a position
    such as -1, some rows of `pandas`, or a list of any of those. One that matches nothing is an
    error.
    """
    folder = layout.root() / "runs"
    found = catalog.scan(folder)
    chosen = set(catalog.selected(folder, patterns, found) if patterns else ())
    return [name for name in found if name in chosen]


def pandas(name: Selection = "*", /, **filters: Any) -> pd.DataFrame:
    """Returns a row per run, oldest first, with a column per key and per param.

    `name` is a selection. Descriptions are tried only if a lone glob matches no run's name, and one
    that matches nothing gives an empty table. A filter is a value, a glob or a list of those:
    `pandas(description="main/*", width=[16, 64])`.
    """
    from ._store import run_table

    return run_table.build(layout.root() / "runs", name, filters)


def lineage(run: str | int) -> list[str]:
    """Returns a run's ancestors and the run itself, oldest first.

    An ancestor that is no longer in the store is named, and ends the line.
    """
    folder = catalog.run_folder(run)
    line = [folder.name]
    while layout.is_name(line[0]) and (folder.parent / line[0] / layout.INFO).exists():
        parent = catalog.read(folder.parent / line[0])["parent"]
        if not parent or parent in line:
            break
        line.insert(0, parent)
    return line


def delete(run: str | int) -> None:
    """Moves a run to the store's trash, from where `restore` brings it back."""
    folder = catalog.run_folder(run)
    trash = folder.parent.parent / "trash"
    with disk.locked(folder, "writers"):
        if liveness.status(folder) == "running":
            raise TrackingError(f"Run {folder.name} is running; stop it, then delete it.")
        trash.mkdir(exist_ok=True)
        if (trash / folder.name).exists():  # deleted before, and since copied back in
            os.rename(trash / folder.name, trash / f"{folder.name}~{disk.token()}")
        os.rename(folder, trash / folder.name)


def restore(run: str | int) -> str:
    """Brings a run back from the trash, and returns its name."""
    root = layout.root()
    try:
        exact = layout.is_name(run) and (root / "trash" / str(run)).is_dir()
        name = str(run) if exact else catalog.find(root / "trash", run)
    except NotFoundError:
        raise NotFoundError(
            f"No run {run!r} in {root / 'trash'}; `tracking ls --trash` lists what is there."
        ) from None
    if (root / "runs" / name).exists():
        raise TrackingError(f"The store already holds a run {name}; `tracking rm` that one first.")
    os.rename(root / "trash" / name, root / "runs" / name)
    ratings.current(root, {name: storage.snapshots(name)})  # games may have been played meanwhile
    return name
