"""Finds, logs and withdraws the ratings that a watcher gives to a run while it trains."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import pandas as pd

from tracking import stats
from tracking._extension import stored_ratings

from . import ratings
from .tables import Ledger


def find_rating(
    run: str, channel: str, idx: int | None, saved: pd.Timestamp, step: Any
) -> tuple[float, float] | None:
    """Returns the rating and error of some weights in their run's own conditions, if they have one.

    It is a tournament's rating of snapshot `idx`, or else a watcher's of that time and step.
    """
    snapshots: dict[Any, Any] = ratings.readable_snapshots_of([run])[run]
    rating = stored_ratings.read_published(snapshots.get(idx, {})).get(channel)
    if rating and stored_ratings.CONDITIONS not in rating:
        return stored_ratings.value_of(rating), rating.get("stderr", 0)
    logged = ratings.list_logged(run, channel)
    return next((row[2] for row in logged if row[:2] == (saved, step)), None)


def log_rating(run: str, channel: str, rating: tuple[float, float], saved: Any, step: Any) -> None:
    """Adds a watcher's rating to a channel. A tournament's rating of those weights hides it."""
    first = not ratings.is_watched(run, channel)
    # Only for a moment, since a run counts as running while anything writes to it.
    with stats.to_run(run, helper=True):
        stats.mean_std(channel, *rating, at=saved, step=step)
    if first:  # it takes the place of any variant's
        ratings.refresh(names=[run])


def withdraw_ratings(edited: Collection[str], anchors: Collection[str]) -> None:
    """Hides watchers' ratings of the `edited` runs, and those that count from them or `anchors`."""
    names = {*Ledger().ids(), *anchors}
    for run in ratings.list_runs():
        for channel in filter(stored_ratings.is_channel, stats.channels(run)):
            if (name := stored_ratings.anchor_of(channel)) not in names:
                continue
            outdated = run in edited or name in anchors or name.rpartition(":")[0] in edited
            if outdated and (rows := ratings.list_logged(run, channel, superseded=True)):
                stats.replace(run, channel, "mean_std", rows, source=stored_ratings.OUTDATED)
