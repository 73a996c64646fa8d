"""What `tracking show` prints."""

from __future__ import annotations

import warnings
from typing import Any

import pandas as pd

from .. import files, logs, runs, stats, storage
from .._errors import DamagedError, DamageWarning
from .._extension import stored_ratings
from .._store.edits import journal
from ..stats._channel import NEED_BINS

_LOG_RECORDS = 10


def _format_last_value(curve: Any, kind: str) -> Any:
    """Returns a curve's last value, in the form that `tracking show` prints for its kind."""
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
        if len(records) and kind != "line":
            step = records["step"].iloc[-1]
            one_bin = kind in NEED_BINS  # which then covers the whole run
            rule = abs(records.index).max() + pd.Timedelta("1s") if one_bin else None
            last = _format_last_value(stats.pandas(run, name, rule=rule), kind)
        rows.append((name, kind, len(records), step, last))
    return pd.DataFrame(rows, columns=["channel", "kind", "records", "step", "last"], dtype=object)


def summarize_run(run: str) -> dict[str, Any]:
    """Returns all that `tracking show` prints about a run."""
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
