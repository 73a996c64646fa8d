"""Sorts runs into groups by their params: seeds of one recipe, and panels, colours and dashes."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import TAGS, find_param_paths

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default, DefaultText
from . import table_columns

# Params that say where a run wrote, or which job it was, and not how it trained.
_PLACE = re.compile(
    r"(.*[._-])?((out|output|log|save|run|work)[._-]?(dir|folder|path)|(run|job)[._-]?id)"
    r"|(ckpt|checkpoint)[_-]?dir|dir|folder|id|out|output"
)
WIDTH, DEPTH = DefaultText("width"), DefaultText("depth")
MOST_PANELS, MOST_STYLES, LEGEND_COLOURS = 24, 6, 10
NONE = "none"  # the value of a run that lacks the param


def _list_params(rows: pd.DataFrame) -> list[Any]:
    return [key for key in rows.attrs["params"] if key in rows and rows[key].notna().any()]


def find_column(rows: pd.DataFrame, name: str, known: Sequence[Any]) -> str:
    """Returns the one of the `known` columns that a param means. It may be inside another param."""
    if not (paths := [name] if name in known else find_param_paths(name, known)):
        raise ArenaError(f"No param {name!r} to group by; there are {', '.join(map(str, known))}.")
    if any(not rows[path].equals(rows[paths[0]]) for path in paths):
        raise ArenaError(f"{name} could be {' or '.join(paths)}; write it in full.")
    return paths[0]


def find_columns(rows: pd.DataFrame, by: str | Sequence[str]) -> list[str]:
    wanted = list(by) if isinstance(by, list | tuple) else [by]
    if not wanted or not all(isinstance(name, str) for name in wanted):
        raise ArenaError(f'by must be a param or a list of params, such as "width", not {by!r}.')
    known = ["run", *_list_params(rows), *rows.attrs.get("keys", ())]
    return list(dict.fromkeys(find_column(rows, str(name), known) for name in wanted))


def _normalise_value(value: Any) -> Hashable:
    if not pd.api.types.is_scalar(value):
        return str(value)
    if pd.isna(value):
        return "none"
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return int(value) if whole else value


def normalise_cells(column: pd.Series) -> pd.Series:
    """Returns each cell as what it is grouped by. Runs with the same tags, in any order, agree."""

    def join_tags(cell: Any) -> Any:
        listed = column.name == TAGS and isinstance(cell, list | tuple | set)
        return (", ".join(sorted(map(str, cell))) or None) if listed else cell

    cells = [_normalise_value(join_tags(cell)) for cell in column]
    return pd.Series(cells, column.index, dtype=object)


def rank_values(values: tuple[Any, ...]) -> list[tuple[bool, Any]]:
    """Orders numbers first, and then the rest as text."""
    return [(False, v) if isinstance(v, int | float) else (True, str(v)) for v in values]


def split_rows(rows: pd.DataFrame, keys: list[str]) -> dict[Hashable, pd.DataFrame]:
    """Returns each group's rows, in order of its value: a tuple, if there are several keys."""
    places: dict[tuple[Any, ...], list[int]] = {}
    for i, values in enumerate(zip(*(normalise_cells(rows[key]) for key in keys), strict=True)):
        places.setdefault(values, []).append(i)
    ordered = sorted(places, key=rank_values)
    return {value if len(keys) > 1 else value[0]: rows.iloc[places[value]] for value in ordered}


def _blank_seed(value: Any, seed: Any) -> Any:
    """Returns text with `*` where it last names the seed, as `resnet-*` for `resnet-2`."""
    if not (isinstance(value, str) and isinstance(seed, int)):
        return value
    return re.sub(rf"(.*)(?<!\d)0*{seed}(?!\d)", r"\1*", value, count=1)


def find_differences(runs: pd.DataFrame) -> dict[str, pd.Series]:
    """Returns the columns in which runs differ by more than their seeds, given a row for each run.

    This is the one rule for which runs are seeds of one recipe. It leaves out seeds, and a place
    such as `out_dir` that is each run's own. Where every run's text names its seed, that is `*`.
    """
    plain = [name for name in runs if not any(isinstance(value, dict) for value in runs[name])]
    values = {name: normalise_cells(runs[name]) for name in plain}
    values = {name: column for name, column in values.items() if column.nunique() > 1}
    seeds = [values.pop(name) for name in list(values) if _labels.is_seed(str(name))]
    found = {}
    for name, column in values.items():
        for seed in seeds:
            blanked = pd.Series(list(map(_blank_seed, column, seed)), column.index, dtype=object)
            column = blanked if (blanked != column).all() else column
        own_place = _PLACE.fullmatch(str(name)) and values[name].is_unique
        if column.nunique() > 1 and not own_place:
            found[name] = column
    return found


