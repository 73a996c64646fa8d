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

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default, DefaultText
from . import bins, groupings, rating_channels, tables


class _DefaultKey(tuple[str, ...], Default):
    pass


_KEY, _RULE = _DefaultKey(tables.KEY), DefaultText("60s")
# A record of these kinds, as `rule=None` gives it, is not in the unit of a bin.
_RAW_KINDS = ("rate", "period", "duty", "std")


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


def _interpolated(curves: pd.DataFrame, places: dict[str, np.ndarray]) -> pd.DataFrame:
    """Fills the bins between a run's records, so that every run can be in every mean.

    A NaN that was logged stays, and no run is extended.
    """
    index, values = curves.index, curves.to_numpy(copy=True)
    xs = (index.total_seconds() if isinstance(index, pd.TimedeltaIndex) else index).to_numpy()
    for run, ys in zip(curves.columns, values.T, strict=True):
        own = bins.find_records(xs, places[run]) | ~np.isnan(ys)
        if own.any():
            ys[~own] = np.interp(xs[~own], xs[own], ys[own], np.nan, np.nan)
    return pd.DataFrame(values, index, curves.columns)


def _side_by_side(
    runs: pd.Index, channel: str, field: str | None, rule: Any, by: Any, places: dict[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns a column for each run: as it was logged, and interpolated between its `places`."""
    kind = stats.channels(next(iter(places)))[channel] if places else ""
    if isinstance(rule, Default):
        rule = bins.width(places.values(), by, kind)
    elif by == "step" and rule is None and kind not in _RAW_KINDS:
        rule = 1  # so that records which share a step are joined by the rule of their kind
    curves = stats.compare(runs, channel, field, rule, by=by)
    if kind == "line":  # which has its own x
        places = {run: stats.points(run, channel)["step"] for run in curves}
    elif by == "step" and rule is None:
        curves = curves.groupby(level=0).mean()
    return curves, _interpolated(curves, places)


def _average_groups(curves: pd.DataFrame, keys: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Returns each group's mean over its seeds, which is NaN wherever one of its runs is."""
    originals = groupings.find_originals(groupings.list_settings(table.loc[curves.columns]))
    means = {}
    for value, group in keys.groupby(list(keys)):
        own = curves[group.index]
        seeds = groupings.average_tries(own.to_numpy().T, [originals[run] for run in own])
        with np.errstate(invalid="ignore"):
            means[value] = seeds.mean(0)
        if 2 * own.notna().all(axis=1).sum() < own.notna().any(axis=1).sum():
            warnings.warn(
                f"The mean for {', '.join(map(_labels.text, value))} is mostly NaN, since it needs "
                f"all {len(group)} runs and {own.count().idxmin()} ended, began late or diverged; "
                "leave that out of the selection, or see each run with `tracking.stats.compare`.",
                stacklevel=3,
            )
    columns = pd.DataFrame(list(means), columns=keys.columns).astype(keys.dtypes)
    values = np.column_stack(list(means.values()))
    return pd.DataFrame(values, curves.index, pd.MultiIndex.from_frame(columns))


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

    A mean is of all of its runs, and is NaN where one has not begun, has ended or is NaN. Between
    its records a run is interpolated, so runs need not log at the same times or steps. Each run, a
    fork too, is on its own clock. A seed that was trained twice counts once. Runs that lack the
    channel, a part of the key, or the steps to read it by are skipped, with a warning.

    Args:
        channel: The channel's name, such as `elo-reference` or `loss.policy`.
        field: The column to take from a channel that has several, such as `μ` or `σ`. None takes
            `μ` from an eElo channel.
        key: The param, or params, that runs must share to be averaged. If it is not given and no
            run has all of the default's, it is the params that differ among the runs, other than
            seeds, or else `description`.
        selection: A selection, as `tracking.runs.select` takes it.
        rule: The width of a bin, as `tracking.stats.pandas` takes it. If it is not given, it suits
            the runs, and makes up to about 240 rows. If it is given by time, a mean is NaN in
            a bin where none of its runs has a value.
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
    places = _positions(keys.index, channel, by)
    bare = [run for run in places if not len(places[run])]
    stepless = bare if by == "step" else []
    skipped |= dict.fromkeys(bare, "no steps" if stepless else f"no {channel}")
    keys = keys.drop(index=bare)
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
    logged, curves = _side_by_side(keys.index, channel, field, rule, by, places)
    if TAGS in keys and not isinstance(key, Default):
        keys[TAGS] = groupings.labels(keys[TAGS])
    keys = keys.loc[curves.columns].convert_dtypes()
    means = _average_groups(curves, keys, shown.runs)
    if by == "time" and not isinstance(rule, Default):
        held = logged.notna().T.groupby([keys[name] for name in keys]).any().T
        means = means.where(held.to_numpy())
    means.attrs["skipped"] = skipped
    return means
