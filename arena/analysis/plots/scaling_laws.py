"""Draws the compute frontier, and what search is worth in training compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from ..._errors import check_int
from ..data import units, variants, x_axes
from ..statistics import frontiers, tradeoffs
from ..statistics.frontiers import FrontierFit, Run, Source
from ..statistics.tradeoffs import Tradeoff
from .drawing import canvases, lettering, style

_PANEL = (5.6, 4.4)  # inches


def _draw_frontiers(
    target: canvases.Target,
    boards: dict[Any, dict[Any, Run]],
    fit: FrontierFit,
    rated: pd.DataFrame,
) -> None:
    canvas = canvases.Canvas(target, panel=_PANEL)
    (ax,), scale = canvas.axes, min(canvas.font / 10, 1)
    keys: list[lettering.Key] = []
    for (size, runs), shade in zip(boards.items(), style.pick_colours(len(boards)), strict=True):
        for x, eelo, _ in runs.values():
            ax.plot(10**x, eelo, color=shade, alpha=min(0.25, 5 / len(runs)), linewidth=0.7)
        rows, name = fit.frontier[fit.frontier["boardsize"] == size], f"{size:g}x{size:g}"
        (line,) = ax.plot(rows.flops, rows.eelo, color=shade, lw=2 * scale, label=name)
        keys.append((line, name))
        ax.plot(rows.flops, rows.fitted, color=shade, linestyle="--", linewidth=1.2 * scale)
    keys.append((Line2D([], [], color="0.3", linestyle="--", linewidth=1.2 * scale), "fit"))
    keys.append((Line2D([], [], color="0.3", alpha=0.3, linewidth=0.7), "one run"))
    style.style_log_x(ax, x_axes.FLOPS)
    style.style_rating_axes(ax, rated.attrs.get("channel", "the anchor"), units.EELO, rated["run"])
    slope, low, high = fit.table.iloc[0]
    doubt = f"(95%: {low:.2f} to {high:.2f})" if np.isfinite(low) else ""
    finding = f"{slope:.2f} eElo for each tenfold in compute"
    _finish_plot(canvas, keys, finding, doubt, variants.name_shared(rated))


def _finish_plot(canvas: canvases.Canvas, keys: list[lettering.Key], *title: str) -> None:
    canvas.axes[0].set_title("\n".join(style.escape_label(line, 80) for line in title if line))
    canvas.add_legend(keys)
    canvas.finish()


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

    Args:
        selection: As `fit_frontier` takes it.
        per_board: As `fit_frontier` takes it.
        resamples: As `fit_frontier` takes it.
        seed: As `fit_frontier` takes it.
        ax: As `grouped_curves` takes it.
        figure: As `grouped_curves` takes it.
        **filters: As `fit_frontier` takes them.

    Returns:
        The law's parameters, and the frontiers that it was fitted to.

    Raises:
        ArenaError: Where `fit_frontier` does.
    """
    boards, rated = frontiers.gather_boards(selection, filters)
    fit = frontiers.fit_law(boards, per_board, resamples, seed)
    _draw_frontiers(canvases.choose_target(figure, ax), boards, fit, rated)
    return fit


def _draw_costs(target: canvases.Target, found: Tradeoff, rows: pd.DataFrame) -> None:
    unit, conditions = units.find_table_unit(rows), variants.name_shared(rows, nodes=False)
    canvas, lines = canvases.Canvas(target, panel=_PANEL), found.costs.groupby(unit.column)
    (ax,) = canvas.axes
    keys: list[lettering.Key] = []
    for (level, line), shade in zip(lines, style.pick_colours(len(lines)), strict=True):
        name = (f"score {level:zg}" if unit.is_score else f"{level:zg} eElo").replace("-", "−")
        keys.append((ax.plot(line.flops, line.nodes, color=shade, marker=".", label=name)[0], name))
    style.style_log_x(ax, x_axes.FLOPS)
    style.style_frame(ax)
    ax.set(yscale="log", ylabel="search nodes for each move")
    counts = sorted({*found.costs["nodes"]})
    ax.set_yticks(counts, [f"{count:g}" for count in counts])
    ax.yaxis.set_minor_locator(NullLocator())
    doubt = f"(95%: {found.low:.1f} to {found.high:.1f})" if np.isfinite(found.low) else ""
    finding = f"ten times the search saves {found.factor:.1f} times the training"
    _finish_plot(canvas, keys[::-1], finding, doubt, conditions)


def tradeoff(
    selection: Source = "*",
    *,
    levels: Sequence[float] | None = None,
    resamples: int = 200,
    ax: Axes | None = None,
    figure: FigureBase | None = None,
    **filters: Any,
) -> Tradeoff:
    """Draws the training compute that reaches each rating, at each count of search nodes.

    It needs snapshots of one league that were rated at several counts, as by
    `arena.play(run, nodes=[4, 16, 64])`. The interval comes from redrawing each rating within its
    error, and from resampling the runs if there are at least three.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or a table with the columns
            `run`, `nodes`, `flops`, `eelo` and optionally `stderr`.
        levels: The ratings to reach. None picks a few round numbers that span most of them.
        resamples: How many resamples the interval comes from, at least 2.
        ax: As `grouped_curves` takes it.
        figure: As `grouped_curves` takes it.
        **filters: As `fit_frontier` takes them.

    Returns:
        The compute for each level and count, and how much of it ten times the search saves, with
        a 95% interval.

    Raises:
        ArenaError: If no run is rated at several counts, the runs play several games or board
            sizes, or training crosses no level at two counts.
    """
    resamples = check_int("resamples", resamples, minimum=2)
    rows = tradeoffs.gather_searches(selection, filters)
    if levels is None:
        levels = list(MaxNLocator(7).tick_values(*rows["eelo"].quantile([0.2, 0.97])))
    found = tradeoffs.fit_tradeoff(rows, levels, resamples)
    _draw_costs(canvases.choose_target(figure, ax), found, rows)
    return found
