"""The built-in games' boards as SVG, for notebooks and reports. It needs neither torch nor Numba.

In a picture each move is one group of the class `stone`, in order, so hiding the last few shows an
earlier position. Seat 0 is black.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from . import othello_rules

_SHOWN = 4  # boards of a world, in a notebook
_PITCH = 30
_RADIUS = _PITCH / math.sqrt(3)  # of a hexagon
_FILLS = ("#222", "#fff")
_SIDES = ("Black", "White")
_BACKGROUNDS = {"connect_four": "#7fa6dd", "othello": "#5aa272"}
_USUAL = {"connect_four": (6, 7), "tic_tac_toe": (3, 3), "othello": (8, 8), "gomoku": (15, 15)}
_PETTINGZOO = {"connect_four_v3": "connect_four", "tictactoe_v3": "tic_tac_toe"}
_Cell = tuple[int, int]  # a row from the top, and a column
_Seats = dict[_Cell, int]  # the seat in each cell


@dataclass(frozen=True)
class _Board:
    """A board of square cells."""

    game: str
    rows: int
    columns: int
    _label_at = -0.9  # the row of the columns' names, and the column of the rows'

    def _list_changes(self, moves: Sequence[str]) -> Iterator[_Seats]:
        """Yields the seat in each cell that is set at the start, and then by each move."""
        is_othello = self.game == "othello"
        sides = list(othello_rules.set_up_discs(self.rows)) if is_othello else []
        yield {cell: seat for seat, discs in enumerate(sides) for cell in _list_cells(discs)}
        for i, move in enumerate(moves):
            if move == "pass":
                yield {}
                continue
            seat, column = i % 2, ord(move[0]) - ord("a")
            if self.game == "connect_four":
                row = self.rows - 1 - moves[:i].count(move)
            elif self.game == "gomoku":
                row, column = map(int, move.split("_"))
            else:
                row = int(move[1:]) - 1
            cells = [(row, column)]
            if is_othello:
                mine, theirs = sides[seat], sides[1 - seat]
                sides[seat], left = othello_rules.play_move(mine, theirs, 8 * row + column, 8)
                sides[1 - seat] = left
                cells += _list_cells(theirs ^ left)
            yield dict.fromkeys(cells, seat)

    def _name_lines(self) -> tuple[list[str], list[str]]:
        """Returns the rows' names and the columns', as moves have them."""
        if self.game == "gomoku":
            return list(map(str, range(self.rows))), list(map(str, range(self.columns)))
        rows = ["" if self.game == "connect_four" else str(i + 1) for i in range(self.rows)]
        return rows, [chr(ord("a") + i) for i in range(self.columns)]

    def _find_centre(self, row: float, column: float) -> tuple[float, float]:
        return _PITCH * (column + 1.3), _PITCH * (row + 1.3)

    def _draw_label(self, row: float, column: float, text: object, fill: str = "#888") -> str:
        x, y = self._find_centre(row, column)
        return f'<text x="{x:.4g}" y="{y + 4:.4g}" fill="{fill}">{text}</text>'

    def _draw_disc(self, cell: _Cell, seat: int, number: int) -> str:
        x, y = self._find_centre(*cell)
        disc = f'<circle cx="{x:.4g}" cy="{y:.4g}" r="12" fill="{_FILLS[seat]}" stroke="#222"/>'
        return disc + (self._draw_label(*cell, number, _FILLS[1 - seat]) if number else "")

    def _draw_grid(self, cells: list[_Cell], fill: str) -> list[str]:
        return [
            f'<rect x="{x - _PITCH / 2:.0f}" y="{y - _PITCH / 2:.0f}" '
            f'width="{_PITCH}" height="{_PITCH}" fill="{fill}" stroke="#555"/>'
            for x, y in (self._find_centre(*cell) for cell in cells)
        ]

    def _draw_counts(self, seats: _Seats) -> str:
        """Returns Othello's counts of discs, on a strip that covers those of the move before."""
        if not (counts := self.count_discs(seats)):
            return ""
        (left, top), half = self._find_centre(self.rows - 0.3, -0.5), self.columns * _PITCH // 2
        return "".join(
            f'<rect x="{x:.0f}" y="{top:.0f}" width="{half}" height="20" fill="{_FILLS[seat]}" '
            f'stroke="#555" shape-rendering="crispEdges"/><text x="{x + half / 2:.0f}" '
            f'y="{top + 14:.0f}" fill="{_FILLS[1 - seat]}">{_SIDES[seat]} {counts[seat]}</text>'
            for seat, x in enumerate([left, left + half])
        )

    def find_stones(self, moves: Sequence[str]) -> _Seats:
        return {cell: seat for some in self._list_changes(moves) for cell, seat in some.items()}

    def count_discs(self, seats: _Seats) -> list[int]:
        """Returns each seat's discs in Othello, where they decide the game, and else nothing."""
        return [[*seats.values()].count(seat) for seat in (0, 1)] * (self.game == "othello")

    def draw_text(self, moves: Sequence[str]) -> str:
        """Returns the position as lines of text, with X for seat 0."""
        seats = self.find_stones(moves)
        rows, columns = self._name_lines()
        lines = [["", *columns]] + [
            [name, *("XO."[seats.get((row, column), 2)] for column in range(self.columns))]
            for row, name in enumerate(rows)
        ]
        width = max(map(len, columns))
        text = "\n".join(" ".join(word.rjust(width) for word in line) for line in lines)
        counts = self.count_discs(seats)
        return "{}\nDiscs: X {}, O {}".format(text, *counts) if counts else text

    def draw_svg(self, moves: Sequence[str], *, numbered: bool = True) -> str:
        """Returns the position. A stone's number is that of the move that placed it."""
        rows, columns = self._name_lines()
        cells = [(row, column) for row in range(self.rows) for column in range(self.columns)]
        parts = self._draw_grid(cells, _BACKGROUNDS.get(self.game, "#e9cf9b"))
        parts += [self._draw_label(i, self._label_at, name) for i, name in enumerate(rows)]
        parts += [self._draw_label(self._label_at, i, name) for i, name in enumerate(columns)]
        numbers: dict[_Cell, int] = {}
        seats: _Seats = {}
        for number, changes in enumerate(self._list_changes(moves)):
            # A disc that is turned over is drawn again, on top of the old one.
            discs = "".join(
                self._draw_disc(cell, seat, numbers.setdefault(cell, number) if numbered else 0)
                for cell, seat in changes.items()
            )
            seats |= changes
            discs += self._draw_counts(seats)
            parts.append(f'<g class="stone">{discs}</g>' if number else discs)
        width, height = (round(edge + 24) for edge in self._find_centre(*cells[-1]))
        height += _PITCH * bool(self.count_discs(seats))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="11" '
            f'aria-label="{self.rows} by {self.columns} {self.game}" text-anchor="middle" '
            f'stroke-linejoin="round" style="max-width:100%">{"".join(parts)}</svg>'
        )


