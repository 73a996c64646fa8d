"""Sorts runs into groups by their params, and finds what else tells the runs apart."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracking._shared import TAGS, find_param_paths

from ... import _labels
from ..._errors import ArenaError

# Params that say where a run wrote, or which job it was, and not how it trained.
_PLACE = re.compile(
    r"(.*[._-])?((out|output|log|save|run|work)[._-]?(dir|folder|path)|(run|job)[._-]?id)"
    r"|(ckpt|checkpoint)[_-]?dir|dir|folder|id|out|output"
)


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
    """Returns a param's value in a form that can be grouped by and shown."""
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
