"""The rules of Hex, compiled for the CPU.

A board holds a label per cell, in absolute order: 0 for empty, positive for black and negative for
white. Stones that are joined share a label. It is 1 if they touch their owner's first edge, 2 if
they touch the second, and otherwise 3 + their lowest cell. So a move wins when it joins a 1 to a
2, and no move needs a flood fill.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from ...._kernels.compiling import at, inlined, intrinsic, kernel

NO_GROUP = 32767
CHUNK = 32  # a board padded to a multiple of this is the quickest to play on
# The columns of a `make_geometry` row, after the six neighbours.
EDGE, TRANSPOSE, COLUMNS = 6, 8, 9


@functools.cache
def make_geometry(size: int) -> np.ndarray:
    """Returns a row per cell: its neighbours, the edge it gives each seat, and its transpose.

    The neighbours go round the cell. One that is off the board is the cell itself.
    """
    table = np.empty((size * size, COLUMNS), np.int16)
    edges = {0: 1, size - 1: 2}
    for cell in range(size * size):
        r, c = divmod(cell, size)
        around = [(r - 1, c), (r - 1, c + 1), (r, c + 1), (r + 1, c), (r + 1, c - 1), (r, c - 1)]
        table[cell] = (
            *(i * size + j if 0 <= i < size and 0 <= j < size else cell for i, j in around),
            edges.get(r, NO_GROUP),
            edges.get(c, NO_GROUP),
            c * size + r,
        )
    return table


@inlined
def flip(table: Any, index: int, seat: int) -> int:
    """Turns a seat's action into its cell, or a cell into that seat's action."""
    return table[index * COLUMNS + TRANSPOSE] if seat else index


@inlined
def _read_own(label: int, sign: int) -> int:
    """Returns a label with no sign if it is the mover's, and otherwise NO_GROUP."""
    return label * sign if label * sign > 0 else NO_GROUP


@intrinsic
def _relabel(_: Any, before: Any, after: Any, joined: Any, merged: Any) -> Any:
    """Copies CHUNK labels as one vector, with any that are in `joined` changed to `merged`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(16), CHUNK)

        def splat(label: Any) -> Any:
            short = builder.trunc(label, kind.element)
            first = builder.insert_element(kind(ir.Undefined), short, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), CHUNK)(None))

        source, target = (builder.bitcast(pointer, kind.as_pointer()) for pointer in args[:2])
        labels = builder.load(source, align=2)
        hits = (
            builder.icmp_signed("==", labels, splat(x))
            for x in cgutils.unpack_tuple(builder, args[2])
        )
        builder.store(
            builder.select(functools.reduce(builder.or_, hits), splat(args[3]), labels), target, 2
        )
        return context.get_dummy_value()

    return types.none(before, after, joined, merged), build


@inlined
def place(before: Any, after: Any, length: int, table: Any, cell: int, seat: int) -> bool:
    """Writes the board with a stone added to `after`, and tells whether the stone wins."""
    sign = 1 - 2 * seat
    row = at(table, cell * COLUMNS)
    a, b = _read_own(before[row[0]], sign), _read_own(before[row[1]], sign)
    c, d = _read_own(before[row[2]], sign), _read_own(before[row[3]], sign)
    e, f = _read_own(before[row[4]], sign), _read_own(before[row[5]], sign)
    edge = row[EDGE + seat]
    lowest = min(a, b, c, d, e, f, edge, cell + 3)
    second = (a == 2) | (b == 2) | (c == 2) | (d == 2) | (e == 2) | (f == 2) | (edge == 2)
    joined, merged = (a * sign, b * sign, c * sign, d * sign, e * sign, f * sign), lowest * sign
    whole = length - length % CHUNK
    for start in range(0, whole, CHUNK):
        _relabel(at(before, start), at(after, start), joined, merged)
    for i in range(whole, length):
        after[i] = merged if before[i] in joined else before[i]
    after[cell] = merged
    return (lowest == 1) & second


@inlined
def mark_free(board: Any, area: int, table: Any, seat: int, free: Any) -> None:
    for action in range(area):
        free[action] = board[flip(table, action, seat)] == 0


@inlined
def mark_stones(board: Any, area: int, table: Any, seat: int, planes: Any) -> None:
    for action in range(area):
        label = board[flip(table, action, seat)] * (1 - 2 * seat)
        planes[2 * action] = label > 0
        planes[2 * action + 1] = label < 0


@kernel
def step(
    table: Any,
    groups: Any,
    seats: Any,
    actions: Any,
    new_groups: Any,
    new_seats: Any,
    terminal: Any,
    rewards: Any,
) -> int:
    """Plays a move in each game. Returns the first game whose move is illegal, or -1."""
    n, area = groups.shape
    cells = at(table, 0)
    for env in range(n):
        seat, action = seats[env], actions[env]
        if not 0 <= action < area or groups[env, flip(cells, action, seat)] != 0:
            return env
        after = at(new_groups, env * area)
        won = place(at(groups, env * area), after, area, cells, flip(cells, action, seat), seat)
        if won:
            for cell in range(area):
                after[cell] = 0
        new_seats[env] = 0 if won else 1 - seat
        terminal[env] = won
        rewards[env, seat] = 1 if won else 0
        rewards[env, 1 - seat] = -1 if won else 0
    return -1


@kernel
def observe(groups: Any, seats: Any, table: Any, obs: Any, valid: Any) -> None:
    """Fills `obs` and `valid` in the mover's frame. One that is empty is skipped."""
    n, area = groups.shape
    cells = at(table, 0)
    for env in range(n):
        board, seat = at(groups, env * area), seats[env]
        if obs.size:
            mark_stones(board, area, cells, seat, at(obs, env * area * 2))
        if valid.size:
            mark_free(board, area, cells, seat, at(valid, env * area))
