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
        highest rating, which is `eelo` or `score`, `stderr` and `bound`. `rivals` counts the run's
        other snapshots whose gap to it is within 1.96 errors. `gain` is the gap of the snapshot
        `last` over the snapshot `since`, and `gain_stderr` its error from the covariance. `trend`
        is `gaining` or `falling` if that is beyond 1.96 errors, and else `unclear`. If any ratings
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
    return league.unit.name_column(table)


def _make_squares(
    pairs: Pairs, players: list[str], scores: np.ndarray, spreads: np.ndarray, even: float
) -> np.ndarray:
    """Returns square arrays of the row's games against the column, its score, and its spread.

    `scores` are those of each pair's `low`. A player scores exactly `even` against itself.
    """
    distinct, places = np.unique(pairs.players.get_indexer(players), return_inverse=True)
    ours = np.isin(pairs.low, distinct) & np.isin(pairs.high, distinct)
    low, high = (np.searchsorted(distinct, side[ours]) for side in (pairs.low, pairs.high))
    squares = np.full((3, len(distinct), len(distinct)), np.nan)
    squares[:, low, high] = pairs.met[ours], scores[ours], spreads[ours]
    squares[:, high, low] = pairs.met[ours], 2 * even - scores[ours], spreads[ours]
    squares = squares[:, places[:, None], places]
    np.fill_diagonal(squares[1], even)
    np.fill_diagonal(squares[2], 0)
    return squares


def score_predecessors(pairs: Pairs, players: list[str], numbers: list[int]) -> pd.DataFrame:
    """Returns a row for each of a run's snapshots and each earlier one that it has met.

    Each seat counts equally in a share of the points, which has no error if a seat is missing.
    """
    seated = np.where(pairs.games > 0, pairs.games, np.nan)
    shares, spreads = np.nanmean(pairs.points / seated, 0), (1 / seated).sum(0) / 4
    squares = _make_squares(pairs, players, shares, spreads, 0.5)
    return _tabulate_drops(squares, numbers, of_shares=True)


def average_returns(fit: Fit, players: list[str], numbers: list[int]) -> pd.DataFrame:
    """As `score_predecessors`, with mean returns in place of shares of the points."""
    state = fit._workings
    means, errors = state.pairs.average_returns(state.parameters[-1]), state.estimate_pair_errors()
    squares = _make_squares(state.pairs, players, means, errors**2, 0)
    return _tabulate_drops(squares, numbers, of_shares=False)


def _tabulate_drops(squares: np.ndarray, numbers: list[int], of_shares: bool) -> pd.DataFrame:
    """Tests each score. Its variance is its spread, and for a share p that times p(1 - p)."""
    (games, score, spreads), rows, tests = squares, [], 0
    for i, j in np.argwhere(np.tril(games > 0, -1)):
        # Two-sample tests of this score against that of each snapshot from j up to this one.
        theirs, own, spread = score[j:i, j], spreads[i, j], spreads[j:i, j]
        drops, variances, stderr = theirs - score[i, j], own + spread, np.sqrt(own)
        if of_shares:
            pooled = (theirs * own + score[i, j] * spread) / variances
            variances = np.maximum(pooled * (1 - pooled) * variances, 1e-12)
            stderr *= np.sqrt(max(score[i, j] * (1 - score[i, j]), own / 2))
        z = drops / np.sqrt(variances)
        tests += np.isfinite(z).sum()
        k = np.nan_to_num(z, nan=-np.inf).argmax()
        met = numbers[i], numbers[j], round(games[i, j]), score[i, j], stderr
        rows.append((*met, numbers[j + k], drops[k], z[k]))
    names = ["snapshot", "predecessor", "games", "score", "stderr", "earlier", "drop", "forgot"]
    table = pd.DataFrame(rows, columns=names)
    return table.assign(forgot=table["forgot"] > -special.ndtri(_FALSE_ALARMS / max(tests, 1)))
