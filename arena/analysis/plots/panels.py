"""Draws grouped curves of anything: their panels, colours, dashes, bands and legend."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tracking._support.ratings import CONDITIONS

from ... import _labels
from ..._params import DEFAULT_GAME
from ..data import run_labels, variants
from ..data.curve_groups import LEGEND_COLOURS, NONE, Groups, levels
from . import sheets
from .legends import Key
from .style import colours, literal

BANDS = {
    "error": "± 2 standard errors",
    "relative": "± 2 s.e. between snapshots",
    "seeds": "± 1 s.d. over seeds",
}
UNSMOOTHED: dict[str, Any] = {"alpha": 0.3, "linewidth": 0.6, "zorder": 1.5}
FAINT_CURVES = 12  # the most in a panel that also have a line that is not smoothed
_THIN = "one seed, past the others"
_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_FEW_CURVES, _BANDED_CURVES, _MARKED_POINTS = 12, 40, 40


@dataclass(frozen=True, eq=False)
class Curve:
    """One line of a panel, with its band."""

    row: pd.Series
    """Any of its rows, for `_color` and `_style`."""
    xs: np.ndarray
    ys: np.ndarray
    """A NaN is a gap in the line."""
    half: np.ndarray | None = None
    """Half the band's height at each x."""
    band: str = "error"
    """What the band is: a key of `BANDS`, or else the legend's own words for it."""
    thin: bool = False
    """Whether it is one seed, where it goes on past the mean of several."""
    zero: float = 0.0
    """The standard error of the zero point, if the band leaves that out."""


Drawn = list[tuple[Curve, Any]]  # a panel's curves, each with its colour


def _title(panel: str | None, value: Any, game: Any, rows: pd.DataFrame, games: int) -> str:
    # A run that names no game counts as Hex, but one with no board either plays nothing.
    sized = "boardsize" in rows and rows["boardsize"].notna().any()
    name = str(game) if game != DEFAULT_GAME else "Hex" if sized else ""
    if panel not in (None, "boardsize"):
        return f"{name}, " * bool(name and games > 1) + f"{panel} {_labels.text(value, 6)}"
    return name if value == NONE else f"{value}x{value} {name}".strip()


def shade_zero(ax: Axes, error: float) -> list[Key]:
    """Draws the zero point's band, if it has an error, and returns its entry for the legend."""
    if not error:
        return []
    for width, shade in (1, "0.955"), (0.015, "0.45"):  # a pale strip, with a bar at its left end
        ax.axhspan(-2 * error, 2 * error, 0, width, facecolor=shade, linewidth=0, zorder=0.4)
    bar = Line2D([], [], color="0.45", linestyle="", marker="|", ms=9, markeredgewidth=3.5)
    return [(bar, "± 2 s.e. of the zero point")]


def key_unsmoothed() -> Key:
    return Line2D([], [], color="0.3", **UNSMOOTHED), "unsmoothed"


def band_look(shade: Any, alpha: float, outlined: bool) -> dict[str, Any]:
    """Returns a band's properties. Of two kinds in a figure, one is pale with a dotted edge."""
    if not outlined:
        return {"facecolor": to_rgba(shade, alpha), "linewidth": 0}
    edge = {"edgecolor": to_rgba(shade, 0.7), "linewidth": 0.5, "linestyle": ":"}
    return {"facecolor": to_rgba(shade, alpha / 3), **edge}


def _banded(curves: list[Curve]) -> list[Curve]:
    """Returns those of a panel's curves that get a band. In a crowd none does."""
    if sum(not curve.thin for curve in curves) > _BANDED_CURVES:
        return []
    return [c for c in curves if c.half is not None and np.isfinite(c.half + c.ys).any()]


def _isolated(ys: np.ndarray) -> np.ndarray:
    """Returns a mask of the points that have no neighbour, and so make no line."""
    present = np.pad(np.isfinite(ys), 1)
    return np.asarray(present[1:-1] & ~present[:-2] & ~present[2:])


def _draw(ax: Axes, drawn: Drawn, dashes: dict[Any, Any], outlined: set[str], scale: float) -> None:
    """Draws one panel's curves. `scale` thins the lines of a small figure."""
    count = max(sum(not curve.thin for curve, _ in drawn), 1)
    banded = _banded([curve for curve, _ in drawn])
    for curve, shade in drawn:
        xs, ys, lone = curve.xs, curve.ys, _isolated(curve.ys)
        if curve.half is not None and curve in banded:
            look = band_look(shade, min(0.2, 2 / count), curve.band in outlined)
            low, high = ys - curve.half, ys + curve.half
            ax.fill_between(xs, low, high, **look)
            if lone.any():
                ax.vlines(xs[lone], low[lone], high[lone], color=shade, alpha=0.3, linewidth=3)
        crowded = curve.thin or count > _BANDED_CURVES
        few = count <= _FEW_CURVES and not crowded
        marked = few and len(xs) < _MARKED_POINTS
        ax.plot(
            xs,
            ys,
            color=shade,
            linestyle=dashes[curve.row["_style"]],
            linewidth=scale * (1.6 if few else 0.6 if crowded else 1.1),
            marker="." if marked or lone.any() else "",
            markevery=None if marked else np.flatnonzero(lone).tolist(),
            markersize=6 * scale**2,
        )


def _texts(values: Sequence[Any]) -> list[str]:
    """Returns values as text, with floats cut to as few digits as keep them apart."""
    for digits in (3, 6, 17):
        texts = [_labels.text(value, digits) for value in values]
        if len(set(texts)) >= len(set(values)):
            break
    return texts


