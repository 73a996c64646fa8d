"""Tables of runs and of active jobs, filters on any table, and errors for when none is left."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from tracking import _shared, files, jobs, runs, stats, storage
from tracking._shared import Selection, find_near_name, list_patterns, passes

from ..._errors import ArenaError
from ..._params import DEFAULT_GAME, DEFAULT_NODES
from ...ratings.diagnostics import abridge_names
from .table_columns import KEY

_PROGRESS = ["job", "run", "seconds", "step", "target", "fraction", "snapshots", "warnings"]


def describe_selection(selection: Selection) -> str:
    """Returns a selection as text, for a message."""
    words = list(map(str, list_patterns(selection, ArenaError)))
    return " ".join(words[:4]) + f" and {len(words) - 4:,} more" * (len(words) > 4)


def warn_of_left_out(what: str, names: list[Any], fix: str = "", stacklevel: int = 4) -> None:
    if names:
        advice = f"; {fix}" if fix else ""
        warnings.warn(f"Left out {what}: {abridge_names(names)}{advice}.", stacklevel=stacklevel)


def _spell_out_bytes(value: Any) -> Any:
    """Spells out the undecodable bytes of a file name in a param, which pandas cannot hold."""
    if isinstance(value, dict):
        return {_spell_out_bytes(key): _spell_out_bytes(item) for key, item in value.items()}
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def select_runs(selection: Selection, **filters: Any) -> pd.DataFrame:
    """Returns the selected rows of the table of runs, with every column that analysis relies on."""
    table = runs.pandas(**filters)
    if (wanted := list_patterns(selection, ArenaError)) != ["*"]:
        table = table[table.index.isin(runs.select(wanted))]
    table = _shared.hide_in_table(table).rename(columns=_spell_out_bytes)  # reports are passed on
    for name, column in table.select_dtypes([object, "string"]).items():
        if (cells := list(map(_spell_out_bytes, column))) != list(column):
            table[name] = pd.Series(cells, table.index, column.dtype)
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *KEY, "nodes", "game"])))
    nodes = table["nodes"].astype(object).where(table["nodes"].notna(), DEFAULT_NODES)
    game = table["game"].astype(object).where(table["game"].notna(), DEFAULT_GAME)
    game = game.map(lambda name: str(name) if isinstance(name, dict | list | set) else name)
    return table.assign(nodes=nodes.infer_objects(), game=game)


def explain_no_ratings(sought: str, found: int) -> ArenaError:
    """Returns an error that says what was `sought`, what the store has, and how to make more.

    `found` is the number of runs that the selection matched.
    """
    table = runs.pandas()
    if table.empty:
        return ArenaError(f"No {sought}: {files.root()} holds no runs; `arena demo` makes some.")
    if found:
        channels = {name for run in table.index[-200:] for name in stats.channels(run)}
        has, fix = "but have no ratings", "`arena play '*'` rates them"
        rated = {name for run in table.index[-200:] for name in _shared.list_rating_channels(run)}
        if anchors := ", ".join(sorted(rated)):
            has = f"but have no such ratings, though some runs have {anchors}"
        elif channels:
            fix += ", and `arena plot --channel NAME` draws what they logged"
    else:
        listed = ", ".join(map(repr, sorted(set(table.description))[:8]))
        has, fix = f"and it has the descriptions {listed}", "`arena train` makes more"
        if "boardsize" in table and len(sizes := table["boardsize"].dropna().map(str).unique()):
            has += f" and the board sizes {', '.join(sizes[:8])}"
    return ArenaError(
        f"No {sought}: {found} of the {len(table)} runs in {files.root()} match, {has}; {fix}."
    )


def explain_no_channel(channel: str, table: pd.DataFrame) -> ArenaError:
    names = {name for run in table.index for name in stats.channels(run)}
    near = find_near_name(channel, names)
    listed = ", ".join(sorted(names, key=lambda name: (name != near, name))[:10])
    has = f"they have {listed}" if names else "they have logged none"
    more = f" and {len(names) - 10} more" * (len(names) > 10)
    return ArenaError(f"None of the {len(table)} runs has a channel {channel!r}; {has}{more}.")


def require_runs(selection: Selection) -> pd.DataFrame:
    if (table := select_runs(selection)).empty:
        raise explain_no_ratings(f"runs in {describe_selection(selection)}", 0)
    return table


def _mask_passing(column: pd.Series, wanted: Any) -> pd.Series:
    cells = column.astype(object).where(column.notna(), None)
    return cells.map(lambda value: passes(value, wanted, str(column.name))).astype(bool)


def narrow_runs(table: pd.DataFrame, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the runs that the filters on params leave, or all if they leave none."""
    left = table
    for key in filters.keys() & set(table):
        left = left[_mask_passing(left[key], filters[key])]
    return table if left.empty else left


