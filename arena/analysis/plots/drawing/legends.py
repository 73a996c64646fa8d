"""Places a legend where it fits and hides no data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.legend import Legend
from matplotlib.path import Path

from . import lettering
from .style import escape_label

Key = tuple[Artist, str]  # a sample of what is drawn, and what it means, as plain text
_CORNERS: tuple[Any, ...] = ("lower right", "upper left", "upper right", "lower left")
_MOST_COLUMNS, _LONGEST = 5, 90
_MOST_PATHS = 100  # to look among for a free corner; more than this leave none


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
        lettering.wrap_text(text, room)
    return legend


def add_flattest(owner: Any, keys: Sequence[Key], loc: str, size: float, share: float) -> Legend:
    """Adds a legend across its owner, in type small enough for `share` of its height."""
    width, height = owner.bbox.size
    while True:
        em = size * owner.figure.dpi / 72
        room = (width - 3 * em) / lettering.STRETCH
        single = add_legend(owner, keys, loc, size, room)
        lengths = np.array([text.get_window_extent().width for text in single.get_texts()])
        lengths *= lettering.STRETCH
        single.remove()
        # A sample and the gaps beside it take 3.5 ems.
        columns = max(
            count
            for count in range(1, min(len(keys), _MOST_COLUMNS) + 1)
            if count == 1
            or sum(part.max() + 3.5 * em for part in np.array_split(lengths, count)) <= width + em
        )
        legend = add_legend(owner, keys, loc, size, room, columns)
        if legend.get_window_extent().height <= share * height or size <= lettering.SMALLEST:
            return legend
        legend.remove()
        size = max(size - 1, lettering.SMALLEST)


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
