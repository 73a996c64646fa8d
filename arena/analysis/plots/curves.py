"""eElo, or a probe's accuracy, against compute, grouped by params."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import FigureBase

from tracking._shared import Selection

from ..._params import DefaultText
from ..data import curve_groups, rating_bands, snapshot_tables, traces, x_axes
from ..data.curve_groups import DEPTH, WIDTH
from ..data.rating_bands import OWN, RELATIVE, SMOOTHED, ZERO
from ..data.table_columns import METADATA
from .drawing import canvases, panels
from .drawing.style import style_rating_axes, style_share_axes

_BOARDSIZE = DefaultText("boardsize")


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
    ax: canvases.SomeAxes | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each run's ratings against its compute, steps or time, grouped by params.

    A run with no rated snapshot, such as one that was only watched, is drawn from its eElo
    channel. Its compute at each point is interpolated from its snapshots.

    Runs are also seeds of one recipe if they differ only in text that names the seed, as in
    `resnet-0`, or with `band="seeds"` in descriptions that are each their own. A run whose seed is
    missing or negative is a seed of its own. A panel of over 40 curves has no bands, and a league
    of over 10,000 players has only whole errors.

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
        ax: The axes to draw on instead, which keep their size, or a list with one for each panel.
        **filters: As `snapshot_data` takes them. The figure names any unusual conditions.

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
    smooth, target = traces.check_smoothing(smooth), canvases.choose_target(figure, ax)
    if probed := snapshot_tables.is_probe(channel):
        data = snapshot_tables.gather_probes(selection, str(channel), filters).assign(_terms=None)
    else:
        data = snapshot_tables.gather_points(selection, channel, filters)
    x_axes.warn_of_lacking(data, axis := x_axes.find_axis(data, x))
    data = rating_bands.add_errors(data, held := axis.holds(data).to_numpy())
    shown = data.reset_index(drop=True)[held]
    groups = curve_groups.choose_groups(shown, panel, color, style, band)
    shown = curve_groups.assign_groups(shown, groups).sort_values(axis.column, kind="stable")
    names = {"x": axis.column, "value": "eelo"} | {k: k for k in ("stderr", RELATIVE, ZERO, OWN)}
    columns = {key: shown[name].to_numpy(float) for key, name in names.items()}
    places = shown.groupby("_trace").indices
    points = {k: {key: column[at] for key, column in columns.items()} for k, at in places.items()}
    style_y, name = style_share_axes if probed else style_rating_axes, data.attrs["channel"]
    traced = panels.draw_curves(
        target, shown, points, groups, axis, smooth, lambda ax: style_y(ax, name)
    )
    for key in SMOOTHED if smooth else ():
        column = np.full(len(data), np.nan)
        for trace, at in places.items():
            column[shown.index[at]] = traced[trace][key]
        data[key] = column
    if not probed:
        return data.drop(columns=OWN)
    theirs = "params.accuracy" if "accuracy" in data.attrs["params"] else f"{METADATA}accuracy"
    data = data.drop(columns=[OWN, RELATIVE, ZERO])
    return data.rename(columns={"accuracy": theirs, "eelo": "accuracy"})
