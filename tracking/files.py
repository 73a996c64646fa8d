"""Finds the store, and the files of a run in it."""

from __future__ import annotations

import os
from pathlib import Path

from ._errors import TrackingError
from ._store import catalog, layout

__all__ = ["path", "root"]


def root(*, create: bool = False) -> Path:
    """Returns the store's folder.

    That is `$TRACKING_ROOT` if it is set. Otherwise it is the nearest store at or above the working
    directory, where each folder's `output` is tried too, and failing that `./output`.

    Args:
        create: Whether to make the store if it does not exist.

    Returns:
        An absolute path.

    Raises:
        TrackingError: The path is a file, or the store's format is newer than this eelo reads.
    """
    return layout.root(create=create)


def path(run: str | int, name: str | os.PathLike[str] = "") -> Path:
    """Returns the path of a file in a run, whether or not the file exists.

    Args:
        run: A run's name, a unique part or glob of one, or a position such as -1.
        name: The file's path relative to the run's folder. The default gives the folder itself.

    Returns:
        An absolute path.

    Raises:
        TrackingError: `name` is absolute, or has `..` in it.
    """
    folder = catalog.run_folder(run)
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in str(relative):
        raise TrackingError(f"{str(name)!r} is not inside the run; give a relative name.")
    return folder / relative
