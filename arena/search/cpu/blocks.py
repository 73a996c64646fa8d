"""Cuts a search's games into blocks, each for one network, which threads take in turn."""

from __future__ import annotations

import numpy as np

from ..._kernels.threads import n_threads
from ...networks.stack import Rack
from . import tree

_TREE_BYTES = 32 << 20  # per thread


def limit_games(shape: tree.Shape, wanted: int) -> int:
    """Returns `wanted`, or as many trees as fit in a thread's share of memory."""
    return max(1, min(wanted, _TREE_BYTES // (4 * shape.nodes * shape.row)))


def choose_fused_size(stack: Rack, shape: tree.Shape) -> int:
    """Small blocks keep their trees in cache; large ones share the cost of fetching weights."""
    weights = 4 * (stack.blocks[0].numel() + stack.heads[0].numel())
    return limit_games(shape, 18 if weights < 200_000 else 48 if weights < 4_000_000 else 96)


def cut_games(which: np.ndarray, most: int, parts: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Returns the games sorted by network, and a row of (network, first, count) for each block.

    A block has at most `most` games, and fewer where it takes that to make `parts` blocks. The
    default is one for each thread.
    """
    size = max(1, min(most, -(-len(which) // (parts or n_threads()))))
    counts = np.bincount(which)
    pieces = -(-counts // size)
    owner = np.repeat(np.arange(len(counts)), pieces)
    offset = (np.arange(len(owner)) - (pieces.cumsum() - pieces)[owner]) * size
    start = (counts.cumsum() - counts)[owner] + offset
    blocks = np.stack([owner, start, np.minimum(size, counts[owner] - offset)], 1)
    largest_first = np.argsort(-blocks[:, 2], kind="stable")  # so that the threads end together
    return np.argsort(which, kind="stable"), blocks[largest_first]
