"""The built-in games' boards as SVG, for notebooks and reports. It needs neither torch nor Numba.

In a picture each move is one group of the class `stone`, in order, so hiding the last few shows an
earlier position.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from . import squares
from .hexagons import draw_hex_board

__all__ = ["SHOWN", "draw_svg", "can_draw", "draw_gallery", "draw_hex_board", "draw_text"]

SHOWN = 4  # boards of a world, in a notebook


def _find_hex_size(rules: str) -> int | None:
    named = re.match(r"hex-(\d+)/", rules)
    return int(named[1]) if named else None


def can_draw(rules: str) -> bool:
    """Tells whether there is a picture for the game that the ledger knows by this name."""
    return bool(_find_hex_size(rules) or squares.find_board(rules))


def draw_svg(rules: str, moves: Sequence[str]) -> str:
    """Draws a game after these moves. `can_draw` must allow it."""
    if board := squares.find_board(rules):
        return board.draw_svg(moves)
    stones = ((int(m[1:]) - 1, ord(m[0]) - 97, i % 2, i + 1) for i, m in enumerate(moves))
    return draw_hex_board(_find_hex_size(rules) or 0, stones)


def draw_text(rules: str, moves: Sequence[str]) -> str | None:
    """Writes out a game on a square grid after these moves, or returns None for any other."""
    board = squares.find_board(rules)
    return board.draw_text(moves) if board else None


def draw_gallery(pictures: Sequence[str], seats: Sequence[int], total: int) -> str:
    """Returns the HTML of a world's first few boards, each with its mover."""
    parts = [
        f"<div>{picture}<br>{('Black', 'White')[seat]} to move</div>"
        for picture, seat in zip(pictures, seats, strict=True)
    ]
    parts += [f"<div>and {total - len(parts):,} more</div>"] * (total > len(parts))
    return f'<div style="display:flex;flex-wrap:wrap;gap:1em">{"".join(parts)}</div>'
