"""How much training compute a larger search saves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._errors import ArenaError
from ..data import snapshot_tables, units
from . import frontiers
from .frontiers import Run, Source

_Searches = dict[Any, dict[Any, Run]]  # ratings, by count of nodes and then by run


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """What search is worth in training compute, as `tradeoff` finds it.

    Attributes:
        factor: How many times less training compute reaches the same rating with ten times the
            nodes. It is fitted over all the levels.
        costs: A row for each level and count of nodes. The columns are `eelo` or `score`,
            `nodes`, and the least training `flops` that reach that rating with that many nodes.
        low: The low end of the factor's 95% interval. It is NaN if there are under three runs and
            their ratings have no errors.
        high: The high end of that interval.
    """

    factor: float
    costs: pd.DataFrame
    low: float
    high: float


def _find_costs(searches: _Searches, levels: np.ndarray) -> np.ndarray:
    """Returns (levels, counts of nodes): the least log10 FLOPs that reach each level, or NaN.

    A level is all NaN unless two counts of nodes cross it.
    """
    costs = np.full((len(levels), len(searches)), np.nan)
    for column, runs in enumerate(searches.values()):
        if runs:
            grid, best, _ = frontiers.find_envelope(list(runs.values()))
            seen = (best[0] < levels) & (levels <= best[-1])
            i = np.searchsorted(best, levels[seen])
            short = (best[i] - levels[seen]) / (best[i] - best[i - 1])
            costs[seen, column] = grid[i] - short * (grid[i] - grid[i - 1])
    costs[np.isfinite(costs).sum(1) < 2] = np.nan
    return costs


def _fit_log_factor(costs: np.ndarray, counts: list[Any]) -> float:
    """Returns minus the slope of log10 FLOPs on log10 nodes, with an intercept for each level."""
    if not len(costs := costs[np.isfinite(costs).any(1)]):
        return np.nan
    nodes = np.where(np.isnan(costs), np.nan, np.log10(np.array(counts, float)))
    nodes -= np.nanmean(nodes, axis=1, keepdims=True)
    return float(-np.nansum(nodes * costs) / np.nansum(nodes**2))


def _bootstrap_margin(searches: _Searches, levels: np.ndarray, resamples: int) -> float:
    """Returns half of the 95% interval of the factor's log10, by the bootstrap."""
    names = list(dict.fromkeys(name for runs in searches.values() for name in runs))
    enough = len(names) >= frontiers.FEWEST_RUNS
    if not enough and not any(run[2].any() for runs in searches.values() for run in runs.values()):
        return np.nan
    # There is no argument for the seed, since `seed=` filters on the runs' param.
    rng, draws = np.random.default_rng(0), []
    for _ in range(resamples):
        # A run is in or out at every count of nodes, since they rate the same snapshots.
        kept = [names[i] for i in frontiers.resample_indices(len(names), rng)] if enough else names
        sample = {
            nodes: {
                name: frontiers.redraw_ratings(runs[name], rng) for name in kept if name in runs
            }
            for nodes, runs in searches.items()
        }
        draws.append(_fit_log_factor(_find_costs(sample, levels), list(searches)))
    # Resampling n runs understates their variance by (n - 1) / n, which matters when they are few.
    return float(1.96 * np.sqrt(pd.Series(draws).var() * len(names) / (len(names) - enough)))


def gather_searches(selection: Source, filters: dict[str, Any]) -> pd.DataFrame:
    """Returns the ratings of the runs on one board that were rated at several counts of nodes."""
    if not snapshot_tables.is_rated_table(selection):
        selection = snapshot_tables.snapshot_data(selection, all_nodes=True, **filters)
        filters = {}
    rows = snapshot_tables.gather_points(selection, filters.pop("channel", None), filters)
    rows = frontiers.keep_usable(rows, ["run", "nodes", "flops", "eelo"])
    rows = rows[rows.groupby("run")["nodes"].transform("nunique") > 1]
    if rows.empty:
        raise ArenaError(
            "No snapshot here is rated at several counts of nodes; "
            "`arena play RUN --nodes 4 --nodes 16 --nodes 64` does that."
        )
    if "boardsize" in rows and rows["boardsize"].nunique() > 1:
        sizes = sorted({*rows.boardsize})
        raise ArenaError(f"These are on boards {sizes}; pick one with boardsize=.")
    return rows


def fit_tradeoff(rows: pd.DataFrame, levels: Any, resamples: int) -> Tradeoff:
    searches = {nodes: frontiers.split_runs(part) for nodes, part in rows.groupby("nodes")}
    counts, targets = list(searches), np.unique(levels)
    if np.isnan(log_factor := _fit_log_factor(found := _find_costs(searches, targets), counts)):
        message = "Training crosses none of these levels at two counts of nodes; try others."
        raise ArenaError(message)
    half = _bootstrap_margin(searches, targets, resamples)
    factor, low, high = (10 ** (log_factor + np.array([0, -half, half]))).tolist()
    costs = pd.DataFrame(
        [(targets[i], counts[j], 10 ** found[i, j]) for i, j in np.argwhere(np.isfinite(found))],
        columns=["eelo", "nodes", "flops"],
    )
    return Tradeoff(factor, units.find_table_unit(rows).name_column(costs), low, high)
