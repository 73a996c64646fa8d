"""Fits a plot's text: sizes, line breaks, how many ticks are labelled, and where legends go."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.legend import Legend
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, NullFormatter

from .style import escape_label

SMALLEST = 5.0  # points; smaller text is unreadable in print
# Letters snap to pixels, so small text may be this much longer when it is saved at another dpi.
STRETCH = 1.1
Key = tuple[Artist, str]  # a sample of what is drawn, and what it means, as plain text
_CORNERS: tuple[Any, ...] = ("lower right", "upper left", "upper right", "lower left")
_MOST_COLUMNS, _LONGEST = 5, 90
_MOST_PATHS = 100  # to look among for a free corner; more than this leave none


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


def add_legend(
    owner: Any, keys: Sequence[Key], loc: str, size: float, room: float, columns: int = 1
) -> Legend:
    """Adds a legend whose labels are at most `room` pixels wide."""
    legend: Legend = owner.legend(
        [sample for sample, _ in keys],
        ["."] * len(keys),  # a label that starts with _ would be dropped
        loc=loc,
        ncols=columns,
        fontsize=size,
        frameon=False,
        borderpad=0.2,
        borderaxespad=0.3,
        labelspacing=0.35,
        handletextpad=0.5,
        columnspacing=1.0,
    )
    for text, (_, label) in zip(legend.get_texts(), keys, strict=True):
        text.set_text(escape_label(label, _LONGEST))
        wrap_text(text, room)
    return legend


def add_flattest(owner: Any, keys: Sequence[Key], loc: str, size: float, share: float) -> Legend:
    """Adds a legend across its owner, in type small enough for `share` of its height."""
    width, height = owner.bbox.size
    while True:
        em = size * owner.figure.dpi / 72
        room = (width - 3 * em) / STRETCH
        single = add_legend(owner, keys, loc, size, room)
        lengths = np.array([text.get_window_extent().width for text in single.get_texts()])
        lengths *= STRETCH
        single.remove()
        # A sample and the gaps beside it take 3.5 ems.
        columns = max(
            count
            for count in range(1, min(len(keys), _MOST_COLUMNS) + 1)
            if count == 1
            or sum(part.max() + 3.5 * em for part in np.array_split(lengths, count)) <= width + em
        )
        legend = add_legend(owner, keys, loc, size, room, columns)
        if legend.get_window_extent().height <= share * height or size <= SMALLEST:
            return legend
        legend.remove()
        size = max(size - 1, SMALLEST)


def _list_paths(ax: Axes) -> list[Path]:
    """Returns the lines and bands on axes, in pixels."""
    paths = [line.get_transform().transform_path(line.get_path()) for line in ax.lines]
    for collection in ax.collections:
        if collection.get_transform() is ax.transData:
            paths += map(ax.transData.transform_path, collection.get_paths()[: _MOST_PATHS + 1])
        else:
            paths.append(Path(ax.transData.transform(collection.get_offsets())))
    return paths


def _crosses(path: Path, legend: Legend) -> bool:
    box = legend.get_window_extent()
    inside = box.count_contains(path.vertices) > 0
    return bool(inside or (len(path) > 1 and path.intersects_bbox(box, filled=False)))


def add_inside(ax: Axes, keys: Sequence[Key], size: float) -> None:
    """Adds a legend in a free corner of axes, or else widens their y range to make room."""
    if not ax.images and len(paths := _list_paths(ax)) <= _MOST_PATHS:
        legend = add_legend(ax, keys, _CORNERS[0], size, 0.6 * ax.bbox.width)
        for corner in _CORNERS if legend.get_window_extent().height < ax.bbox.height * 0.9 else ():
            legend.set_loc(corner)
            if not any(_crosses(path, legend) for path in paths):
                return
        legend.remove()
    # Under a matrix, the legend would come between its columns and their labels.
    legend = add_flattest(ax, keys, "upper center" if ax.images else "lower center", size, 0.3)
    share = min(legend.get_window_extent().height / ax.bbox.height + 0.04, 0.8)
    extra, (bottom, top) = ax.bbox.height * share / (1 - share), ax.get_ylim()
    edge = ax.bbox.y1 + extra if ax.images else ax.bbox.y0 - extra
    limit = ax.transData.inverted().transform((ax.bbox.x0, edge))[1]
    ax.set_ylim((bottom, limit) if ax.images else (limit, top), auto=None)
    if not ax.images and limit < -0.05 * top < bottom:  # as a share or a loss is never negative
        ax.set_yticks([y for y in ax.get_yticks() if 0 <= y <= top])
