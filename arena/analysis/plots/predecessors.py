"""Each snapshot's score against its run's earlier ones, which shows forgetting."""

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
from scipy import special

from tracking._support.arguments import Selection

from ..._errors import ArenaError
from ...ratings.diagnostics import some
from ...ratings.results import Pairs, Table
from ..data import ledger_fits, run_labels
from . import lettering, sheets
from .style import literal

_FALSE_ALARMS = 0.05  # the most that a run which never gets worse is marked
_MOST_PANELS, _IN_A_ROW, _NUMBERED, _TICKS = 24, 4, 10, 12
_UNMET = "0.7"
_CELLS: dict[str, Any] = {"interpolation": "nearest", "aspect": "auto"}
_MARK: dict[str, Any] = {"fill": False, "edgecolor": "k", "linewidth": 2}


def _head_to_head(pairs: Pairs, players: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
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


def _against_predecessors(pairs: Pairs, players: list[str], numbers: list[int]) -> pd.DataFrame:
    """Returns a row for each of a run's snapshots and each earlier one that it has met."""
    games, score, worth = _head_to_head(pairs, players)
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


def _draw(ax: Axes, rows: pd.DataFrame, numbers: list[int], title: str) -> AxesImage:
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
    ax.set_title(literal(title), fontsize="medium")
    ax.spines[:].set_visible(False)
    return image


def _panels(target: sheets.Target, panels: list[tuple[pd.DataFrame, list[int], str]]) -> None:
    side = 4.6 if len(panels) == 1 else 3.3
    sheet = sheets.Sheet(target, len(panels), (side, side), _IN_A_ROW, margin=(1.2, 0.6))
    images = [_draw(ax, *panel) for ax, panel in zip(sheet.axes, panels, strict=True)]
    label = "The snapshot's score against its predecessor"
    sheet.colour_bar(images[0], sheet.axes, label="score" if sheet.cramped else label)
    forgot = any(rows["forgot"].any() for rows, *_ in panels)
    unmet = any(len(rows) < math.comb(len(numbers), 2) for rows, numbers, _ in panels)
    keys = [(Patch(**_MARK), "forgot: clearly below 0.5 or an earlier score")] * forgot
    keys += [(Patch(color=_UNMET), "no games")] * unmet
    sheet.legend(keys, under=True)
    sheet.finish()
    for ax, image, (_, numbers, _) in zip(sheet.axes, images, panels, strict=True):
        if len(numbers) - 1 <= _NUMBERED:
            size = min(8, lettering.cell_size(ax, len(numbers)))
            lettering.write_cells(ax, image, "{:.2f}", size, lambda score: abs(score - 0.5) > 0.3)


def forgetting(
    selection: Selection = "*",
    *,
    figure: FigureBase | None = None,
    ax: sheets.SomeAxes | None = None,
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
    channel = filters.pop("channel", None)
    field = ledger_fits.Field(selection, channel, filters)
    curves = field.snapshots().groupby(["run", "nodes"], sort=False)
    if len(curves) > _MOST_PANELS:
        raise ArenaError(f"{len(curves)} runs are too many to draw; select up to {_MOST_PANELS}.")
    pairs, panels = Table(field.games).pairs()[1], []
    snapshots = field.snapshots()
    labels, searches = run_labels.of_rows(snapshots), snapshots["nodes"].nunique()
    for (run, nodes), of_run in curves:
        players, numbers = [field.aliases.get(p, p) for p in of_run.index], list(of_run.snapshot)
        if len(rows := _against_predecessors(pairs, players, numbers)):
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
    if unmet := [run for run in field.roster.runs if run not in set(table["run"])]:
        message = f"Left out runs whose snapshots have not met each other: {some(unmet)}"
        warnings.warn(f"{message}; `arena play RUN` plays them.", stacklevel=2)
    _panels(sheets.given(figure, ax), panels)
    return table
