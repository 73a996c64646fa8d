"""Paths in the store."""

from __future__ import annotations

import os
from pathlib import Path

from ._errors import TrackingError
from ._store import catalog, layout

__all__ = ["path", "root"]


def root(*, create: bool = False) -> Path:
    """Returns the store: $TRACKING_ROOT, else the nearest at or above here, else ./output."""
    return layout.root(create=create)


def path(run: str | int, name: str | os.PathLike[str] = "") -> Path:
    """Returns the path of a file in a run, whether or not it exists, or of the run's folder."""
    folder = catalog.run_folder(run)
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or "\0" in str(relative):
        raise TrackingError(f"{str(name)!r} is not inside the run; give a relative name.")
    return folder / relative
