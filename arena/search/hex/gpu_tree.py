"""Hex's tree kernels, which play each leaf's move themselves. `gpu.tree` describes the arrays.

`boards` is (rows, stride, SPAN): each node's board in its mover's frame, with the mover's labels
positive.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ...worlds.games.hex.gpu import place, row_of, transposed
from ..gpu.tree import absorb, attach, mix, rows_of, walk


@triton.jit(do_not_specialize=["size"])
def plant(
    groups: tl.tensor,
    seats: tl.tensor,
    seeds: tl.tensor,
    envs: tl.tensor,
    keys: tl.tensor,
    roots: tl.tensor,
    leaves: tl.tensor,
    parents: tl.tensor,
    boards: tl.tensor,
    size: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    GAMES: tl.constexpr,
) -> None:
    """Makes each game's root."""
    row, env = rows_of(envs, GAMES)
    live, action = env >= 0, tl.arange(0, SPAN)[None, :]
    sign = 1 - 2 * tl.load(seats + env, live, 0).to(tl.int32)
    cell = tl.where(sign[:, None] < 0, transposed(action, size), action)
    on_board = live[:, None] & (action < size * size)
    board = tl.load(groups + env[:, None] * size * size + cell, on_board, 0) * sign[:, None]
    tl.store(boards + row[:, None] * stride * SPAN + action, board.to(tl.int16))
    tl.store(keys + row, mix(tl.load(seeds + env, live, 0).to(tl.uint64)).to(tl.int64))
    tl.store(roots + row, sign * tl.sum((on_board & (board == 0)).to(tl.int32), 1))
    tl.store(leaves + row, sign.to(tl.float32))
    tl.store(parents + row * stride, tl.full((GAMES,), -1, tl.int16))


@triton.jit(do_not_specialize=["size"])
def descend(
    clock: tl.tensor,
    envs: tl.tensor,
    keys: tl.tensor,
    roots: tl.tensor,
    leaves: tl.tensor,
    visits: tl.tensor,
    totals: tl.tensor,
    shares: tl.tensor,
    untried: tl.tensor,
    parents: tl.tensor,
    moves: tl.tensor,
    paths: tl.tensor,
    priors: tl.tensor,
    boards: tl.tensor,
    c: tl.tensor,
    size: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    NODES: tl.constexpr,  # a power of two above the simulation's number
    GAMES: tl.constexpr,
) -> None:
    """Samples a path down each tree, and adds its leaf with the leaf's board."""
    row, env = rows_of(envs, GAMES)
    simulation, arrays = (
        tl.load(clock),
        (keys, roots, visits, totals, shares, untried, parents, priors),
    )
    walked = walk(row, env >= 0, simulation, arrays, roots, c, SPAN, stride, NODES, GAMES, True)
    here, grows, sign, move = walked[0], walked[1], walked[2], walked[4]
    action, above = tl.arange(0, SPAN)[None, :], (row * stride + here) * SPAN

    # The parent's board is read transposed, which is the order that the next mover sees.
    source = transposed(action, size)
    on_board = grows[:, None] & (action < size * size)
    labels = tl.load(boards + above[:, None] + source, on_board, 0).to(tl.int32)
    alone = 3 + tl.where(sign < 0, transposed(move, size), move)
    line = row_of(move, size)
    joined, label, won = place(boards + above, labels, move, 1, line, alone, grows, size)
    labels = tl.where(on_board & (joined | (source == move[:, None])), label[:, None], labels)

    tl.debug_barrier()  # every thread has read the tree before any changes it
    leaf = row * stride + simulation
    tl.store(boards + leaf[:, None] * SPAN + action, (-labels).to(tl.int16))
    tl.store(untried + leaf, tl.where(won, -1.0, 1.0), grows)
    attach(
        row,
        simulation,
        walked,
        (shares, untried, parents, moves, paths, priors),
        SPAN,
        stride,
        NODES,
    )
    # `sign` is the mover's at `here`: the winner if the leaf is new, and the loser if it is known.
    tl.store(leaves + row, tl.where(grows, tl.where(won, 2 * sign, -sign), -2 * sign))


@triton.jit(do_not_specialize=["size", "values", "logit_stride", "value_stride"])
def backup(
    clock: tl.tensor,
    envs: tl.tensor,
    leaves: tl.tensor,
    visits: tl.tensor,
    totals: tl.tensor,
    untried: tl.tensor,
    paths: tl.tensor,
    priors: tl.tensor,
    boards: tl.tensor,
    failed: tl.tensor,
    logits: tl.tensor,
    values: tl.tensor,
    noise: tl.tensor,
    logit_stride: tl.tensor,
    value_stride: tl.tensor,
    noise_share: tl.tensor,
    size: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    NODES: tl.constexpr,
    GAMES: tl.constexpr,
) -> None:
    """Gives each leaf its prior, and adds its value to the path."""
    row, env = rows_of(envs, GAMES)
    live, simulation, leaf = env >= 0, tl.load(clock), tl.load(leaves + row)
    judged, action = live & (tl.abs(leaf) == 1), tl.arange(0, SPAN)[None, :]
    places = (row[:, None] * stride + simulation) * SPAN + action
    legal = judged[:, None] & (action < size * size) & (tl.load(boards + places) == 0)
    arrays = (visits, totals, untried, paths, priors, failed)
    answers = (logits, values, logit_stride, value_stride)
    absorb(
        row, env, simulation, leaf, legal, arrays, answers, noise, noise_share, size * size,
        SPAN, stride, NODES,
    )  # fmt: skip
