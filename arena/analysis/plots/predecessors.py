"""Draws each snapshot's score against its run's earlier ones, which shows forgetting."""

from __future__ import annotations

import math
import warnings
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.image import AxesImage
from matplotlib.patches import Patch, Rectangle

from tracking._shared import Selection

from ..._errors import ArenaError
from ...ratings.diagnostics import abridge_names
from ...ratings.results import NumberedResults
from ..data import league_players, variants
from ..statistics.predecessor_scores import score_predecessors
from .drawing import canvases, lettering
from .drawing.style import escape_label

_MOST_PANELS, _IN_A_ROW, _NUMBERED, _TICKS = 24, 4, 10, 12
_UNMET = "0.7"
_CELLS: dict[str, Any] = {"interpolation": "nearest", "aspect": "auto"}
_MARK: dict[str, Any] = {"fill": False, "edgecolor": "k", "linewidth": 2}


def _draw_triangle(ax: Axes, rows: pd.DataFrame, numbers: list[int], title: str) -> AxesImage:
    """Draws a run's triangle: a row for each snapshot but the first, against each before it."""
    n = len(numbers) - 1
    ys, xs = np.searchsorted(numbers, rows.snapshot) - 1, np.searchsorted(numbers, rows.predecessor)
    matrix = np.full((n, n), np.nan)
    matrix[ys, xs] = rows["score"]
    unmet = np.where(np.tri(n, dtype=bool), 0, np.nan)
    ax.imshow(unmet, mpl.colors.ListedColormap([_UNMET]), **_CELLS)
    image = ax.imshow(matrix, "RdBu", vmin=0, vmax=1, **_CELLS)
    for x, y, forgot in zip(xs, ys, rows["forgot"], strict=True):
        if forgot:
            mark: dict[str, Any] = _MARK | {"linewidth": min(2, 30 / n)}
            ax.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, clip_on=False, **mark))
    ticks = range(0, n, math.ceil(n / _TICKS))
    ax.set_xticks(ticks, [str(numbers[i]) for i in ticks])
    ax.set_yticks(ticks, [str(numbers[i + 1]) for i in ticks])
    ax.set(xlabel="predecessor", ylabel="snapshot")
    ax.tick_params(labelsize="small")
    ax.set_title(escape_label(title), fontsize="medium")
    ax.spines[:].set_visible(False)
    return image


def _draw_panels(
    target: canvases.Target, panels: list[tuple[pd.DataFrame, list[int], str]]
) -> None:
    side = 4.6 if len(panels) == 1 else 3.3
    canvas = canvases.Canvas(target, len(panels), (side, side), _IN_A_ROW, margin=(1.2, 0.6))
    images = [_draw_triangle(ax, *panel) for ax, panel in zip(canvas.axes, panels, strict=True)]
    label = "The snapshot's score against its predecessor"
    canvas.add_colour_bar(images[0], canvas.axes, label="score" if canvas.cramped else label)
    forgot = any(rows["forgot"].any() for rows, *_ in panels)
    unmet = any(len(rows) < math.comb(len(numbers), 2) for rows, numbers, _ in panels)
    keys = [(Patch(**_MARK), "forgot: clearly below 0.5 or an earlier score")] * forgot
    keys += [(Patch(color=_UNMET), "no games")] * unmet
    canvas.add_legend(keys, under=True)
    canvas.finish()
    for ax, image, (_, numbers, _) in zip(canvas.axes, images, panels, strict=True):
        if len(numbers) - 1 <= _NUMBERED:
            size = min(8, lettering.measure_cell(ax, len(numbers)))
            lettering.write_cells(ax, image, "{:.2f}", size, lambda score: abs(score - 0.5) > 0.3)


def forgetting(
    selection: Selection = "*",
    *,
    figure: FigureBase | None = None,
    ax: canvases.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each snapshot's score against its run's earlier snapshots, with a panel for each run.

    In a run that only improves, scores rise down each column. A snapshot is marked as having
    forgotten if it clearly loses to a predecessor, or scores clearly less against it than an
    earlier snapshot did. Chance alone marks at most about 5% of runs.

    Args:
        selection: A selection of up to 24 runs, as `tracking.runs.select` takes it. They must play
            in one league, once `filters` are applied.
        figure: The figure or subfigure to draw on, which keeps its size. None makes a new pyplot
            figure.
        ax: The axes to draw on in place of a figure, or a list with one for each run.
        **filters: As `fit` takes them, such as `width=64`.

    Returns:
        A row for each `run`, `nodes`, `snapshot` and `predecessor` that met. `games` counts a
        repeated game once. `score` is the snapshot's share of the points, with the seats weighted
        equally, and `stderr` its error, which is NaN if they met in one seating only. `drop` is how
        far the score is below that of the snapshot `earlier`, which it falls short of most
        clearly; that may be the predecessor itself, at 0.5.
        `forgot` tells whether the drop is beyond chance.

    Raises:
        ArenaError: If the runs are too many or play in several leagues, or no snapshot has played
            another of its own run.
    """
    league = league_players.find_played_league(selection, filters)
    curves = (snapshots := league.snapshots).groupby(["run", "nodes"], sort=False)
    if len(curves) > _MOST_PANELS:
        raise ArenaError(f"{len(curves)} runs are too many to draw; select up to {_MOST_PANELS}.")
    pairs, panels = NumberedResults(league.games).pairs()[1], []
    labels, searches = variants.label_runs(snapshots), snapshots["nodes"].nunique()
    for (run, nodes), of_run in curves:
        players, numbers = [league.aliases.get(p, p) for p in of_run.index], list(of_run.snapshot)
        if len(rows := score_predecessors(pairs, players, numbers)):
            rows.insert(0, "run", run)
            rows.insert(1, "nodes", nodes)
            title = labels[str(run)]
            title += f", {nodes} nodes" * (searches > 1 and f"nodes={nodes}" not in title.split())
            panels.append((rows, numbers, title))
    if not panels:
        raise ArenaError(
            "No snapshot has played another of its own run; `arena play RUN` plays them all."
        )
    table = pd.concat([rows for rows, *_ in panels], ignore_index=True)
    if unmet := [run for run in league.runs if run not in set(table["run"])]:
        message = f"Left out runs whose snapshots have not met each other: {abridge_names(unmet)}"
        warnings.warn(f"{message}; `arena play RUN` plays them.", stacklevel=2)
    _draw_panels(canvases.choose_target(figure, ax), panels)
    return table
