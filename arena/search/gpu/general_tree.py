"""The tree kernels for any world, which torch steps between them. `tree` describes the arrays.

A game is in the row of its own number. `steps` is (rows, 2): the node and the action that lead to
each game's new leaf, or the root and -1 where its descent met a known end of the game.
"""

from __future__ import annotations

import triton
import triton.language as tl

from .tree import absorb, attach, mix, rows_of, walk


@triton.jit
def plant(
    seeds: tl.tensor,
    envs: tl.tensor,
    keys: tl.tensor,
    parents: tl.tensor,
    steps: tl.tensor,
    stride: tl.tensor,
    GAMES: tl.constexpr,
) -> None:
    """Makes each game's root, which `backup` then takes as a new leaf."""
    row, env = rows_of(envs, GAMES)
    tl.store(keys + row, mix(tl.load(seeds + env, env >= 0, 0).to(tl.uint64)).to(tl.int64))
    tl.store(parents + row * stride, tl.full((GAMES,), -1, tl.int16))
    tl.store(steps + 2 * row + 1, row * 0)


@triton.jit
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
    marks: tl.tensor,
    steps: tl.tensor,
    c: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    NODES: tl.constexpr,
    GAMES: tl.constexpr,
) -> None:
    """Samples a path down each tree, and writes the step that makes its leaf."""
    row, env = rows_of(envs, GAMES)
    live, simulation = env >= 0, tl.load(clock)
    arrays = (keys, roots, visits, totals, shares, untried, parents, priors)
    walked = walk(row, live, simulation, arrays, marks, c, SPAN, stride, NODES, GAMES, False)
    here, grows, move = walked[0], walked[1], walked[4]
    last = row * stride + here
    # Every visit to a game's end adds the same result, so that is their mean.
    result = tl.load(totals + last, live, 0.0) / tl.load(visits + last, live, 1.0)
    tl.debug_barrier()  # every thread has read the tree before any changes it
    attach(
        row,
        simulation,
        walked,
        (shares, untried, parents, moves, paths, priors),
        SPAN,
        stride,
        NODES,
    )
    tl.store(steps + 2 * row, tl.where(grows, here, 0).to(tl.int64))
    tl.store(steps + 2 * row + 1, tl.where(grows, move, -1).to(tl.int64))
    tl.store(leaves + row, 2 * result)


@triton.jit(do_not_specialize=["n_actions", "values", "logit_stride", "value_stride"])
def backup(
    clock: tl.tensor,
    envs: tl.tensor,
    roots: tl.tensor,
    leaves: tl.tensor,
    visits: tl.tensor,
    totals: tl.tensor,
    untried: tl.tensor,
    paths: tl.tensor,
    priors: tl.tensor,
    marks: tl.tensor,
    steps: tl.tensor,
    failed: tl.tensor,
    kinds: tl.tensor,  # (games,): for the positions that torch stepped to, as `leaves` holds them
    valid: tl.tensor,
    logits: tl.tensor,
    values: tl.tensor,
    noise: tl.tensor,
    logit_stride: tl.tensor,
    value_stride: tl.tensor,
    noise_share: tl.tensor,
    n_actions: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    NODES: tl.constexpr,
    GAMES: tl.constexpr,
) -> None:
    """Gives each new leaf its mover and prior, and adds each leaf's value to its path."""
    row, env = rows_of(envs, GAMES)
    live, simulation, action = env >= 0, tl.load(clock), tl.arange(0, SPAN)[None, :]
    new = live & (tl.load(steps + 2 * row + 1) >= 0)
    leaf = tl.where(new, tl.load(kinds + row, new, 0.0), tl.load(leaves + row))
    judged = new & (tl.abs(leaf) == 1)
    within = judged[:, None] & (action < n_actions)
    legal = tl.load(valid + row[:, None] * n_actions + action, within, 0) != 0
    mark = tl.sum(legal.to(tl.int32), 1) * tl.where(leaf < 0, -1, 1)
    tl.store(marks + row * stride + simulation, mark, judged)
    tl.store(roots + row, mark, judged & (row * 0 == simulation))  # as in `absorb`
    tl.store(untried + row * stride + simulation, tl.where(judged, 1.0, -1.0), new)
    arrays = (visits, totals, untried, paths, priors, failed)
    answers = (logits, values, logit_stride, value_stride)
    absorb(
        row, env, simulation, leaf, legal, arrays, answers,
        noise, noise_share, n_actions, SPAN, stride, NODES,
    )  # fmt: skip
