"""Tabulates finished jobs' results, and finds their Pareto front."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import files, stats, storage
from .._errors import DamagedError, TrackingError
from .._extension import stored_ratings
from .._extension.stored_ratings import CONDITIONS, RULES, is_channel, unit_of
from ..stats._channel import NO_LAST_VALUE
from ..stats._ratings import list_rating_channels
from ..stats._reading import read_last_value
from . import _control, _queue

if TYPE_CHECKING:
    import pandas as pd

Measures = str | Sequence[str]
_ENDING = ("status", "exit_code", "seconds", "description")
_COUNTERS = {"samples": "n_samples", "flops": "n_flops"}


def _read_measures(run: str, snapshots: dict[int, Any]) -> dict[str, Any]:
    """Returns the last snapshot's counters and ratings, and each channel's last value."""
    found: dict[str, Any] = {}
    for name, kind in stats.channels(run).items():
        with contextlib.suppress(DamagedError):
            if kind not in NO_LAST_VALUE and (last := read_last_value(run, name)) is not None:
                found[name] = last
    for metadata in list(snapshots.values())[-1:]:
        found |= {column: metadata[key] for column, key in _COUNTERS.items() if key in metadata}
        rated = stored_ratings.read_published(metadata)
        found |= {channel: stored_ratings.value_of(rating) for channel, rating in rated.items()}
        found[RULES] = next((r.get(RULES) for r in rated.values()), None)
        if variant := next((r.get(CONDITIONS) for r in rated.values()), None):
            found[CONDITIONS] = variant
    return found


def _read_ratings(run: str, measures: dict[str, Any]) -> dict[str, Any]:
    """Returns those of a run's measures that are ratings."""
    channels = list_rating_channels(run) if run else ()
    return {name: v for name, v in measures.items() if name in channels or is_channel(name)}


def _pick_channels(channels: list[str]) -> dict[str, Any]:
    """Returns the commonest of some channels of ratings, for each unit that they have."""
    return {
        unit: stored_ratings.commonest_channel(c for c in channels if unit_of(c) == unit)
        for unit in sorted(set(map(unit_of, channels)))
    }


def results(description: str = "*") -> pd.DataFrame:
    """Returns a table of finished jobs: how each ended, with its wall time, params and measures.

    A job's measures come from its newest run. They are each channel's last value, and the last
    snapshot's `samples`, `flops` and ratings. `eelo` repeats the eElo channel that most of the jobs
    have, `score` does so for games that are rated by score, and `rules` is the game that the
    snapshot was rated in. If a run was rated only in other ways than its own, `conditions` names
    them. Channels of the kinds `silent`, `line`, `quantiles`, `histogram`, `rate`, `period`, `std`
    and `timeaverage` are left out.

    Args:
        description: A glob that a job's description or name must match.

    Returns:
        A row per finished job, oldest first, indexed by `job`. The columns are `status`,
        `exit_code`, `seconds`, `description` and `run` (empty if it has none), then the params, and
        then the measures. A param that is named like another column is in `params.NAME`, and a
        channel that is named `job` or like one of the first five is in `stats.NAME`. So is one
        named `score`, if that column has ratings. `attrs["units"]` lists which of `eelo` and
        `score` do.
    """
    import pandas as pd

    ended = [job for job in _control.jobs(None, description).values() if job.status in _queue.FINAL]
    runs = [(job.runs or [""])[-1] for job in ended]
    held = {run: storage.snapshots(run) for run in runs if run}
    snapshots = stored_ratings.refit_snapshots(files.root(), held)
    measured = [_read_measures(run, snapshots[run]) if run else {} for run in runs]
    rated = [_read_ratings(run, found) for run, found in zip(runs, measured, strict=True)]
    units = _pick_channels([channel for found in rated for channel in found])
    own = (*_ENDING, "run", "job", *units.keys() & {"score"})
    measured = [
        {unit: ratings.get(channel) for unit, channel in units.items()}
        | {f"stats.{k}" if k in own else k: v for k, v in row.items()}
        for row, ratings in zip(measured, rated, strict=True)
    ]
    taken = {*own, *(name for found in measured for name in found)}
    endings = [(job.status, job.exit_code, job.seconds, job.description) for job in ended]
    table = pd.DataFrame(endings, columns=list(_ENDING)).assign(run=pd.Series(runs, dtype=str))
    params = pd.DataFrame([job.params for job in ended])
    parts = (
        table.astype({"exit_code": "Int64", "seconds": float}),
        params.rename(columns=lambda name: f"params.{name}" if name in taken else name),
        pd.DataFrame(measured),
    )
    table = pd.concat(parts, axis=1).set_axis(pd.Index([job.name for job in ended], name="job"))
    table.attrs["units"] = list(units)
    return table


