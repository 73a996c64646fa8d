"""What finished jobs came to, and which of them no other beats."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import files, stats, storage
from .._errors import DamagedError, TrackingError
from .._support import ratings
from ..stats._channel import NO_LAST_VALUE
from . import _control, _queue

if TYPE_CHECKING:
    import pandas as pd

Measures = str | Sequence[str]
COLUMNS = ("status", "exit_code", "seconds", "description", "run")
_COUNTERS = {"samples": "n_samples", "flops": "n_flops"}


def _measures(run: str, snapshots: dict[int, Any]) -> dict[str, Any]:
    """Returns the last snapshot's counters and ratings, and each channel's last value."""
    found: dict[str, Any] = {}
    for name, kind in stats.channels(run).items():
        with contextlib.suppress(DamagedError):
            if kind not in NO_LAST_VALUE and len(curve := stats.pandas(run, name, rule=None)):
                found[name] = float((curve["μ"] if kind == "mean_std" else curve).iloc[-1])
    for about in list(snapshots.values())[-1:]:
        found |= {column: about[key] for column, key in _COUNTERS.items() if key in about}
        rated = ratings.published(about)
        found |= {channel: rating["eelo"] for channel, rating in rated.items()}
        found[ratings.RULES] = next((r.get(ratings.RULES) for r in rated.values()), None)
    return found


def results(description: str = "*") -> pd.DataFrame:
    """Returns a row for each finished job: how it ended, its wall time, params and measures.

    The measures are those of its newest run: `samples` and `flops` at the last snapshot, each
    channel's last value, and `eelo`, which is the commonest eElo channel, in the game `rules`.
    A param named like any of these is in `params.NAME`.
    """
    import pandas as pd

    ended = [job for job in _control.jobs(None, description).values() if job.status in _queue.FINAL]
    runs = [(job.runs or [""])[-1] for job in ended]
    snapshots = ratings.current(files.root(), {run: storage.snapshots(run) for run in runs if run})
    measured = [_measures(run, snapshots[run]) if run else {} for run in runs]
    if channel := ratings.commonest_channel(name for found in measured for name in found):
        measured = [{"eelo": found.get(channel), **found} for found in measured]
    own = (*COLUMNS, "job")
    measured = [
        {f"stats.{k}" if k in own else k: v for k, v in found.items()} for found in measured
    ]
    taken = {*own, *(name for found in measured for name in found)}
    parts = (
        pd.DataFrame(
            [
                (j.status, j.exit_code, j.seconds, j.description, r)
                for j, r in zip(ended, runs, strict=True)
            ],
            columns=list(COLUMNS),
        ).astype({"exit_code": "Int64", "seconds": float}),
        pd.DataFrame([job.params for job in ended]).rename(
            columns=lambda name: f"params.{name}" if name in taken else name
        ),
        pd.DataFrame(measured),
    )
    return pd.concat(parts, axis=1).set_axis(pd.Index([job.name for job in ended], name="job"))


def goals(maximize: Measures, minimize: Measures) -> dict[str, int]:
    """Returns 1 for each measure to maximise, and -1 for each to minimise."""
    more, less = (
        [names] if isinstance(names, str) else list(names) for names in (maximize, minimize)
    )
    if not more + less or set(more) & set(less):
        raise TrackingError("Name each measure to maximize or to minimize, such as eelo or flops.")
    return dict.fromkeys(more, 1) | dict.fromkeys(less, -1)


def scores(table: pd.DataFrame, signs: dict[str, int]) -> pd.DataFrame:
    """Returns the measures so that more is better. Those of a job that did not succeed are NaN."""
    import pandas as pd

    for name in signs:
        if name not in table:
            fix = (
                "`arena play` makes it"
                if name == "eelo"
                else f"there are {', '.join(map(str, table))}"
            )
            raise TrackingError(f"No measure {name!r} in these results; {fix}.")
    try:
        values = table[list(signs)].astype(float) * pd.Series(signs)
    except (TypeError, ValueError):
        raise TrackingError(f"{' and '.join(signs)} must be numbers to be compared.") from None
    return values.where(table["status"] == "succeeded", axis=0) if "status" in table else values


def leagues(table: pd.DataFrame, signs: dict[str, int]) -> Any:
    """Numbers the rows by the game that they are rated in, if a rating is among the measures."""
    import pandas as pd

    rated = ratings.RULES in table and any(n == "eelo" or ratings.is_channel(n) for n in signs)
    return pd.factorize(table[ratings.RULES] if rated else pd.Series(0, table.index))[0]


def pareto(
    table: pd.DataFrame, *, maximize: Measures = (), minimize: Measures = ()
) -> pd.DataFrame:
    """Returns the rows that no other equals in every measure and beats in one, ties included.

    Rows that lack a measure, or whose `status` is not succeeded, are left out. Ratings compare only
    within one game, so each of the table's `rules` has its own front.
    """
    import numpy as np

    signs = goals(maximize, minimize)
    values, league = scores(table, signs).to_numpy(), leagues(table, signs)
    front: list[int] = []
    for row in np.lexsort([*-values.T[::-1], league]):  # whatever beats a row comes before it
        ahead = values[front][league[front] == league[row]]
        beaten = (ahead >= values[row]).all(1) & (ahead > values[row]).any(1)
        if not (beaten.any() or np.isnan(values[row]).any()):
            front.append(row)
    return table.iloc[front]
