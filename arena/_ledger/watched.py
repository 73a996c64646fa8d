"""Finds, logs and withdraws the ratings that a watcher gives to a run while it trains."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from tracking import stats
from tracking._extension import stored_ratings
from tracking._shared import (
    claim_rating_channel,
    list_rating_channels,
    pick_params,
    read_basis,
    write_basis,
)

from . import ratings
from .tables import Ledger
from .versions import Spec, list_deciding_params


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


def make_basis(rules: str, spec: Spec, params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns what a watcher rates a run under, given its player's spec and its params."""
    deciding = [*list_deciding_params(spec), *["nodes"] * bool(spec["nodes"])]
    return {
        stored_ratings.RULES: rules,
        "nodes": spec["nodes"],
        "code": spec.get("agent", spec.get("network")),
        "params": pick_params(params, deciding),
    }


def list_bases(run: str) -> dict[str, dict[str, Any]]:
    """Returns the basis of each of a run's channels of ratings that has one."""
    found = {channel: read_basis(run, channel) for channel in list_rating_channels(run)}
    return {c: b for c, b in found.items() if isinstance(b.get(stored_ratings.RULES), str)}


def hide_ratings(run: str, channel: str, spared: Collection[Any] = ()) -> None:
    """Withdraws the ratings that were logged to a channel, but for the rows `spared`."""
    if rows := ratings.list_logged(run, channel, superseded=True):
        rows = [row for row in rows if row not in spared]
        stats.replace(run, channel, "mean_std", rows, source=stored_ratings.OUTDATED)


def log_rating(run: str, channel: str, row: Any, basis: dict[str, Any]) -> None:
    """Adds a watcher's time, step and rating to a channel, and hides those of another basis.

    A tournament's rating of those weights hides it.
    """
    claim_rating_channel(run, channel)
    is_alike = read_basis(run, channel) in ({}, basis)
    kept = ratings.list_logged(run, channel) if is_alike else []
    # Once an edit is undone, the same games give a row that was withdrawn.
    if not is_alike or row in ratings.list_logged(run, channel, superseded=True):
        hide_ratings(run, channel, {*kept, row})
    write_basis(run, channel, basis)
    if row not in ratings.list_logged(run, channel):
        saved, step, rating = row
        # Only for a moment, since a run counts as running while anything writes to it.
        with stats.to_run(run, helper=True):
            stats.mean_std(channel, *rating, at=saved, step=step)
    if not kept:  # it takes the place of any variant's
        ratings.refresh(names=[run])


def withdraw_ratings(edited: Collection[str], anchors: Collection[str]) -> None:
    """Hides watchers' ratings of the `edited` runs, and those that count from them or `anchors`."""
    names = {*Ledger().ids(), *anchors}
    for run in ratings.list_runs():
        for channel in list_rating_channels(run):
            name = stored_ratings.anchor_of(channel)
            outdated = run in edited or name in anchors or name.rpartition(":")[0] in edited
            if outdated and (name in names or read_basis(run, channel)):
                hide_ratings(run, channel)
