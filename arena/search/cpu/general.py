"""The search for any world and any network: compiled trees, and Python once a simulation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from ..._errors import NetworkError
from ..._kernels.compiling import at, kernel
from ..._kernels.threads import in_threads, n_threads
from ...networks.outputs import Evaluate
from ...worlds import OpenSpiel, World
from ..calls import Outcome, Request
from . import memory, tree
from .simd import splat, store
from .tree import ACTION, ILLEGAL, LEGAL, PARENT, PRIOR, RESULT, SIGN

# Takes leaves, the game that each is from, and the simulation. Returns float32 arrays of their
# logits, and of their values for the mover.
Judge = Callable[[World, np.ndarray, int], tuple[np.ndarray, np.ndarray]]

# Waking a thread costs about as much as descending this many trees.
_GAMES_PER_THREAD = 256
_BLOCK = 24
_ROWS = 32  # that a thread gives its network at once


@kernel
def _descend(
    start: int, stop: int, work: Any, shape: tree.Shape, seeds: Any, simulation: int
) -> None:
    """Writes each game's new leaf as (parent, action), or a parent of -1 if it needs none."""
    trees, lists, floats, steps = work
    size = shape.nodes * shape.row
    for first in range(start, stop, _BLOCK):
        count, last = min(_BLOCK, stop - first), at(lists, first * tree.LISTS)
        sought = at(floats, first * tree.FLOATS)
        tree.descend(
            at(trees, first * size), shape, at(seeds, first), count, simulation, last, sought
        )
        for game in range(first, first + count):
            nodes, index = at(trees, game * size), last[game - first]
            leaf = at(nodes, index * shape.row)
            steps[0, game] = leaf[PARENT] if index == simulation else -1
            steps[1, game] = leaf[ACTION]
            if index != simulation:
                tree.backup(nodes, shape, index, leaf[RESULT])


@kernel
def _absorb(
    start: int, stop: int, trees: Any, shape: tree.Shape, simulation: int, found: Any, draws: Any
) -> int:
    """Fills in new leaves and backs them up. Returns a game where the network failed, or -1."""
    games, terminal, rewards, seats, valid, logits, values = found
    n_actions = valid.shape[1]
    for i in range(start, stop):
        nodes = at(trees, games[i] * shape.nodes * shape.row)
        leaf = at(nodes, simulation * shape.row)
        if simulation == 0:
            store(leaf, 0, splat(0))
        if terminal[i]:
            leaf[RESULT] = rewards[i, 0]
            tree.backup(nodes, shape, simulation, leaf[RESULT])
            continue
        free, legal = at(valid, i * n_actions), 0
        for action in range(n_actions):
            leaf[PRIOR + action] = 0 if free[action] else ILLEGAL
            legal += free[action]
        for action in range(n_actions, shape.columns):
            leaf[PRIOR + action] = ILLEGAL
        leaf[SIGN], leaf[LEGAL] = 1 - 2 * seats[i], legal
        value = tree.absorb_outputs(leaf, at(logits, i * n_actions), values[i], n_actions)
        if np.isnan(value):
            return games[i]
        tree.back_up_leaf(nodes, shape, simulation, value, draws, games[i])
    return -1


@kernel
def _conclude(trees: Any, shape: tree.Shape, seeds: Any, floats: Any, results: Any) -> None:
    actions, policy, values = results
    n, n_actions = policy.shape
    for game in range(n):
        root = at(trees, game * shape.nodes * shape.row)
        row = at(policy, game * n_actions)
        actions[game], values[game] = tree.conclude(
            root, shape, seeds[game], at(floats, 0), row, n_actions
        )


def _spread(function: Any, n: int, *args: Any) -> list[Any]:
    count = max(1, min(n_threads(), n // _GAMES_PER_THREAD))
    return in_threads(lambda i: function(n * i // count, n * (i + 1) // count, *args), count)


def _to_numpy(tensor: torch.Tensor, dtype: torch.dtype) -> np.ndarray:
    return tensor.detach().to("cpu", dtype).contiguous().numpy()


def _search_batch(
    world: World, first: int, judge: Judge, shape: tree.Shape, draws: Any, results: Any
) -> None:
    """Searches a batch that starts at the request's game `first`."""
    n, device, seeds = world.n_envs, world.seats.device, draws[0]
    trees, _, floats, steps = work = memory.allocate_arrays(
        ((n, shape.nodes, shape.row), np.float32),
        ((n, tree.LISTS), np.int64),
        ((n, tree.FLOATS), np.float32),
        ((2, n), np.int64),
    )
    positions = world[torch.arange(n, device=device).repeat(shape.nodes)]  # by node, then game
    games, leaf = np.arange(n), world
    terminal, rewards = torch.zeros(n, dtype=torch.bool), torch.zeros(n, 2)

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(device)

    for simulation in range(shape.nodes):
        if simulation:
            _spread(_descend, n, work, shape, seeds, simulation)
            games = np.flatnonzero(steps[0] >= 0)
            if not len(games):
                continue
            parents = positions[tensor(steps[0, games] * n + games)]
            # OpenSpiel's check of the actions is slow, and these are known to be legal.
            step = parents._step if type(parents) is OpenSpiel else parents.step
            leaf, transition = step(tensor(steps[1, games]))
            terminal, rewards = transition.terminal, transition.rewards
            positions[tensor(simulation * n + games)] = leaf
        found = (
            games,
            _to_numpy(terminal, torch.bool),
            _to_numpy(rewards, torch.float32),
            _to_numpy(leaf.seats, torch.int64),
            _to_numpy(leaf.valid, torch.bool),
            *judge(leaf, first + games, simulation),
        )
        failed = max(_spread(_absorb, len(games), trees, shape, simulation, found, draws))
        if failed >= 0:
            raise NetworkError(first + failed)
    _conclude(trees, shape, seeds, floats, results)


@torch.no_grad()
def search(judge: Judge, request: Request) -> Outcome:
    """Searches each game, with its leaves valued by `judge`."""
    world, (seeds, noise, share) = request.world, memory.unpack_draws(request)
    n, device = world.n_envs, world.seats.device
    shape = tree.make_shape(request.settings, world.n_actions)
    results, batch = memory.allocate_results(world), tree.count_fitting(shape)
    for first in range(0, n, batch):
        part = slice(first, min(first + batch, n))
        games = world if n <= batch else world[torch.arange(first, part.stop, device=device)]
        outputs = tuple(result[part] for result in results)
        _search_batch(games, first, judge, shape, (seeds[part], noise[part], share), outputs)
    return memory.make_outcome(results, device)


def search_with_networks(
    networks: Sequence[Evaluate], request: Request, *, threaded: bool
) -> Outcome:
    """As `compiled.search_stepwise`, for any world."""
    owners, n_actions = request.which.cpu().numpy(), request.world.n_actions

    def judge(leaf: World, games: np.ndarray, _: int) -> tuple[np.ndarray, np.ndarray]:
        obs, n = _to_numpy(leaf.obs, torch.float32), len(games)
        if len(networks) == 1 and (n <= _ROWS or not threaded):
            return networks[0](obs)
        logits, values = np.empty((n, n_actions), np.float32), np.empty(n, np.float32)

        def evaluate(owner: int, rows: np.ndarray) -> None:
            logits[rows], values[rows] = networks[owner](obs[rows])

        memory.run_blocks(evaluate, owners[games], _ROWS if threaded else n, threaded=threaded)
        return logits, values

    return search(judge, request)
