"""Gathers what a page shows of a selection."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking import stats
from tracking._extension import stored_ratings
from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import Selection

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default
from ..data import (
    curve_groups,
    league_players,
    rating_bands,
    rating_channels,
    run_tables,
    snapshot_tables,
    table_columns,
    traces,
    variants,
    x_axes,
)
from . import charts, leagues, run_details


@dataclass(frozen=True)
class View:
    """What the page draws when it opens. The fields are `browse`'s arguments."""

    x: str
    panel: str | None
    color: str | None
    style: str | None
    band: str | None
    smooth: float


@dataclass(frozen=True)
class Contents:
    data: dict[str, Any]
    """What the page's scripts read, as JSON."""
    tabs: dict[str, str]
    """The HTML of the leaderboards, crosstables and games, by their tabs' ids."""
    summary: str
    notes: list[str]


def _apply_run_filters(
    selection: Selection, filters: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns the runs that pass the filters on runs, and the filters that are on ratings."""
    table = run_tables.require_runs(selection)
    rows, others = table.reset_index(), variants.split_filters(filters, table)[1]
    ours = {k: v for k, v in others.items() if k in rows and k not in table_columns.COUNTERS}
    return run_tables.filter_runs(table, ours), {k: v for k, v in filters.items() if k not in ours}


def _write_summary(table: pd.DataFrame, rated: pd.DataFrame | None) -> str:
    count = f"{len(table):,} run{'s' * (len(table) != 1)}."
    if rated is None:
        return f"{count} None has ratings."
    return (
        f"{count} Ratings are in eElo, of which one is 173.7 Elo, and count from "
        f"{stored_ratings.anchor_of(rated.attrs['channel'])}. Errors are standard errors."
    )


def _assemble_contents(selection: Selection, view: View, filters: dict[str, Any]) -> Contents:
    filters = dict(filters)
    channel = filters.pop("channel", None)
    table, of_ratings = _apply_run_filters(selection, filters)
    kinds = {run: stats.channels(run) for run in table.index}
    names = {name for own in kinds.values() for name in own}
    anchor = (
        channel
        if channel not in names or rating_channels.complete_channel(channel) in names
        else None
    )
    if not snapshot_tables.is_rated_table(selection):
        selection, filters = list(table.index), of_ratings
    try:
        rated = rating_bands.add_errors(snapshot_tables.gather_points(selection, anchor, filters))
    except ArenaError:
        if (
            anchor
            and not stored_ratings.is_channel(anchor)
            and rating_channels.complete_channel(anchor) not in names
        ):
            raise run_tables.explain_no_channel(anchor, table) from None
        if of_ratings and not any(map(stored_ratings.is_channel, names)):
            run_tables.filter_runs(table, filters)  # names the unknown filter
        if of_ratings or anchor:
            raise
        rated = None
    if of_ratings and rated is not None:
        table = table[table.index.isin(rated["run"])]

    drawn = charts.Charts(table)
    opened, x = None if anchor else channel, view.x
    if rated is not None:
        drawn.add_ratings(rated)
        if not opened:
            x_axes.warn_of_lacking(rated, axis := x_axes.find_axis(rated, x))
            x = axis.column
    drawn.add_channels(kinds, always=opened)
    if not isinstance(x, Default) and x not in (axes := drawn.list_axes() or ["step", "time"]):
        raise ArenaError(f"These runs do not record their {x}; x can be {', '.join(axes)}.")

    rows, labels = table_columns.flatten_runs(table), _labels.label_runs(table)
    if rated is not None and CONDITIONS in rated and (rated[CONDITIONS] != variants.OWN).any():
        variants.check_single(dict(list(by_run := rated.groupby("run")[CONDITIONS])))
        rows[CONDITIONS] = rows["run"].map(by_run.first()).fillna(variants.OWN)
        rows.attrs["params"] += (CONDITIONS,)
    groups = curve_groups.choose_groups(rows, view.panel, view.color, view.style, view.band)
    data = run_details.describe_runs(table, rows, labels, groups) | drawn.pack_curves()
    data["view"] = {
        "channel": drawn.find_place(opened),
        "x": None if isinstance(x, Default) else x,
        "panel": groups.panel,
        "color": groups.color,
        "style": groups.style,
        "band": groups.band,
        "smooth": traces.check_smoothing(view.smooth),
    }
    boards = []
    if rated is not None and rated["snapshot"].notna().any():
        boards = league_players.list_rated_leagues(
            selection, filters | {"channel": rated.attrs["channel"]}
        )
    tabs = leagues.render_tabs(boards, x_axes.USUAL if opened else view.x, labels)
    return Contents(data, tabs, _write_summary(table, rated), drawn.write_notes())


def gather_contents(selection: Selection, view: View, filters: dict[str, Any]) -> Contents:
    """Returns a page's contents. Whatever is warned of on the way is a note on the page too."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        contents = _assemble_contents(selection, view, filters)
    for text, category in {str(each.message): each.category for each in caught}.items():
        warnings.warn(text, category, stacklevel=4)
        if issubclass(category, UserWarning):
            contents.notes.append(text)
    return contents
