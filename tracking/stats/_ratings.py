"""Tells a run's channels of ratings from its own, which may also be called `score-SOMETHING`."""

from __future__ import annotations

from .._errors import TrackingError
from .._extension import stored_ratings
from .._store.runs import catalog
from .._support import disk
from . import _channel


def list_rating_channels(run: str) -> list[str]:
    found = _channel.list_channels(catalog.find_folder(run))
    return [each.name for each in found if stored_ratings.is_channel(each.name, each.folder)]


def claim_rating_channel(run: str, name: str) -> None:
    """Makes a channel one of ratings, before any go in it. Raises if the run has logged to it."""
    folder = _channel.get_folder(catalog.find_folder(run), name)
    # In this order, since another job marks the channel before it writes there.
    is_used = any(file.endswith(".bin") for file in disk.listdir(folder))
    if stored_ratings.is_channel(name, folder):
        return
    if is_used:
        raise TrackingError(
            f"Run {run} has its own channel {name!r}, where its ratings would go; give that "
            "another name with `stats.rename`, and rate it again."
        )
    _channel.declare(catalog.find_writable(run), name, "mean_std", 2)
    disk.write(folder / stored_ratings.MARK, b"")