def filter_rows(frame: pd.DataFrame, filters: dict[str, Any], sought: str) -> pd.DataFrame:
    """Returns the rows that pass every filter, or raises. `sought` names the rows in the error."""
    for key, wanted in filters.items():
        if key not in frame or frame[key].isna().all():
            held = [name for name in frame if name != key and frame[name].notna().any()]
            if wanted is not None and (paths := _shared.find_param_paths(key, held)):
                raise ArenaError(f"A filter needs a param's whole name: {' or '.join(paths)}.")
        if key not in frame:
            listed = ", ".join(name for name in frame if not name.startswith("_"))
            near = find_near_name(key, frame)
            fix = f"did you mean {near}? The" if near else "the"
            raise ArenaError(f"No option or column {key!r}; {fix} columns are {listed}.")
        if not (fits := _mask_passing(frame[key], wanted)).any():
            seen = ", ".join(list(dict.fromkeys(map(str, frame[key])))[:8])
            raise ArenaError(f"No {sought} have {key}={wanted}; they have {seen}.")
        frame = frame[fits].reset_index(drop=True)
    return frame


def filter_runs(table: pd.DataFrame, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the rows of `select_runs` that pass every filter, still indexed by run, or raises."""
    return table[table.index.isin(filter_rows(table.reset_index(), filters, "runs")["run"])]


def run_data(selection: Selection = "*", **filters: Any) -> pd.DataFrame:
    """Returns a table of the selected runs and their main params.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        **filters: Keep only some runs, by any column of `tracking.runs.pandas`. Each is a value, a
            glob or a list of those.

    Returns:
        A row for each run, oldest first. The columns are `run`, `description`, `boardsize`,
        `width`, `depth` and `nodes`, which is 64 where a run does not give it.

    Raises:
        ArenaError: If a filter names no column, or leaves no run.
    """
    table = filter_rows(select_runs(selection).reset_index(), filters, "runs")
    return table[["run", "description", *KEY, "nodes"]]


def _measure_run(run: str) -> dict[str, Any]:
    channels = stats.channels(run)
    names = ["count.samples"] if "count.samples" in channels else channels
    steps = [stats.records(run, name)["step"].max() for name in names]
    step = pd.Series(steps, dtype="Int64").max()
    target = runs.info(run).get("target_samples")
    fraction = min(step / target, 1) if target and pd.notna(step) else None
    found = {"step": step, "target": target, "fraction": fraction}
    return {"run": run, **found, "snapshots": len(storage.snapshots(run))}


def progress(key: str | Sequence[str] | None = None) -> pd.DataFrame:
    """Returns how far each of the queue's active jobs has got.

    Args:
        key: The param, or params, to index the rows by. None is `boardsize`, `width` and `depth`,
            or the jobs' own params if they have others.

    Returns:
        A row for each active job, with a level of the index for each param in `key`. The columns
        are `job`, its newest `run`, the job's `seconds`, the furthest `step` that the run has
        logged, the run's `target_samples` as `target`, the `fraction` of that done, the number of
        `snapshots`, and the job's `warnings`.
    """
    active = jobs.jobs("active").values()
    named = list(dict.fromkeys(name for job in active for name in job.params))
    key = key or (KEY if set(named) <= set(KEY) else named)
    key, rows, places = [key] if isinstance(key, str) else list(key), [], []
    for job in active:
        made = job.runs[-1:]
        params = {**job.params, **(runs.info(made[0])["params"] if made else {})}
        params = _shared.flatten_params(params) | params
        own = {"job": job.name, "seconds": job.seconds, "warnings": ", ".join(job.warnings)}
        rows.append(own | (_measure_run(made[0]) if made else {"run": "", "snapshots": 0}))
        places.append([str(v) if isinstance(v, list | dict) else v for v in map(params.get, key)])
    index = pd.MultiIndex.from_frame(pd.DataFrame(places, columns=key))
    kinds = {"step": "Int64", "target": "Int64", "fraction": float, "seconds": float}
    return pd.DataFrame(rows, columns=_PROGRESS).astype(kinds).set_axis(index)
