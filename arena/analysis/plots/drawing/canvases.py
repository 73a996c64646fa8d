"""The space that a plot is drawn in: a new figure, or a figure, subfigure or axes of the caller's.

A new figure grows to suit the plot. What the caller gives keeps its size, and the plot suits that.
"""

from __future__ import annotations

import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure, FigureBase
from matplotlib.layout_engine import ConstrainedLayoutEngine, TightLayoutEngine
from matplotlib.transforms import Bbox

from ...._errors import ArenaError
from . import lettering, style

SomeAxes: TypeAlias = Axes | Sequence[Axes] | np.ndarray
Target: TypeAlias = FigureBase | SomeAxes | None
_WIDE = 5.5  # inches, from which a legend may go beside the panels


def choose_target(figure: Target, ax: Target) -> Target:
    """Returns whichever of a plot's `figure` and `ax` arguments the caller gave."""
    if figure is not None and ax is not None:
        raise ArenaError("Give figure or ax, not both.")
    return ax if figure is None else figure


def list_axes(target: Target) -> list[Axes]:
    """Returns the axes that the caller gave, which are none for a figure or None."""
    if target is None or isinstance(target, FigureBase):
        return []
    found = list(np.ravel(np.array(target, object)))
    if not found or not all(isinstance(ax, Axes) for ax in found):
        raise ArenaError(f"Draw on a matplotlib figure, subfigure or axes, not {target!r:.60}.")
    return found


def _list_subfigures(figure: FigureBase) -> list[Any]:
    return [each for child in figure.subfigs for each in (child, *_list_subfigures(child))]


