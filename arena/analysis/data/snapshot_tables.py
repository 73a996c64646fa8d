"""A row for each rated or probed snapshot, or for each rating that was logged in training."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tracking import DamageWarning, files, stats, storage
from tracking._extension import stored_ratings
from tracking._shared import Selection

from ... import _probe_records
from ..._errors import ArenaError
from ..._ledger import ratings
from . import rating_channels, run_tables, table_columns, units, variants
from .table_columns import COUNTERS, IDS, METADATA, RESERVED, TRAINED_NODES

_MOST = 200  # points that are read from one run's channel
_PROBE = "probe-"  # starts the channels that `arena.probe` writes


def _read_counter(run: str, idx: int, metadata: dict[str, Any], key: str) -> Any:
    """Returns one of a snapshot's counters. One that is no number is None, with a warning."""
    try:
        value = metadata.get(key)
        return value if value is None or (number := float(value)) == value else number
    except (TypeError, ValueError, OverflowError):
        path = files.path(run, f"snapshots/{idx:06d}.json")
        warnings.warn(f"Left out {key} in {path}, which is not a number.", DamageWarning, 2)
        return None


def _list_numbers(metadata: dict[str, Any], taken: Collection[str]) -> dict[str, float]:
    """Returns the other numbers in a snapshot's metadata, such as `step`, by their columns."""
    return {
        METADATA * (key in taken) + key: value
        for key, value in metadata.items()
        if isinstance(key, str) and not key.startswith("_") and key not in COUNTERS.values()
        if type(value) is float or (type(value) is int and abs(value) < 2**63)
    }


def _read_progress(run: str, snapshots: dict[int, Any], created: Any) -> dict[int, dict[str, Any]]:
    """Returns each snapshot's counters. If a run keeps none, time counts from its creation."""
    found = {
        idx: {column: _read_counter(run, idx, metadata, key) for column, key in COUNTERS.items()}
        for idx, metadata in snapshots.items()
    }
    if not any(key in metadata for metadata in snapshots.values() for key in COUNTERS.values()):
        for idx, metadata in snapshots.items():
            found[idx]["time"] = (pd.Timestamp(metadata["_created"]) - created).total_seconds()
    return found


def make_rows(
    table: pd.DataFrame, by_run: dict[Any, dict[int, Any]], rated: dict[Any, dict[int, list[Any]]]
) -> list[dict[str, Any]]:
    """Returns a row for each dict of cells in `rated`, with its snapshot's params and counters."""
    params, rows = table_columns.tabulate_params(table).to_dict("index"), []
    for run, own in rated.items():
        snapshots = {idx: by_run[run][idx] for idx in own if own[idx]}
        for idx, counters in _read_progress(run, snapshots, table.at[run, "_created"]).items():
            row = {"run": run, "snapshot": idx, **params[run], **counters}
            for cells in own[idx]:
                rows.append(row | cells | _list_numbers(snapshots[idx], {*RESERVED, *row, *cells}))
    return rows


