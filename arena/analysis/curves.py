"""eElo against compute, grouped by params."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from tracking import _disk

from .._errors import ArenaError
from .._params import DEFAULT_GAME, ELO_PREFIX
from . import tables

_AXES = {"flops": "training compute (FLOPs)", "samples": "samples", "time": "training time (s)"}
_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
_PANELS_IN_A_ROW = 3


def literal(text: object) -> str:
    """Keeps matplotlib from reading users' text as mathematics."""
    return str(text).replace("$", r"\$")


def colours(count: int) -> np.ndarray:
    # Viridis's last yellows vanish on white.
    return mpl.colormaps["viridis"](np.linspace(0.05, 0.75 if count < 4 else 0.9, count))


def dress(ax: Axes, channel: str) -> None:
    """Marks the zero point, and gives every plot the same frame."""
    ax.axhline(0, color="0.25", linewidth=0.8, zorder=1)
    ax.set_ylabel(literal(f"eElo ({channel.removeprefix(ELO_PREFIX)} = 0)"))
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def blank_figure() -> Figure:
    """Returns a figure that pyplot does not know, and so needs no screen."""
    return Figure(layout="constrained")


def save(figure: Figure, path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    kind = path.suffix.removeprefix(".").lower()
    if kind not in figure.canvas.get_supported_filetypes():
        raise ArenaError(
            f"Cannot tell what picture {path} should be; end it in .png, .svg or .pdf."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with _disk.replacing(path) as draft:
        figure.savefig(draft, format=kind, dpi=130)
    return path


def _levels(values: pd.Series) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    return sorted(
        distinct, key=lambda v: (0, v, "") if isinstance(v, int | float) else (1, 0, str(v))
    )


def _label(value: Any) -> Any:
    """Returns a param's value in a form that can be grouped by and shown."""
    if isinstance(value, list | tuple | dict | set):
        return str(value)
    if pd.isna(value):
        return "none"
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _title(panel: str, value: Any, game: str) -> str:
    if panel != "boardsize":
        return f"{panel} {value}"
    name = "Hex" if game == DEFAULT_GAME else game
    return name if value == "none" else f"{value}x{value} {name}"


def _draw(ax: Axes, rated: pd.DataFrame, x: str, looks: dict[str, dict[Any, Any]]) -> None:
    (colour, palette), (style, dashes) = looks.items()
    crowd = rated["run"].nunique()
    for _, curve in rated.sort_values(x).groupby("run", sort=False):
        xs, eelo, error = (curve[key].to_numpy(float) for key in (x, "eelo", "stderr"))
        shade = palette[curve[colour].iloc[0]]
        band = min(0.2, 2 / crowd)
        ax.fill_between(
            xs, eelo - 2 * error, eelo + 2 * error, color=shade, alpha=band, linewidth=0
        )
        ax.plot(
            xs,
            eelo,
            color=shade,
            linestyle=dashes[curve[style].iloc[0]],
            linewidth=1.6 if crowd <= 12 else 0.8,
            marker="." if crowd <= 12 else "",
        )
    ax.set_xscale("log")
    if np.ptp(np.log10(ax.get_xlim())) > 1:  # labels between the powers of ten would collide
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.tick_params(axis="x", which="both", labelrotation=45)
    ax.set_xlabel(_AXES[x])


def grouped_curves(
    selection: tables.Selection = "*",
    *,
    x: str = "flops",
    panel: str = "boardsize",
    color: str = "width",
    style: str = "depth",
    channel: str | None = None,
    figure: Figure | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """Draws each run's rated snapshots against `x`, with bands of two standard errors.

    `x` is flops, samples or time. `panel`, `color` and `style` are any params, and so are
    `filters`. Returns what `snapshot_data` does.
    """
    if x not in _AXES:
        raise ArenaError(f"x is flops, samples or time, not {x!r}.")
    data = tables.snapshot_data(selection, channel=channel, **filters)
    if unknown := [key for key in (panel, color, style) if key not in data]:
        raise ArenaError(
            f"No param {unknown[0]!r} to group by; there are {', '.join(data.columns)}."
        )
    shown = data[data[x].astype(float) > 0]
    if shown.empty:
        raise ArenaError(f"These snapshots do not record their {x}; choose another x.")
    groups = {"_panel": panel, "_color": color, "_style": style}
    shown = shown.assign(
        **{to: shown[key].astype(object).map(_label) for to, key in groups.items()}
    )
    shades, patterns = _levels(shown["_color"]), _levels(shown["_style"])
    looks = {
        "_color": dict(zip(shades, colours(len(shades)), strict=True)),
        "_style": {value: _STYLES[i % len(_STYLES)] for i, value in enumerate(patterns)},
    }
    panels = [
        (game, value, rated[rated["_panel"] == value])
        for game, rated in shown.groupby("game")
        for value in _levels(rated["_panel"])
    ]

    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.figure(layout="constrained")
    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(4.4 * columns + 1.3, 3.7 * rows)
    for i, (game, value, rated) in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, i)
        _draw(ax, rated, x, looks)
        dress(ax, data.attrs["channel"])
        ax.set_title(literal(_title(panel, value, str(game))))
    keys = [
        Line2D([], [], color=shade, linewidth=3, label=literal(f"{color} {value}"))
        for value, shade in looks["_color"].items()
    ] + [
        Line2D([], [], color="0.3", linestyle=dashes, label=literal(f"{style} {value}"))
        for value, dashes in looks["_style"].items()
    ]
    figure.legend(handles=keys, loc="outside right center", frameon=False)
    return data
