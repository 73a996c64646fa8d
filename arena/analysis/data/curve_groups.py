"""Decides which panel, colour and dashes each run's curve gets, and which runs are seeds of one."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import find_param_paths

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default, DefaultText
from . import groupings, table_columns

WIDTH, DEPTH = DefaultText("width"), DefaultText("depth")
MOST_PANELS, MOST_STYLES, LEGEND_COLOURS = 24, 6, 10
NONE = "none"  # the value of a run that lacks the param


@dataclass(frozen=True)
class Groups:
    """The columns that pick a curve's panel, colour and dashes. Several may share the colour."""

    panel: str | None
    color: tuple[str, ...]
    style: str | None
    band: str
    """`relative`, `error`, `seeds` or `none`."""
    untold: tuple[str, ...]
    """The params that differ among curves which are drawn alike."""


def list_levels(values: pd.Series) -> list[Any]:
    """Returns distinct values, or tuples of them, in order: numbers, and then the rest as text."""
    levels = {value: value if isinstance(value, tuple) else (value,) for value in values}
    return sorted(levels, key=lambda value: groupings.rank_values(levels[value]))


def _list_seeds(data: pd.DataFrame) -> list[str]:
    return [name for name in table_columns.list_settings(data) if _labels.is_seed(str(name))]