def _interpolate_counter(
    snapshots: list[Any], values: list[Any], times: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """Returns a counter at some records' times and steps, given its `values` at some snapshots.

    It goes by time, unless the snapshots' times are those of files that were copied together.
    """
    at = np.array([pd.Timestamp(about["_created"]).timestamp() for about in snapshots])
    if (np.diff(at) > 0).all():
        return np.interp(times, at, values, np.nan, np.nan)
    recorded = ({k: v for k, v in about.items() if v is not None} for about in snapshots)
    own = np.array([ratings.step_of(about) for about in recorded], float)
    if (np.diff(own) > 0).all():
        return np.interp(steps, own, values, np.nan, np.nan)
    return np.full(len(times), np.nan)


def _read_logged(run: str, channel: str, params: dict[Any, Any]) -> list[Any]:
    """Returns rows of a watcher's ratings, with the counters that the snapshots had by then."""
    only_logged = stored_ratings.Substitute([], with_logged=True)
    with stored_ratings.substitute_ratings({(run, channel): only_logged}):
        records = stats.records(run, channel)
    if not {"μ", "σ"} <= set(records):
        return []
    # Thinning keeps the last record, and each at which the ratings turn to NaN or recover.
    kept = np.diff(records["μ"].isna().to_numpy(), prepend=False)
    kept[:: 1 + len(records) // _MOST] = kept[-1:] = True
    records = records[kept]
    points = pd.DataFrame({"eelo": records["μ"].to_numpy(), "stderr": records["σ"].to_numpy()})
    snapshots = [
        about | {key: _read_counter(run, idx, about, key) for key in COUNTERS.values()}
        for idx, about in storage.snapshots(run).items()
    ]
    steps = records["step"].astype(float).to_numpy()
    times = np.array([at.timestamp() for at in records["at"]])
    for column, key in COUNTERS.items():
        known = [about for about in snapshots if about.get(key) is not None]
        values = [about[key] for about in known]
        points[column] = _interpolate_counter(known, values, times, steps) if known else np.nan
        if known and known[-1].get("n_samples") and column != "time":
            exact = steps * (values[-1] / known[-1]["n_samples"])
            points[column] = points[column].where(np.isnan(exact) | points[column].notna(), exact)
    if points["samples"].isna().all() and not np.isnan(steps).all():
        points[METADATA * ("step" in params) + "step"] = steps
    if points["time"].isna().all():
        points["time"] = records.index.total_seconds().to_numpy()
    named = {"run": run, "snapshot": None, **params}
    return [named | point for point in points.to_dict("records")]


def list_chosen_rows(
    table: pd.DataFrame, by_run: dict[Any, Any], channel: str, choice: variants.ChosenRatings
) -> list[dict[str, Any]]:
    """Returns a row for each chosen rating, and then for each that the chosen watchers logged."""
    rows = make_rows(table, by_run, variants.make_cells(choice, table))
    watched = table_columns.tabulate_params(table).loc[list(choice.logged)]
    for run, params in watched.to_dict("index").items():
        rows += _read_logged(str(run), channel, params | choice.logged[run])
    return rows


def tabulate_rows(
    rows: list[Any],
    selection: Selection,
    channel: str | None,
    table: pd.DataFrame,
    filters: dict[str, Any],
    varied: dict[Any, str],
) -> pd.DataFrame:
    """Returns ratings as a filtered table, or raises with advice. `table` has the selected runs."""
    sought = f"snapshots with {channel or 'a rating'} in {run_tables.describe_selection(selection)}"
    if not rows:
        raise run_tables.explain_no_ratings(sought, len(table))
    frame = pd.DataFrame(rows).astype({"flops": float, "time": float, "snapshot": "Int64"})
    keys = [key for key in table_columns.list_keys(table) if key not in frame]
    params, trained = tuple(table_columns.tabulate_params(table)), frame["run"].map(table["nodes"])
    if "nodes" in frame and (frame["nodes"] != trained).any():  # it still tells recipes apart
        frame[TRAINED_NODES], params = trained, (*params, TRAINED_NODES)
    frame = frame.join(table[keys], on="run")
    frame.attrs.update(keys=tuple(keys), channel=channel, params=params, variants=varied)
    if "eelo" in frame:  # filters name the columns that users see
        frame = units.find_table_unit(frame).name_column(frame)
        return units.read_table(run_tables.filter_rows(frame, filters, sought))
    return run_tables.filter_rows(frame, filters, sought)


def gather_ratings(
    selection: Selection,
    channel: str | None,
    filters: dict[str, Any],
    *,
    all_nodes: bool = False,
    logged: bool = False,
) -> pd.DataFrame:
    """Returns `snapshot_data` with `IDS`, and with `logged` the rows of runs that were watched."""
    table = run_tables.select_runs(selection)
    request, filters = variants.split_filters(filters, table)
    snapshots = ratings.snapshots_of(table.index)
    request = replace(request, all_nodes=all_nodes)
    narrowed = run_tables.narrow_runs(table, filters)
    channel = rating_channels.complete_channel(channel, {r: snapshots[r] for r in narrowed.index})
    channel, choice = rating_channels.choose_ratings(
        narrowed, snapshots, channel, request, logged=logged
    )
    rows = list_chosen_rows(table, snapshots, str(channel), choice)
    return tabulate_rows(rows, selection, channel, table, filters, choice.variants)


def is_rated_table(selection: Selection) -> bool:
    """Tells a table of ratings from one of runs, which may have a param called `score`."""
    if not isinstance(selection, pd.DataFrame):
        return False
    has_scores = {"score", "stderr"} <= set(selection) and units.find_table_unit(selection).is_score
    return "eelo" in selection or has_scores


def gather_points(selection: Any, channel: str | None, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the ratings that curves go through. A table of ratings is only filtered."""
    if not is_rated_table(selection):
        found = gather_ratings(selection, channel, filters, logged=True)
        return found.drop(columns=["_player", "_anchor"], errors="ignore")
    frame = units.read_table(run_tables.filter_rows(selection, filters, "ratings")).copy()
    frame.attrs.setdefault("channel", channel or "the anchor")
    return frame


def is_probe(channel: str | None) -> bool:
    """Tells whether a channel holds the results of `arena.probe`, and not ratings."""
    return isinstance(channel, str) and channel.startswith(_PROBE)


def gather_probes(selection: Selection, channel: str, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns rows like those of `snapshot_data`, with a probe's accuracy in the column `eelo`."""
    table, (_, at, count) = run_tables.select_runs(selection), channel.rpartition("@")
    search = {"nodes": int(count)} if at and count.isdecimal() else {}
    by_run = {run: storage.snapshots(run) for run in table.index if stats.exists(run, channel)}
    cells = {}
    for run, snapshots in by_run.items():
        scores = _probe_records.read_scores(run, channel, snapshots)
        found = ((idx, *scores[idx][:2]) for idx in snapshots if idx in scores)
        cells[run] = {idx: [search | {"eelo": mean, "stderr": error}] for idx, mean, error in found}
    if not (rows := make_rows(table, by_run, cells)):
        others = sorted({name for run in table.index for name in stats.channels(run)})
        has = ", ".join(filter(is_probe, others)) or "no probes"
        raise ArenaError(
            f"No snapshots with {channel} in {run_tables.describe_selection(selection)}: its "
            f"{len(table)} runs have {has}; `arena probe SELECTION FILE` makes such a channel."
        )
    return tabulate_rows(rows, selection, channel, table, filters, {})


def snapshot_data(
    selection: Selection = "*",
    *,
    channel: str | None = None,
    all_nodes: bool = False,
    **filters: Any,
) -> pd.DataFrame:
    """Returns a table of the rated snapshots, with their params, compute and ratings.

    Args:
        selection: A selection, as `tracking.runs.select` takes it.
        channel: The channel of ratings, such as `elo-reference` or `score-random`, or its anchor's
            name. None is the one that most runs hold, with a warning if that leaves others out.
        all_nodes: Whether to give a row for every count of nodes that a snapshot was rated at,
            and not only for its run's own.
        **filters: Keep only some rows, by any column. Each is a value, a glob or a list of those.
            `nodes`, `greedy`, `precision` and `openings` pick the ratings that `arena.play` made
            with those options, and `openings` may also be True or False. Otherwise a run has the
            ratings of its own conditions, or with a warning those of a variant if it has no others.
            If one of these words also names a param that matches, write `rating.precision`.

    Returns:
        A row for each rated snapshot. `run`, `snapshot`, `description` and `parent` say which it
        is, and each of the run's params has a column, such as `width` or `model.width`. `samples`,
        `flops` and `time` (in seconds) are the training so far. `eelo`, `stderr`, `games` and
        `bound` are the rating, `nodes` the search that was rated (if any is not its run's own,
        `params.nodes` has those), and `rules` the game that it was earned in. `conditions` is
        `own`, or a label such as `128 nodes, greedy`. Each other number in the snapshots' metadata
        has a column too, such as `step`, or `metadata.step` if that name is taken. So do the runs'
        `tags` and other keys of your own. `attrs["channel"]` is the channel. In a game that is
        rated by score, here and in every other table, `score` takes the place of `eelo`.

    Raises:
        ArenaError: If no selected snapshot is rated, or a filter names no column or leaves no row.

    Example:
        ```python
        import arena
        from arena import analysis

        arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        arena.play("main/3", games=2, progress=False)
        print(analysis.snapshot_data("main/3")[["snapshot", "samples", "eelo", "stderr"]])
        ```
    """
    rows = gather_ratings(selection, channel, filters, all_nodes=all_nodes).drop(columns=IDS)
    return units.find_table_unit(rows).name_column(rows)
