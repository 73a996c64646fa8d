"""Labels, colours and axes that look alike in every plot, and saving a figure."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure

from tracking import files
from tracking._shared import Output, make_printable

from .... import _labels
from ...._errors import ArenaError
from ...data import markup
from ...data.units import Unit

_DPI = 130


def escape_label(text: object, width: int = 60) -> str:
    """Returns a user's text as a label: cut to `width`, and escaped so it is not read as maths."""
    text = make_printable(str(text))
    if len(text) > width:
        text = f"{text[: width // 3]}…{text[width // 3 - width + 1 :]}"
    if mpl.rcParams["text.usetex"]:
        return markup.escape_latex(text)
    return text.replace("$", r"\$") if mpl.rcParams["text.parse_math"] else text


def pick_colours(count: int, ordered: bool = True) -> np.ndarray:
    """Returns (count, 4) colours: a ramp, or distinct hues for a few things that have no order."""
    if not ordered and count <= 10:
        return mpl.colormaps["tab10"](np.arange(count))
    # Viridis's last yellows vanish on white.
    return mpl.colormaps["viridis"](np.linspace(0.05, 0.75 if count < 4 else 0.9, count))


def style_frame(ax: Axes) -> None:
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)


def style_rating_axes(ax: Axes, channel: str, unit: Unit, runs: Iterable[str]) -> None:
    """Marks and labels the zero point of an axis of runs' ratings, and applies `style_frame`."""
    ax.axhline(0, color="0.25", linewidth=0.8, zorder=1)
    zero = _labels.describe_zeros([channel], runs)[channel]
    ax.set_ylabel(f"{unit.axis} ({escape_label(zero, 38)})")
    style_frame(ax)


def style_share_axes(ax: Axes, channel: str) -> None:
    """Labels the axis of a probe's accuracy, keeps it within 0 to 1, and applies `style_frame`."""
    low, high = ax.get_ylim()
    ax.set_ylim(max(low, -0.02), min(high, 1.02))
    ax.set_ylabel(f"share of won positions solved\n({escape_label(channel, 34)})")
    style_frame(ax)


def _format_scientific(value: float, _: float | None = None) -> str:
    if 1e-3 <= value < 1e4 or value <= 0:
        return f"{value:.10g}"
    digits, power = f"{value:.9e}".split("e")
    return rf"$\mathdefault{{{float(digits):.10g}\times10^{{{int(power)}}}}}$"


def _abbreviate_number(value: float, _: float | None = None) -> str:
    """Returns a number such as `250k`. An axis's usual multiplier would run into its label."""
    for unit, letter in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 1e15 > abs(value) >= unit and (abs(value) >= 1e4 or value % 100 == 0):
            return f"{value / unit:.12g}{letter}"
    return f"{value:z.10g}"


def style_log_x(ax: Axes, label: str) -> None:
    """Makes the x axis logarithmic, with as many tick labels as fit."""
    ax.set_xscale("log")
    if (span := np.ptp(np.log10(ax.get_xlim()))) > 2:  # more labels than this would collide
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    elif span > 1:
        every = ticker.LogFormatterSciNotation(minor_thresholds=(np.inf, np.inf))
        ax.xaxis.set_minor_locator(ticker.LogLocator(subs=(3,)))
        ax.xaxis.set_minor_formatter(every)
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        ax.xaxis.set_major_formatter(_format_scientific)
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_xlabel(label)


def style_linear_x(ax: Axes, label: str) -> None:
    """Labels a linear x axis, with few enough ticks for long numbers, and whole ones if it can."""
    ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(_abbreviate_number)
    ax.set_xlabel(label)


class BlankFigure(Figure):
    """A figure that takes the size of whatever plot is drawn on it."""


def make_blank_figure() -> Figure:
    """Returns a figure that a plot may resize. Pyplot does not know it, so it needs no screen."""
    return BlankFigure(layout="constrained")


def _savefig(figure: Figure, fname: Any, **options: Any) -> None:
    # PdfPages writes its fonts when it closes, and by then the setting would be back at Type 3.
    paged = any(kind.__name__ == "PdfPages" for kind in type(fname).__mro__)
    with mpl.rc_context({} if paged else {"pdf.fonttype": 42, "ps.fonttype": 42}):
        type(figure).savefig(figure, fname, **options)


def embed_fonts(figure: Figure) -> None:
    """Makes a figure's `savefig` embed TrueType fonts, since publishers refuse Type 3.

    Matplotlib has only a global setting for this, which is the user's to change.
    """
    vars(figure).setdefault("savefig", functools.partial(_savefig, figure))


def prepare_picture(
    path: Path, recognize: Callable[[bytes], object] = lambda data: False
) -> Output:
    """Returns a file for `save_figure`, or raises if a picture may not be written there."""
    if path.suffix.removeprefix(".").lower() not in FigureCanvasBase.get_supported_filetypes():
        message = f"Cannot tell what picture {path} should be; end it in .png, .svg or .pdf."
        raise ArenaError(message)
    return Output(path, ArenaError, recognize)


def prepare_stored_picture(name: str) -> Output:
    """Returns a PNG file in the store. Under our own names, our resolution will do for a seal."""
    resolution = b"pHYs" + 2 * round(_DPI / 0.0254).to_bytes(4)  # in dots per metre
    return prepare_picture(files.root() / f"{name}.png", lambda data: resolution in data[:200])


def save_figure(figure: Figure, output: Output) -> Path:
    embed_fonts(figure)
    figure.savefig(data := io.BytesIO(), format=output.path.suffix[1:].lower(), dpi=_DPI)
    return output.write(data.getvalue())
