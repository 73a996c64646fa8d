"""eElo, or a probe's accuracy, against compute, grouped by params."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracking._support.arguments import Selection

from .._params import DEFAULT_GAME
from . import curve_data, curve_groups, x_axes
from .curve_groups import DEPTH, WIDTH, levels
from .style import colours, dress, dress_share, figure_or_new, linear_x, literal, log_x
from .x_axes import Axis

_BANDS = {"error": "± 2 standard errors", "seeds": "± 1 s.d. over seeds", "none": ""}
_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_PANELS_IN_A_ROW = 3
_LEGEND_COLOURS, _FEW_CURVES, _BANDED_CURVES = 10, 12, 40
_Curve = tuple[pd.Series, np.ndarray, np.ndarray, np.ndarray | None]


def _title(panel: str | None, value: Any, game: str) -> str:
    name = "Hex" if game == DEFAULT_GAME else game
    if panel not in (None, "boardsize"):
        return f"{panel} {value}"
    return name if value == "none" else f"{value}x{value} {name}"


def _curves(rated: pd.DataFrame, axis: Axis, band: str) -> Iterator[_Curve]:
    """Yields for each curve a row with its params, its xs, its eElos, and half its band."""
    x, (scale, spaced) = (
        axis.column,
        (np.log, np.geomspace) if axis.log else (np.positive, np.linspace),
    )
    keys = ["_recipe", "_color", "_style", *([] if band == "seeds" else ["run"])]
    for _, group in rated.sort_values(x).groupby(keys, sort=False):
        runs = [run[[x, "eelo", "stderr"]].to_numpy(float).T for _, run in group.groupby("run")]
        if len(runs) == 1:
            xs, eelo, error = runs[0]
            yield group.iloc[0], xs, eelo, error * (2 if band == "error" else np.nan)
            continue
        # A mean of whichever seeds are left would jump, so past the shortest each is drawn alone.
        low, high = max(run[0, 0] for run in runs), min(run[0, -1] for run in runs)
        for run in runs:
            if run[0, -1] > 1.2 * high or low > high:
                tail = run[:, run[0] >= run[0][run[0] <= high].max(initial=-np.inf)]
                yield group.iloc[0], tail[0], tail[1], None
        xs = np.unique(group[x][group[x].between(low, high)].to_numpy(float))
        if len(xs) > 2 * (longest := max(run.shape[1] for run in runs)):
            xs = spaced(low, high, 2 * longest)
        each = np.array([np.interp(scale(xs), scale(run[0]), run[1]) for run in runs])
        yield group.iloc[0], xs, each.mean(0), each.std(0, ddof=1)


def _draw(ax: Axes, curves: list[_Curve], palette: dict[Any, Any], dashes: dict[Any, Any]) -> bool:
    """Draws one panel's curves, and returns whether any of them got a band."""
    count, banded = sum(half is not None for *_, half in curves), False
    for row, xs, eelo, half in curves:
        shade, crowded = palette[row["_color"]], half is None or count > _BANDED_CURVES
        if half is not None and not crowded and np.isfinite(half).any():
            alpha, banded = min(0.2, 2 / count), True
            ax.fill_between(xs, eelo - half, eelo + half, color=shade, alpha=alpha, linewidth=0)
        few = count <= _FEW_CURVES and not crowded
        marker = "." if len(xs) == 1 or (few and len(xs) < 40) else ""
        width = 1.6 if few else 0.6 if crowded else 1.1
        ax.plot(xs, eelo, color=shade, ls=dashes[row["_style"]], linewidth=width, marker=marker)
    return banded