def _values(rows: pd.DataFrame, column: str | None, values: Sequence[Any]) -> list[str]:
    if column not in ("run", "parent"):
        return _texts(values)
    labels = run_labels.of_rows(rows)
    return [labels.get(run, str(run or NONE)) for run in values]


def _named(name: str, value: str) -> str:
    if name == CONDITIONS:
        return "own conditions" if value == variants.OWN else value
    return value if name == "run" else f"{name} {value}"


def _colour_keys(
    sheet: sheets.Sheet,
    rows: pd.DataFrame,
    names: dict[str, str],
    palette: dict[Any, Any],
) -> list[Key]:
    """Returns the legend's entries for the colours. For many, it draws a colour bar instead.

    `names` has the short name of each column that picks the colour.
    """
    columns = [_values(rows, key, [shade[i] for shade in palette]) for i, key in enumerate(names)]
    values = list(zip(*columns, strict=True))
    if len(palette) > LEGEND_COLOURS:
        labels = [", ".join(value) for value in values]
        sheet.colour_scale(", ".join(names.values()), labels, list(palette.values()))
        return []
    return [
        (Line2D([], [], color=shade, linewidth=3), ", ".join(map(_named, names.values(), value)))
        for value, shade in zip(values, palette.values(), strict=True)
    ]


def _palette(rows: pd.DataFrame) -> dict[Any, Any]:
    """Returns each `_color`'s colour. The values of one number go along a ramp."""
    shades = levels(rows["_color"])
    ordered = all(
        len(shade) < 2 and all(value == NONE or isinstance(value, int | float) for value in shade)
        for shade in shades
    )
    return dict(zip(shades, colours(len(shades), ordered), strict=True))


def _short_names(rows: pd.DataFrame, groups: Groups) -> dict[Any, str]:
    """Returns the name to show for each column, which is its last part if no other has that."""
    used = [groups.panel, *groups.color, groups.style, *groups.untold]
    firsts = rows.drop_duplicates("run")
    held = [name for name in firsts if name in used or firsts[name].notna().any()]
    short = _labels.short_names(map(str, held))
    return {name: short[str(name)] for name in held}


def draw(
    target: sheets.Target,
    rows: pd.DataFrame,
    groups: Groups,
    curves_of: Callable[[pd.DataFrame], Iterable[Curve]],
    dress: Callable[[Axes, pd.DataFrame, Drawn], None],
    keys: Sequence[Key] = (),
) -> list[Axes]:
    """Draws a panel for each game and value of `groups.panel`, with one legend for them all.

    Args:
        target: The figure, subfigure or axes to draw on, or None for a new pyplot figure.
        rows: A table with `run`, the runs' params, and what `curve_groups.assigned` adds.
        groups: What `curve_groups.choose` returned.
        curves_of: Turns one panel's rows into its curves.
        dress: Sets a panel's labels and scales once its curves are drawn, and may draw more. It
            gets the axes, the panel's rows, and each curve with its colour.
        keys: More entries for the legend, each an artist and plain text. They are read after the
            last call of `dress`, which may therefore add to the list.

    Returns:
        The panels' axes.
    """
    palette, short = _palette(rows), _short_names(rows, groups)
    dashes = dict(zip(levels(rows["_style"]), _STYLES, strict=False))
    games = list(rows.groupby("game")) if "game" in rows else [("", rows)]
    parts = [
        (game, value, played[played["_panel"] == value])
        for game, played in games
        for value in levels(played["_panel"])
    ]
    if CONDITIONS in groups.untold:  # unlike ratings are never drawn alike in one panel
        parts = [(g, value, one) for g, value, part in parts for _, one in part.groupby(CONDITIONS)]
    curves = [list(curves_of(part)) for *_, part in parts]
    kinds = sorted({curve.band for panel in curves for curve in _banded(panel)})
    outlined = set(kinds[:-1] if "seeds" not in kinds else set(kinds) - {"seeds"})

    sheet = sheets.Sheet(target, len(parts), margin=(0.4, 0))
    zero: list[Key] = []
    for ax, (game, value, part), panel in zip(sheet.axes, parts, curves, strict=True):
        drawn = [(curve, palette[curve.row["_color"]]) for curve in panel]
        _draw(ax, drawn, dashes, outlined, min(sheet.font / 10, 1))
        zero = shade_zero(ax, max((curve.zero for curve in _banded(panel)), default=0)) or zero
        name = short.get(groups.panel)
        if groups.panel == "run":
            title = run_labels.of_rows(rows)[str(value)]
        else:
            name = groups.panel if name == "boardsize" else name
            title = _title(name, value, game, part, len(games))
        lines = [title, "" if groups.panel in ("run", CONDITIONS) else variants.name_shared(part)]
        ax.set_title("\n".join(map(literal, filter(None, lines))))
        dress(ax, part, drawn)

    names = {column: short[column] for column in groups.color}
    found = _colour_keys(sheet, rows, names, palette) if names else []
    if list(dashes) != [NONE]:
        values = _values(rows, groups.style, list(dashes))
        found += [
            (Line2D([], [], color="0.3", linestyle=dash), _named(short[groups.style], value))
            for value, dash in zip(values, dashes.values(), strict=True)
        ]
    if any(curve.thin for panel in curves for curve in panel):
        found.append((Line2D([], [], color="0.3", linewidth=0.6), _THIN))
    for kind in kinds:
        found.append((Patch(**band_look("0.3", 0.2, kind in outlined)), BANDS.get(kind, kind)))
    found += [*zero, *keys]
    if untold := ", ".join(short.get(n, n) for n in groups.untold if n != CONDITIONS):
        found.append((Line2D([], [], linestyle=""), f"curves also differ in {untold}"))
    sheet.legend(found)
    sheet.finish()
    return sheet.axes
