"""What the page knows of all its runs at once: their table, their ratings, and how it opens."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from tracking._extension import stored_ratings
from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import TAGS, Selection, list_rating_channels

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default
from ..data import (
    groupings,
    rating_bands,
    rating_channels,
    rating_sets,
    run_tables,
    snapshot_tables,
    table_columns,
    traces,
    units,
    variants,
    x_axes,
)
from ..data.channel_data import ComputeScale
from . import curves, leagues, run_details
from .run_details import encode_cell

_GROUPING = {"panel": "boardsize", "color": groupings.WIDTH, "style": groupings.DEPTH}
_RATING = {"value": "eelo", "stderr": "stderr", "snapshot": "snapshot"}
_RATING |= {"relative": rating_bands.RELATIVE, "own": rating_bands.OWN, "zero": rating_bands.ZERO}
_COLUMNS, _FACTS = 200, 2_000_000  # the most columns, and the characters of all runs' params


def _list_columns(table: pd.DataFrame, rows: pd.DataFrame, asked: list[Any]) -> list[Any]:
    """Returns the columns to show and group by: what differs among the runs, and their tags."""
    names = [*rows.attrs["params"], *rows.attrs["keys"]]
    names = [name for name in names if not any(isinstance(value, dict) for value in rows[name])]
    values = {name: groupings.normalise_cells(rows[name]) for name in names}
    varied = [name for name in names if values[name].nunique() > 1 and name != "parent"]
    # Where experiments have other params, those that vary within one matter most.
    ranked = sorted(varied, key=lambda name: len(set(values[name]) - {groupings.NONE}) == 1)
    shown = [*[TAGS] * (TAGS in values), *filter(set(ranked[:_COLUMNS]).__contains__, varied)]
    values["status"] = table["status"]
    values |= {k: groupings.normalise_cells(rows[k]) for k in asked if k and k not in values}
    return [
        {
            "name": str(name),
            "shown": name in ("status", *shown),
            "isParam": name in rows.attrs["params"],
            "isSeed": _labels.is_seed(str(name)),
            "values": list(map(encode_cell, values[name])),
        }
        for name in dict.fromkeys(["status", *shown, *asked, "game"])
        if name not in (None, "run")
    ]


class Overview:
    """The selected runs as they are now.

    Args:
        selection: As `browse` takes it.
        options: `browse`'s options from `x` to `smooth`, and its filters.
        list_kinds: Gives a run's channels, as `tracking.stats.channels` does.
        is_rated: Whether to read ratings as such. If not, they are channels like any other.
    """

    def __init__(
        self,
        selection: Selection,
        options: Mapping[str, Any],
        list_kinds: Callable[[str], dict[str, str]],
        *,
        is_rated: bool = True,
    ) -> None:
        filters = dict(options)
        self._x, self._band = filters.pop("x", x_axes.USUAL), filters.pop("band", "auto")
        self._smooth = traces.check_smoothing(filters.pop("smooth", 0.0))
        self._grouping = {key: filters.pop(key, usual) for key, usual in _GROUPING.items()}
        channel, table = filters.pop("channel", None), run_tables.require_runs(selection)
        columns = {"run", *table} - set(table_columns.COUNTERS)
        of_runs = variants.split_filters(filters, table)[1]
        of_runs = {key: value for key, value in of_runs.items() if key in columns}
        of_ratings = {key: value for key, value in filters.items() if key not in of_runs}
        table = run_tables.filter_runs(table, of_runs)

        kinds = self.kinds = {run: list_kinds(run) for run in table.index}
        maybe = [r for r in kinds if any(n.startswith(stored_ratings.PREFIXES) for n in kinds[r])]
        rating_names = {name for run in maybe for name in list_rating_channels(run)}
        has_ratings = channel and rating_names & set(rating_channels.list_meanings(channel))
        is_logged = not has_ratings and any(channel in own for own in kinds.values())
        self._opened: str | None = channel if is_logged else None
        anchor = None if is_logged else channel
        if anchor and not has_ratings and not stored_ratings.is_channel(anchor):
            raise run_tables.explain_no_channel(anchor, table)
        if of_ratings and not rating_names:
            run_tables.filter_runs(table, filters)  # names the unknown filter
        if not (is_table := snapshot_tables.is_rated_table(selection)):
            selection, filters = list(table.index), of_ratings
        self._rated = selection, filters | ({"channel": anchor} if anchor else {})
        wants_ratings = is_rated and (is_table or rating_names or self._rated[1])
        self._sets = rating_sets.gather_all_points(*self._rated) if wants_ratings else []
        if of_ratings:
            table = table[table.index.isin([run for rows in self._sets for run in rows["run"]])]
        self._table, self.labels = table, _labels.label_runs(table)
        self.places = {run: place for place, run in enumerate(table.index)}
        self._drawn = {(run, rows.attrs["channel"]) for rows in self._sets for run in rows["run"]}
        self.axes = dict(x_axes.CHANNEL_LABELS)
        self.packed = self._pack()

    def pick_channels(self, run: str, kinds: Mapping[str, str]) -> list[str]:
        """Returns a run's channels that the page lists, other than those drawn as ratings."""
        names = (name for name, kind in kinds.items() if kind != "silent" or name == self._opened)
        return [name for name in names if (run, name) not in self._drawn]

    def make_scale(self, run: str) -> ComputeScale:
        return ComputeScale(run, *self._births[run])

    @functools.cached_property
    def _births(self) -> dict[str, tuple[Any, bool]]:
        rows = self._table[["_created", "parent"]].itertuples()
        return {run: (created, bool(parent)) for run, created, parent in rows}

    def check_axis(self, logged: set[str]) -> None:
        """Raises if `x` was given, and is neither an axis of ratings nor one of `logged`."""
        rated = {axis.column for rows in self._sets for axis in x_axes.list_axes(rows).values()}
        axes = [axis for axis in self.axes if axis in logged | rated] or ["step", "time"]
        if not isinstance(self._x, Default) and self._x not in axes and not self._opens_on_ratings:
            raise ArenaError(
                f"These runs do not record their {self._x}; x can be {', '.join(axes)}."
            )

    @property
    def _opens_on_ratings(self) -> bool:
        return bool(self._sets) and not self._opened

    def _add_ratings(self, rows: pd.DataFrame, batch: curves.Batch) -> dict[str, Any]:
        """Packs one set of ratings, and returns what the page's menu and axes say of it."""
        axes = {axis.column: axis for axis in x_axes.list_axes(rows).values()}
        self.axes = self.axes | {k: axis.label for k, axis in axes.items() if k not in self.axes}
        label, unit, is_first = rows.attrs["label"], units.find_table_unit(rows), not batch
        x = next(iter(axes), None)
        if is_first and self._opens_on_ratings:
            x_axes.warn_of_lacking(rows, x_axes.find_axis(rows, self._x))
        for wanted in (x_axes.USUAL, self._x if self._opens_on_ratings else x_axes.USUAL):
            with contextlib.suppress(ArenaError):
                x = x_axes.find_axis(rows, wanted).column
        columns = {f"rated.{key}": name for key, name in _RATING.items()} | {k: k for k in axes}
        arrays = {key: rows[name].astype(float).to_numpy() for key, name in columns.items()}
        members = []
        for run, held in rows.groupby("run").indices.items():
            points = {key: array[held] for key, array in arrays.items()}
            held_axes = [axis for axis in axes if not np.isnan(points[axis]).all()]
            batch.add_curve(label, self.places[run], points, axes=held_axes, is_exact=True)
            conditions = rows[CONDITIONS].iloc[held[0]] if CONDITIONS in rows else variants.OWN
            members.append([self.places[run], encode_cell(points["rated.value"][-1]), conditions])
        short = rows.attrs["channel"] if unit.is_score else unit.title  # a run may log a `score`
        return {
            "name": short if is_first else label,
            "label": label,
            "x": x,
            "logs": [column for column, axis in axes.items() if axis.log],
            "axes": [(column, axis.label) for column, axis in axes.items()],
            "members": members,
        }

    def _pack(self) -> dict[str, Any]:
        table, batch = self._table, curves.Batch()
        ratings = [self._add_ratings(rows, batch) for rows in self._sets]
        rows = table_columns.flatten_runs(table)
        usual = self._sets[0] if self._sets else rows[:0]
        if CONDITIONS in usual and (usual[CONDITIONS] != variants.OWN).any():
            conditions = usual.groupby("run")[CONDITIONS].first()
            rows[CONDITIONS] = rows["run"].map(conditions).fillna(variants.OWN)
            rows.attrs["params"] += (CONDITIONS,)
        groups = groupings.choose_groups(rows, band=self._band, **self._grouping)
        assigned = groupings.assign_groups(rows, groups)
        seeds, recipes = pd.factorize(assigned["_original"])[0], assigned["_recipe"].tolist()
        facts = run_details.gather_facts(table, rows)
        runs = [
            {"name": run, "label": self.labels[run], "recipe": recipes[i], "seed": int(seeds[i])}
            | {"facts": run_details.list_facts(facts[run], _FACTS // len(table))}
            for i, run in enumerate(table.index)
        ]
        opening = {key: getattr(groups, key) for key in (*_GROUPING, "band")}
        opening |= {"channel": self._opened, "smooth": self._smooth}
        opening["x"] = None if isinstance(self._x, Default) or self._opens_on_ratings else self._x
        # What was left at its default is chosen again when the page is filtered to other runs.
        opening["free"] = [k for k, value in self._grouping.items() if isinstance(value, Default)]
        opening["free"] += ["band"] * (self._band == "auto")
        return {
            "runs": runs,
            "columns": _list_columns(table, rows, [groups.panel, *groups.color, groups.style]),
            "ratings": ratings,
            "curves": batch.pack(),
            "axes": list(self.axes.items()),
            "opening": opening,
        }

    @property
    def is_scored(self) -> bool:
        return bool(self._sets) and all(units.find_table_unit(r).is_score for r in self._sets)

    def render_summary(self) -> str:
        count, told = len(self._table), "None has ratings."
        if self._sets:
            meanings = dict.fromkeys(units.find_table_unit(rows).meaning for rows in self._sets)
            zeros = {stored_ratings.anchor_of(rows.attrs["channel"]) for rows in self._sets}
            zero = zeros.pop() if len(zeros) == 1 else "the zero point that each names"
            told = f"Ratings are {', or '.join(meanings)}, and count from {zero}. "
            told += "Errors are standard errors."
        return escape(f"{count:,} run{'s' * (count != 1)}. {told}")

    def render_leagues(self) -> dict[str, str]:
        """Returns the HTML of the tabs of leagues, by name."""
        x = self._x if self._opens_on_ratings else x_axes.USUAL
        found = leagues.render_tabs(*self._rated, x, self.labels) if self._sets else []
        return {
            tab: "\n".join(
                f'<div data-runs="{" ".join(str(self.places.get(run)) for run in league.runs)}">'
                f"<h2>{escape(league.title)}</h2>{league.tabs[tab]}</div>"
                for league in found
            )
            for tab in ("leaderboard", "crosstable", "games")
        }
