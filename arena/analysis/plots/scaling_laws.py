"""Draws the compute frontier, and what search is worth in training compute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from ..._errors import ArenaError, checked_int
from ..data import tables, variants
from ..statistics import frontiers
from ..statistics.frontiers import FrontierFit, Run, Source
from . import legends, sheets, style

_PANEL = (5.6, 4.4)  # inches
_Searches = dict[Any, dict[Any, Run]]  # ratings, by count of nodes and then by run


def _draw_frontiers(
    target: sheets.Target, boards: dict[Any, dict[Any, Run]], fit: FrontierFit, rated: pd.DataFrame
) -> None:
    sheet = sheets.Sheet(target, panel=_PANEL)
    (ax,), scale = sheet.axes, min(sheet.font / 10, 1)
    keys: list[legends.Key] = []
    for (size, runs), shade in zip(boards.items(), style.colours(len(boards)), strict=True):
        for x, eelo, _ in runs.values():
            ax.plot(10**x, eelo, color=shade, alpha=min(0.25, 5 / len(runs)), linewidth=0.7)
        rows, name = fit.frontier[fit.frontier["boardsize"] == size], f"{size:g}x{size:g}"
        keys.append(
            (ax.plot(rows.flops, rows.eelo, color=shade, lw=2 * scale, label=name)[0], name)
        )
        ax.plot(rows.flops, rows.fitted, color=shade, linestyle="--", linewidth=1.2 * scale)
    keys.append((Line2D([], [], color="0.3", linestyle="--", linewidth=1.2 * scale), "fit"))
    keys.append((Line2D([], [], color="0.3", alpha=0.3, linewidth=0.7), "one run"))
    style.log_x(ax, style.FLOPS)
    style.dress(ax, rated.attrs.get("channel", "the anchor"))
    slope, low, high = fit.table.iloc[0]
    doubt = f"(95%: {low:.2f} to {high:.2f})" if np.isfinite(low) else ""
    _set_title(
        ax, f"{slope:.2f} eElo for each tenfold in compute", doubt, variants.name_shared(rated)
    )
    sheet.legend(keys)
    sheet.finish()


def _set_title(ax: Axes, *lines: str) -> None:
    ax.set_title("\n".join(style.literal(line, 80) for line in lines if line))


def scaling(
    selection: Source = "*",
    *,
    per_board: bool = False,
    resamples: int = 200,
    seed: int = 0,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
    **filters: Any,
) -> FrontierFit:
    """Draws every run's curve, each board size's compute frontier, and the law fitted to those.

    It is `fit_frontier` with a picture.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `boardsize`, `flops`, `eelo` and optionally `stderr`.
        per_board: Whether each board size has its own floor and top. Otherwise the floor is linear
            in the size and the top is 0, which suits only an anchor that plays perfectly.
        resamples: How many resamples the intervals come from, at least 2.
        seed: The seed of the resampling.
        ax: The axes to draw on, which keep their size. None makes a new pyplot figure.
        figure: A figure or subfigure to draw on in place of axes, which keeps its size.
        **filters: Keep only some ratings, by any param or column. Each is a value, a glob or a
            list of those. `channel` and the conditions are picked as in `snapshot_data`.

    Returns:
        The law's parameters, and the frontiers that it was fitted to.

    Raises:
        ArenaError: Where `fit_frontier` does.
    """
    boards, rated = frontiers.boards_of(selection, filters)
    fit = frontiers.fitted(boards, per_board, resamples, seed)
    _draw_frontiers(sheets.given(figure, ax), boards, fit, rated)
    return fit


@dataclass(frozen=True, eq=False)
class Tradeoff:
    """What search is worth in training compute, as `tradeoff` finds it.

    Attributes:
        factor: How many times less training compute reaches the same eElo with ten times the
            nodes. It is fitted over all the levels.
        costs: A row for each level and count of nodes. The columns are `eelo`, `nodes`, and the
            least training `flops` that reach that eElo with that many nodes.
        low: The low end of the factor's 95% interval. It is NaN if there are under three runs and
            their ratings have no errors.
        high: The high end of that interval.
    """

    factor: float
    costs: pd.DataFrame
    low: float = float("nan")
    high: float = float("nan")


def _costs(searches: _Searches, levels: np.ndarray) -> np.ndarray:
    """Returns (levels, counts of nodes): the least log10 FLOPs that reach each level, or NaN.

    A level is all NaN unless two counts of nodes cross it.
    """
    costs = np.full((len(levels), len(searches)), np.nan)
    for column, runs in enumerate(searches.values()):
        if runs:
            grid, best, _ = frontiers.envelope(list(runs.values()))
            seen = (best[0] < levels) & (levels <= best[-1])
            i = np.searchsorted(best, levels[seen])
            short = (best[i] - levels[seen]) / (best[i] - best[i - 1])
            costs[seen, column] = grid[i] - short * (grid[i] - grid[i - 1])
    costs[np.isfinite(costs).sum(1) < 2] = np.nan
    return costs


def _log_factor(costs: np.ndarray, counts: list[Any]) -> float:
    """Returns minus the slope of log10 FLOPs on log10 nodes, with an intercept for each level."""
    if not len(costs := costs[np.isfinite(costs).any(1)]):
        return np.nan
    nodes = np.where(np.isnan(costs), np.nan, np.log10(np.array(counts, float)))
    nodes -= np.nanmean(nodes, axis=1, keepdims=True)
    return float(-np.nansum(nodes * costs) / np.nansum(nodes**2))


def _half_width(searches: _Searches, levels: np.ndarray, resamples: int) -> float:
    """Returns half of the 95% interval of the factor's log10, by the bootstrap."""
    names = list(dict.fromkeys(name for runs in searches.values() for name in runs))
    enough = len(names) >= frontiers.FEWEST_RUNS
    if not enough and not any(run[2].any() for runs in searches.values() for run in runs.values()):
        return np.nan
    # There is no argument for the seed, since `seed=` filters on the runs' param.
    rng, draws = np.random.default_rng(0), []
    for _ in range(resamples):
        # A run is in or out at every count of nodes, since they rate the same snapshots.
        kept = [names[i] for i in frontiers.picked(len(names), rng)] if enough else names
        sample = {
            nodes: {name: frontiers.redrawn(runs[name], rng) for name in kept if name in runs}
            for nodes, runs in searches.items()
        }
        draws.append(_log_factor(_costs(sample, levels), list(searches)))
    # Resampling n runs understates their variance by (n - 1) / n, which matters when they are few.
    return float(1.96 * np.sqrt(pd.Series(draws).var() * len(names) / (len(names) - enough)))


