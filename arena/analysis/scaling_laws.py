"""Draws the compute frontier, and what search is worth in training compute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from .._errors import ArenaError
from ..ratings.fitting import ELO_PER_EELO
from . import frontiers, style, tables
from .frontiers import FrontierFit, Source


def scaling(
    selection: Source = "*",
    *,
    resamples: int = 200,
    seed: int = 0,
    ax: Axes | None = None,
    **filters: Any,
) -> FrontierFit:
    """Draws every run's curve, each board size's compute frontier, and the law fitted to those.

    It is `fit_frontier` with a picture.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `boardsize`, `flops`, `eelo` and optionally `stderr`.
        resamples: How many resamples the intervals come from, at least 2.
        seed: The seed of the resampling.
        ax: The axes to draw on. None makes a new pyplot figure.
        **filters: Keep only some ratings, by any param or column. Each is a value, a glob or a
            list of those. `channel` picks the zero point, as in `snapshot_data`.

    Returns:
        The law's parameters, and the frontiers that it was fitted to.

    Raises:
        ArenaError: Where `fit_frontier` does.
    """
    boards, channel = frontiers.boards_of(selection, filters)
    fit, ax, keys = frontiers.fitted(boards, resamples, seed), style.axes_or_new(ax), []
    for (size, runs), shade in zip(boards.items(), style.colours(len(boards)), strict=True):
        for x, eelo, _ in runs.values():
            ax.plot(10**x, eelo, color=shade, alpha=min(0.25, 5 / len(runs)), linewidth=0.7)
        rows = fit.frontier[fit.frontier["boardsize"] == size]
        keys += ax.plot(rows.flops, rows.eelo, color=shade, lw=2, label=f"{size:g}x{size:g}")
        ax.plot(rows.flops, rows.fitted, color=shade, linestyle="--", linewidth=1.2)
    keys += [Line2D([], [], color="0.3", linestyle="--", linewidth=1.2, label="fit")]
    ax.legend(handles=keys, frameon=False, loc="lower right")
    style.log_x(ax, style.FLOPS)
    style.dress(ax, channel)
    slope, low, high = fit.table.iloc[0] * ELO_PER_EELO
    doubt = f" (95%: {low:.0f} to {high:.0f})" if np.isfinite(low) else ""
    ax.set_title(f"{slope:.0f} Elo for each tenfold in compute{doubt}")
    return fit


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """What search is worth in training compute, as `tradeoff` finds it.

    Attributes:
        factor: How many times less training compute reaches the same eElo with ten times the
            nodes. It is fitted over all the levels.
        costs: A row for each level and count of nodes. The columns are `eelo`, `nodes`, and the
            least training `flops` that reach that eElo with that many nodes.
    """

    factor: float
    costs: pd.DataFrame


def _costs(rows: pd.DataFrame, levels: Sequence[float]) -> pd.DataFrame:
    """Returns `Tradeoff.costs`. A level is left out unless two counts of nodes cross it."""
    found = []
    for nodes, part in rows.groupby("nodes"):
        grid, best, _ = frontiers.envelope(list(frontiers.runs_of(part).values()))
        for level in levels:
            if best[0] < level <= best[-1]:  # else the crossing was not seen
                i = int(np.searchsorted(best, level))
                cost = np.interp(level, best[i - 1 : i + 1], grid[i - 1 : i + 1])
                found.append((level, nodes, 10**cost))
    costs = pd.DataFrame(found, columns=["eelo", "nodes", "flops"])
    costs = costs[costs["eelo"].duplicated(keep=False)]
    return costs.sort_values(["eelo", "nodes"], ignore_index=True)


def tradeoff(
    selection: Source = "*",
    *,
    levels: Sequence[float] | None = None,
    ax: Axes | None = None,
    **filters: Any,
) -> Tradeoff:
    """Draws the training compute that reaches each level of eElo, at each count of search nodes.

    It needs snapshots of one league that were rated at several counts, as by
    `arena.play(run, nodes=[4, 16, 64])`.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `nodes`, `flops` and `eelo`.
        levels: The eElos to reach. None picks a few round numbers that span most of the ratings.
        ax: The axes to draw on. None makes a new pyplot figure.
        **filters: Keep only some ratings, by any param or column. Each is a value, a glob or a
            list of those. `channel` picks the zero point, as in `snapshot_data`.

    Returns:
        The compute for each level and count, and how much of it ten times the search saves.

    Raises:
        ArenaError: If no run is rated at several counts, the runs play several games or board
            sizes, or training crosses no level at two counts.
    """
    if not (isinstance(selection, pd.DataFrame) and "eelo" in selection):
        selection = tables.snapshot_data(selection, all_nodes=True, **filters)
        filters = {}
    rows = frontiers.rows_of(selection, ["run", "nodes", "flops", "eelo"], filters)
    rows = rows[rows.groupby("run")["nodes"].transform("nunique") > 1]
    if rows.empty:
        raise ArenaError(
            "No snapshot here is rated at several counts of nodes; "
            "`arena play RUN --nodes 4 --nodes 16 --nodes 64` does that."
        )
    if "boardsize" in rows and rows["boardsize"].nunique() > 1:
        raise ArenaError(
            f"These are on boards {sorted({*rows.boardsize})}; pick one with boardsize=."
        )
    if levels is None:
        levels = list(MaxNLocator(7).tick_values(*rows["eelo"].quantile([0.2, 0.97])))
    if (costs := _costs(rows, np.atleast_1d(levels).tolist())).empty:
        raise ArenaError(
            "Training crosses none of these levels at two counts of nodes; try others."
        )
    logs = np.log10(costs[["nodes", "flops"]].astype(float))
    logs -= logs.groupby(costs["eelo"]).transform("mean")
    factor = float(10 ** -(logs.nodes @ logs.flops / (logs.nodes @ logs.nodes)))

    ax, lines = style.axes_or_new(ax), costs.groupby("eelo")
    for (level, line), shade in zip(lines, style.colours(len(lines)), strict=True):
        ax.plot(line.flops, line.nodes, color=shade, marker=".", label=f"{level:zg} eElo")
    style.log_x(ax, style.FLOPS)
    style.frame(ax)
    ax.set(yscale="log", ylabel="search nodes for each move")
    counts = sorted({*costs["nodes"]})
    ax.set_yticks(counts, [f"{count:g}" for count in counts])
    ax.yaxis.set_minor_locator(NullLocator())
    ax.legend(frameon=False, reverse=True, loc="center left", bbox_to_anchor=(1, 0.5))
    ax.set_title(f"ten times the search saves {factor:.1f} times the training")
    return Tradeoff(factor, costs)
