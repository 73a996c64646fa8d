"""Runs and their rated snapshots, as DataFrames."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from tracking import files, runs, stats, storage

from .._errors import ArenaError
from .._params import DEFAULT_GAME, DEFAULT_NODES, ELO_PREFIX, REFERENCE

KEY = ("boardsize", "width", "depth")
Selection = str | Iterable[str]


def patterns(selection: Selection) -> list[str]:
    return [selection] if isinstance(selection, str) else list(selection)


def selected(selection: Selection, **filters: Any) -> pd.DataFrame:
    """Returns the selected rows of the table of runs, with every column that analysis relies on."""
    table = runs.pandas(**filters)
    if patterns(selection) != ["*"]:
        table = table[table.index.isin(runs.select(*patterns(selection)))]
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
    fix = "`arena play '*'` rates them" if found else "`arena train` makes more"
    return ArenaError(
        f"No {sought}: {found} of the {len(table)} runs in {files.root()} fit, "
        f"{'but have no ratings' if found else 'and its descriptions are ' + held}; {fix}."
    )


def commonest_channel(held: Iterable[Iterable[str]]) -> str | None:
    """Picks one zero point, given each run's channels, and warns if that leaves runs out."""
    by_run = [{name for name in names if name.startswith(ELO_PREFIX)} for names in held]
    counts = Counter(name for names in by_run for name in names)
    if not counts:
        return None
    best = min(counts, key=lambda name: (-counts[name], name != ELO_PREFIX + REFERENCE, name))
    if others := sorted({name for names in by_run if best not in names for name in names}):
        warnings.warn(
            f"Showing {best}. Runs that have only {', '.join(others)} count from another zero "
            "point, and are left out; choose with channel.",
            stacklevel=3,
        )
    return best


def run_data(selection: Selection = "*") -> pd.DataFrame:
    """Returns a row per run: run, description, boardsize, width, depth and nodes."""
    return selected(selection)[["description", *KEY, "nodes"]].reset_index()


def snapshot_data(
    selection: Selection = "*",
    *,
    channel: str | None = None,
    all_nodes: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Returns a row per rated snapshot: its run's params, its compute, and its eElo and error.

    `time` is the seconds spent training, and `nodes` the search that was rated: the published one,
    or with `all_nodes` every one. `filters` pick rows by any column.
    """
    table = selected(selection)
    held = {run: storage.snapshots(run) for run in table.index}
    ratings = {
        (run, idx): about["rated"]
        for run, snapshots in held.items()
        for idx, about in snapshots.items()
        if isinstance(about.get("rated"), dict)
    }
    channel = channel or commonest_channel(ratings.values())
    params = list(dict.fromkeys(["game", *KEY, *(key for p in table.params for key in p)]))
    about_runs = table[["description", "parent", *(p for p in params if p in table)]]
    records = about_runs.loc[:, ~about_runs.columns.duplicated()].to_dict("index")
    rows = [
        {
            "run": run,
            "snapshot": idx,
            **records[run],
            "samples": held[run][idx].get("n_samples"),
            "flops": held[run][idx].get("n_flops"),
            "time": held[run][idx].get("runtime"),
            **rating,
        }
        for (run, idx), rated in ratings.items()
        for rating in rated.get(channel, [])[: None if all_nodes or "nodes" in filters else 1]
    ]
    sought = f"snapshots with {channel or 'eElo'} in {' '.join(patterns(selection))}"
    if not rows:
        raise nothing_rated(sought, len(table))
    frame = pd.DataFrame(rows).astype({"flops": float, "time": float})
    for key, wanted in filters.items():
        if key not in frame:
            raise ArenaError(f"No option or column {key!r}; the columns are {', '.join(frame)}.")
        fits = frame[key].map(lambda value, wanted=wanted: value == wanted).astype(bool)
        if not fits.any():
            seen = ", ".join(list(dict.fromkeys(map(str, frame[key])))[:8])
            raise ArenaError(f"No {sought} have {key}={wanted}; they have {seen}.")
        frame = frame[fits].reset_index(drop=True)
    frame.attrs["channel"] = channel
    return frame


def load_field(
    channel: str,
    field: str | None = None,
    key: str | Sequence[str] = KEY,
    *,
    selection: Selection = "main/*",
    rule: Any = "60s",
) -> pd.DataFrame:
    """Returns a channel over time, averaged over the runs that share `key`, which the columns are.

    Runs that lack the channel or a part of the key are skipped, with a warning, and listed in the
    result's `attrs["skipped"]`.
    """
    key = [key] if isinstance(key, str) else list(key)
    table = selected(selection)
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
            f"No run in {' '.join(patterns(selection))} can be used ({reasons or 'no runs'}); "
            "`arena play` makes eElo channels, and `tracking show RUN` lists a run's."
        )
    if skipped:
        shown = "; ".join(f"{run} ({why})" for run, why in list(skipped.items())[:5])
        warnings.warn(f"Skipped {len(skipped)} runs: {shown}.", stacklevel=2)
    curves = stats.compare(keys.index, channel, field, rule)
    curves.columns = pd.MultiIndex.from_frame(keys.loc[curves.columns].convert_dtypes())
    means = curves.T.groupby(level=key).mean().T
    if len(key) == 1:
        means.columns = pd.MultiIndex.from_arrays([means.columns])
    means.attrs["skipped"] = skipped
    return means
