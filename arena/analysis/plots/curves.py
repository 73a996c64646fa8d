"""eElo, or a probe's accuracy, against compute, grouped by params."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from tracking._support.arguments import Selection

from ..._params import DefaultText
from ..data import channel_data, curve_data, curve_groups, groupings, rating_bands, x_axes
from ..data.curve_groups import DEPTH, WIDTH
from ..data.rating_bands import SMOOTHED
from ..data.x_axes import Axis
from . import panels, sheets
from .legends import Key
from .panels import Curve
from .style import dress, dress_share, linear_x, literal, log_x

_BOARDSIZE = DefaultText("boardsize")


def _trace_runs(rated: pd.DataFrame, axis: Axis, band: str, smooth: float) -> pd.DataFrame:
    """Returns the rows in the order of the axis, with each run's line and error as `SMOOTHED`."""
    rated = rated.sort_values(axis.column, kind="stable")
    xs, ys = rated[[axis.column, "eelo"]].to_numpy(float).T
    xs, traced = np.log(xs) if axis.log else xs, np.full((2, len(rated)), np.nan)
    errors = {
        k: rated[k].to_numpy(float) for k in ("stderr", rating_bands.RELATIVE, rating_bands.OWN)
    }
    for rows in rated.groupby(["_recipe", "run"]).indices.values():
        own = {key: column[rows] for key, column in errors.items()}
        traced[:, rows] = rating_bands.trace_curve(xs[rows], ys[rows], own, band, smooth)
    return rated.assign(**dict(zip(SMOOTHED, traced, strict=True)))


def _alone(row: pd.Series, run: np.ndarray, band: str, thin: bool = False) -> Curve:
    """Returns the curve of one run's (4, points) xs, eElos, errors and zero point's errors."""
    kind, zero = rating_bands.describe_band({rating_bands.ZERO: run[3]}, band)
    return Curve(row, run[0], run[1], None if band == "none" else 2 * run[2], kind, thin, zero)


def _curves(rated: pd.DataFrame, axis: Axis, band: str) -> Iterator[Curve]:
    """Yields a curve for each run, or for each recipe if `band` is `seeds`."""
    x = axis.column
    scale, spaced = (np.log, np.geomspace) if axis.log else (np.positive, np.linspace)
    keys = ["_recipe", "_color", "_style", *([] if band == "seeds" else ["run"])]
    for _, group in rated.groupby(keys, sort=False):
        columns = [x, *SMOOTHED, rating_bands.ZERO]
        runs = [run[columns].to_numpy(float).T for _, run in group.groupby("run")]
        originals = list(group.groupby("run")["_original"].first())
        if len(set(originals)) == 1:
            yield from (_alone(group.iloc[0], run, band) for run in runs)
            continue
        # A mean of whichever seeds are left would jump, so past the shortest each is drawn alone.
        ends = [run[0][np.isfinite(run[1])].max(initial=-np.inf) for run in runs]
        low, high = max(run[0, 0] for run in runs), min(ends)
        for run, end in zip(runs, ends, strict=True):
            if low > high:
                yield _alone(group.iloc[0], run, band)
            elif end > 1.2 * high:
                tail = run[:, run[0] >= run[0][run[0] <= high].max()]
                yield _alone(group.iloc[0], tail, band, thin=True)
        if low > high:
            continue
        xs = np.unique(group[x][group[x].between(low, high)].to_numpy(float))
        if len(xs) > 2 * (longest := max(run.shape[1] for run in runs)):
            xs = spaced(low, high, 2 * longest)
        each = np.array([np.interp(scale(xs), scale(run[0]), run[1]) for run in runs])
        each = groupings.average_tries(each, originals)
        zero = rating_bands.describe_band(group, band)[1]
        yield Curve(group.iloc[0], xs, each.mean(0), each.std(0, ddof=1), "seeds", zero=zero)


def _draw_unsmoothed(ax: Axes, rated: pd.DataFrame, drawn: panels.Drawn, x: str) -> bool:
    """Draws a faint line through each run's ratings, and tells whether there were few enough."""
    shades = {curve.row["_color"]: shade for curve, shade in drawn}
    runs = rated.groupby(["_recipe", "run", "_color"], sort=False)
    for _, run in runs if (few := runs.ngroups <= panels.FAINT_CURVES) else ():
        xs, ys = run[[x, "eelo"]].to_numpy(float).T
        ax.plot(xs, ys, color=shades[run["_color"].iloc[0]], **panels.UNSMOOTHED)
    return few


