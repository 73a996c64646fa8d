"""How far the queue's active jobs have got."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tracking import jobs, runs, stats, storage
from tracking._shared import flatten_params

from .table_columns import KEY

_COLUMNS = ["job", "run", "seconds", "step", "target", "fraction", "snapshots", "warnings"]


def _measure_run(run: str) -> dict[str, Any]:
    """Returns the columns of `progress` that come from a job's run."""
    channels = stats.channels(run)
    names = ["count.samples"] if "count.samples" in channels else channels
    step = pd.Series(
        [stats.records(run, name)["step"].max() for name in names], dtype="Int64"
    ).max()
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
        params = flatten_params(params) | params
        own = {"job": job.name, "seconds": job.seconds, "warnings": ", ".join(job.warnings)}
        rows.append(own | (_measure_run(made[0]) if made else {"run": "", "snapshots": 0}))
        places.append([str(v) if isinstance(v, list | dict) else v for v in map(params.get, key)])
    index = pd.MultiIndex.from_frame(pd.DataFrame(places, columns=key))
    kinds = {"step": "Int64", "target": "Int64", "fraction": float, "seconds": float}
    return pd.DataFrame(rows, columns=_COLUMNS).astype(kinds).set_axis(index)
