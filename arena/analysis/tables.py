"""Runs and their rated snapshots, as DataFrames."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from tracking import files, runs, stats
from tracking._support import ratings as copies
from tracking._support.arguments import Selection, passes, patterns

from .._errors import ArenaError
from .._ledger import ratings
from .._params import DEFAULT_GAME, DEFAULT_NODES

KEY = ("boardsize", "width", "depth")
COUNTERS = {"samples": "n_samples", "flops": "n_flops", "time": "runtime"}
RATING = ("eelo", "stderr", "games", "bound", "rules")


def described(selection: Selection) -> str:
    """Returns a selection as text, for a message."""
    return " ".join(map(str, patterns(selection, ArenaError)))


def selected(selection: Selection, **filters: Any) -> pd.DataFrame:
    """Returns the selected rows of the table of runs, with every column that analysis relies on."""
    table = runs.pandas(**filters)
    if (wanted := patterns(selection, ArenaError)) != ["*"]:
        table = table[table.index.isin(runs.select(wanted))]
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *KEY, "nodes", "game"])))
    nodes = table["nodes"].astype(object).where(table["nodes"].notna(), DEFAULT_NODES)
    game = table["game"].astype(object).where(table["game"].notna(), DEFAULT_GAME)
    return table.assign(nodes=nodes.infer_objects(), game=game)


def nothing_rated(sought: str, found: int) -> ArenaError:
    """Says what was looked for, what the store has, and the command that would make it."""
    table = runs.pandas()
    if table.empty:
        return ArenaError(f"No {sought}: {files.root()} holds no runs; `arena demo` makes some.")
    held = ", ".join(map(repr, sorted(set(table.description))[:8]))
    sizes = (
        ", ".join(table["boardsize"].dropna().map(str).unique()[:8]) if "boardsize" in table else ""
    )
    channels = {name for run in table.index[-200:] for name in stats.channels(run)}
    anchors = ", ".join(sorted(filter(copies.is_channel, channels)))
    has = f"and it has the descriptions {held}" + (sizes and f" and the board sizes {sizes}")
    if found:
        has = (
            f"but have no such ratings, though some runs have {anchors}"
            if anchors
            else "but have no ratings"
        )
    fix = "`arena play '*'` rates them" if found else "`arena train` makes more"
    return ArenaError(
        f"No {sought}: {found} of the {len(table)} runs in {files.root()} fit, {has}; {fix}."
    )


def commonest_channel(held: Iterable[Iterable[str]]) -> str | None:
    """Picks one zero point, given each run's channels, and warns if that leaves runs out."""
    by_run = [set(filter(copies.is_channel, names)) for names in held]
    best = copies.commonest_channel(name for names in by_run for name in names)
    if others := sorted({name for names in by_run if best not in names for name in names}):
        warnings.warn(
            f"Showing {best}. Runs that have only {', '.join(others)} count from another zero "
            "point, and are left out; choose with channel.",
            stacklevel=3,
        )
    return best


def run_data(selection: Selection = "*", **filters: Any) -> pd.DataFrame:
    """Returns a row per run: run, description, boardsize, width, depth and nodes."""
    table = filtered(selected(selection).reset_index(), filters, "runs")
    return table[["run", "description", *KEY, "nodes"]]


def params_by_run(table: pd.DataFrame) -> dict[Any, dict[Any, Any]]:
    """Returns each run's description, parent and params. One named like our columns is renamed."""
    params = list(dict.fromkeys(["game", *KEY, "nodes", *(key for p in table.params for key in p)]))
    columns = table[
        list(dict.fromkeys(["description", "parent", *(p for p in params if p in table)]))
    ]
    taken = ("run", "snapshot", *COUNTERS, *RATING)
    return columns.rename(columns={name: f"params.{name}" for name in taken}).to_dict("index")


def rated_channels(snapshots: dict[int, Any]) -> set[str]:
    return {channel for metadata in snapshots.values() for channel in copies.stored(metadata)}


def rated_rows(
    table: pd.DataFrame, held: dict[Any, dict[int, Any]], channel: str | None, all_nodes: bool
) -> list[dict[str, Any]]:
    params = params_by_run(table)
    return [
        {
            "run": run,
            "snapshot": idx,
            **params[run],
            **{column: metadata.get(key) for column, key in COUNTERS.items()},
            **rating,
        }
        for run, snapshots in held.items()
        for idx, metadata in snapshots.items()
        for rating in ratings.rows(metadata, channel or "")[: None if all_nodes else 1]
    ]