def grouped_curves(
    selection: Selection = "*",
    *,
    x: str = x_axes.USUAL,
    panel: str | None = _BOARDSIZE,
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    smooth: float = 0.0,
    channel: str | None = None,
    figure: FigureBase | None = None,
    ax: sheets.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each run's ratings against its compute, steps or time, grouped by params.

    A run with no rated snapshot, such as one that was only watched, is drawn from its eElo
    channel. Its compute at each point is interpolated from its snapshots.

    Args:
        selection: A selection, as `tracking.runs.select` takes it, or rows of `snapshot_data`.
        x: `flops`, `samples`, `time`, `snapshot`, or any number in the snapshots' metadata, such as
            `step`. If it is not given, it is the first of `flops`, `samples`, `step` and `time`
            that the runs have. Compute, samples and time have a log scale. The others have one
            only if most of their values are under a tenth of the largest.
        panel: The param whose values get a panel each, or None. Each game has its own panels.
            Here and in the next two, `channels` also finds a param such as `model.channels`.
        color: The param that picks the colour, or None. Over ten values get a colour bar. If it
            is not given and no run has a width, it is a param that differs, or else `run`.
        style: The param that picks the dashes, or None. Over six values are not told apart. If
            it is not given and the runs have neither width nor depth, it is another that differs.
        band: `relative` shows two standard errors against the other snapshots that are drawn, and
            the zero point's error once. `error` shows two of `stderr`, which includes the zero
            point's; so does `relative` for a rating that is not from the ledger, or is the only one
            drawn from its league. `seeds` averages the runs that differ only in their seed, and
            shows one standard deviation; a run with no such twin is as in `relative`. `auto` is
            `seeds` if most runs have a twin, and otherwise `relative`. `none` or None shows none.
        smooth: From 0 to below 1. Each point moves to a straight line that is fitted to its run, in
            which a rating k snapshots away has the weight `smooth ** k`. The band is that line's
            error. Up to 12 runs in a panel also have a faint line that is not smoothed.
        channel: The eElo channel, or its anchor's name. None is the one that most runs hold. A
            channel from `arena.probe`, such as `probe-solved`, draws its accuracy in place of eElo.
        figure: The figure or subfigure to draw on, which keeps its size. None makes a new pyplot
            figure.
        ax: The axes to draw on in place of a figure, or a list with one for each panel.
        **filters: Keep only some rows, by any param or column. Each is a value, a glob or a list
            of those. `nodes`, `greedy`, `precision` and `openings` pick the conditions, as in
            `snapshot_data`, and the figure names any that are not the runs' own.

    Returns:
        A row for each rating, with the columns of `snapshot_data`. `relative_stderr` is its error
        against the others, and `zero_stderr` the zero point's; both are NaN where the band is the
        whole error. With `smooth`, `smoothed` and `smoothed_stderr` are the run's line and its
        band's error. Rows that come from a channel have no `snapshot`. For a probe's channel,
        `accuracy` and `stderr` replace the rating.

    Raises:
        ArenaError: If no rating is left to draw, `x` or a param is unknown, or `panel` has over 24
            values.

    Example:
        ```python
        import arena
        from arena import analysis

        for width in (8, 32):
            arena.train(boardsize=3, width=width, nodes=8, samples=1024, progress=False)
        arena.play("main/3", games=2, progress=False)
        data = analysis.grouped_curves("main/3", x="samples", style=None)
        print(data[["width", "samples", "eelo"]])
        ```
    """
    smooth = channel_data.checked_smoothing(smooth)
    if probed := curve_data.is_probe(channel):
        data = curve_data.probe_points(selection, str(channel), filters)
    else:
        data = curve_data.curve_points(selection, channel, filters, terms=True)
    axis = x_axes.chosen(data, x)
    data = curve_data.add_errors(data, held := axis.holds(data).to_numpy())
    shown = data.reset_index(drop=True)[held]
    groups, keys = curve_groups.choose(shown, panel, color, style, band), list[Key]()
    shown = _trace_runs(curve_groups.assigned(shown, groups), axis, groups.band, smooth)

    def label(axes: Axes, part: pd.DataFrame, drawn: panels.Drawn) -> None:
        if smooth and _draw_unsmoothed(axes, part, drawn, axis.column):
            keys[:] = [panels.key_unsmoothed()]
        (log_x if axis.log else linear_x)(axes, literal(axis.label))
        (dress_share if probed else dress)(axes, data.attrs["channel"])

    panels.draw(
        sheets.given(figure, ax),
        shown,
        groups,
        lambda rated: _curves(rated, axis, groups.band),
        label,
        keys,
    )
    if smooth:
        data[list(SMOOTHED)] = shown[list(SMOOTHED)].reindex(range(len(data))).to_numpy()
    unused = [rating_bands.RELATIVE, rating_bands.ZERO] * probed
    data = data.drop(columns=[rating_bands.OWN, *unused])
    return data.rename(
        columns={"accuracy": "params.accuracy", "eelo": "accuracy"} if probed else {}
    )
