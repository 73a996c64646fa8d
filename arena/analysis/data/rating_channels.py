"""An eElo channel as a view reads it: with the ratings of the conditions that were asked for."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tracking._support import ratings as copies
from tracking._support.ratings import CONDITIONS, Substitute

from ..._ledger import conditions, ratings
from . import rating_bands, tables, variants


@dataclass(frozen=True)
class RatingChannel:
    """The runs that a view of a channel shows, and what it finds there within `reading`."""

    runs: pd.DataFrame
    name: str | None
    labels: dict[Any, str] = field(default_factory=dict)
    """The conditions of each run's ratings. It is empty if all are the runs' own."""
    substitutes: dict[tuple[str, str], Substitute] = field(default_factory=dict)
    snapshots: copies.Snapshots = field(default_factory=dict)

    def reading(self) -> contextlib.AbstractContextManager[None]:
        return copies.substituting(self.substitutes)

    def compare_runs(
        self, points: Mapping[str, tuple[Any, Any]]
    ) -> dict[str, rating_bands.Columns]:
        """Returns `stderr` and `rating_bands.compare_points`, given each run's eElos and errors."""
        terms = [rating_bands.match_terms(self.snapshots.get(r, {}), *points[r]) for r in points]
        found = rating_bands.compare_points([point for of_run in terms for point in of_run])
        ends = np.cumsum([len(of_run) for of_run in terms])[:-1]
        parts = {key: np.split(column, ends) for key, column in found.items()}
        return {
            run: {"stderr": np.asarray(stderr, float)} | {key: parts[key][i] for key in parts}
            for i, (run, (_, stderr)) in enumerate(points.items())
        }

    def label(self, rows: pd.DataFrame, runs: Any) -> pd.DataFrame:
        """Adds the column `conditions` to a row for each of `runs`, unless all have their own."""
        labels = [self.labels.get(run, variants.OWN) for run in runs]
        return rows.assign(**{CONDITIONS: labels}) if self.labels else rows


def choose(table: pd.DataFrame, channel: str | None, filters: dict[str, Any]) -> RatingChannel:
    """Applies a view's filters to the rows of `tables.selected`. Any channel may be named."""
    if channel and not copies.is_channel(channel):
        return RatingChannel(tables.filtered_runs(table, filters), channel)
    request, filters = variants.split_filters(filters, table)
    table = tables.filtered_runs(table, filters) if len(table) else table
    snapshots = ratings.readable_snapshots_of(table.index)
    channel, choice, watched = tables.choose_ratings(
        table, snapshots, channel, request, logged=True
    )
    own, substitutes = variants.own_conditions(table), {}
    labels = dict.fromkeys(watched, variants.OWN)
    for run, saved in snapshots.items():
        chosen = [(idx, r) for idx, some in choice.ratings.get(run, {}).items() for r in some]
        if held := [rating[CONDITIONS] for _, rating in chosen]:
            variants.check_single({run: held})
            labels[run] = held[0]
        if channel and any(channel in copies.stored(metadata) for metadata in saved.values()):
            rows = [ratings.as_record(saved[idx], rating) for idx, rating in chosen]
            plain = any(conditions.of_rating(rating, own[run]) == own[run] for _, rating in chosen)
            substitutes[run, channel] = Substitute(rows, with_logged=plain or run in watched)
    shown = [
        run
        for run, saved in snapshots.items()
        if run in labels or not (request.wanted or ratings.is_withdrawn(saved))
    ]
    table = table[table.index.isin(shown)]
    usual = set(labels.values()) <= {variants.OWN}
    return RatingChannel(table, channel, {} if usual else labels, substitutes, snapshots)
