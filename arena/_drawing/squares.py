"""Boards of square cells: Connect Four, Othello, tic-tac-toe and Gomoku. Seat 0 is black."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from . import othello_rules

_PITCH = 30
_FILLS = ("#222", "#fff")
_BACKGROUNDS = {"connect_four": "#7fa6dd", "othello": "#5aa272"}
_GAMES = r"(connect_four|tic_tac_toe|othello|gomoku)"
_USUAL = {"connect_four": (6, 7), "tic_tac_toe": (3, 3), "othello": (8, 8), "gomoku": (15, 15)}
Cell = tuple[int, int]  # a row from the top, and a column


def _draw_label(row: float, column: float, text: object, fill: str) -> str:
    x, y = _PITCH * (column + 1.3), _PITCH * (row + 1.3) + 4
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{fill}">{text}</text>'


def _draw_disc(cell: Cell, seat: int, number: int | None) -> str:
    y, x = (_PITCH * (place + 1.3) for place in cell)
    disc = f'<circle cx="{x:.0f}" cy="{y:.0f}" r="12" fill="{_FILLS[seat]}" stroke="#222"/>'
    return disc + (_draw_label(*cell, number, _FILLS[1 - seat]) if number else "")


def _list_cells(discs: int) -> list[Cell]:
    """Returns the cells of one of Othello's bitboards."""
    return [divmod(bit, 8) for bit in range(64) if discs >> bit & 1]


def _find_flips(seats: dict[Cell, int], cell: Cell, seat: int) -> list[Cell]:
    """Returns the discs that a move in Othello turns over."""
    mine, theirs = (
        sum(1 << 8 * row + column for (row, column), held in seats.items() if held == side)
        for side in (seat, 1 - seat)
    )
    left = othello_rules.play_move(mine, theirs, 8 * cell[0] + cell[1], 8)[1]
    return _list_cells(theirs ^ left)


@dataclass(frozen=True)
class Board:
    game: str
    rows: int
    columns: int

    def _set_up(self) -> dict[Cell, int]:
        sides = othello_rules.set_up_discs(self.rows) if self.game == "othello" else ()
        return {cell: seat for seat, discs in enumerate(sides) for cell in _list_cells(discs)}

    def _list_changes(self, moves: Sequence[str]) -> Iterator[dict[Cell, int]]:
        """Yields the cells that each move sets, its own first, with their seat."""
        seats = self._set_up()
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
            turned = _find_flips(seats, cell, i % 2) if self.game == "othello" else ()
            seats |= (changes := dict.fromkeys([cell, *turned], i % 2))
            yield changes

    def _name_lines(self) -> tuple[list[str], list[str]]:
        """Returns the rows' names and the columns', as moves have them."""
        if self.game == "gomoku":
            return list(map(str, range(self.rows))), list(map(str, range(self.columns)))
        rows = ["" if self.game == "connect_four" else str(i + 1) for i in range(self.rows)]
        return rows, [chr(ord("a") + i) for i in range(self.columns)]

    def draw_text(self, moves: Sequence[str]) -> str:
        """Returns the position as lines of text, with X for seat 0."""
        seats, (rows, columns) = self._set_up(), self._name_lines()
        for changes in self._list_changes(moves):
            seats |= changes
        lines = [["", *columns]] + [
            [name, *("XO."[seats.get((row, column), 2)] for column in range(self.columns))]
            for row, name in enumerate(rows)
        ]
        width = max(map(len, columns))
        return "\n".join(" ".join(word.rjust(width) for word in line) for line in lines)

    def draw_svg(self, moves: Sequence[str]) -> str:
        """Returns the position, with each stone numbered by the move that placed it."""
        (rows, columns), fill = self._name_lines(), _BACKGROUNDS.get(self.game, "#e9cf9b")
        parts = [
            f'<rect x="{_PITCH * (column + 0.8):.0f}" y="{_PITCH * (row + 0.8):.0f}" '
            f'width="{_PITCH}" height="{_PITCH}" fill="{fill}" stroke="#555"/>'
            for row in range(self.rows)
            for column in range(self.columns)
        ]
        parts += [_draw_label(row, -0.9, name, "#888") for row, name in enumerate(rows)]
        parts += [_draw_label(-0.9, column, name, "#888") for column, name in enumerate(columns)]
        parts += [_draw_disc(cell, seat, None) for cell, seat in self._set_up().items()]
        numbers: dict[Cell, int | None] = dict.fromkeys(self._set_up())
        for number, changes in enumerate(self._list_changes(moves), 1):
            # A disc that is turned over is drawn again, on top of the old one.
            discs = (
                _draw_disc(c, seat, numbers.setdefault(c, number)) for c, seat in changes.items()
            )
            parts.append(f'<g class="stone">{"".join(discs)}</g>')
        width, height = (_PITCH * (count + 1) for count in (self.columns, self.rows))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img" aria-label="{self.game}" '
            'font-family="sans-serif" font-size="11" text-anchor="middle" '
            f'style="max-width:100%">{"".join(parts)}</svg>'
        )


def find_board(rules: str) -> Board | None:
    """Returns the board of a game that the ledger knows by this name, if it is one of these."""
    named = re.match(rf"(?:openspiel/)?{_GAMES}(?:\(\)|\(size=(\d+)\)|-(\d+))/", rules)
    if not named:
        return None
    size = int(named[2] or named[3] or 0)
    return Board(named[1], *((size, size) if size else _USUAL[named[1]]))
