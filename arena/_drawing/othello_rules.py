"""The rules of Othello, on bitboards. Bit 8·row + column stands for a cell, on any size of board.

The same functions take int64 in the CPU's kernels, tensors on a GPU, and Python's whole numbers for
pictures. So they have no branches, and this module imports neither torch nor Numba.
"""

from __future__ import annotations

from typing import Any

# For each line, the bits in a step along it, and the cells that can lie between two others on it.
# None is in the top bit, so a run can be shifted right with no copies of the sign.
_LINES = (
    (1, 0x7E7E7E7E7E7E7E7E),
    (8, 0x00FFFFFFFFFFFF00),
    (7, 0x007E7E7E7E7E7E00),
    (9, 0x007E7E7E7E7E7E00),
)


def set_up_discs(size: int) -> tuple[int, int]:
    """Returns seat 0's discs at the start, and seat 1's."""
    corner = 9 * (size // 2 - 1)  # of the middle four cells
    return 0x102 << corner, 0x201 << corner


def _find_runs(start: Any, theirs: Any, step: int, between: int) -> tuple[Any, Any]:
    """Returns the unbroken runs of their discs that lead from `start`, up a line and down it."""
    inner = theirs & between
    up, down = inner & (start << step), inner & (start >> step) & 0x7FFFFFFFFFFFFFFF >> step - 1
    for _ in range(5):
        up, down = up | inner & (up << step), down | inner & (down >> step)
    return up, down


def find_moves(mine: Any, theirs: Any, cells: Any) -> Any:
    found = mine & 0
    for step, between in _LINES:
        up, down = _find_runs(mine, theirs, step, between)
        found = found | up << step | down >> step
    return found & cells & ~(mine | theirs)


def play_move(mine: Any, theirs: Any, action: Any, size: int) -> tuple[Any, Any]:
    """Returns both sides' discs after an action, which is size·row + column, or size² to pass."""
    row, flips = action // size, mine & 0
    disc = (row < size) * 1 << (8 * row + action - size * row & 63)
    for step, between in _LINES:
        up, down = _find_runs(disc, theirs, step, between)
        flips = flips | up * (up << step & mine != 0) | down * (down >> step & mine != 0)
    return mine | disc | flips, theirs & ~flips


def count_discs(discs: Any) -> Any:
    by_row = discs & 0
    for column in range(8):
        by_row = by_row + (discs >> column & 0x0101010101010101)
    return by_row % 255  # the sum of its bytes
