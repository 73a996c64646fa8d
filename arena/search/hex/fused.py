"""Hex and the residual network in one kernel, which searches a block of games from start to end.

A block's trees and its network stay in one core's cache, and nothing returns to Python until every
move is chosen. Only the first layer is computed differently from torch: a leaf's is its root's,
plus one row of weights for each move between them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..._errors import NetworkError
from ..._kernels.compiling import at, inlined, kernel, take_next
from ..._kernels.threads import in_threads, n_threads
from ...worlds import Hex
from ...worlds.games.hex.cpu import CHUNK, flip, geometry, place
from ..calls import Outcome
from ..cpu import blocks, leaves, memory, network, simd, tree
from ..cpu.simd import LANES, load, splat, store
from ..cpu.tree import ACTION, ILLEGAL, LEGAL, PARENT, PRIOR, RESULT, SIGN
from ..settings import Settings
from ..stack import Rack, padded


@inlined
def _add_row(h: Any, weights: Any, width: int) -> None:
    for i in range(0, width, LANES):
        store(h, i, load(h, i) + load(weights, i))


@inlined
def _view(board: Any, table: Any, cells: int, seat: int, intake: Any, width: int, h: Any) -> None:
    """Writes the first layer's result for a board as one seat would see it."""
    for i in range(0, width, LANES):
        store(h, i, load(intake, 2 * cells * width + i))
    for cell in range(cells):
        if board[cell]:
            theirs = (board[cell] < 0) != (seat == 1)
            _add_row(h, at(intake, (2 * flip(table, cell, seat) + theirs) * width), width)


@inlined
def _mask(board: Any, table: Any, cells: int, seat: int, columns: int, mask: Any) -> int:
    legal = 0
    for action in range(columns):
        free = action < cells and board[flip(table, action, seat)] == 0
        mask[action] = 0 if free else ILLEGAL
        legal += free
    return legal


@inlined
def _reach(nodes: Any, row: int, index: int, table: Any, intake: Any, width: int, h: Any) -> None:
    """Adds the moves from the root to a leaf to its first layer, and rules them out for it."""
    leaf = node = at(nodes, index * row)
    theirs = 1
    while index:
        action = flip(table, int(node[ACTION]), theirs)
        _add_row(h, at(intake, (2 * action + theirs) * width), width)
        leaf[PRIOR + action] = ILLEGAL
        index, theirs = int(node[PARENT]), 1 - theirs
        node = at(nodes, index * row)


