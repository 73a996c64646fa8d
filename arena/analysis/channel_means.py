"""Any channel, averaged over the runs that share some params."""

from __future__ import annotations

import contextlib
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from tracking import DamagedError, stats
from tracking._support.arguments import TAGS, Selection

from .. import _labels
from .._errors import ArenaError
from .._params import Default, DefaultText
from . import bins, groupings, rating_channels, tables


class _DefaultKey(tuple[str, ...], Default):
    pass


_KEY, _RULE = _DefaultKey(tables.KEY), DefaultText("60s")


def _own_keys(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the params that differ among runs, other than seeds, or else their descriptions."""
    params = pd.DataFrame(list(_labels.params_of(table).values()), table.index, dtype=object)
    columns = {
        name: list(
            held if all(isinstance(v, int | float) for v in held) else held.map(_labels.text)
        )
        for name, held in groupings.differences(params).items()
    }
    return pd.DataFrame(columns, table.index) if columns else table[["description"]]


def _keys(table: pd.DataFrame, key: str | Sequence[str], channel: str) -> tuple[pd.DataFrame, dict]:
    """Returns the key of each run that can be used, and the reason why each other cannot."""
    keys = table.reindex(columns=[key] if isinstance(key, str) else list(key))
    holders = [run for run in table.index if stats.exists(run, channel)]
    if isinstance(key, Default) and keys.loc[holders].dropna().empty:
        keys = _own_keys(table.loc[holders])
    skipped = dict.fromkeys(table.index.difference(holders, sort=False), f"no {channel}")
    skipped |= {run: f"no {lacks.idxmax()}" for run, lacks in keys.isna().iterrows() if lacks.any()}
    return keys.drop(index=list(skipped), errors="ignore"), skipped


def _positions(runs: pd.Index, channel: str, by: str) -> dict[str, np.ndarray]:
    """Returns the times or steps of each run's records."""
    found = {}
    for run in runs:
        with contextlib.suppress(DamagedError):  # `stats.compare` names it, and leaves it out
            found[run] = bins.positions(run, channel)[by]
    return found


def _interpolated(curves: pd.DataFrame, places: dict[str, np.ndarray], width: Any) -> pd.DataFrame:
    """Fills the bins between a run's records, so that a mean does not jump from run to run.

    A NaN that was logged stays, and no run is extended.
    """
    if isinstance(curves.index, pd.TimedeltaIndex):
        xs, width = curves.index.as_unit("us").to_numpy().astype(np.int64), round(width * 1e6)
        places = {run: np.round(times * 1e6).astype(np.int64) for run, times in places.items()}
    else:
        xs = curves.index.to_numpy()
    values = curves.to_numpy(copy=True)
    for run, ys in zip(curves.columns, values.T, strict=True):
        own = np.isin(xs, places[run] // width * width) | ~np.isnan(ys)
        if own.any():
            ys[~own] = np.interp(xs[~own], xs[own], ys[own], np.nan, np.nan)
    return pd.DataFrame(values, curves.index, curves.columns)


def _side_by_side(
    runs: pd.Index, channel: str, field: str | None, rule: Any, by: Any, places: dict[str, Any]
) -> pd.DataFrame:
    """Returns a column for each run. They are interpolated if `places` has their positions."""
    if isinstance(rule, Default) and places:
        rule = bins.width(places.values(), by, stats.channels(next(iter(places)))[channel])
    curves = stats.compare(runs, channel, field, rule, by=by)
    if not places or curves.index.name != by:  # a `line` has its own x
        return curves
    if by == "step" and (rule is None or isinstance(rule, str)):
        curves, rule = curves.groupby(level=0).mean(), 1
    return _interpolated(curves, places, rule)


def load_field(
    channel: str,
    field: str | None = None,
    key: str | Sequence[str] = _KEY,
    *,
    selection: Selection = "main/*",
    rule: Any = _RULE,
    by: Literal["time", "step"] = "time",
    **filters: Any,
) -> pd.DataFrame:
    """Returns any channel by time or by step, averaged over the runs that share some params.

    Each run, a fork too, is on its own clock, and counts from its first record to its last. Between
    its records it is interpolated, so runs need not log at the same times or steps. Runs that lack
    the channel, a part of the key, or the steps to read it by are skipped, with a warning.

    Args:
        channel: The channel's name, such as `elo-reference` or `loss.policy`.
        field: The column to take from a channel that has several, such as `μ` or `σ`. None takes
            `μ` from an eElo channel.
        key: The param, or params, that runs must share to be averaged. If it is not given and no
            run has all of the default's, it is the params that differ among the runs, other than
            seeds, or else `description`.
        selection: A selection, as `tracking.runs.select` takes it.
        rule: The width of a bin, as `tracking.stats.pandas` takes it. If it is not given, it suits
            the runs, and makes up to about 240 rows. If it is given by time, nothing is
            interpolated: a bin is the mean of the runs that have a value in it.
        by: `time` or `step`.
        **filters: Keep only some runs, by any column of `tracking.runs.pandas`. Each is a value, a
            glob or a list of those. An eElo channel's conditions are picked as in `snapshot_data`.

    Returns:
        A row for each bin, indexed by its first step, or by the time since a run's creation. The
        columns have a level for each param in `key`, and one for `conditions` if any are not the
        runs' own. `attrs["skipped"]` gives the reason for each skipped run.

    Raises:
        ArenaError: If every run is skipped, or a filter names no column or leaves no run.

    Example:
        ```python
        from arena import analysis
        from tracking import runs, stats

        for lr, seed in [(0.1, 0), (0.1, 1), (0.01, 0), (0.01, 1)]:
            with stats.to_run(runs.new_run(description="sweep", params={"lr": lr, "seed": seed})):
                for step in range(0, 13, 2 + seed):
                    stats.mean("loss", (1 - lr) ** step, step=step)
        print(analysis.load_field("loss", selection="sweep", by="step"))  # a column for each lr
        ```
    """
    if by not in ("time", "step"):
        raise ArenaError(f"by is 'time' or 'step', not {by!r}.")
    shown = rating_channels.choose(tables.selected(selection), channel, filters)
    with shown.reading():
        return _average(shown, channel, field, key, selection, rule, by)


def _average(
    shown: rating_channels.RatingChannel,
    channel: str,
    field: str | None,
    key: str | Sequence[str],
    selection: Selection,
    rule: Any,
    by: str,
) -> pd.DataFrame:
    """Returns the table of `load_field`. Runs in unlike conditions have columns of their own."""
    keys, skipped = _keys(shown.runs, key, channel)
    keys = shown.label(keys, keys.index)
    aligned = by == "step" or isinstance(rule, Default)
    places = _positions(keys.index, channel, by) if aligned else {}
    stepless = [run for run, steps in places.items() if by == "step" and not len(steps)]
    keys, skipped = keys.drop(index=stepless), skipped | dict.fromkeys(stepless, "no steps")
    if keys.empty:
        reasons = ", ".join(f"{n} with {why}" for why, n in Counter(skipped.values()).items())
        fix = "`arena play` makes eElo channels, and `tracking show RUN` lists a run's"
        raise ArenaError(
            f"No run in {tables.described(selection)} can be used ({reasons or 'no runs'}); "
            f"{'read it by time' if stepless else fix}."
        )
    if skipped:
        listed = "; ".join(f"{run} ({why})" for run, why in list(skipped.items())[:5])
        warnings.warn(f"Skipped {len(skipped)} runs: {listed}.", stacklevel=3)
    curves = _side_by_side(keys.index, channel, field, rule, by, places)
    if TAGS in keys and not isinstance(key, Default):
        keys[TAGS] = groupings.labels(keys[TAGS])
    curves.columns = pd.MultiIndex.from_frame(keys.loc[curves.columns].convert_dtypes())
    means = curves.T.groupby(level=list(keys)).mean().T
    if keys.shape[1] == 1:
        means.columns = pd.MultiIndex.from_arrays([means.columns])
    means.attrs["skipped"] = skipped
    return means
