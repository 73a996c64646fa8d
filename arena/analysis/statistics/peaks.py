"""Each run's best snapshot, and whether its training still gains."""

from __future__ import annotations

import math
import warnings
from typing import Any

import pandas as pd

from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import Selection

from ..._errors import ArenaError
from ...ratings import Fit
from ...ratings.diagnostics import abridge_names
from ..data import league_players, variants, x_axes

_CLEAR = 1.96  # standard errors


def _find_peak(rows: pd.DataFrame, fit: Fit) -> dict[str, Any]:
    """Returns the columns on a run's best snapshot. Of identical ones, that is the last."""
    best = rows["eelo"][::-1].idxmax()
    gaps = (fit.difference(best, player) for player in rows.index if player != best)
    found = {"best": rows.at[best, "snapshot"], **rows.loc[best, ["eelo", "stderr", "bound"]]}
    return found | {"rivals": sum(gap <= _CLEAR * error for gap, error in gaps)}


def _measure_last_stretch(
    rows: pd.DataFrame, fit: Fit, column: str, stretch: float
) -> dict[str, Any]:
    """Returns the columns on a run's last stretch, whose ends do not depend on the ratings."""
    found = {"since": None, "last": rows["snapshot"].iloc[-1] if len(rows) else None}
    if len(rows) < 2:
        return found | {"gain": math.nan, "gain_stderr": math.nan, "trend": "unclear"}
    xs = rows[column].to_numpy(float)
    start = max((xs[:-1] <= (1 - stretch) * xs[-1] * (1 + 1e-9)).sum() - 1, 0)
    gain, error = fit.difference(rows.index[-1], rows.index[start])
    trend = "unclear" if abs(gain) <= _CLEAR * error else "gaining" if gain > 0 else "falling"
    found["since"] = rows["snapshot"].iloc[start]
    return found | {"gain": gain, "gain_stderr": error, "trend": trend}


def tabulate_peaks(rows: pd.DataFrame, fit: Fit, axis: x_axes.Axis, stretch: float) -> pd.DataFrame:
    """Returns the table of `best_snapshots`, from rated snapshots by their names in `fit`."""
    table = pd.DataFrame(
        {"run": run, "nodes": nodes}
        | _find_peak(of_run, fit)
        | _measure_last_stretch(axis.order_ratings(of_run), fit, axis.column, stretch)
        for (run, nodes), of_run in rows.groupby(["run", "nodes"], sort=False)
    ).astype(dict.fromkeys(("best", "since", "last"), "Int64"))
    return table.sort_values("eelo", ascending=False, kind="stable", ignore_index=True)


def best_snapshots(
    selection: Selection = "*", *, x: str = x_axes.USUAL, stretch: float = 0.5, **filters: Any
) -> pd.DataFrame:
    """Returns each run's best snapshot, and whether its last stretch of training still gains.

    The highest of several noisy ratings is biased up, and the more so the more `rivals` it has.
    The gain is free of that bias.

    Args:
        selection: A selection, as `tracking.runs.select` takes it. The selected runs must play in
            one league, once `filters` are applied.
        x: The measure of training, as `grouped_curves` takes it.
        stretch: The share of a run's training that its last stretch takes up, at least. It starts
            at the last snapshot that is so far back, or else at the first.
        **filters: As `fit` takes them, such as `width=64` or `channel="random"`.

    Returns:
        A row for each `run` and its `nodes`, strongest first. `best` is the snapshot with the
        highest rating, which is `eelo`, `stderr` and `bound`. `rivals` counts the run's other
        snapshots whose gap to it is within 1.96 errors. `gain` is the gap of the snapshot `last`
        over the snapshot `since`, and `gain_stderr` its error from the covariance. `trend` is
        `gaining` or `falling` if that is beyond 1.96 errors, and else `unclear`. If any ratings
        are not in their run's own conditions, `conditions` names them.

    Raises:
        ArenaError: If the runs have no games, play in several leagues or do not record `x`, or
            `stretch` is not above 0 and at most 1.
    """
    if isinstance(stretch, bool) or not (isinstance(stretch, int | float) and 0 < stretch <= 1):
        raise ArenaError(f"stretch must be a share above 0 and at most 1, not {stretch!r}.")
    league = league_players.find_played_league(selection, filters)
    rows = league.add_ratings(league.snapshots)
    untied, rows = list(rows.index[rows["eelo"].isna()]), rows[rows["eelo"].notna()]
    x_axes.warn_of_lacking(rows, axis := x_axes.find_axis(rows, x))
    table = tabulate_peaks(rows, league.fit, axis, stretch)
    if (rows[CONDITIONS] != variants.OWN).any():
        labels = rows.groupby(["run", "nodes"])[CONDITIONS].first()
        table = table.join(labels, on=["run", "nodes"])
    league.warn_of_caveats()
    if untied:
        message = f"Left out snapshots that no games tie to the others: {abridge_names(untied)}"
        warnings.warn(f"{message}; `arena play` rates them.", stacklevel=2)
    if idle := [run for run in league.runs if run not in set(league.snapshots["run"])]:
        warnings.warn(f"Left out runs with no games: {abridge_names(idle)}.", stacklevel=2)
    return table
