"""Measures a plot's text, and makes it fit: sizes, line breaks and how many ticks are labelled."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.image import AxesImage
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, NullFormatter

SMALLEST = 5.0  # points; smaller text is unreadable in print
# Letters snap to pixels, so small text may be this much longer when it is saved at another dpi.
STRETCH = 1.1


def shrink_text(ax: Axes, size: float) -> None:
    """Caps the text of axes at `size` points, and brings it closer to them."""
    for text in (ax.title, ax.xaxis.label, ax.yaxis.label):
        text.set_fontsize(min(float(text.get_fontsize()), size))
    for axis in (ax.xaxis, ax.yaxis):
        now = float(axis.get_major_ticks(1)[0].label1.get_fontsize())
        ticks = min(now, max(size - 1, SMALLEST))
        axis.set_tick_params(which="both", labelsize=ticks, pad=size / 4)
        axis.get_offset_text().set_fontsize(ticks)
        axis.labelpad = size / 4


def write_cells(
    ax: Axes, image: AxesImage, layout: str, size: float, is_dark: Callable[[float], bool]
) -> None:
    """Writes each value of a matrix in its cell, unless type of this size is too small to read."""
    matrix: np.ndarray = np.ma.asarray(image.get_array())
    for y, x in np.argwhere(~np.ma.getmaskarray(matrix)) if size >= SMALLEST else ():
        text, shade = layout.format(matrix[y, x]), "w" if is_dark(matrix[y, x]) else "k"
        ax.text(x, y, text, fontsize=size, ha="center", va="center", color=shade)


def measure_cell(ax: Axes, cells: int) -> float:
    """Returns the largest type, in points, in which `0.00` fits a cell of a square matrix."""
    width, height = (72 * side / ax.figure.dpi / cells for side in ax.bbox.size)
    return float(min(width / 2.9, height / 1.3))


def _measure_length(text: Text) -> float:
    """Returns the length of a text's longest line, in pixels."""
    box = text.get_window_extent()
    return box.height if text.get_rotation() % 180 == 90 else box.width


def wrap_text(text: Text, room: float, most_lines: int = 3) -> bool:
    """Fits a text into `room` pixels, and returns whether that changed it.

    It breaks lines at spaces, then tries smaller type, and at last breaks the words too.
    """
    if not text.get_text() or _measure_length(text) <= room:
        return False
    words = text.get_text().split()
    phrases = re.findall(r"\([^()]*\)(?!\S)|\S+", " ".join(words))  # keeps brackets whole
    while True:
        lines = _fill_lines(text, phrases, " ", room)
        if _measure_length(text) > room and float(text.get_fontsize()) <= SMALLEST + 1:
            lines = _fill_lines(text, words, " ", room)
        size = float(text.get_fontsize())
        if (len(lines) <= most_lines and _measure_length(text) <= room) or size <= SMALLEST:
            break
        text.set_fontsize(max(0.9 * size, SMALLEST))
    if _measure_length(text) > room and not text.get_usetex():
        letters = re.findall(r"\\\$|.", " ".join(words))  # keeps each escaped dollar whole
        _fill_lines(text, letters, "", room)
    return True


def _fill_lines(text: Text, pieces: list[str], joint: str, room: float) -> list[str]:
    """Sets a text to `pieces`, with as many on each line as fit, and returns the lines."""
    lines = pieces[:1]
    for piece in pieces[1:]:
        text.set_text(longer := lines[-1] + joint + piece)
        lines[-1:] = [longer] if _measure_length(text) <= room else [lines[-1], piece]
    text.set_text("\n".join(lines))
    return lines


def _list_labels(axis: Axis, minor: bool) -> list[tuple[float, float, float]]:
    """Returns each tick label in view: where it starts and ends along the axis, and its value."""
    low, high = sorted(axis.get_view_interval())
    slack, found = 1e-9 * (high - low), []
    axis.get_ticklabels(minor)  # which brings them up to date
    for tick in axis.get_minor_ticks() if minor else axis.get_major_ticks():
        label = tick.label1 if tick.label1.get_visible() else tick.label2
        in_view = low - slack <= tick.get_loc() <= high + slack
        if in_view and label.get_visible() and label.get_text():
            box = label.get_window_extent()
            span = box.intervalx + [-0.2 * box.height, 0.2 * box.height]
            start, end = span if axis is axis.axes.xaxis else box.intervaly
            found.append((start, end, tick.get_loc()))
    return sorted(found)


def _do_collide(labels: list[tuple[float, float, float]]) -> bool:
    return any(a[1] > b[0] for a, b in itertools.pairwise(sorted(labels)))


def thin_ticks(axis: Axis) -> bool:
    """Drops tick labels until none touches another, and returns whether it dropped any."""
    major = _list_labels(axis, minor=False)
    unlabelled = isinstance(axis.get_minor_formatter(), NullFormatter)
    if not _do_collide(major + ([] if unlabelled else _list_labels(axis, minor=True))):
        return False
    axis.set_minor_formatter(NullFormatter())
    if (step := next(k for k in itertools.count(1) if not _do_collide(major[::k]))) > 1:
        kept = sorted(value for *_, value in major)[::step]
        axis.set_major_locator(FixedLocator(kept))
    return True


def fit_text(ax: Axes) -> bool:
    """Fits the title, labels and ticks to the size that axes have now. Returns if any changed."""
    ax.apply_aspect()
    width, height = ax.bbox.size
    slack = 0.12 * ax.figure.dpi  # text may reach this far past the ends, into the margins
    changes = [
        wrap_text(ax.title, width / STRETCH + slack),
        wrap_text(ax.xaxis.label, width / STRETCH + slack, most_lines=2),
        wrap_text(ax.yaxis.label, height / STRETCH + 1.5 * slack, most_lines=2),
        thin_ticks(ax.xaxis),
        thin_ticks(ax.yaxis),
    ]
    return any(changes)
