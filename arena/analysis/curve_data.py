"""The points of each run's curve: its rated snapshots, or else what was logged as it trained."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from tracking import stats, storage
from tracking._support.arguments import Selection

from .._ledger import ratings
from . import tables

_MOST = 200  # points that are read from one run's channel


def _logged(run: str, channel: str, step_column: str) -> pd.DataFrame:
    """Returns a channel's ratings, with the counters that its snapshots had at those times."""
    records = stats.records(run, channel)
    if not {"μ", "σ"} <= set(records):
        return pd.DataFrame()
    records = records.iloc[:: 1 + len(records) // _MOST]
    points = pd.DataFrame({"eelo": records["μ"].to_numpy(), "stderr": records["σ"].to_numpy()})
    snapshots = [
        about | {key: tables.counter(run, idx, about, key) for key in tables.COUNTERS.values()}
        for idx, about in storage.snapshots(run).items()
    ]
    steps = records["step"].astype(float).to_numpy()
    times = np.array([at.timestamp() for at in records["at"]])
    for column, key in tables.COUNTERS.items():
        known = [about for about in snapshots if about.get(key) is not None]
        at = [pd.Timestamp(about["_created"]).timestamp() for about in known]
        values = [about[key] for about in known]
        points[column] = np.interp(times, at, values, np.nan, np.nan) if known else np.nan
        if known and known[-1].get("n_samples") and column != "time":
            exact = steps * (values[-1] / known[-1]["n_samples"])
            points[column] = points[column].where(np.isnan(exact) | points[column].notna(), exact)
    if points["samples"].isna().all() and not np.isnan(steps).all():
        points[step_column] = steps
    if points["time"].isna().all():
        points["time"] = records.index.total_seconds().to_numpy()
    return points


def curve_points(
    selection: Selection, channel: str | None, filters: dict[str, Any]
) -> pd.DataFrame:
    """Returns the rows of `snapshot_data`, and rows for runs whose ratings are only in a channel.

    The added rows have no `snapshot`. A table that already has an `eelo` column is only filtered.
    """
    if isinstance(selection, pd.DataFrame) and "eelo" in selection:
        frame = tables.filtered(selection, filters, "ratings")
        if "channel" not in frame.attrs:
            frame = frame.copy()
            frame.attrs["channel"] = channel or "the anchor"
        return frame
    table, channel = tables.selected(selection), tables.full_channel(channel)
    snapshots = ratings.snapshots_of(table.index)
    fitting = tables.narrowed(table, filters)
    channel = channel or tables.commonest_channel(
        [*stats.channels(run), *tables.rated_channels(snapshots[run])] for run in fitting.index
    )
    rows, about = (
        tables.rated_rows(table, snapshots, channel, "nodes" in filters),
        tables.params_by_run(table),
    )
    rated = {row["run"] for row in rows}
    for run in table.index:
        if channel and run not in rated and stats.exists(run, channel):
            step_column = tables.METADATA * ("step" in about[run]) + "step"
            points = _logged(run, channel, step_column).to_dict("records")
            rows += [{"run": run, "snapshot": None, **about[run], **point} for point in points]
    return tables.rated_frame(rows, selection, channel, table, filters)