def find_originals(runs: pd.DataFrame) -> dict[str, str]:
    """Returns, for each run, the first run that has its seed and its other settings.

    This is the one rule for which runs are one seed that was trained again. `runs` has a row for
    each run, indexed by name. A run with no seed, or a negative one, has drawn its own.
    """
    originals = {run: run for run in runs.index}
    seeds = [normalise_cells(runs[name]) for name in runs if _labels.is_seed(str(name))]
    alike: dict[tuple[Any, ...], list[str]] = {}
    for run, *values in zip(runs.index, *seeds, strict=True):
        if set(values) - {"none"} and not any(isinstance(v, int) and v < 0 for v in values):
            alike.setdefault(tuple(values), []).append(run)
    for names in (names for names in alike.values() if len(names) > 1):
        firsts: dict[tuple[Any, ...], str] = {}
        for run, *values in zip(names, *find_differences(runs.loc[names]).values(), strict=True):
            originals[run] = firsts.setdefault(tuple(values), run)
    return originals


def tabulate_settings(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the params and the parent of each row of `tracking.runs.pandas`."""
    params = pd.DataFrame(list(_labels.gather_params(table).values()), table.index, dtype=object)
    return params.assign(_parent=table["parent"])


def average_tries(values: np.ndarray, originals: Sequence[str]) -> np.ndarray:
    """Returns a row for each seed, given one for each run and what `find_originals` gave for it."""
    names = np.array(originals)
    with np.errstate(invalid="ignore"):  # runs may diverge to opposite infinities
        return np.array([values[names == name].mean(0) for name in dict.fromkeys(originals)])


def describe_confounders(rows: pd.DataFrame, keys: list[str]) -> Iterator[str]:
    """Yields a note on the params, other than `keys` and seeds, that differ among these runs."""
    rows = rows.drop_duplicates(["run", "nodes"])
    groups, confounded, mixed = list(split_rows(rows, keys).values()), [], []
    for key in find_differences(rows[_list_params(rows)]):
        if key in ("description", "parent") or any(f"{key}.".startswith(f"{by}.") for by in keys):
            continue
        cells = (group[key].map(_normalise_value) for group in groups)
        shares = [column.value_counts(normalize=True).to_dict() for column in cells]
        if any(len(share) > 1 for share in shares):
            mixed.append(str(key))
        if any(share != shares[0] for share in shares):
            confounded.append(str(key))
    if confounded and "run" not in keys:
        yield (
            f"The groups also differ in {', '.join(confounded)}, so a gap may not be due to "
            f"{' and '.join(keys)}; a filter such as {confounded[0]}=VALUE holds one fixed."
        )
    if mixed:
        yield (
            f"Runs within a group differ in {', '.join(mixed)}, which the interval counts as "
            "scatter between seeds; fix each with a filter, or add it to by."
        )


class Groups(NamedTuple):
    """The columns that pick a curve's panel, colour and dashes. Several may share the colour."""

    panel: str | None
    color: tuple[str, ...]
    style: str | None
    band: str  # relative, error, seeds or none
    untold: tuple[str, ...]  # the params that differ among curves which are drawn alike


def list_levels(values: pd.Series) -> list[Any]:
    """Returns distinct values, or tuples of them, in order: numbers, and then the rest as text."""
    return sorted(set(values), key=lambda v: rank_values(v if isinstance(v, tuple) else (v,)))


def _list_seeds(data: pd.DataFrame) -> list[str]:
    return [name for name in table_columns.list_settings(data) if _labels.is_seed(str(name))]


def _find_differences(data: pd.DataFrame) -> dict[str, pd.Series]:
    runs = data.drop_duplicates("run").set_index("run")
    return find_differences(runs[table_columns.list_settings(data)])


def _list_varied(data: pd.DataFrame) -> list[str]:
    """Returns what may tell curves apart: conditions, the algorithm, numbers, and then text.

    Text that is different in each of many runs is left out, since no legend could list it.
    """
    ranks = {}
    for name, held in _find_differences(data).items():
        if all(isinstance(value, int | float) for value in held[held != NONE]):
            ranks[name] = 0
        elif name != "game" and not (held.is_unique and len(held) > LEGEND_COLOURS):
            ranks[name] = {"algorithm": -1, "description": 2, "parent": 3}.get(name, 1)
    if CONDITIONS in data and data[CONDITIONS].nunique() > 1:
        ranks[CONDITIONS] = -2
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


def _do_most_have_other_seeds(data: pd.DataFrame) -> bool:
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
    return find_column(data, str(param), known)


def _count_groups(runs: pd.DataFrame, keys: list[Any]) -> int:
    """Returns the number of groups that some columns split the runs into. None is no column."""
    return len(set(zip(*(normalise_cells(runs[key]) for key in keys if key), strict=True))) or 1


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
    band = band if band != "auto" else "seeds" if _do_most_have_other_seeds(data) else "relative"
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
    originals = find_originals(data.drop_duplicates("run").set_index("run")[seeds])
    colors = [normalise_cells(data[key]) for key in groups.color]
    data = data.assign(
        _recipe=_number_recipes(_drop_own_descriptions(data, groups.band)),
        _original=data["run"].map(originals),
        _panel=normalise_cells(data[groups.panel]) if groups.panel else NONE,
        _color=list(zip(*colors, strict=True)) if colors else [()] * len(data),
        _style=normalise_cells(data[groups.style]) if groups.style else NONE,
    )
    keys = ["run", "_recipe", "_panel", "_color", "_style"]
    return data.assign(_trace=data.groupby(keys, sort=False).ngroup())
