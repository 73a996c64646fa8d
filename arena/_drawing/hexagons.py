"""Hex boards as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterable

_PITCH = 30
_RADIUS = _PITCH / math.sqrt(3)
_FILLS = ("#222", "#fff")
_CORNERS = [
    (_RADIUS * math.sin(k * math.pi / 3), -_RADIUS * math.cos(k * math.pi / 3)) for k in range(6)
]
# A row, a column, a seat, and the move's number if it is known.
Stone = tuple[int, int, int, int | None]


def _find_centre(row: float, column: float) -> tuple[float, float]:
    return _PITCH * (column + row / 2 + 1.5), _RADIUS * (1.5 * row + 2.3)


def _list_corners(cells: Iterable[tuple[int, int]], corners: Iterable[int]) -> str:
    """Returns these corners of each cell's hexagon, as an SVG `points` attribute."""
    offsets = [_CORNERS[k] for k in corners]
    centres = (_find_centre(*cell) for cell in cells)
    return " ".join(f"{x + dx:.1f},{y + dy:.1f}" for x, y in centres for dx, dy in offsets)


def _draw_label(row: float, column: float, text: object, fill: str) -> str:
    x, y = _find_centre(row, column)
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" fill="{fill}">{text}</text>'


def _draw_stone(row: int, column: int, seat: int, number: int | None) -> str:
    x, y = _find_centre(row, column)
    disc = f'<circle cx="{x:.1f}" cy="{y:.1f}" r="12" fill="{_FILLS[seat]}" stroke="#222"/>'
    return f'<g class="stone">{disc}{_draw_label(row, column, number or "", _FILLS[1 - seat])}</g>'


def draw_hex_board(size: int, stones: Iterable[Stone]) -> str:
    """Returns the SVG of a board with these stones, its coloured sides and its coordinates."""
    line, last = range(size), size - 1
    sides = (
        (0, _list_corners([(0, i) for i in line], (5, 0, 1))),
        (0, _list_corners([(last, i) for i in line], (4, 3, 2))),
        (1, _list_corners([(i, 0) for i in line], (5, 4, 3))),
        (1, _list_corners([(i, last) for i in line], (0, 1, 2))),
    )
    parts = [
        f'<polyline points="{points}" fill="none" stroke="{stroke}" stroke-width="{width}"/>'
        for seat, points in sides
        for stroke, width in (("#888", 9), (_FILLS[seat], 7))
    ]
    for row in line:
        cells = (_list_corners([(row, i)], range(6)) for i in line)
        parts += [f'<polygon points="{cell}" fill="#e9cf9b" stroke="#9b8455"/>' for cell in cells]
        parts += [
            _draw_label(row, -1.1, row + 1, "#888"),
            _draw_label(-1.15, row, chr(97 + row), "#888"),
        ]
    parts += [_draw_stone(*stone) for stone in stones]
    width, height = (math.ceil(edge + 24) for edge in _find_centre(last, last))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{size} by {size} Hex" '
        'font-family="sans-serif" font-size="11" text-anchor="middle" stroke-linejoin="round" '
        f'style="max-width:100%">{"".join(parts)}</svg>'
    )