def _colour_keys(figure: Figure, name: str, palette: dict[Any, Any]) -> list[Any]:
    """Returns the legend's entries for the colours. For many, it draws a colour bar instead."""
    if len(palette) <= _LEGEND_COLOURS:
        return [(Line2D([], [], color=c, lw=3), f"{name} {value}") for value, c in palette.items()]
    scale = mpl.cm.ScalarMappable(
        mpl.colors.Normalize(-0.5, len(palette) - 0.5),
        mpl.colors.ListedColormap(list(palette.values())),
    )
    bar = figure.colorbar(scale, ax=figure.axes, label=literal(name), aspect=30)
    ticks, values = np.linspace(0, len(palette) - 1, 7).round().astype(int), list(palette)
    shown = [f"{values[i]:.3g}" if type(values[i]) is float else values[i] for i in ticks]
    bar.set_ticks(ticks.tolist(), labels=[literal(value, 24) for value in shown])
    return []


def grouped_curves(
    selection: Selection = "*",
    *,
    x: str = x_axes.USUAL,
    panel: str | None = "boardsize",
    color: str | None = WIDTH,
    style: str | None = DEPTH,
    band: str | None = "auto",
    channel: str | None = None,
    figure: Figure | None = None,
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
        band: `error` shows two standard errors. `seeds` averages the runs that differ only in their
            seed, and shows one standard deviation. `auto` is `seeds` if most runs have such a
            twin, and otherwise `error`. `none` or None shows no bands.
        channel: The eElo channel, or its anchor's name. None is the one that most runs hold. A
            channel from `arena.probe`, such as `probe-solved`, draws its accuracy in place of eElo.
        figure: The figure to draw on, which is resized. None makes a new pyplot figure.
        **filters: Keep only some rows, by any param or column. Each is a value, a glob or a list
            of those.

    Returns:
        A row for each rating, with the columns of `snapshot_data`. Rows that come from a channel
        have no `snapshot`. For a probe's channel, `accuracy` and `stderr` replace the rating.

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
    probed = curve_data.is_probe(channel)
    points: Any = curve_data.probe_points if probed else curve_data.curve_points
    data = points(selection, channel, filters)
    axis = x_axes.chosen(data, x)
    groups = curve_groups.choose(shown := data[axis.holds(data)], panel, color, style, band)
    shown, band, style = curve_groups.assigned(shown, groups), groups.band, groups.style
    shades, patterns = levels(shown["_color"]), levels(shown["_style"])
    palette = dict(zip(shades, colours(len(shades)), strict=True))
    dashes = dict(zip(patterns, _STYLES, strict=False))
    panels = [
        (game, value, rated[rated["_panel"] == value])
        for game, rated in shown.groupby("game")
        for value in levels(rated["_panel"])
    ]

    figure, banded = figure_or_new(figure), False
    rows = -(-len(panels) // _PANELS_IN_A_ROW)
    columns = -(-len(panels) // rows)
    figure.set_size_inches(4.4 * columns + 1.9, 3.7 * rows)
    for i, (game, value, rated) in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, i)
        banded |= _draw(ax, list(_curves(rated, axis, band)), palette, dashes)
        (log_x if axis.log else linear_x)(ax, literal(axis.label))
        (dress_share if probed else dress)(ax, data.attrs["channel"])
        ax.set_title(literal(_title(panel, value, str(game))))
    named = {", ".join(map(str, values)): shade for values, shade in palette.items()}
    keys = _colour_keys(figure, ", ".join(groups.color), named) if groups.color else []
    if patterns != ["none"]:
        keys += [(Line2D([], [], color="0.3", ls=d), f"{style} {v}") for v, d in dashes.items()]
    keys += [(Patch(color="0.85"), _BANDS[band])] if banded else []
    if keys:
        legend = figure.legend(
            [key for key, _ in keys], "." * len(keys), loc="outside right center"
        )
        legend.set_frame_on(False)
        for text, (_, label) in zip(legend.get_texts(), keys, strict=True):
            text.set_text(literal(label, 32))  # a label that starts with _ would be dropped
    return data.rename(
        columns={"accuracy": "params.accuracy", "eelo": "accuracy"} if probed else {}
    )
