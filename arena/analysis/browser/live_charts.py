"""Small line charts with axes, as SVG text that any thread can make and any notebook can show."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape

import numpy as np
import pandas as pd

from ..data import channel_data

# Matplotlib's usual ten, which can be read on a light page and on a dark one.
COLOURS = (
    *("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#7f7f7f", "#bcbd22", "#17becf"),
)
_WIDTH, _HEIGHT = 300, 170
_TOP, _RIGHT, _BOTTOM = 8, _WIDTH - 20, _HEIGHT - 34  # the edges of the plot
_UNITS = ((86400, "days"), (3600, "hours"), (60, "minutes"))
_LETTER = 6.5  # the width of a digit, in pixels
_LARGEST = 1e300  # past which a difference of two values may overflow


def format_number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e6 else f"{value:.4g}"


def _label_ticks(ticks: np.ndarray) -> list[str]:
    """Returns evenly spaced numbers as short text that tells them apart, such as 20k and 40k."""
    largest = np.abs(ticks).max()
    power = int(math.log10(largest) // 3) if 1e4 <= largest < 1e15 else 0
    for digits in range(4, 17):
        labels = [f"{t / 1000**power:.{digits}g}{' kMGT'[power]}" if t else "0" for t in ticks]
        if len(set(labels)) == len(labels):
            break
    return [label.strip() for label in labels]


class _Axis:
    """The range of some values, with round ticks inside it."""

    def __init__(self, values: np.ndarray, margin: float, *, whole: bool = False) -> None:
        low, high = float(values.min()), float(values.max())
        flat = high - low <= max(abs(high) * 1e-9, 1 / _LARGEST)
        room = max(abs(high) / 10, 1 if whole or abs(high) < 1e-290 else 0)
        room = room if flat else margin * (high - low)
        self.low, self.high = low - room, high + room
        gap = float(channel_data.round_up(max((self.high - self.low) / 5, whole)))
        self.ticks = gap * np.arange(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)
        self.labels = _label_ticks(self.ticks)

    def pixels(self, values: np.ndarray, start: float, end: float) -> np.ndarray:
        return start + (values - self.low) / (self.high - self.low) * (end - start)


def _draw_axes(x: _Axis, y: _Axis, left: float, title: str) -> list[str]:
    columns, rows = x.pixels(x.ticks, left, _RIGHT), y.pixels(y.ticks, _BOTTOM, _TOP)
    grid = [f"M{column:.1f},{_TOP}V{_BOTTOM}" for column in columns]
    grid += [f"M{left},{row:.1f}H{_RIGHT}" for row in rows]
    every = 1 + int(_LETTER * (max(map(len, x.labels)) + 1) * len(columns) // (_RIGHT - left))
    return [
        f'<path d="{"".join(grid)}" stroke="currentColor" opacity="0.15"/>',
        f'<path d="M{left},{_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="currentColor"/>',
        *(
            f'<text class="x" x="{column:.1f}" y="{_BOTTOM + 14}">{label}</text>'
            for column, label in list(zip(columns, x.labels, strict=True))[::every]
        ),
        *(
            f'<text class="y" x="{left - 5}" y="{row:.1f}" dy="4" text-anchor="end">{label}</text>'
            for row, label in zip(rows, y.labels, strict=True)
        ),
        f'<text x="{(left + _RIGHT) / 2}" y="{_HEIGHT - 4}">{title}</text>',
    ]


def _draw_line(xs: np.ndarray, ys: np.ndarray, colour: str) -> list[str]:
    """Returns a curve, given in pixels. A NaN breaks it, and is marked by a cross at the top."""
    parts, missing = [], np.isnan(ys)
    for start, stop in np.flatnonzero(np.diff(np.pad(~missing, 1))).reshape(-1, 2):
        points = [f"{x:.1f},{y:.1f}" for x, y in zip(xs[start:stop], ys[start:stop], strict=True)]
        points, thickness = (points, 1.5) if len(points) > 1 else (points * 2, 5)  # a dot
        parts.append(
            f'<polyline points="{" ".join(points)}" fill="none" stroke="{colour}" '
            f'stroke-width="{thickness}"/>'
        )
    if crosses := "".join(f"M{x - 3:.1f},{_TOP - 3}l6,6m0,-6l-6,6" for x in xs[missing]):
        parts.append(f'<path d="{crosses}" stroke="{colour}"><title>not finite</title></path>')
    return parts


def _draw_picture(name: str, curves: Mapping[str, pd.Series], by: str) -> str:
    longest = max(curve.index[-1] for curve in curves.values())
    in_time = next((unit for unit in _UNITS if longest > 3 * unit[0]), (1, "seconds"))
    unit, title = in_time if by == "time" else (1, "step")
    xs = [curve.index.to_numpy(float) / unit for curve in curves.values()]
    ys = [curve.where(curve.abs() < _LARGEST).to_numpy() for curve in curves.values()]
    finite = np.concatenate([values[~np.isnan(values)] for values in ys])
    x = _Axis(np.concatenate(xs), 0, whole=by == "step")
    y = _Axis(finite if len(finite) else np.zeros(1), 0.06)
    left = round(max(36, 10 + _LETTER * max(map(len, y.labels))))
    parts = _draw_axes(x, y, left, title)
    for colour, across, up in zip(curves, xs, ys, strict=True):
        parts += _draw_line(x.pixels(across, left, _RIGHT), y.pixels(up, _BOTTOM, _TOP), colour)
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" role="img" aria-label="{escape(name)}" '
        'fill="currentColor" font-size="11" text-anchor="middle" stroke-linecap="round" '
        f'stroke-linejoin="round" style="overflow:visible">{"".join(parts)}</svg>'
    )


def draw_swatch(colour: str) -> str:
    """Returns the mark that stands for a run."""
    return f'<span style="color:{colour}">●</span>'


def draw_chart(name: str, curves: Mapping[str, pd.Series], by: str, *, several: bool) -> str:
    """Returns a channel's name, its chart and each run's last value, as HTML.

    `curves` are by colour, and indexed `by` step or seconds. If the view has `several` runs, each
    value gets its run's colour.
    """
    lasts = {colour: f"<b>{format_number(curve.iloc[-1])}</b>" for colour, curve in curves.items()}
    if several:
        title = escape(name)
        key = " ".join(f"{draw_swatch(colour)}&nbsp;{last}" for colour, last in lasts.items())
    else:
        title, key = " ".join([escape(name), *lasts.values()]), ""
    return (
        f'<div style="width:{_WIDTH}px;overflow-wrap:anywhere">{title}<br>'
        f'{_draw_picture(name, curves, by)}<div style="font-size:smaller">{key}</div></div>'
    )