def _find_differences(data: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the settings that differ among the runs by more than their seeds, indexed by run."""
    runs = data.drop_duplicates("run").set_index("run")
    return groupings.find_differences(runs[table_columns.list_settings(data)])


def _list_varied(data: pd.DataFrame) -> list[str]:
    """Returns what may tell curves apart: conditions, then params with numbers first.

    Text that is different in each of many runs is left out, since no legend could list it.
    """
    ranks = {}
    for name, held in _find_differences(data).items():
        if all(isinstance(value, int | float) for value in held[held != NONE]):
            ranks[name] = 0
        elif name != "game" and not (held.is_unique and len(held) > LEGEND_COLOURS):
            ranks[name] = {"description": 2, "parent": 3}.get(name, 1)
    if CONDITIONS in data and data[CONDITIONS].nunique() > 1:
        ranks[CONDITIONS] = -1
    return sorted(ranks, key=ranks.__getitem__)


def _number_recipes(data: pd.DataFrame) -> pd.Series:
    """Numbers the rows so that runs share a number if they differ only in their seeds."""
    of_runs = _find_differences(data.drop(columns="nodes", errors="ignore"))
    keys = [data["run"].map(column.map(repr)) for column in of_runs.values()]
    keys += [data[key].map(repr) for key in ("nodes", CONDITIONS) if key in data]  # within a run
    return data.groupby(keys).ngroup() if keys else pd.Series(0, data.index)


def _drop_own_descriptions(data: pd.DataFrame, band: str) -> pd.DataFrame:
    """Drops the description if seeds are to be averaged, and each run has one of its own."""
    held = _find_differences(data).get("description") if band == "seeds" else None
    return data.drop(columns="description") if held is not None and held.is_unique else data


def _are_mostly_twins(data: pd.DataFrame) -> bool:
    """Tells whether most runs have another that differs from them only in its seed."""
    runs = data.drop_duplicates("run")
    if not (names := _list_seeds(data)):
        return False
    seeds = runs[names[0]].map(repr, na_action="ignore")  # a seed may be a list
    return (seeds.groupby(_number_recipes(runs)).transform("nunique") > 1).mean() > 0.5


def _find_column(data: pd.DataFrame, param: str | None) -> str | None:
    """Returns the column of a param to group by, which may be inside another param."""
    if isinstance(param, list | set | dict):
        raise ArenaError(f"panel, color and style each take one param, not {param!r:.60}.")
    if param is None or (param in data and data[param].notna().any()):
        return param
    hidden = (*table_columns.RATING, *table_columns.COUNTERS)
    known = [name for name in data if name not in hidden and data[name].notna().any()]
    if (param in data or isinstance(param, Default)) and not find_param_paths(str(param), known):
        return param if param in data else None
    return groupings.find_column(data, str(param), known)


def _count_groups(runs: pd.DataFrame, keys: list[Any]) -> int:
    """Returns the number of groups that some columns split the runs into. None is no column."""
    return len(groupings.split_rows(runs, named)) if (named := [k for k in keys if k]) else 1


def _list_untold(runs: pd.DataFrame, varied: list[str], used: list[Any]) -> list[str]:
    """Returns the fewest of the `varied` params that tell apart the runs which `used` does not."""
    found: list[str] = []
    for name in varied:
        keys = ["game", *used, *found]
        if _count_groups(runs, [*keys, name]) > _count_groups(runs, keys):
            found.append(name)
    return found


def choose_groups(
    data: pd.DataFrame, panel: str | None, color: str | None, style: str | None, band: str | None
) -> Groups:
    """Returns the groups for a table with a `run` column and the runs' params.

    A colour or style that the caller left at its default goes to a param that differs.
    """
    if (band := band or "none") not in ("auto", "relative", "error", "seeds", "none"):
        raise ArenaError(f"band is auto, relative, error, seeds or none, not {band!r}.")
    band = band if band != "auto" else "seeds" if _are_mostly_twins(data) else "relative"
    runs = data.drop_duplicates([key for key in ("run", CONDITIONS) if key in data])
    varied = _list_varied(_drop_own_descriptions(data, band))
    free_color, free_style = isinstance(color, Default), isinstance(style, Default)
    panel, color, style = (_find_column(data, key) for key in (panel, color, style))
    if (count := _count_groups(runs, [panel])) > MOST_PANELS:
        raise ArenaError(f"{panel} would make {count} panels; give it to color instead.")
    if free_color and _count_groups(runs, [color]) == 1:
        left = _list_untold(runs, varied, [panel, None if free_style else style])
        color = left[0] if left else color
    if free_style and (_count_groups(runs, [style]) == 1 or style == color):
        left = _list_untold(runs, varied, [panel, color])
        dashable = (name for name in left if _count_groups(runs, [name]) <= MOST_STYLES)
        style = next(dashable, None if style == color else style)
    if (count := _count_groups(runs, [style])) > MOST_STYLES:
        warnings.warn(f"{count} values of {style} are too many to dash.", stacklevel=3)
        style = None
    panel, color, style = (
        k if k and runs[k].notna().any() else None for k in (panel, color, style)
    )
    colors = [color] if color else []
    left = _list_untold(runs, varied, [panel, *colors, style])
    if free_color and _count_groups(runs, colors + left) <= LEGEND_COLOURS:
        colors, left = colors + left, []
    overlap = band != "seeds" and len(runs) > _count_groups(runs, [panel, style])
    if free_color and not colors and overlap:
        colors = ["run"]
    return Groups(panel, tuple(colors), style, band, tuple(left))


def assign_groups(data: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    """Adds `_panel`, `_color` (a tuple), `_style`, `_recipe`, `_original` and `_trace`.

    Runs of one recipe that share an `_original` are one seed, which was trained again. Rows that
    share a `_trace` are one run's points on one curve, and are numbered from 0 in their order.
    """
    seeds = _list_seeds(data)
    originals = groupings.find_originals(data.drop_duplicates("run").set_index("run")[seeds])
    colors = [groupings.normalise_cells(data[key]) for key in groups.color]
    data = data.assign(
        _recipe=_number_recipes(_drop_own_descriptions(data, groups.band)),
        _original=data["run"].map(originals),
        _panel=groupings.normalise_cells(data[groups.panel]) if groups.panel else NONE,
        _color=list(zip(*colors, strict=True)) if colors else [()] * len(data),
        _style=groupings.normalise_cells(data[groups.style]) if groups.style else NONE,
    )
    keys = ["run", "_recipe", "_panel", "_color", "_style"]
    return data.assign(_trace=data.groupby(keys, sort=False).ngroup())
