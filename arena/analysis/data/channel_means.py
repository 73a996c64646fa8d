"""Any channel as a table, averaged over the runs that share some params."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from tracking import stats
from tracking._shared import TAGS, Selection

from ... import _labels
from ..._errors import ArenaError
from ..._params import Default, DefaultText
from . import channel_data, groupings, rating_channels, run_tables, table_columns


class _DefaultKey(tuple[str, ...], Default):
    pass


_KEY, _RULE = _DefaultKey(table_columns.KEY), DefaultText("60s")


def _find_keys(table: pd.DataFrame, key: str | Sequence[str]) -> pd.DataFrame:
    """Returns each run's key. If none has the default one, that is what tells the runs apart."""
    keys = table.reindex(columns=[key] if isinstance(key, str) else list(key))
    if TAGS in keys:
        keys[TAGS] = groupings.normalise_cells(keys[TAGS]).where(keys[TAGS].notna())
    if not (isinstance(key, Default) and keys.dropna().empty):
        return keys
    varied = groupings.find_differences(groupings.tabulate_settings(table).drop(columns="_parent"))
    for name, held in varied.items():
        numbers = all(isinstance(value, int | float) for value in held)
        varied[name] = held.infer_objects() if numbers else held.map(_labels.format_value)
    return pd.DataFrame(varied) if varied else table[["description"]]


def _average_groups(curves: pd.DataFrame, keys: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Returns each group's mean over its seeds, which is NaN wherever one of its runs is."""
    originals = groupings.find_originals(groupings.tabulate_settings(table.loc[curves.columns]))
    means = {}
    for value, group in keys.groupby(list(keys)):
        own = curves[group.index]
        seeds = groupings.average_tries(own.to_numpy().T, [originals[run] for run in own])
        with np.errstate(invalid="ignore"):
            means[value] = seeds.mean(0)
        if 2 * own.notna().all(axis=1).sum() < own.notna().any(axis=1).sum():
            name = ", ".join(map(_labels.format_value, value))
            warnings.warn(
                f"The mean for {name} is mostly NaN, since it needs "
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
            `μ` from a channel of ratings.
        key: The param, or params, that runs must share to be averaged. If it is not given and no
            run has all of the default's, it is the params that differ among the runs, other than
            seeds, or else `description`.
        selection: A selection, as `tracking.runs.select` takes it.
        rule: The width of a bin, as `tracking.stats.pandas` takes it. If it is not given, it suits
            the runs, and makes up to about 240 rows. If it is given by time, a mean is NaN in
            a bin where none of its runs has a value.
        by: `time` or `step`.
        **filters: As `channel_curves` takes them.

    Returns:
        A row for each bin, indexed by its first step, or by the time since a run's creation. The
        columns have a level for each param in `key`, and one for `conditions` if any are not the
        runs' own, and for `game` if they are scores of several. `attrs["skipped"]` gives the reason
        for each skipped run.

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
    shown = rating_channels.open_channel(run_tables.select_runs(selection), channel, filters)
    with shown.substitute():
        points, skipped = channel_data.read_points(shown.runs, channel, field, by)
        keys = shown.add_conditions(_find_keys(shown.runs.loc[list(points)], key), points)
        games = shown.runs["game"][list(points)]
        if shown.has_ratings and shown.find_unit(points).is_score and games.nunique() > 1:
            keys = keys.assign(game=games)  # each has its own units
        places = {run: channel_data.locate_records(run, channel)[by] for run in points}
        skipped |= {run: "no steps" for run in places if not len(places[run])}
        skipped |= {run: f"no {row.idxmax()}" for run, row in keys.isna().iterrows() if row.any()}
        if not (places := {run: xs for run, xs in places.items() if run not in skipped}):
            reasons = ", ".join(f"{n} with {why}" for why, n in Counter(skipped.values()).items())
            fix = "`arena play` makes channels of ratings, and `tracking show RUN` lists a run's"
            fix = "read it by time" if "no steps" in skipped.values() else fix
            raise ArenaError(
                f"No run in {run_tables.describe_selection(selection)} can be used "
                f"({reasons or 'no runs'}); {fix}."
            )
        channel_data.warn_of_skipped(skipped)
        kind, width = stats.channels(next(iter(places)))[channel], rule
        if isinstance(rule, Default):
            width = channel_data.choose_width(places.values(), by, kind)
        elif by == "step" and rule is None and kind not in channel_data.POOLED_KINDS:
            width = 1  # so that records which share a step are joined by the rule of their kind
        if kind == "line":  # which has its own x
            places = {run: points[run]["step"] for run in places}
        curves, held = channel_data.tabulate_bins(places, channel, field, width, by)
    keys = keys.loc[curves.columns].convert_dtypes()
    means = _average_groups(curves, keys, shown.runs)
    if by == "time" and not isinstance(rule, Default):
        means = means.where(held.T.groupby([keys[name] for name in keys]).any().T.to_numpy())
    means.attrs["skipped"] = skipped
    return means