class _HexBoard(_Board):
    _label_at = -1.15

    def _find_centre(self, row: float, column: float) -> tuple[float, float]:
        return _PITCH * (column + row / 2 + 1.5), _RADIUS * (1.5 * row + 2.3)

    def _list_corners(self, cells: Iterable[_Cell], corners: Sequence[int]) -> str:
        """Returns SVG `points`: these corners of each hexagon, numbered clockwise from the top."""
        return " ".join(
            f"{x + _RADIUS * math.sin(angle):.1f},{y - _RADIUS * math.cos(angle):.1f}"
            for x, y in (self._find_centre(*cell) for cell in cells)
            for angle in (corner * math.pi / 3 for corner in corners)
        )

    def _draw_grid(self, cells: list[_Cell], fill: str) -> list[str]:
        size = self.rows
        sides = (
            (0, self._list_corners(cells[:size], (5, 0, 1))),
            (0, self._list_corners(cells[-size:], (4, 3, 2))),
            (1, self._list_corners(cells[::size], (5, 4, 3))),
            (1, self._list_corners(cells[size - 1 :: size], (0, 1, 2))),
        )
        hexagons = (self._list_corners([cell], range(6)) for cell in cells)
        return [
            f'<polyline points="{points}" fill="none" stroke="{stroke}" stroke-width="{width}"/>'
            for seat, points in sides
            for stroke, width in (("#888", 9), (_FILLS[seat], 7))
        ] + [f'<polygon points="{points}" fill="{fill}" stroke="#9b8455"/>' for points in hexagons]


def _list_cells(discs: int) -> list[_Cell]:
    """Returns the cells of one of Othello's bitboards."""
    return [divmod(bit, 8) for bit in range(64) if discs >> bit & 1]


def find_board(rules: str) -> _Board | None:
    """Returns the board of the game that the ledger knows by this name, if it can be drawn."""
    if named := re.match(r"hex-(\d+)/", rules):
        return _HexBoard("Hex", int(named[1]), int(named[1]))
    if (named := re.match(r"pettingzoo/(\w+)", rules)) and (game := _PETTINGZOO.get(named[1])):
        return _Board(game, *_USUAL[game])
    pattern = rf"(?:openspiel/)?({'|'.join(_USUAL)})(?:\(\)|\(size=(\d+)\)|-(\d+))/"
    if not (named := re.match(pattern, rules)):
        return None
    size = int(named[2] or named[3] or 0)
    return _Board(named[1], *((size, size) if size else _USUAL[named[1]]))


def can_draw(rules: str) -> bool:
    return find_board(rules) is not None


def draw_svg(rules: str, moves: Sequence[str]) -> str:
    """Draws a game after these moves. `can_draw` must allow it."""
    board = find_board(rules)
    assert board
    return board.draw_svg(moves)


def count_discs(rules: str, moves: Sequence[str]) -> list[int]:
    """Returns each seat's discs after these moves of Othello, and nothing for any other game."""
    board = find_board(rules)
    return board.count_discs(board.find_stones(moves)) if board and board.game == "othello" else []


def draw_gallery(world: Any, *, numbered: bool) -> str | None:
    """Returns the HTML of a world's first few boards, each with its mover, if they can be drawn."""
    if not (board := find_board(world.rules)):
        return None
    shown = world[:_SHOWN]
    parts = [
        f"<div>{board.draw_svg(moves, numbered=numbered)}<br>{_SIDES[seat]} to move</div>"
        for moves, seat in zip(shown.history(), shown.seats.tolist(), strict=True)
    ]
    if world.n_envs > _SHOWN:
        parts.append(f"<div>and {world.n_envs - _SHOWN:,} more</div>")
    return f'<div style="display:flex;flex-wrap:wrap;gap:1em">{"".join(parts)}</div>'
