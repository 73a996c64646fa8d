"""Decides which panel, colour and dashes each run's curve gets, and which runs are seeds of one."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking._support.params import paths_to
from tracking._support.ratings import CONDITIONS

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default, DefaultText
from . import groupings, tables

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


def levels(values: pd.Series) -> list[Any]:
    """Returns distinct values, or tuples of them, in order: numbers, and then the rest as text."""
    return sorted(set(values), key=lambda v: groupings.rank(v if isinstance(v, tuple) else (v,)))


def _settings(data: pd.DataFrame) -> list[str]:
    """Returns the columns that say how a run trained, and so are the same in all of its rows."""
    own = {"run", "snapshot", *tables.COUNTERS, *tables.RATING}
    own |= {"greedy", "precision", "openings"} - set(data.attrs.get("params", data))
    own.update(tables.metadata_columns(data), tables.keys_in(data))
    return [column for column in data if column not in own]


def _differences(data: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the settings that differ among the runs by more than their seeds, indexed by run."""
    return groupings.differences(data.drop_duplicates("run").set_index("run")[_settings(data)])


def _varied(data: pd.DataFrame) -> list[str]:
    """Returns what may tell curves apart: conditions, then params with numbers first.

    Text that is different in each of many runs is left out, since no legend could list it.
    """
    ranks = {}
    for name, held in _differences(data).items():
        if all(isinstance(value, int | float) for value in held[held != NONE]):
            ranks[name] = 0
        elif name != "game" and not (held.is_unique and len(held) > LEGEND_COLOURS):
            ranks[name] = {"description": 2, "parent": 3}.get(name, 1)
    if CONDITIONS in data and data[CONDITIONS].nunique() > 1:
        ranks[CONDITIONS] = -1
    return sorted(ranks, key=ranks.__getitem__)


def recipes(data: pd.DataFrame) -> pd.Series:
    """Numbers the rows so that runs share a number if they differ only in their seeds."""
    of_runs = _differences(data.drop(columns="nodes", errors="ignore"))
    keys = [data["run"].map(column.map(repr)) for column in of_runs.values()]
    keys += [
        data[key].map(repr) for key in ("nodes", CONDITIONS) if key in data
    ]  # within a run too
    return data.groupby(keys).ngroup() if keys else pd.Series(0, data.index)


def _for_band(data: pd.DataFrame, band: str) -> pd.DataFrame:
    """Drops the description if seeds are to be averaged, and each run has one of its own."""
    held = _differences(data).get("description") if band == "seeds" else None
    return data.drop(columns="description") if held is not None and held.is_unique else data


def mostly_twins(data: pd.DataFrame) -> bool:
    """Tells whether most runs have another that differs from them only in its seed."""
    runs = data.drop_duplicates("run")
    if not (names := [name for name in _settings(data) if _labels.is_seed(str(name))]):
        return False
    seeds = runs[names[0]].map(repr, na_action="ignore")  # a seed may be a list
    return (seeds.groupby(recipes(runs)).transform("nunique") > 1).mean() > 0.5


def _column(data: pd.DataFrame, param: str | None) -> str | None:
    """Returns the column of a param to group by, which may be inside another param."""
    if isinstance(param, list | set | dict):
        raise ArenaError(f"panel, color and style each take one param, not {param!r:.60}.")
    if param is None or (param in data and data[param].notna().any()):
        return param
    known = [name for name in data if data[name].notna().any()]
    paths = paths_to(str(param), known)
    if any(not data[path].equals(data[paths[0]]) for path in paths):
        raise ArenaError(f"{param} could be {' or '.join(paths)}; write it in full.")
    if not paths and param not in data and not isinstance(param, Default):
        params = [
            name for name in map(str, known) if name not in (*tables.RATING, *tables.COUNTERS)
        ]
        raise ArenaError(f"No param {param!r} to group by; there are {', '.join(params)}.")
    return paths[0] if paths else param if param in data else None


def _count(runs: pd.DataFrame, keys: list[Any]) -> int:
    """Returns the number of groups that some columns split the runs into. None is no column."""
    return len(groupings.split(runs, named)) if (named := [k for k in keys if k]) else 1


def _untold(runs: pd.DataFrame, varied: list[str], used: list[Any]) -> list[str]:
    """Returns the fewest of the `varied` params that tell apart the runs which `used` does not."""
    found: list[str] = []
    for name in varied:
        if _count(runs, ["game", *used, *found, name]) > _count(runs, ["game", *used, *found]):
            found.append(name)
    return found


def choose(
    data: pd.DataFrame, panel: str | None, color: str | None, style: str | None, band: str | None
) -> Groups:
    """Returns the groups for a table with a `run` column and the runs' params.

    A colour or style that the caller left at its default goes to a param that differs.
    """
    if (band := band or "none") not in ("auto", "relative", "error", "seeds", "none"):
        raise ArenaError(f"band is auto, relative, error, seeds or none, not {band!r}.")
    band = band if band != "auto" else "seeds" if mostly_twins(data) else "relative"
    runs = data.drop_duplicates([key for key in ("run", CONDITIONS) if key in data])
    varied = _varied(_for_band(data, band))
    free_color, free_style = isinstance(color, Default), isinstance(style, Default)
    panel, color, style = (_column(data, key) for key in (panel, color, style))
    if (count := _count(runs, [panel])) > MOST_PANELS:
        raise ArenaError(f"{panel} would make {count} panels; give it to color instead.")
    if free_color and _count(runs, [color]) == 1:
        color = next(iter(_untold(runs, varied, [panel, None if free_style else style])), color)
    if free_style and (_count(runs, [style]) == 1 or style == color):
        left = _untold(runs, varied, [panel, color])
        dashable = (name for name in left if _count(runs, [name]) <= MOST_STYLES)
        style = next(dashable, None if style == color else style)
    if (count := _count(runs, [style])) > MOST_STYLES:
        warnings.warn(f"{count} values of {style} are too many to dash.", stacklevel=3)
        style = None
    panel, color, style = (
        k if k and runs[k].notna().any() else None for k in (panel, color, style)
    )
    colors = [color] if color else []
    left = _untold(runs, varied, [panel, *colors, style])
    if free_color and _count(runs, colors + left) <= LEGEND_COLOURS:
        colors, left = colors + left, []
    if free_color and not colors and band != "seeds" and len(runs) > _count(runs, [panel, style]):
        colors = ["run"]
    return Groups(panel, tuple(colors), style, band, tuple(left))


def assigned(data: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    """Adds `_panel`, `_color` (a tuple), `_style`, `_recipe` and `_original` to the rows.

    Runs of one recipe that share an `_original` are one seed, which was trained again.
    """
    seeds = [name for name in _settings(data) if _labels.is_seed(str(name))]
    originals = groupings.find_originals(data.drop_duplicates("run").set_index("run")[seeds])
    colors = [groupings.labels(data[key]) for key in groups.color]
    return data.assign(
        _recipe=recipes(_for_band(data, groups.band)),
        _original=data["run"].map(originals),
        _panel=groupings.labels(data[groups.panel]) if groups.panel else NONE,
        _color=list(zip(*colors, strict=True)) if colors else [()] * len(data),
        _style=groupings.labels(data[groups.style]) if groups.style else NONE,
    )
