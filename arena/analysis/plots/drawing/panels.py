"""Draws grouped curves of anything: their panels, colours, dashes, bands and legend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracking._extension.stored_ratings import CONDITIONS

from .... import _labels
from ...._params import DEFAULT_GAME
from ...data import traces, variants
from ...data.channel_data import Points
from ...data.groupings import LEGEND_COLOURS, NONE, Groups, list_levels
from ...data.traces import Curve
from ...data.x_axes import Axis
from . import canvases
from .lettering import Key
from .style import escape_label, pick_colours, style_linear_x, style_log_x

_BANDS = {
    "error": "± 2 standard errors",
    "relative": "± 2 s.e. between snapshots",
    "seeds": "± 1 s.d. over seeds",
}
_UNSMOOTHED: dict[str, Any] = {"alpha": 0.3, "linewidth": 0.6, "zorder": 1.5}
_THIN = "one seed, past the others"
_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_FEW_CURVES, BANDED_CURVES, _MARKED_POINTS = 12, 40, 40


def _write_title(panel: str | None, value: Any, game: Any, rows: pd.DataFrame, games: int) -> str:
    # A run that names no game counts as Hex, but one with no board either plays nothing.
    sized = "boardsize" in rows and rows["boardsize"].notna().any()
    name = str(game) if game != DEFAULT_GAME else "Hex" if sized else ""
    if panel not in (None, "boardsize"):
        return f"{name}, " * bool(name and games > 1) + f"{panel} {_labels.format_value(value, 6)}"
    return name if value == NONE else f"{value}x{value} {name}".strip()


def _shade_zero(ax: Axes, error: float) -> list[Key]:
    if not error:
        return []
    for width, shade in (1, "0.955"), (0.015, "0.45"):  # a pale strip, with a bar at its left end
        ax.axhspan(-2 * error, 2 * error, 0, width, facecolor=shade, linewidth=0, zorder=0.4)
    bar = Line2D([], [], color="0.45", linestyle="", marker="|", ms=9, markeredgewidth=3.5)
    return [(bar, "± 2 s.e. of the zero point")]


def _style_band(shade: Any, alpha: float, outlined: bool) -> dict[str, Any]:
    """Returns a band's properties. Of two kinds in a figure, one is pale with a dotted edge."""
    if not outlined:
        return {"facecolor": to_rgba(shade, alpha), "linewidth": 0}
    edge = {"edgecolor": to_rgba(shade, 0.7), "linewidth": 0.5, "linestyle": ":"}
    return {"facecolor": to_rgba(shade, alpha / 3), **edge}


def _pick_banded(curves: list[Curve]) -> list[Curve]:
    """Returns those of a panel's curves that get a band. In a crowd none does."""
    if sum(not curve.thin for curve in curves) > BANDED_CURVES:
        return []
    return [c for c in curves if c.half is not None and np.isfinite(c.half + c.ys).any()]


def _draw_lines(
    ax: Axes,
    curves: list[Curve],
    palette: dict[Any, Any],
    dashes: dict[Any, Any],
    outlined: set[str],
    scale: float,  # thins the lines of a small figure
) -> None:
    count = max(sum(not curve.thin for curve in curves), 1)
    banded = _pick_banded(curves)
    for curve in curves:
        shade, dash = palette[curve.look[0]], dashes[curve.look[1]]
        xs, ys, present = curve.xs, curve.ys, np.pad(np.isfinite(curve.ys), 1)
        lone = present[1:-1] & ~present[:-2] & ~present[2:]  # points that make no line
        if curve.half is not None and curve in banded:
            look = _style_band(shade, min(0.2, 2 / count), curve.band in outlined)
            low, high = ys - curve.half, ys + curve.half
            ax.fill_between(xs, low, high, **look)
            if lone.any():
                ax.vlines(xs[lone], low[lone], high[lone], color=shade, alpha=0.3, linewidth=3)
        crowded = curve.thin or count > BANDED_CURVES
        few = count <= _FEW_CURVES and not crowded
        marked = few and len(xs) < _MARKED_POINTS
        ax.plot(
            xs,
            ys,
            color=shade,
            linestyle=dash,
            linewidth=scale * (1.6 if few else 0.6 if crowded else 1.1),
            marker="." if marked or lone.any() else "",
            markevery=None if marked else np.flatnonzero(lone).tolist(),
            markersize=6 * scale**2,
        )


def _draw_records(ax: Axes, runs: list[tuple[Points, Any]], faint: bool) -> Iterator[Key]:
    """Marks NaNs along the top, and draws the `faint` unsmoothed lines. Yields their keys."""
    for run, shade in runs:
        xs, ys = run["x"][run["kept"]], run["value"][run["kept"]]
        if faint:
            ax.plot(xs, ys, color=shade, **_UNSMOOTHED)
            yield Line2D([], [], color="0.3", **_UNSMOOTHED), "unsmoothed"
        if len(broken := xs[~np.isfinite(ys)]):
            top = {"transform": ax.get_xaxis_transform(), "color": shade, "ms": 4}
            ax.plot(broken, np.full(len(broken), 0.98), "x", **top)
            yield Line2D([], [], color="0.3", marker="x", linestyle="", ms=4), "NaN or infinite"


def _label_values(rows: pd.DataFrame, column: str | None, values: Sequence[Any]) -> list[str]:
    if column not in ("run", "parent"):
        return _labels.format_values(values)
    labels = variants.label_runs(rows)
    return [labels.get(run, str(run or NONE)) for run in values]


