"""The reference player's search for Hex: random playouts with RAVE (Gelly and Silver 2011).

It is the zero point of every rating, so its moves must never change: a change is a new version.
It shares nothing with the network search for that reason, and uses only whole numbers and exactly
rounded arithmetic, so that a seed gives the same move on every processor.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._kernels import random_bits
from .._kernels.compiling import at, inlined, kernel, take_next
from .._kernels.threads import in_threads, n_threads
from ..worlds import Hex
from ..worlds.games.hex.cpu import COLUMNS, EDGE, flip, make_geometry

# A node holds four rows of cells: plays and wins as the next move, and as any later move.
_PLAYS, _WINS, _LATER_PLAYS, _LATER_WINS = range(4)
_BIAS = np.float32(1 / 500)  # the later-move average has half the say after about 500 plays
_EXPAND_AFTER = 2
_ONE = np.float32(1)
# A long search goes on past its budget, up to this many times over, while its choice is in doubt.
_LONG, _OVERTIME = 4096, 8
# With this few empty cells the truth is within reach, so a score that is not decisive is doubt.
_FEW_CELLS, _DECISIVE = 16, np.float32(0.4)


@inlined
def _score(node: Any, cells: int, cell: int) -> Any:
    plays, later = node[_PLAYS * cells + cell], node[_LATER_PLAYS * cells + cell] + _ONE + _ONE
    weight = later / (_ONE + later * _BIAS)
    later_mean = (node[_LATER_WINS * cells + cell] + _ONE) / later
    return (node[_WINS * cells + cell] + weight * later_mean) / (plays + weight)


@inlined
def _find_best(node: Any, board: Any, scores: Any, cells: int, start: int, by_plays: bool) -> int:
    """Returns the empty cell that scores highest. Ties go to the first from `start` on."""
    for cell in range(cells):
        score = _score(node, cells, cell) + (node[cell] if by_plays else np.float32(0))
        scores[cell] = -_ONE if board[cell] else score
    best, top = start, scores[start]
    for i in range(start + 1, start + cells):
        cell = i - cells if i >= cells else i
        if scores[cell] > top:
            best, top = cell, scores[cell]
    return best


@inlined
def _is_settled(root: Any, board: Any, scores: Any, cells: int, start: int, free: int) -> bool:
    """Tells whether the move played most also scores best, and nothing more is to be learnt."""
    cell = _find_best(root, board, scores, cells, start, True)
    if cell != _find_best(root, board, scores, cells, start, False):
        return False
    return free > _FEW_CELLS or abs(_score(root, cells, cell) - np.float32(0.5)) > _DECISIVE


@inlined
def _save_bridge(board: Any, table: Any, last: int, stone: int) -> int:
    """Returns the cell that saves a bridge that the last move entered, or -1."""
    around = at(table, last * COLUMNS)
    mine = free = 0
    for i in range(6):
        mine |= (board[around[i]] == stone) << i
        free |= (board[around[i]] == 0) << i
    mine |= mine << 6
    saves = free & (mine >> 1) & (mine >> 5)
    if saves:
        for i in range(6):
            if saves >> i & 1:
                return around[i]
    return -1


@inlined
def _fill(board: Any, table: Any, cells: int, lists: Any, last: int, stone: int, key: Any) -> None:
    """Plays on until the board is full. That cannot change who has won."""
    empty, where = lists, at(lists, cells + 1)
    count = 0
    for cell in range(cells):
        empty[count], where[cell] = cell, count
        count += board[cell] == 0
    while count:
        cell = _save_bridge(board, table, last, stone)
        if cell < 0:
            cell = empty[random_bits.draw_below(key, count, count)]
        count -= 1
        moved = empty[count]
        empty[where[cell]], where[moved] = moved, where[cell]
        board[cell] = stone
        last, stone = cell, -stone


@inlined
def _find_winner(board: Any, table: Any, size: int, lists: Any) -> int:
    """Returns the stone that has won a full board."""
    stack, unseen = lists, at(lists, size * size + 1)
    for cell in range(size * size):
        unseen[cell] = board[cell] == 1
    top = 0
    for cell in range(size):
        stack[top] = cell
        top += unseen[cell]
        unseen[cell] = 0
    while top:
        top -= 1
        around = at(table, stack[top] * COLUMNS)
        if around[EDGE] == 2:
            return 1
        for i in range(6):
            stack[top] = around[i]
            top += unseen[around[i]]
            unseen[around[i]] = 0
    return -1


@kernel
def _search(counter: Any, given: Any, playouts: int, working: Any, actions: Any) -> None:
    groups, seats, seeds, geometry = given
    stats, children, stones, scratch, path, scores = working
    n, cells = groups.shape
    table, size = at(geometry, 0), round(cells**0.5)

    while True:
        env = take_next(counter)
        if env >= n:
            return
        board, lists, key = at(stones, 0), at(scratch, 0), random_bits.mix(seeds[env])
        stats[0], children[0], made = 0, 0, 1
        for playout in range(len(stats)):
            free = 0
            for cell in range(cells):
                board[cell] = (groups[env, cell] > 0) - np.int32(groups[env, cell] < 0)
                free += board[cell] == 0
            start = random_bits.draw_below(key, 2 * playout, cells)
            choosing = playout == len(stats) - 1
            if playout >= playouts and playout % ((playouts + 3) // 4) == 0:
                choosing |= _is_settled(at(stats, 0), board, at(scores, 0), cells, start, free)
            index, depth, stone = 0, 0, 1 - 2 * seats[env]
            while True:
                node = at(stats, index * 4 * cells)
                cell = _find_best(node, board, at(scores, 0), cells, start, choosing)
                path[depth, 0], path[depth, 1] = index, cell
                board[cell] = stone
                depth, stone = depth + 1, -stone
                if choosing or depth == free or node[_PLAYS * cells + cell] < _EXPAND_AFTER:
                    break
                if not children[index, cell]:
                    stats[made], children[made] = 0, 0
                    children[index, cell] = made
                    made += 1
                index = children[index, cell]
            if choosing:
                actions[env] = flip(table, cell, seats[env])
                break

            _fill(
                board, table, cells, lists, cell, stone, random_bits.draw_bits(key, 2 * playout + 1)
            )
            winner = _find_winner(board, table, size, lists)
            for level in range(depth - 1, -1, -1):
                stone = -stone
                node, won = at(stats, path[level, 0] * 4 * cells), np.float32(winner == stone)
                node[_PLAYS * cells + path[level, 1]] += _ONE
                node[_WINS * cells + path[level, 1]] += won
                for cell in range(cells):
                    played = np.float32(board[cell] == stone)
                    node[_LATER_PLAYS * cells + cell] += played
                    node[_LATER_WINS * cells + cell] += played * won


def search(world: Hex, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
    """Returns each game's action."""
    counter, actions = np.zeros(1, np.int64), np.empty(world.n_envs, np.int64)
    given = (*world._arrays(), seeds.cpu().contiguous().numpy(), make_geometry(world.boardsize))
    cells, nodes = world.n_actions, (_OVERTIME if playouts >= _LONG else 1) * playouts + 1

    def work(_: int) -> None:
        working = (
            np.empty((nodes, 4 * cells), np.float32),
            np.empty((nodes, cells), np.int32),
            np.empty(cells, np.int32),
            np.empty(2 * cells + 2, np.int64),
            np.empty((cells, 2), np.int64),
            np.empty(cells, np.float32),
        )
        _search(counter, given, playouts, working, actions)

    in_threads(work, min(n_threads(), world.n_envs))
    return torch.from_numpy(actions).to(world.device)