def _passing(column: pd.Series, wanted: Any) -> pd.Series:
    cells = column.astype(object).where(column.notna(), None)
    return cells.map(lambda value: passes(value, wanted)).astype(bool)


def full_channel(channel: str | None) -> str | None:
    """Takes an anchor's name for its channel."""
    return channel and copies.channel_of(copies.anchor_of(channel))


def narrowed(table: pd.DataFrame, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the runs that the filters on params leave, or all if they leave none."""
    left = table
    for key in filters.keys() & set(table) - {"nodes"}:
        left = left[_passing(left[key], filters[key])]
    return table if left.empty else left


def filtered(frame: pd.DataFrame, filters: dict[str, Any], sought: str) -> pd.DataFrame:
    for key, wanted in filters.items():
        if key not in frame:
            raise ArenaError(f"No option or column {key!r}; the columns are {', '.join(frame)}.")
        if not (fits := _passing(frame[key], wanted)).any():
            seen = ", ".join(list(dict.fromkeys(map(str, frame[key])))[:8])
            raise ArenaError(f"No {sought} have {key}={wanted}; they have {seen}.")
        frame = frame[fits].reset_index(drop=True)
    return frame


def rated_frame(
    rows: list[Any], selection: Selection, channel: str | None, found: int, filters: dict[str, Any]
) -> pd.DataFrame:
    sought = f"snapshots with {channel or 'eElo'} in {described(selection)}"
    if not rows:
        raise nothing_rated(sought, found)
    frame = pd.DataFrame(rows).astype({"flops": float, "time": float, "snapshot": "Int64"})
    frame = filtered(frame, filters, sought)
    frame.attrs["channel"] = channel
    return frame


def snapshot_data(
    selection: Selection = "*",
    *,
    channel: str | None = None,
    all_nodes: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Returns a row per rated snapshot: its run's params, its compute, and its eElo and error.

    `time` is the seconds spent training, and `nodes` the search that was rated: the published one,
    or with `all_nodes` every one. `filters` pick rows by any column, with a value or a list.
    """
    table = selected(selection)
    snapshots = ratings.snapshots_of(table.index)
    fitting = narrowed(table, filters).index
    channel = full_channel(channel) or commonest_channel(
        rated_channels(snapshots[run]) for run in fitting
    )
    rows = rated_rows(table, snapshots, channel, all_nodes or "nodes" in filters)
    return rated_frame(rows, selection, channel, len(table), filters)


def load_field(
    channel: str,
    field: str | None = None,
    key: str | Sequence[str] = KEY,
    *,
    selection: Selection = "main/*",
    rule: Any = "60s",
    **filters: Any,
) -> pd.DataFrame:
    """Returns a channel over time, averaged over the runs that share `key`, which the columns are.

    Runs that lack the channel or a part of the key are skipped, with a warning, and listed in the
    result's `attrs["skipped"]`.
    """
    key = [key] if isinstance(key, str) else list(key)
    table = filtered(selected(selection).reset_index(), filters, "runs").set_index("run")
    keys = table.reindex(columns=key)
    skipped = {}
    for run, missing in keys.isna().iterrows():
        if missing.any():
            skipped[run] = f"no {missing.idxmax()}"
        elif not stats.exists(str(run), channel):
            skipped[run] = f"no {channel}"
    keys = keys.drop(index=list(skipped))
    if keys.empty:
        reasons = ", ".join(f"{n} with {why}" for why, n in Counter(skipped.values()).items())
        raise ArenaError(
            f"No run in {described(selection)} can be used "
            f"({reasons or 'no runs'}); "
            "`arena play` makes eElo channels, and `tracking show RUN` lists a run's."
        )
    if skipped:
        shown = "; ".join(f"{run} ({why})" for run, why in list(skipped.items())[:5])
        warnings.warn(f"Skipped {len(skipped)} runs: {shown}.", stacklevel=2)
    if copies.is_channel(channel):
        ratings.update_channels(keys.index)
    curves = stats.compare(keys.index, channel, field, rule)
    curves.columns = pd.MultiIndex.from_frame(keys.loc[curves.columns].convert_dtypes())
    means = curves.T.groupby(level=key).mean().T
    if len(key) == 1:
        means.columns = pd.MultiIndex.from_arrays([means.columns])
    means.attrs["skipped"] = skipped
    return means
