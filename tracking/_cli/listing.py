"""What `tracking ls` and `tracking show` print."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from .. import files, logs, runs, stats, storage
from .._errors import DamagedError, DamageWarning, TrackingError
from .._extension import stored_ratings
from .._store.edits import journal
from .._store.runs import run_table
from .._support import assignments, params
from .._support.arguments import TAGS, find_near_name, matches, passes
from .._support.console import Format
from ..stats import _ratings, _reading
from ..stats._channel import MEANS, NEED_BINS
from . import param_columns

_LOG_RECORDS = 10


def _describe_unknown(name: str, kind: str, known: Iterable[str]) -> TrackingError:
    names = [other for other in known if not other.startswith("_")]
    close = find_near_name(name, names) or ", ".join(names[:8]) or "none"
    return TrackingError(f"No run has the {kind} {name!r}; they have {close}.")


def _find_column(table: pd.DataFrame, name: str) -> str:
    """Returns the column that a name means. It may be the end of one, such as `model.width`."""
    if name in table or (name := {"created": "_created"}.get(name, name)) in table:
        return name
    if len(paths := params.find_param_paths(name, list(table))) > 1:
        raise TrackingError(f"{name} could be {' or '.join(paths)}; write it in full.")
    if not paths:
        raise _describe_unknown(name, "param or key", table)
    return paths[0]


def filter_runs(table: pd.DataFrame, tags: list[str], conditions: dict[str, str]) -> pd.DataFrame:
    """Returns the runs that have all the tags, and meet every condition as it was typed."""
    if table.empty:
        return table
    wanted = [(TAGS, [tag]) for tag in tags]
    for name, text in conditions.items():
        wanted.append((_find_column(table, name), assignments.list_readings(text)))
    for column, readings in wanted:
        cells = table.reindex(columns=[column])[column].astype(object)
        cells = cells.where(cells.notna(), None)
        table = table.loc[[any(passes(cell, r, column) for r in readings) for cell in cells]]
    return table


def _warn_of_variants(names: pd.Index, channels: list[str]) -> None:
    """Warns of a run whose channel of ratings was earned in other conditions than its own."""
    for run in names:
        for metadata in storage.snapshots(run).values():
            for channel, rating in stored_ratings.read_published(metadata).items():
                if channel in channels and (variant := rating.get(stored_ratings.CONDITIONS)):
                    message = f"Some runs were rated only as a variant, such as {run} ({variant})."
                    return warnings.warn(message, stacklevel=2)


def read_metrics(table: pd.DataFrame, wanted: list[str], folder: Path) -> pd.DataFrame:
    """Returns the last values of the channels that some names or globs match, for each run."""
    channels = {run: stats.channels(run) for run in table.index if wanted}
    known = sorted({name for names in channels.values() for name in names})
    chosen = []
    for pattern in wanted if len(table) else ():
        if not (hits := [name for name in known if matches(name, pattern)]):
            raise _describe_unknown(pattern, "channel", known)
        chosen += hits
    holders = (run for run in channels if channels[run].keys() & chosen)
    if any(name in chosen for run in holders for name in _ratings.list_rating_channels(run)):
        stored_ratings.refresh(folder.parent)
        _warn_of_variants(table.index, chosen)
    columns = {
        f"stats.{name}" if name in table or name == "run" else name: [
            _reading.read_last_value(run, name) if name in channels[run] else None
            for run in table.index
        ]
        for name in dict.fromkeys(chosen)
    }
    return pd.DataFrame(columns, index=table.index, dtype=float)


def sort_runs(table: pd.DataFrame, by: str | None, reverse: bool) -> pd.DataFrame:
    """Sorts by a column: numbers first, then the rest as text. Runs that lack it come last."""
    if by is None or table.empty:
        return table.iloc[::-1] if reverse else table
    cells = table.index.to_series() if by == "run" else table[_find_column(table, by)].dropna()
    ranks = {
        run: (0, cell, "") if isinstance(cell, int | float) else (1, 0, str(cell))
        for run, cell in cells.astype(object).items()
    }
    having = sorted(ranks, key=ranks.__getitem__, reverse=reverse)
    return table.loc[having + [run for run in table.index if run not in ranks]]


def build_table(
    table: pd.DataFrame, folder: Path, metrics: list[str], by: str | None, reverse: bool, to: Format
) -> pd.DataFrame:
    """Returns what to print for some runs: sorted, and with the metrics that were asked for."""
    is_column = params.find_param_paths(by or "run", [*table, "run", "created"])
    readable = folder.name == "runs" and not is_column
    if by and readable and any(stats.exists(run, by) for run in table.index):
        metrics = [*metrics, by]
    measured = read_metrics(table, metrics, folder)
    table = sort_runs(table.join(measured), by, reverse).copy()
    keys = [key for key in table if key not in run_table.STANDARD and not key.startswith("_")]
    if to is not Format.table:
        return table[["_created", "status", "description", "parent", "job", *keys]]
    # A terminal has room for the params that tell these runs apart, and what was asked for.
    wanted = [_find_column(table, by)] if by and by != "run" and len(table) else []
    chosen = param_columns.choose_params(table, wanted)
    shown = ["_created", "status", "description"]
    table["_created"] = table["_created"].dt.strftime("%Y-%m-%d %H:%M")
    if TAGS in table and table[TAGS].notna().any():
        table[TAGS] = [", ".join(map(str, c)) if isinstance(c, list) else c for c in table[TAGS]]
        shown.append(TAGS)
    rest = [key for key in dict.fromkeys([*wanted, *measured]) if key not in (*shown, *chosen)]
    return pd.concat([table[shown], chosen, table[rest]], axis="columns")


def _format_last_value(curve: Any, kind: str) -> Any:
    last = curve.iloc[-1]
    if kind == "mean_std":
        return f"{last['μ']:.3g} ± {last['σ']:.3g}"
    if kind == "histogram":
        finite = "mean {mean:.3g}, std {std:.3g}, {min:.3g} to {max:.3g}".format_map(last)
        others = f", {last['nonfinite']:,.0f} not finite" if last["nonfinite"] else ""
        return (finite if last["count"] else "no finite values") + others
    if kind == "quantiles":
        return " ".join(f"{value:.3g}" for value in last)
    return f"{last:.1%}" if kind.endswith("_percent") else float(last)


def summarize_channels(run: str) -> pd.DataFrame:
    """Returns a row for each channel but the silent ones: its kind, size, last step and value."""
    rows = []
    for name, kind in stats.channels(run).items():
        if kind == "silent":
            continue
        try:
            records = stats.records(run, name)
        except DamagedError as error:
            warnings.warn(str(error), DamageWarning, 2)
            continue
        step, last = None, None
        if kind in MEANS and len((points := stats.points(run, name, by="step"))["step"]):
            end = _reading.find_last_point(points["time"]) + 1
            step = pd.array(points["step"][end - 1 : end], "Int64")[0]
            last = _format_last_value(pd.Series(points["value"][:end]), kind)
        elif len(records) and kind != "line":
            step = records["step"].iloc[-1]
            one_bin = kind in NEED_BINS  # which then covers the whole run
            rule = abs(records.index).max() + pd.Timedelta("1s") if one_bin else None
            last = _format_last_value(stats.pandas(run, name, rule=rule), kind)
        rows.append((name, kind, len(records), step, last))
    return pd.DataFrame(rows, columns=["channel", "kind", "records", "step", "last"], dtype=object)


def summarize_run(run: str) -> dict[str, Any]:
    snapshots = stored_ratings.refit_snapshots(files.root(), {run: storage.snapshots(run)})[run]
    return {
        "run": run,
        "status": runs.status(run),
        "info": runs.info(run),
        "channels": summarize_channels(run).to_dict("records"),
        "snapshots": [{"snapshot": idx, **metadata} for idx, metadata in snapshots.items()],
        "files": files.ls(run).drop(columns="file").to_dict("records"),
        "migrations": journal.list_migrations(files.path(run)),
        "deleted_channels": list(journal.find_deleted_channels(files.path(run))),
        "log": logs.read(run, tail=_LOG_RECORDS),
    }
