"""Creates, finds, lists, changes and deletes runs."""

from __future__ import annotations

import datetime
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from . import _catalog, _disk, _life, _provenance, _secrets, _store, storage
from ._errors import NotFoundError, TrackingError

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
        keys["parent_snapshot"] = storage._existing(parent, keys["parent_snapshot"])
    now = datetime.datetime.now(datetime.UTC)
    safe = _disk.slug(_secrets.scrub(suffix, _secrets.known()), _MAX_SUFFIX)
    about = {
        "_created": now.isoformat(timespec="microseconds"),
        "description": description,
        "parent": parent,
        "params": dict(params or {}),
        "job": os.environ.get("TRACKING_JOB", ""),
        **({"_suffix": suffix} if safe != suffix else {}),
        **_provenance.collect(),
        **keys,
    }
    data = _catalog.encode(about, {})
    name = f"{now:%Y%m%d-%H%M%S}-{_disk.token()[:10]}-{safe}".removesuffix("-")
    folder = _store.root(create=True) / "runs"
    with _disk.scratch(folder) as draft:
        draft.mkdir(parents=True)
        _disk.write(draft / _store.INFO, data)
        os.rename(draft, folder / name)
    _store.mark_as_our_jobs(folder / name)
    return name


def resolve(run: str | int) -> str:
    """Returns the full name for a name, a unique part or glob of one, or a position such as -1."""
    return _store.run_folder(run).name


def info(run: str | int) -> dict[str, Any]:
    """Returns all that is stored about a run. Change it with `update`."""
    return _catalog.read(_store.run_folder(run))


def status(run: str | int) -> str:
    """Returns new, running, finished, failed or killed, by how its `stats.to_run` blocks ended."""
    return _life.status(_store.run_folder(run))


@contextmanager
def update(run: str | int) -> Iterator[dict[str, Any]]:
    """Yields a run's info under a lock, and stores it if the block ends without an error."""
    folder = _store.run_folder(run)
    holder = (os.getpid(), threading.get_ident(), str(folder))
    if holder in _updating:
        raise TrackingError(f"Already inside runs.update({folder.name!r}); change that dict.")
    with _disk.locked(folder, "info"):
        _updating.add(holder)
        try:
            about = _catalog.read(folder)
            yield about
            _disk.write(folder / _store.INFO, _catalog.encode(about, _catalog.read(folder)))
        finally:
            _updating.discard(holder)


def select(*patterns: str | int) -> list[str]:
    """Returns the runs whose name or description matches any of the globs, oldest first.

    A unique part of a name, or a position, works too. One that matches nothing is an error.
    """
    folder = _store.root() / "runs"
    found = _catalog.scan(folder)
    chosen = set()
    for pattern in patterns:
        if pattern == "":
            raise TrackingError(
                "The selection is empty; give a run or a description, or * for all."
            )
        hits = [
            name
            for name, about in found.items()
            if isinstance(pattern, str)
            and any(_catalog.matches(text, pattern) for text in (name, about["description"]))
        ]
        try:
            chosen.update(hits or [_catalog.find(folder, pattern)])
        except NotFoundError:
            held = sorted({about["description"] for about in found.values()})
            raise NotFoundError(
                f"No run's name or description matches {pattern!r}. {folder.parent} holds "
                + (f"the descriptions {', '.join(map(repr, held[:8]))}" if held else "no runs")
                + (" and more" if len(held) > 8 else "")
                + "; `tracking ls` lists them."
            ) from None
    return [name for name in found if name in chosen]


def pandas(name: str = "*", /, **filters: Any) -> pd.DataFrame:
    """Returns a row per run, oldest first, with a column per key and per param.

    `name` and string filters are globs: `pandas(description="main/*", boardsize=7)`.
    """
    from . import _table

    return _table.build(_store.root() / "runs", name, filters)


def lineage(run: str | int) -> list[str]:
    """Returns a run's ancestors and the run itself, oldest first.

    An ancestor that is no longer in the store is named, and ends the line.
    """
    folder = _store.run_folder(run)
    line = [folder.name]
    while _store.is_name(line[0]) and (folder.parent / line[0] / _store.INFO).exists():
        parent = _catalog.read(folder.parent / line[0])["parent"]
        if not parent or parent in line:
            break
        line.insert(0, parent)
    return line


def delete(run: str | int) -> None:
    """Moves a run to the store's trash, from where `restore` brings it back."""
    folder = _store.run_folder(run)
    trash = folder.parent.parent / "trash"
    with _disk.locked(folder, "writers"):
        if _life.status(folder) == "running":
            raise TrackingError(f"Run {folder.name} is running; stop it, then delete it.")
        trash.mkdir(exist_ok=True)
        if (trash / folder.name).exists():  # deleted before, and since copied back in
            os.rename(trash / folder.name, trash / f"{folder.name}~{_disk.token()}")
        os.rename(folder, trash / folder.name)


def restore(run: str | int) -> str:
    """Brings a run back from the trash, and returns its name."""
    root = _store.root()
    try:
        exact = _store.is_name(run) and (root / "trash" / str(run)).is_dir()
        name = str(run) if exact else _catalog.find(root / "trash", run)
    except NotFoundError:
        raise NotFoundError(
            f"No run {run!r} in {root / 'trash'}; `tracking ls --trash` lists what is there."
        ) from None
    if (root / "runs" / name).exists():
        raise TrackingError(f"The store already holds a run {name}; `tracking rm` that one first.")
    os.rename(root / "trash" / name, root / "runs" / name)
    return name
