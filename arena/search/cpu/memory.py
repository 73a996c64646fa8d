"""The kernels' working memory, inputs and results, and the blocks of games that threads take."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..._kernels.threads import in_threads, n_threads
from ...worlds import World
from ..calls import Outcome, Request

_LINE = 64
_KEPT_BYTES = 256 << 20
_kept = threading.local()


def allocate_arrays(*specs: tuple[tuple[int, ...], Any]) -> tuple[np.ndarray, ...]:
    """Returns arrays of the given shapes and dtypes, each starting on a cache line."""
    sizes = [math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in specs]
    block = np.zeros(sum(sizes) + _LINE * len(sizes), np.uint8)
    made, start = [], -block.ctypes.data % _LINE
    for (shape, dtype), size in zip(specs, sizes, strict=True):
        made.append(block[start : start + size].view(dtype).reshape(shape))
        start += -(-size // _LINE) * _LINE
    return tuple(made)


def reuse_arrays(specs: tuple[Any, ...], count: int) -> list[tuple[np.ndarray, ...]]:
    """Returns `count` sets of arrays: this thread's last ones if they fit, contents and all.

    Fresh pages cost as much to touch as a small search costs to run.
    """
    sets = _kept.sets if getattr(_kept, "specs", None) == specs else []
    sets = sets + [allocate_arrays(*specs) for _ in range(count - len(sets))]
    if sum(array.nbytes for made in sets for array in made) <= _KEPT_BYTES:
        _kept.specs, _kept.sets = specs, sets
    return sets[:count]


def unpack_draws(request: Request) -> tuple[np.ndarray, np.ndarray, np.float32]:
    """Returns the seeds, the root's noise and its share, as the kernels take them."""
    keys, noise = request.seeds.cpu().contiguous().numpy(), request.noise
    if noise is None:
        return keys, np.empty((0, 0), np.float32), np.float32(0)
    return keys, noise.float().cpu().contiguous().numpy(), np.float32(request.settings.noise)


def allocate_results(world: World) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n, n_actions = world.n_envs, world.n_actions
    return np.empty(n, np.int64), np.empty((n, n_actions), np.float32), np.empty(n, np.float32)


def make_outcome(results: tuple[np.ndarray, ...], device: torch.device) -> Outcome:
    return Outcome(*(torch.from_numpy(result).to(device) for result in results))


def cut_games(which: np.ndarray, most: int, parts: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the games sorted by network, and a row of (network, first, count) for each block.

    A block has at most `most` games, and fewer where it takes that to make `parts` blocks.
    """
    size = max(1, min(most, -(-len(which) // parts)))
    counts = np.bincount(which)
    pieces = -(-counts // size)
    owner = np.repeat(np.arange(len(counts)), pieces)
    offset = (np.arange(len(owner)) - (pieces.cumsum() - pieces)[owner]) * size
    start = (counts.cumsum() - counts)[owner] + offset
    blocks = np.stack([owner, start, np.minimum(size, counts[owner] - offset)], 1)
    largest_first = np.argsort(-blocks[:, 2], kind="stable")  # so that the threads end together
    return np.argsort(which, kind="stable"), blocks[largest_first]


def run_blocks(
    work: Callable[[int, np.ndarray], None], which: np.ndarray, most: int, *, threaded: bool
) -> None:
    """Calls `work(network, games)` for each block, in this thread alone unless `threaded`."""
    order, blocks = cut_games(which, most, n_threads() if threaded else 1)
    calls = [(owner, order[first : first + count]) for owner, first, count in blocks.tolist()]
    in_threads(lambda i: work(*calls[i]), len(calls), parallel=threaded)
