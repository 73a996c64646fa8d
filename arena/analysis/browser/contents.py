"""Gathers what a page shows of a selection."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking import stats
from tracking._support import ratings as copies
from tracking._support.arguments import Selection
from tracking._support.ratings import CONDITIONS

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default
from ..data import channel_data, curve_data, curve_groups, leaderboards, tables, variants, x_axes
from . import charts, leagues, run_table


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


def _selected(selection: Selection, filters: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns the runs that pass the filters on runs, and the filters that are on ratings."""
    if (table := tables.selected(selection)).empty:
        raise tables.nothing_rated(f"runs in {tables.described(selection)}", 0)
    rows, others = table.reset_index(), variants.split_filters(filters, table)[1]
    ours = {k: v for k, v in others.items() if k in rows and k not in tables.COUNTERS}
    return tables.filtered_runs(table, ours), {k: v for k, v in filters.items() if k not in ours}


def _summary(table: pd.DataFrame, rated: pd.DataFrame | None) -> str:
    count = f"{len(table):,} run{'s' * (len(table) != 1)}."
    if rated is None:
        return f"{count} None has ratings."
    return (
        f"{count} Ratings are in eElo, of which one is 173.7 Elo, and count from "
        f"{copies.anchor_of(rated.attrs['channel'])}. Errors are standard errors."
    )


def _gathered(selection: Selection, view: View, filters: dict[str, Any]) -> Contents:
    filters = dict(filters)
    channel = filters.pop("channel", None)
    table, of_ratings = _selected(selection, filters)
    kinds = {run: stats.channels(run) for run in table.index}
    names = {name for own in kinds.values() for name in own}
    anchor = channel if channel not in names or tables.full_channel(channel) in names else None
    if not (isinstance(selection, pd.DataFrame) and "eelo" in selection):
        selection, filters = list(table.index), of_ratings
    try:
        rated = curve_data.add_errors(
            curve_data.curve_points(selection, anchor, filters, terms=True)
        )
    except ArenaError:
        if anchor and not copies.is_channel(anchor) and tables.full_channel(anchor) not in names:
            raise channel_data.no_channel(anchor, table) from None
        if of_ratings and not any(map(copies.is_channel, names)):
            tables.filtered_runs(table, filters)  # names the unknown filter
        if of_ratings or anchor:
            raise
        rated = None
    if of_ratings and rated is not None:
        table = table[table.index.isin(rated["run"])]

    drawn = charts.Charts(table)
    opened, x = None if anchor else channel, view.x
    if rated is not None:
        drawn.add_ratings(rated)
        x = x if opened else x_axes.chosen(rated, x).column
    drawn.add_channels(kinds, always=opened)
    if not isinstance(x, Default) and x not in (axes := drawn.recorded_axes() or ["step", "time"]):
        raise ArenaError(f"These runs do not record their {x}; x can be {', '.join(axes)}.")

    rows, labels = channel_data.run_rows(table), _labels.of_runs(table)
    if rated is not None and CONDITIONS in rated and (rated[CONDITIONS] != variants.OWN).any():
        variants.check_single(dict(list(by_run := rated.groupby("run")[CONDITIONS])))
        rows[CONDITIONS] = rows["run"].map(by_run.first()).fillna(variants.OWN)
        rows.attrs["params"] += (CONDITIONS,)
    groups = curve_groups.choose(rows, view.panel, view.color, view.style, view.band)
    data = run_table.data(table, rows, labels, groups) | drawn.data()
    data["view"] = {
        "channel": drawn.place(opened),
        "x": None if isinstance(x, Default) else x,
        "panel": groups.panel,
        "color": groups.color,
        "style": groups.style,
        "band": groups.band,
        "smooth": channel_data.checked_smoothing(view.smooth),
    }
    boards = []
    if rated is not None and rated["snapshot"].notna().any():
        boards = leaderboards.of_selection(selection, filters | {"channel": rated.attrs["channel"]})
    tabs = leagues.tabs(boards, x_axes.USUAL if opened else view.x, labels)
    return Contents(data, tabs, _summary(table, rated), drawn.notes())


def gather(selection: Selection, view: View, filters: dict[str, Any]) -> Contents:
    """Returns a page's contents. Whatever is warned of on the way is a note on the page too."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        contents = _gathered(selection, view, filters)
    for text, category in {str(each.message): each.category for each in caught}.items():
        warnings.warn(text, category, stacklevel=4)
        if issubclass(category, UserWarning):
            contents.notes.append(text)
    return contents