def parse_goals(maximize: Measures, minimize: Measures) -> dict[str, int]:
    """Returns 1 for each measure to maximise, and -1 for each to minimise."""
    more, less = ([each] if isinstance(each, str) else list(each) for each in (maximize, minimize))
    if not more + less or set(more) & set(less):
        raise TrackingError("Name each measure to maximize or to minimize, such as eelo or flops.")
    return dict.fromkeys(more, 1) | dict.fromkeys(less, -1)


def score_rows(table: pd.DataFrame, signs: dict[str, int]) -> pd.DataFrame:
    """Returns the measures, signed so that more is better. A job that did not succeed has NaNs."""
    import pandas as pd

    for name in signs:
        if name not in table:
            known = ", ".join(map(str, table))
            fix = "`arena play` makes it" if name == "eelo" else f"there are {known}"
            fix += ", and `arena play` rates a scored game" * (name == "score")
            if name == "eelo" and "score" in table.attrs.get("units", ()):
                fix = "their game is rated by `score`"
            raise TrackingError(f"No measure {name!r} in these results; {fix}.")
    try:
        values = table[list(signs)].astype(float) * pd.Series(signs)
    except (TypeError, ValueError):
        raise TrackingError(f"{' and '.join(signs)} must be numbers to be compared.") from None
    return values.where(table["status"] == "succeeded", axis=0) if "status" in table else values


def name_leagues(table: pd.DataFrame, signs: dict[str, int]) -> pd.Series:
    """Returns a name for each row, which is the same for rows whose measures can be compared.

    If a rating is among the measures, it is of the game and any variant. Otherwise it is empty.
    """
    named = table.reindex(columns=[RULES, CONDITIONS]).astype(object).fillna("")
    names = (named[RULES] + " " + named[CONDITIONS]).map(str.strip)
    in_eelo = [name for name in table if name == "eelo" or is_channel(str(name))]
    if signs.keys() & in_eelo:
        return names
    # Beside a rating in eElo, a score is a measure that the run logged itself.
    scored = any(name == "score" or unit_of(name) == "score" for name in signs)
    scored &= "score" in table.attrs.get("units", [unit_of(str(name)) for name in table])
    return names.where(table[in_eelo].isna().all(axis=1) & scored, "")


def pareto(
    table: pd.DataFrame, *, maximize: Measures = (), minimize: Measures = ()
) -> pd.DataFrame:
    """Returns the Pareto front of a table of results.

    A row is on the front unless another is at least as good in every measure and better in one, so
    rows that tie all stay. Rows that lack a measure, or whose `status` is not `succeeded`, are left
    out. Ratings compare only within one game, so if a measure is a rating, each of the table's
    `rules` has its own front.

    Args:
        table: A table from `results`, or any other with the measures as columns.
        maximize: The column or columns in which more is better.
        minimize: The column or columns in which less is better.

    Returns:
        The table's rows that are on the front, with all their columns. Each game's rows are
        together, with the best in the first measure first.

    Raises:
        TrackingError: No measure is named, or one is in both arguments, is not a column or is not
            numeric.

    Example:
        ```python
        import pandas as pd
        from tracking import jobs

        table = pd.DataFrame({"eelo": [1.0, 2.0, 1.5], "flops": [1e9, 1e10, 1e11]})
        print(jobs.pareto(table, maximize="eelo", minimize="flops"))  # rows 1 and 0
        ```
    """
    import numpy as np

    signs = parse_goals(maximize, minimize)
    values, league = score_rows(table, signs).to_numpy(), name_leagues(table, signs).factorize()[0]
    front: list[int] = []
    for row in np.lexsort([*-values.T[::-1], league]):  # whatever beats a row comes before it
        ahead = values[front][league[front] == league[row]]
        beaten = (ahead >= values[row]).all(1) & (ahead > values[row]).any(1)
        if not (beaten.any() or np.isnan(values[row]).any()):
            front.append(row)
    return table.iloc[front]
