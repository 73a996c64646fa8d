"""The rules of Hex in Triton, on the labelled boards that `cpu` describes."""

from __future__ import annotations

import torch
import triton
import triton.language as tl

from . import cpu

NO_GROUP = tl.constexpr(cpu.NO_GROUP)


@triton.jit
def find_row(cell: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Returns `cell // size` for a cell under 1,024, without a slow division in every lane."""
    return cell * (65535 // size + 1) >> 16


@triton.jit
def transpose_cell(cell: tl.tensor, size: tl.tensor) -> tl.tensor:
    row = find_row(cell, size)
    return (cell - row * size) * size + row


@triton.jit
def place(
    boards: tl.tensor,  # (games,) pointers
    labels: tl.tensor,  # (games, any cells of those boards)
    cell: tl.tensor,
    sign: tl.tensor,  # of the mover's labels
    line: tl.tensor,  # the cell's distance from the mover's first edge
    alone: tl.tensor,  # the stone's label if it touches nothing
    live: tl.tensor,
    size: tl.tensor,
) -> tl.tensor:
    """Returns which labels a stone joins, the label they all get, and whether the stone wins."""
    row = find_row(cell, size)
    column = cell - row * size
    lowest = tl.where(line == 0, 1, tl.where(line == size - 1, 2, alone))
    second = line == size - 1
    joined = labels == NO_GROUP
    for down in tl.static_range(-1, 2):
        for right in tl.static_range(-1, 2):
            if down != right:
                r, c = row + down, column + right
                inside = live & (r >= 0) & (r < size) & (c >= 0) & (c < size)
                own = tl.load(boards + r * size + c, inside, 0).to(tl.int32) * sign
                own = tl.where(own > 0, own, NO_GROUP)
                lowest, second = tl.minimum(lowest, own), second | (own == 2)
                joined = joined | (labels == (own * sign)[:, None])
    return joined, lowest * sign, (lowest == 1) & second


@triton.jit(do_not_specialize=["n", "size"])
def _step(
    groups: tl.tensor,
    seats: tl.tensor,
    actions: tl.tensor,
    new_groups: tl.tensor,
    new_seats: tl.tensor,
    terminal: tl.tensor,
    rewards: tl.tensor,
    illegal: tl.tensor,
    n: tl.tensor,
    size: tl.tensor,
    SPAN: tl.constexpr,
    GAMES: tl.constexpr,
) -> None:
    env = tl.program_id(0).to(tl.int64) * GAMES + tl.arange(0, GAMES)
    cells, live = tl.arange(0, SPAN)[None, :], env < n
    seat, action = tl.load(seats + env, live, 0).to(tl.int32), tl.load(actions + env, live, 0)
    within = (action >= 0) & (action < size * size)
    move = tl.where(within, action, 0).to(tl.int32)
    cell, boards = tl.where(seat == 1, transpose_cell(move, size), move), groups + env * size * size
    taken = tl.load(boards + cell, live, 0) != 0
    tl.atomic_min(illegal + env * 0, env, live & (taken | ~within))

    on_board = live[:, None] & (cells < size * size)
    labels, sign = tl.load(boards[:, None] + cells, on_board, 0).to(tl.int32), 1 - 2 * seat
    joined, label, won = place(
        boards, labels, cell, sign, find_row(move, size), cell + 3, live, size
    )
    labels = tl.where(joined | (cells == cell[:, None]), label[:, None], labels)
    labels = tl.where(won[:, None], 0, labels)
    tl.store(new_groups + env[:, None] * size * size + cells, labels.to(tl.int16), on_board)
    tl.store(new_seats + env, tl.where(won, 0, 1 - seat), live)
    tl.store(terminal + env, won, live)
    tl.store(rewards + 2 * env, tl.where(won, sign, 0).to(tl.float32), live)
    tl.store(rewards + 2 * env + 1, tl.where(won, -sign, 0).to(tl.float32), live)


def count_lanes(cells: int) -> int:
    """Returns the lanes that a board takes. Boards with the same span share their kernels."""
    return max(32, triton.next_power_of_2(cells))


def step(inputs: list[torch.Tensor], outputs: list[torch.Tensor], size: int) -> int:
    """As `cpu.step`: takes (groups, seats, actions) and returns an illegal game, or -1."""
    n, span = len(inputs[0]), count_lanes(size * size)
    illegal, games = torch.full((1,), n, device=inputs[0].device), max(1, 1024 // span)
    if n:
        with torch.cuda.device_of(illegal):
            _step[(triton.cdiv(n, games),)](
                *inputs, *outputs, illegal, n, size, span, games, enable_fp_fusion=False
            )
    first = int(illegal)
    return first if first < n else -1
