"""Boards of square cells: Connect Four, Othello, tic-tac-toe and Gomoku. Seat 0 is black."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_PITCH = 30
_FILLS = ("#222", "#fff")
_BACKGROUNDS = {"connect_four": "#7fa6dd", "othello": "#5aa272"}
_GAMES = r"(connect_four|tic_tac_toe|othello|gomoku)"
_USUAL = {"connect_four": (6, 7), "tic_tac_toe": (3, 3), "othello": (8, 8), "gomoku": (15, 15)}
Cell = tuple[int, int]  # a row from the top, and a column


def _text(row: float, column: float, text: object, fill: str) -> str:
    x, y = _PITCH * (column + 1.3), _PITCH * (row + 1.3) + 4
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{fill}">{text}</text>'


def _disc(cell: Cell, seat: int, number: int | None) -> str:
    y, x = (_PITCH * (place + 1.3) for place in cell)
    disc = f'<circle cx="{x:.0f}" cy="{y:.0f}" r="12" fill="{_FILLS[seat]}" stroke="#222"/>'
    return disc + (_text(*cell, number, _FILLS[1 - seat]) if number else "")


def _outflanked(seats: dict[Cell, int], cell: Cell) -> Iterator[Cell]:
    """Yields the discs that a move in Othello turns over."""
    for down, right in itertools.product((-1, 0, 1), repeat=2):
        line, here = [], (cell[0] + down, cell[1] + right)
        while seats.get(here) == 1 - seats[cell]:
            line.append(here)
            here = here[0] + down, here[1] + right
        if here in seats:
            yield from line


@dataclass(frozen=True)
class Board:
    game: str
    rows: int
    columns: int

    def _start(self) -> dict[Cell, int]:
        middle = range(self.rows // 2 - 1, self.rows // 2 + 1) if self.game == "othello" else ()
        return {(row, column): int(row == column) for row in middle for column in middle}

    def _changes(self, moves: Sequence[str]) -> Iterator[dict[Cell, int]]:
        """Yields the cells that each move sets, its own first, with their seat."""
        seats = self._start()
        for i, move in enumerate(moves):
            if move == "pass":
                yield {}
                continue
            if self.game == "connect_four":
                column = ord(move) - ord("a")
                cell = self.rows - 1 - sum(held[1] == column for held in seats), column
            elif self.game == "gomoku":
                cell = int(move.partition("_")[0]), int(move.partition("_")[2])
            else:
                cell = int(move[1:]) - 1, ord(move[0]) - ord("a")
            seats[cell] = i % 2
            turned = _outflanked(seats, cell) if self.game == "othello" else ()
            seats |= (changes := dict.fromkeys([cell, *turned], i % 2))
            yield changes

    def _labels(self) -> tuple[list[str], list[str]]:
        """Returns the rows' names and the columns', as moves have them."""
        if self.game == "gomoku":
            return list(map(str, range(self.rows))), list(map(str, range(self.columns)))
        rows = ["" if self.game == "connect_four" else str(i + 1) for i in range(self.rows)]
        return rows, [chr(ord("a") + i) for i in range(self.columns)]

    def text(self, moves: Sequence[str]) -> str:
        """Returns the position as lines of text, with X for seat 0."""
        seats, (rows, columns) = self._start(), self._labels()
        for changes in self._changes(moves):
            seats |= changes
        lines = [["", *columns]] + [
            [name, *("XO."[seats.get((row, column), 2)] for column in range(self.columns))]
            for row, name in enumerate(rows)
        ]
        width = max(map(len, columns))
        return "\n".join(" ".join(word.rjust(width) for word in line) for line in lines)

    def svg(self, moves: Sequence[str]) -> str:
        """Returns the position, with each stone numbered by the move that placed it."""
        (rows, columns), fill = self._labels(), _BACKGROUNDS.get(self.game, "#e9cf9b")
        parts = [
            f'<rect x="{_PITCH * (column + 0.8):.0f}" y="{_PITCH * (row + 0.8):.0f}" '
            f'width="{_PITCH}" height="{_PITCH}" fill="{fill}" stroke="#555"/>'
            for row in range(self.rows)
            for column in range(self.columns)
        ]
        parts += [_text(row, -0.9, name, "#888") for row, name in enumerate(rows)]
        parts += [_text(-0.9, column, name, "#888") for column, name in enumerate(columns)]
        parts += [_disc(cell, seat, None) for cell, seat in self._start().items()]
        numbers: dict[Cell, int | None] = dict.fromkeys(self._start())
        for number, changes in enumerate(self._changes(moves), 1):
            # A disc that is turned over is drawn again, on top of the old one.
            discs = (_disc(c, seat, numbers.setdefault(c, number)) for c, seat in changes.items())
            parts.append(f'<g class="stone">{"".join(discs)}</g>')
        width, height = (_PITCH * (count + 1) for count in (self.columns, self.rows))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" aria-label="{self.game}" '
            'font-family="sans-serif" font-size="11" text-anchor="middle" '
            f'style="max-width:100%">{"".join(parts)}</svg>'
        )


def board_of(rules: str) -> Board | None:
    """Returns the board of a game that the ledger knows by this name, if it is one of these."""
    named = re.match(rf"(?:openspiel/)?{_GAMES}(?:\(\)|\(size=(\d+)\)|-(\d+))/", rules)
    if not named:
        return None
    size = int(named[2] or named[3] or 0)
    return Board(named[1], *((size, size) if size else _USUAL[named[1]]))