class Canvas:
    """The panels of one plot. Draw on `axes`, and then call `finish`.

    `panel` is the size that suits each of the `count` panels, in inches. A new figure has up to
    `in_a_row` side by side, and `margin` besides.
    """

    def __init__(
        self,
        target: Target,
        count: int = 1,
        panel: tuple[float, float] = (4.4, 3.7),
        in_a_row: int = 3,
        margin: tuple[float, float] = (0, 0),
    ) -> None:
        self.axes = list_axes(target)
        self.borrowed = bool(self.axes)  # the axes are the caller's
        self.grows = target is None or isinstance(target, style.BlankFigure)
        self.bars: list[Axes] = []
        self._inner_keys: Sequence[lettering.Key] = ()
        if target is None:
            from matplotlib import pyplot

            target = pyplot.figure(layout="constrained")
        owner: Any = self.axes[0].figure if self.borrowed else target
        self.figure = owner
        self.root = cast(Figure, self.figure.figure)  # of a subfigure, at any depth
        if self.borrowed:
            if len(self.axes) != count:
                raise ArenaError(
                    f"This plot has {count} panels, but ax has {len(self.axes)}; give one for "
                    "each, or a figure or subfigure, or select fewer runs."
                )
            self.rows, self.columns = count, 1
            width, height = np.divide(self.axes[0].bbox.size, 0.78 * self.root.dpi)  # with margins
        else:
            if isinstance(self.root.get_layout_engine(), TightLayoutEngine) and not self.root.axes:
                self.root.set_layout_engine("constrained")  # tight leaves no room for a legend
            self.rows, self.columns = self._choose_grid(count, panel, in_a_row, margin)
            grid = self.figure.add_gridspec(self.rows, self.columns)
            self.axes = [self.figure.add_subplot(grid[i]) for i in range(count)]
            width, height = self.inches / (self.columns, self.rows)
        self.width: float = width * self.columns  # in inches, with the labels
        usual = float(mpl.rcParams["font.size"])
        fitting = round(2 * (4 + 1.2 * min(width, 1.6 * height))) / 2
        self.font: float = (
            usual if self.grows else min(usual, max(fitting, 6))
        )  # 8 points in 3.3 inches
        self.cramped = self.font < usual
        style.embed_fonts(self.root)

    @property
    def inches(self) -> np.ndarray:
        return np.asarray(self.figure.bbox.size / self.root.dpi)

    def _choose_grid(
        self, count: int, panel: tuple[float, float], in_a_row: int, margin: tuple[float, float]
    ) -> tuple[int, int]:
        """Returns the rows and columns of panels, and sizes a new figure to hold them."""
        if self.grows:
            columns = math.ceil(count / (rows := math.ceil(count / in_a_row)))
            self.root.set_size_inches(panel[0] * columns + margin[0], panel[1] * rows + margin[1])
            return rows, columns
        grids = [(math.ceil(count / columns), columns) for columns in range(count, 0, -1)]
        return max(grids, key=lambda g: (min(self.inches / g[::-1] / panel), -g[0] * g[1]))

    def add_colour_bar(
        self, scale: ScalarMappable, axes: Sequence[Axes], under: bool = False, **options: Any
    ) -> Colorbar:
        """Adds a colour bar to the right of some of the panels, or `under` them."""
        if self.borrowed:  # matplotlib's own placing would take the room from the caller's axes
            inch = self.root.dpi / axes[-1].bbox.height
            place = (0, -0.26 * inch, 1, 0.06 * inch) if under else (1.03, 0, 0.04, 1)
            options |= {"location": "bottom"} if under else {}
            options["cax"] = axes[-1].inset_axes(place)
        else:
            side, pad = ("bottom", 0.03) if under else ("right", 0.03 / self.columns)
            options |= {"location": side, "pad": pad, "aspect": 20 if under else 30}
            options |= {"ax": list(axes), "use_gridspec": False}
        bar: Colorbar = self.figure.colorbar(scale, **options)
        self.bars.append(bar.ax)
        return bar

    def add_colour_scale(self, title: str, labels: Sequence[str], shades: Any) -> None:
        """Adds a colour bar in place of a legend that would be too long. Text is plain."""
        norm = mpl.colors.Normalize(-0.5, len(labels) - 0.5)
        scale = ScalarMappable(norm, mpl.colors.ListedColormap(shades))
        bar = self.add_colour_bar(scale, self.axes, label=style.escape_label(title))
        width = 14 if self.cramped else 24
        count = 4 if max(map(len, labels)) > width else 7
        ticks = np.unique(np.linspace(0, len(labels) - 1, count).round().astype(int)).tolist()
        lines = (textwrap.wrap(labels[i], width, max_lines=3, placeholder="…") for i in ticks)
        bar.set_ticks(ticks, labels=["\n".join(map(style.escape_label, each)) for each in lines])
        if self.grows:
            self.root.set_figwidth(self.root.get_figwidth() + 0.9)

    def _share_labels(self) -> None:
        """Leaves an axis label that every panel has on the outer ones only."""
        same_x = len({ax.get_xlabel() for ax in self.axes}) == 1
        same_y = len({ax.get_ylabel() for ax in self.axes}) == 1
        for i, ax in enumerate(self.axes):
            if same_x and i + self.columns < len(self.axes):
                ax.set_xlabel("")
            if same_y and i % self.columns:
                ax.set_ylabel("")

    def arrange(self) -> None:
        """Puts the panels where they will be drawn, so that their sizes can be read."""
        engine = self.root.get_layout_engine()
        with warnings.catch_warnings(action="ignore"):  # text that is not yet fitted may not fit
            if isinstance(engine, ConstrainedLayoutEngine | TightLayoutEngine):
                engine.execute(self.root)
            elif self.borrowed:
                for ax in self.axes:
                    _keep_on_page(ax)
            else:
                self._arrange_once()

    def _arrange_once(self) -> None:
        """Lays out our panels in a figure that has no layout engine, and moves nothing else."""
        others = [ax for ax in self.root.axes if ax not in (*self.axes, *self.bars)]
        places = [(ax, ax.get_position(original=True), ax.get_in_layout()) for ax in others]
        boxes = {sub: sub.bbox_relative.get_points().copy() for sub in _list_subfigures(self.root)}
        # Nothing will lay them out again when they are saved, so the margins allow for that.
        margin = max(ax.bbox.x0 - _measure_extent(ax).x0 for ax in self.axes) / self.root.dpi
        pad = 0.02 + (lettering.STRETCH - 1) * margin
        ConstrainedLayoutEngine(w_pad=pad, h_pad=0.06).execute(self.root)
        for ax, position, in_layout in places:
            ax.set_position(position)
            ax.set_in_layout(in_layout)
        for sub, points in boxes.items():
            sub.bbox_relative.set_points(points)

    def add_legend(self, keys: Sequence[lettering.Key], under: bool = False) -> None:
        """Adds a legend beside the panels or `under` them. In the caller's axes it goes inside."""
        self._inner_keys = keys if self.borrowed else ()  # which wait for the axes' final size
        if self.borrowed or not keys:
            return
        size = min(self.font, max(self.font - 1, 6))
        under = under or (bool(self.bars) and len(keys) < 3)
        if not under and (self.grows or self.inches[0] >= _WIDE):
            room = 17 * size * self.root.dpi / 72
            legend = lettering.add_legend(self.figure, keys, "outside right center", size, room)
            width, height = np.divide(legend.get_window_extent().size, self.root.dpi)
            if self.grows:
                self.root.set_size_inches(self.inches[0] + width, max(self.inches[1], height + 0.2))
            if self.grows or (width < 0.3 * self.inches[0] and height < self.inches[1]):
                return
            legend.remove()
        lettering.add_flattest(self.figure, keys, "outside lower center", size, 0.25)

    def finish(self) -> None:
        """Fits all the text to the room that it has."""
        if self.cramped:
            for ax in (*self.axes, *self.bars):
                lettering.shrink_text(ax, self.font)
            if not self.borrowed:
                self._share_labels()
        for _ in range(4):  # a wrapped title leaves less room for the label beside it
            self.arrange()
            changes = [lettering.fit_text(ax) for ax in (*self.axes, *self.bars)]
            if not any(changes):
                break
        if self._inner_keys:
            size = max(self.font - 1.5, lettering.SMALLEST)
            lettering.add_inside(self.axes[-1], self._inner_keys, size)
            self.arrange()  # a wider range may have longer ticks
            lettering.thin_ticks(self.axes[-1].yaxis)


def _measure_extent(ax: Axes) -> Bbox:
    """Returns the box of axes and their text, but for the length of labels, which are wrapped."""
    return ax.get_tightbbox(for_layout_only=True) or ax.bbox


def _keep_on_page(ax: Axes) -> None:
    """Draws in the sides of a subplot, only as far as its text would otherwise be cut off."""
    if ax.get_subplotspec() is None:  # the caller placed these axes by hand
        return
    page, box, drawn = ax.figure.bbox, ax.bbox, _measure_extent(ax)
    needed = np.array([box.p0 - drawn.p0, drawn.p1 - box.p1]) * lettering.STRETCH
    needed += 0.02 * ax.figure.dpi
    over = (needed - [box.p0 - page.p0, page.p1 - box.p1]).clip(min=0)
    points = ax.get_position(original=True).get_points() + over * [[1], [-1]] / page.size
    if over.any() and (points[1] > points[0]).all():
        ax.set_position(Bbox(points))
        ax.set_in_layout(True)