def _draw_costs(target: sheets.Target, found: Tradeoff, conditions: str) -> None:
    sheet, lines = sheets.Sheet(target, panel=_PANEL), found.costs.groupby("eelo")
    (ax,) = sheet.axes
    keys: list[legends.Key] = []
    for (level, line), shade in zip(lines, style.colours(len(lines)), strict=True):
        name = f"{level:zg} eElo".replace("-", "−")
        keys.append((ax.plot(line.flops, line.nodes, color=shade, marker=".", label=name)[0], name))
    style.log_x(ax, style.FLOPS)
    style.frame(ax)
    ax.set(yscale="log", ylabel="search nodes for each move")
    counts = sorted({*found.costs["nodes"]})
    ax.set_yticks(counts, [f"{count:g}" for count in counts])
    ax.yaxis.set_minor_locator(NullLocator())
    doubt = f"(95%: {found.low:.1f} to {found.high:.1f})" if np.isfinite(found.low) else ""
    finding = f"ten times the search saves {found.factor:.1f} times the training"
    _set_title(ax, finding, doubt, conditions)
    sheet.legend(keys[::-1])
    sheet.finish()


def tradeoff(
    selection: Source = "*",
    *,
    levels: Sequence[float] | None = None,
    resamples: int = 200,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
    **filters: Any,
) -> Tradeoff:
    """Draws the training compute that reaches each level of eElo, at each count of search nodes.

    It needs snapshots of one league that were rated at several counts, as by
    `arena.play(run, nodes=[4, 16, 64])`. The interval comes from redrawing each rating within its
    error, and from resampling the runs if there are at least three.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `nodes`, `flops`, `eelo` and optionally `stderr`.
        levels: The eElos to reach. None picks a few round numbers that span most of the ratings.
        resamples: How many resamples the interval comes from, at least 2.
        ax: The axes to draw on, which keep their size. None makes a new pyplot figure.
        figure: A figure or subfigure to draw on in place of axes, which keeps its size.
        **filters: Keep only some ratings, by any param or column. Each is a value, a glob or a
            list of those. `channel` and the conditions are picked as in `snapshot_data`.

    Returns:
        The compute for each level and count, and how much of it ten times the search saves, with
        a 95% interval.

    Raises:
        ArenaError: If no run is rated at several counts, the runs play several games or board
            sizes, or training crosses no level at two counts.
    """
    resamples = checked_int("resamples", resamples, minimum=2)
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
    searches = {nodes: frontiers.runs_of(part) for nodes, part in rows.groupby("nodes")}
    counts, targets = list(searches), np.unique(levels)
    if np.isnan(log_factor := _log_factor(found := _costs(searches, targets), counts)):
        raise ArenaError(
            "Training crosses none of these levels at two counts of nodes; try others."
        )
    half = _half_width(searches, targets, resamples)
    factor, low, high = (10 ** (log_factor + np.array([0, -half, half]))).tolist()
    costs = pd.DataFrame(
        [(targets[i], counts[j], 10 ** found[i, j]) for i, j in np.argwhere(np.isfinite(found))],
        columns=["eelo", "nodes", "flops"],
    )
    result = Tradeoff(factor, costs, low, high)
    _draw_costs(sheets.given(figure, ax), result, variants.name_shared(rows, nodes=False))
    return result