def _name_value(name: str, value: str) -> str:
    if name == CONDITIONS:
        return "own conditions" if value == variants.OWN else value
    return value if name == "run" else f"{name} {value}"


def _key_colours(
    canvas: canvases.Canvas, rows: pd.DataFrame, names: dict[str, str], palette: dict[Any, Any]
) -> list[Key]:
    """Returns the legend's entries for the colours. For many, it draws a colour bar instead.

    `names` has the short name of each column that picks the colour.
    """
    columns = [
        _label_values(rows, key, [shade[i] for shade in palette]) for i, key in enumerate(names)
    ]
    values = list(zip(*columns, strict=True))
    if len(palette) > LEGEND_COLOURS:
        labels = [", ".join(value) for value in values]
        canvas.add_colour_scale(", ".join(names.values()), labels, list(palette.values()))
        return []
    samples = [Line2D([], [], color=shade, linewidth=3) for shade in palette.values()]
    labels = [", ".join(map(_name_value, names.values(), value)) for value in values]
    return list(zip(samples, labels, strict=True))


def _make_palette(rows: pd.DataFrame, color: tuple[str, ...]) -> dict[Any, Any]:
    """Returns each `_color`'s colour. The values of one number go along a ramp."""
    held = rows["_color"].sort_index()  # so that runs are oldest first, whatever their names
    shades = list(dict.fromkeys(held)) if color == ("run",) else list_levels(held)
    ordered = all(
        len(shade) < 2 and all(value == NONE or isinstance(value, int | float) for value in shade)
        for shade in shades
    )
    return dict(zip(shades, pick_colours(len(shades), ordered), strict=True))


def draw_curves(
    target: canvases.Target,
    rows: pd.DataFrame,
    points: Mapping[Any, Points],
    groups: Groups,
    axis: Axis,
    smooth: float,
    style_y: Callable[[Axes, pd.DataFrame], None],
) -> dict[Any, Points]:
    """Draws a panel for each game and value of `groups.panel`, with one legend for them all.

    `rows` come from `groupings.assign_groups`, and `points` has those of each `_trace`, which
    are returned as `traces.trace_run` leaves them. `style_y` gets each drawn panel and its rows.
    """
    traced = {k: traces.trace_run(own, groups.band, smooth, axis.log) for k, own in points.items()}
    palette = _make_palette(rows, groups.color)
    used = [groups.panel, *groups.color, groups.style, *groups.untold]
    held = rows.drop_duplicates("run").notna().any()
    ends = _labels.shorten_names(str(name) for name in rows if name in used or held[name])
    short: dict[Any, str] = {name: ends[str(name)] for name in rows if str(name) in ends}
    dashes = dict(zip(list_levels(rows["_style"]), _STYLES, strict=False))
    firsts = rows.drop_duplicates("_trace")
    games = list(firsts.groupby("game")) if "game" in rows else [("", firsts)]
    parts = [
        (game, value, played[played["_panel"] == value])
        for game, played in games
        for value in list_levels(played["_panel"])
    ]
    if CONDITIONS in groups.untold:  # unlike ratings are never drawn alike in one panel
        parts = [(g, value, one) for g, value, part in parts for _, one in part.groupby(CONDITIONS)]
    curves = [list(traces.make_curves(part, traced, groups.band, axis.log)) for *_, part in parts]
    kinds = sorted({curve.band for panel in curves for curve in _pick_banded(panel)})
    outlined = set(kinds[:-1] if "seeds" not in kinds else set(kinds) - {"seeds"})

    canvas = canvases.Canvas(target, len(parts), margin=(0.4, 0))
    extras: list[Key] = []
    for ax, (game, value, part), panel in zip(canvas.axes, parts, curves, strict=True):
        _draw_lines(ax, panel, palette, dashes, outlined, min(canvas.font / 10, 1))
        extras[:0] = _shade_zero(ax, max((curve.zero for curve in _pick_banded(panel)), default=0))
        runs = [(traced[k], palette[color]) for k, color in part[["_trace", "_color"]].to_numpy()]
        extras += _draw_records(ax, runs, faint=smooth > 0 and len(runs) <= _FEW_CURVES)
        name = short.get(groups.panel)
        if groups.panel == "run":
            title = variants.label_runs(rows)[str(value)]
        else:
            name = groups.panel if name == "boardsize" else name
            title = _write_title(name, value, game, part, len(games))
        lines = [title, "" if groups.panel in ("run", CONDITIONS) else variants.name_shared(part)]
        ax.set_title("\n".join(map(escape_label, filter(None, lines))))
        (style_log_x if axis.log else style_linear_x)(ax, escape_label(axis.label))
        style_y(ax, part)

    names = {column: short[column] for column in groups.color}
    found = _key_colours(canvas, rows, names, palette) if names else []
    if list(dashes) != [NONE]:
        values = _label_values(rows, groups.style, list(dashes))
        found += [
            (Line2D([], [], color="0.3", linestyle=dash), _name_value(short[groups.style], value))
            for value, dash in zip(values, dashes.values(), strict=True)
        ]
    if any(curve.thin for panel in curves for curve in panel):
        found.append((Line2D([], [], color="0.3", linewidth=0.6), _THIN))
    for kind in kinds:
        found.append((Patch(**_style_band("0.3", 0.2, kind in outlined)), _BANDS[kind]))
    found += {text: (sample, text) for sample, text in extras}.values()
    if untold := ", ".join(short.get(n, n) for n in groups.untold if n != CONDITIONS):
        found.append((Line2D([], [], linestyle=""), f"curves also differ in {untold}"))
    canvas.add_legend(found)
    canvas.finish()
    return traced