@kernel
def _search(
    counter: Any,
    pieces: Any,
    order: Any,
    given: Any,
    stack: Any,
    shape: tree.Shape,
    scratch: Any,
    results: Any,
) -> int:
    """Takes blocks until none is left. Returns a game where the network failed, or -1."""
    groups, seats, seeds, noise, share, geometry = given
    trees, boards, views, masks, keys, lists, floats, waiting, h, x, out = scratch
    actions, policy, values = results
    table, cells, span = at(geometry, 0), groups.shape[1], boards.shape[2]
    width, outputs = stack[0].shape[2], stack[3].shape[2]
    size, columns = shape.nodes * shape.row, shape.columns

    while True:
        block = take_next(counter)
        if block >= len(pieces):
            return -1
        which, envs, count = pieces[block, 0], at(order, pieces[block, 1]), pieces[block, 2]
        intake = network.find_layer(stack, which, network.INTAKE)
        for game in range(count):
            root, board = at(trees, game * size), at(boards, game * shape.nodes * span)
            for cell in range(cells):
                board[cell] = groups[envs[game], cell]
            store(root, 0, splat(0))
            keys[game], lists[game] = seeds[envs[game]], 0
            root[SIGN] = 1 - 2 * seats[envs[game]]
            for seat in range(2):
                side = 2 * game + seat
                _view(board, table, cells, seat, intake, width, at(views, side * width))
                root[LEGAL] = _mask(board, table, cells, seat, columns, at(masks, side * columns))

        for simulation in range(shape.nodes):
            if simulation:
                tree.descend(
                    at(trees, 0), shape, at(keys, 0), count, simulation, at(lists, 0), at(floats, 0)
                )
            rows = 0
            for game in range(count):
                nodes, index = at(trees, game * size), at(lists, 0)[game]
                leaf = at(nodes, index * shape.row)
                if simulation and index == simulation:
                    above = int(leaf[PARENT])
                    parent = at(nodes, above * shape.row)
                    seat = int(parent[SIGN] < 0)
                    before = at(boards, (game * shape.nodes + above) * span)
                    after = at(boards, (game * shape.nodes + index) * span)
                    won = place(
                        before, after, span, table, flip(table, int(leaf[ACTION]), seat), seat
                    )
                    leaf[SIGN], leaf[RESULT] = 0 if won else -parent[SIGN], parent[SIGN]
                    leaf[LEGAL] = parent[LEGAL] - 1
                if leaf[SIGN] == 0:
                    tree.backup(nodes, shape, index, leaf[RESULT])
                    continue
                side, first = 2 * game + int(leaf[SIGN] < 0), at(h, rows * width)
                for i in range(0, width, LANES):
                    store(first, i, load(at(views, side * width), i))
                for i in range(0, columns, LANES):
                    store(leaf, PRIOR + i, load(at(masks, side * columns), i))
                _reach(nodes, shape.row, index, table, intake, width, first)
                if simulation + 1 < shape.nodes:  # it arrives while the network runs
                    for i in range(0, PRIOR + columns, LANES):
                        simd.prefetch(at(leaf, shape.row + i))
                    for i in range(0, span, CHUNK):
                        simd.prefetch(at(boards, (game * shape.nodes + simulation + 1) * span + i))
                waiting[rows] = game
                rows += 1

            network.forward(stack, which, rows, at(h, 0), at(x, 0), at(out, 0))

            for row in range(rows):
                game = waiting[row]
                nodes = at(trees, game * size)
                leaf = at(nodes, simulation * shape.row)
                value = leaves.from_heads(leaf, columns, at(out, row * outputs), cells)
                if np.isnan(value):
                    return envs[game]
                tree.backup(nodes, shape, simulation, value)
                if simulation == 0:
                    tree.open_root(nodes, shape, at(noise, envs[game] * cells), share, cells)

        for game in range(count):
            env = envs[game]
            actions[env], values[env] = tree.conclude(
                at(trees, game * size),
                shape,
                seeds[env],
                at(floats, 0),
                at(policy, env * cells),
                cells,
            )


def search(
    world: Hex,
    stack: Rack,
    which: torch.Tensor,
    settings: Settings,
    seeds: torch.Tensor,
    noise: torch.Tensor | None = None,
) -> Outcome:
    """Searches each game with network `which[game]` of the stack."""
    n, cells, owners = world.n_envs, world.n_actions, which.cpu().numpy()
    shape = tree.shape_of(settings.nodes, cells, settings.c)
    games, weights = blocks.fused_size(stack, shape), stack.arrays()
    order, pieces = blocks.cut(owners, games)
    draws = memory.seeds_and_noise(settings, seeds, noise)
    given = (*world._arrays(), *draws, geometry(world.boardsize))
    width, rows = stack.intake.shape[2], padded(games, network.ROWS)
    specs = (
        ((games, shape.nodes, shape.row), np.float32),
        ((games, shape.nodes, padded(cells, CHUNK)), np.int16),
        ((games, 2, width), np.float32),
        ((games, 2, shape.columns), np.float32),
        ((games,), np.int64),
        ((games * tree.LISTS,), np.int64),
        ((games * tree.FLOATS,), np.float32),
        ((games,), np.int64),
        ((rows, width), np.float32),
        ((rows, width), np.float32),
        ((rows, max(width, stack.heads.shape[2])), np.float32),
    )
    counter, results = np.zeros(1, np.int64), memory.results(n, cells)
    scratch = memory.reused(specs, min(n_threads(), len(pieces)))

    def work(i: int) -> int:
        return _search(counter, pieces, order, given, weights, shape, scratch[i], results)

    if (failed := max(in_threads(work, len(scratch)), default=-1)) >= 0:
        raise NetworkError(failed)
    return memory.outcome(results, world.device)
