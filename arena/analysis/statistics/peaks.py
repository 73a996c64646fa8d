"""Each run's best snapshot, whether its training still gains, and whether it has forgotten."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tracking._extension.stored_ratings import CONDITIONS
from tracking._shared import Selection

from ..._errors import ArenaError
from ...ratings import Fit
from ...ratings.results import Pairs
from ..data import league_players, run_tables, variants, x_axes

_CLEAR = 1.96  # standard errors
_FALSE_ALARMS = 0.05  # the most that a run which never gets worse is marked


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
        selection: As `compare` takes it.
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
    what = "snapshots that no games tie to the others"
    run_tables.warn_of_left_out(what, untied, "`arena play` rates them", 3)
    idle = [run for run in league.runs if run not in set(league.snapshots["run"])]
    run_tables.warn_of_left_out("runs with no games", idle, stacklevel=3)
    return table


def _score_pairs(pairs: Pairs, players: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns square arrays of the row's games against the column, its score, and their worth.

    Each seat counts equally in a score. Its worth is the number of games that would give as sure a
    score with even seats, and is NaN if a seat is missing.
    """
    distinct, places = np.unique(pairs.players.get_indexer(players), return_inverse=True)
    ours = np.isin(pairs.low, distinct) & np.isin(pairs.high, distinct)
    low, high = (np.searchsorted(distinct, side[ours]) for side in (pairs.low, pairs.high))
    seated = np.where(pairs.games[:, ours] > 0, pairs.games[:, ours], np.nan)
    games, score, worth = np.full((3, len(distinct), len(distinct)), np.nan)
    games[low, high] = games[high, low] = pairs.met[ours]
    score[low, high] = np.nanmean(pairs.points[:, ours] / seated, 0)
    score[high, low] = 1 - score[low, high]
    worth[low, high] = worth[high, low] = 4 / (1 / seated).sum(0)
    square = np.ix_(places, places)
    return games[square], score[square], worth[square]


def score_predecessors(pairs: Pairs, players: list[str], numbers: list[int]) -> pd.DataFrame:
    """Returns a row for each of a run's snapshots and each earlier one that it has met."""
    games, score, worth = _score_pairs(pairs, players)
    np.fill_diagonal(score, 0.5)  # against itself, and known exactly
    np.fill_diagonal(worth, np.inf)
    rows, tests = [], 0
    for i, j in np.argwhere(np.tril(games > 0, -1)):
        # Two-sample tests of this score against that of each snapshot from j up to this one.
        theirs, own, spread = score[j:i, j], 1 / worth[i, j], 1 / worth[j:i, j]
        pooled = (theirs * own + score[i, j] * spread) / (own + spread)
        drops = theirs - score[i, j]
        z = drops / np.sqrt(np.maximum(pooled * (1 - pooled) * (own + spread), 1e-12))
        tests += np.isfinite(z).sum()
        k = np.nan_to_num(z, nan=-np.inf).argmax()
        stderr = np.sqrt(max(score[i, j] * (1 - score[i, j]), own / 2) * own)
        met = numbers[i], numbers[j], round(games[i, j]), score[i, j], stderr
        rows.append((*met, numbers[j + k], drops[k], z[k]))
    names = ["snapshot", "predecessor", "games", "score", "stderr", "earlier", "drop", "forgot"]
    table = pd.DataFrame(rows, columns=names)
    return table.assign(forgot=table["forgot"] > -special.ndtri(_FALSE_ALARMS / max(tests, 1)))
