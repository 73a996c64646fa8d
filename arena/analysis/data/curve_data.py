"""The points of each run's curve: its rated or probed snapshots, or what was logged in training."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tracking import runs, stats, storage
from tracking._support.arguments import Selection

from ... import _probe_records
from ..._errors import ArenaError
from ..._ledger import Ledger, ratings
from . import rating_bands, tables

_MOST = 200  # points that are read from one run's channel
_PROBE = "probe-"  # starts the channels that `arena.probe` writes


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


def _logged(run: str, channel: str, params: dict[Any, Any]) -> list[Any]:
    """Returns a channel's ratings, with the counters that its snapshots had at those times."""
    records = stats.records(run, channel)
    if not {"μ", "σ"} <= set(records):
        return []
    # Thinning keeps the last record, and each at which the ratings turn to NaN or recover.
    kept = np.diff(records["μ"].isna().to_numpy(), prepend=False)
    kept[:: 1 + len(records) // _MOST] = kept[-1:] = True
    records = records[kept]
    points = pd.DataFrame({"eelo": records["μ"].to_numpy(), "stderr": records["σ"].to_numpy()})
    snapshots = [
        about | {key: tables.counter(run, idx, about, key) for key in tables.COUNTERS.values()}
        for idx, about in storage.snapshots(run).items()
    ]
    steps = records["step"].astype(float).to_numpy()
    times = np.array([at.timestamp() for at in records["at"]])
    for column, key in tables.COUNTERS.items():
        known = [about for about in snapshots if about.get(key) is not None]
        values = [about[key] for about in known]
        points[column] = _interpolate_counter(known, values, times, steps) if known else np.nan
        if known and known[-1].get("n_samples") and column != "time":
            exact = steps * (values[-1] / known[-1]["n_samples"])
            points[column] = points[column].where(np.isnan(exact) | points[column].notna(), exact)
    if points["samples"].isna().all() and not np.isnan(steps).all():
        points[tables.METADATA * ("step" in params) + "step"] = steps
    if points["time"].isna().all():
        points["time"] = records.index.total_seconds().to_numpy()
    return points.to_dict("records")


def _look_up_terms(frame: pd.DataFrame) -> list[Any]:
    """Returns the terms of each row of a user's table that is still a rating in this store."""
    terms: dict[Any, Any] = {}
    if "stderr" in frame and Ledger().path.exists():
        places = frame.groupby("run").indices
        stored = ratings.readable_snapshots_of(run for run in runs.select("*") if run in places)
        for run, snapshots in stored.items():
            rows = frame.iloc[places[run]][["eelo", "stderr"]].astype(float)
            found = rating_bands.match_terms(snapshots, rows["eelo"], rows["stderr"])
            terms.update(zip(places[run], found, strict=True))
    return [terms.get(i) for i in range(len(frame))]


def curve_points(
    selection: Selection, channel: str | None, filters: dict[str, Any], *, terms: bool = False
) -> pd.DataFrame:
    """Returns the rows of `snapshot_data`, and rows for runs whose ratings are only in a channel.

    The added rows have no `snapshot`. A table that already has an `eelo` column is only filtered.
    With `terms`, the column `_terms` has what `rating_bands.compare_points` takes.
    """
    if isinstance(selection, pd.DataFrame) and "eelo" in selection:
        frame = tables.filtered(selection, filters, "ratings")
        if "channel" not in frame.attrs:
            frame = frame.copy()
            frame.attrs["channel"] = channel or "the anchor"
        return (
            frame.assign(_terms=pd.Series(_look_up_terms(frame), frame.index)) if terms else frame
        )
    found = tables.gather_ratings(selection, channel, filters, read_logged=_logged)
    hidden = [column for column in tables.IDS if not (terms and column == "_terms")]
    return found.drop(columns=hidden, errors="ignore")


def add_errors(points: pd.DataFrame, drawn: Any = True) -> pd.DataFrame:
    """Swaps `_terms` for the columns of `rating_bands.compare_points`, among the `drawn` rows."""
    terms = points["_terms"] if "_terms" in points else pd.Series(None, points.index, object)
    errors = rating_bands.compare_points(list(np.where(drawn, terms, None)))
    return points.drop(columns=["_terms", *rating_bands.COLUMNS], errors="ignore").assign(**errors)


def is_probe(channel: str | None) -> bool:
    """Tells whether a channel holds the results of `arena.probe`, and not ratings."""
    return isinstance(channel, str) and channel.startswith(_PROBE)


def probe_points(selection: Selection, channel: str, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns rows like those of `snapshot_data`, with a probe's accuracy in the column `eelo`."""
    table, rows = tables.selected(selection), []
    about, (_, at, count) = tables.params_by_run(table), channel.rpartition("@")
    search = {"nodes": int(count)} if at and count.isdecimal() else {}
    for run in (run for run in table.index if stats.exists(run, channel)):
        scores = _probe_records.read_scores(run, channel, snapshots := storage.snapshots(run))
        taken = {"run", "snapshot", "accuracy", *tables.COUNTERS, *tables.RATING, *about[run]}
        for idx, counters in tables._progress(run, snapshots, table.at[run, "_created"]).items():
            if idx in scores:
                row = {"run": run, "snapshot": idx, **about[run], **search, **counters}
                row["eelo"], row["stderr"] = scores[idx]
                rows.append(row | tables._numbers(snapshots[idx], taken))
    if not rows:
        others = sorted({name for run in table.index for name in stats.channels(run)})
        has = ", ".join(filter(is_probe, others)) or "no probes"
        raise ArenaError(
            f"No snapshots with {channel} in {tables.described(selection)}: its {len(table)} runs "
            f"have {has}; `arena probe SELECTION FILE` makes such a channel."
        )
    return tables.rated_frame(rows, selection, channel, table, filters)
