"""The search of a game whose rules are compiled. Each thread searches blocks of games on its own.

`search_fused` runs stacked residual networks inside the kernel, which returns only when every move
is chosen. `search_stepwise` serves any other network, and leaves the kernel just to call it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._errors import NetworkError
from ..._kernels.compiling import at, inlined, lean_kernel, take_next
from ..._kernels.threads import in_threads, n_threads
from ...networks.outputs import Evaluate
from ...networks.stack import Rack, round_up
from ...worlds import Hex, World
from ...worlds.games.hex import compiled as hex_rules
from ...worlds.kit import CompiledWorld, calls
from ...worlds.kit.calls import GOING, SEAT, Handle
from ..calls import Outcome, Request
from . import memory, network, tree
from .simd import LANES, load, prefetch, splat, store
from .tree import ACTION, LEGAL, PARENT, PRIOR, RESULT, SIGN

_LOOK = calls.LEGAL | calls.OBSERVE
# A thread's network runs on this many games at once, which keeps its layers in cache.
_STEPWISE_GAMES = 64
_TREE_BYTES = 32 << 20  # per thread
_WORDS_IN_LINE = 8


def has_compiled_rules(world: World) -> bool:
    """Tells whether kernels can search and play a world. A subclass may have other rules."""
    return type(world) is Hex or (type(world) is CompiledWorld and world.n_seats == 2)


def _describe_work(rules: Handle, shape: tree.Shape, games: int, inputs: int) -> tuple[Any, ...]:
    """Describes the arrays that a block of games is searched in, which the kernels call `work`."""
    return (
        ((games, shape.nodes, shape.row), np.float32),  # trees
        ((games, shape.nodes, rules.words), np.int64),  # positions
        ((games,), np.int64),  # keys
        ((games * tree.LISTS,), np.int64),
        ((games * tree.FLOATS,), np.float32),
        ((games,), np.int64),  # waiting: the game of each row of obs
        ((shape.columns,), np.bool_),  # mask
        ((games, inputs), np.float32),  # obs
    )


@inlined
def _expand(
    rules: Handle, shape: tree.Shape, work: Any, given: Any, envs: Any, count: int, simulation: int
) -> int:
    """Makes each game's next leaf, and returns how many of them wait for the network."""
    trees, positions, keys, lists, floats, waiting, masks, obs = work
    roots, seeds = given[0], given[1][0]
    size, words, mask, rows = shape.nodes * shape.row, rules.words, at(masks, 0), 0
    if simulation:
        tree.descend(
            at(trees, 0), shape, at(keys, 0), count, simulation, at(lists, 0), at(floats, 0)
        )
    for game in range(count):
        nodes, held = at(trees, game * size), at(positions, game * shape.nodes * words)
        index = at(lists, 0)[game] if simulation else 0
        leaf, after = at(nodes, index * shape.row), at(held, index * words)
        if index == simulation:
            ops, before = _LOOK | calls.PLAY, at(held, int(leaf[PARENT]) * words)
            if simulation == 0:
                store(leaf, 0, splat(0))
                ops, before, keys[game] = _LOOK, at(roots, envs[game] * words), seeds[envs[game]]
            seen = at(obs, rows * obs.shape[1])
            status = calls.call(rules, ops, int(leaf[ACTION]), before, after, mask, seen)
            leaf[SIGN] = 1 - 2 * after[SEAT] if status >= GOING else 0
            leaf[RESULT], leaf[LEGAL] = status, status - GOING
        if leaf[SIGN] == 0:
            tree.backup(nodes, shape, index, leaf[RESULT])
            continue
        tree.write_mask(leaf, shape.columns, mask)
        if simulation + 1 < shape.nodes:  # the next leaf's memory arrives while the network runs
            for i in range(0, PRIOR + shape.columns, LANES):
                prefetch(at(leaf, shape.row + i))
            for i in range(0, words, _WORDS_IN_LINE):
                prefetch(at(after, words + i))
        at(waiting, 0)[rows] = game
        rows += 1
    return rows


@inlined
def _conclude(shape: tree.Shape, work: Any, envs: Any, count: int, results: Any) -> None:
    (actions, policy, values), keys = results, work[2]
    for game in range(count):
        env, root = envs[game], at(work[0], game * shape.nodes * shape.row)
        row = at(policy, env * policy.shape[1])
        actions[env], values[env] = tree.conclude(
            root, shape, keys[game], at(work[4], 0), row, policy.shape[1]
        )


@lean_kernel
def _search_blocks(
    counter: Any, cut: Any, rules: Handle, shape: tree.Shape, stack: Any, memory: Any, io: Any
) -> int:
    """Takes blocks until none is left. Returns a game where the network failed, or -1."""
    (order, pieces), (work, scratch), (given, results) = cut, memory, io
    bases, views, known, nothing, changed, h, x, out = scratch
    trees, waiting, obs = work[0], work[5], work[7]
    length, width, outputs = obs.shape[1], stack[0].shape[2], stack[3].shape[2]
    inputs, size = stack[0].shape[1] - 1, shape.nodes * shape.row
    obs[:] = 0  # the padding may hold another game's numbers

    while True:
        block = take_next(counter)
        if block >= len(pieces):
            return -1
        which, envs, count = pieces[block, 0], at(order, pieces[block, 1]), pieces[block, 2]
        intake = network.find_layer(stack, which, network.INTAKE)
        known[:] = False
        for simulation in range(shape.nodes):
            rows = _expand(rules, shape, work, given, envs, count, simulation)
            # A leaf's first layer is worked out from that of its tree's first leaf for that seat.
            for row in range(rows):
                game, seen = at(waiting, 0)[row], (at(obs, row * length), length)
                side = 2 * game + (at(trees, game * size + simulation * shape.row)[SIGN] < 0)
                base, view = at(bases, side * length), at(views, side * width)
                if not known[side]:
                    known[side], blank = True, (at(nothing, 0), at(intake, inputs * width))
                    network.run_first_layer(intake, width, seen, blank, at(changed, 0), view)
                    for i in range(0, length, LANES):
                        store(base, i, load(seen[0], i))
                first = at(h, row * width)
                network.run_first_layer(intake, width, seen, (base, view), at(changed, 0), first)
            network.forward(stack, which, rows, at(h, 0), at(x, 0), at(out, 0))
            for row in range(rows):
                game = at(waiting, 0)[row]
                nodes, heads = at(trees, game * size), at(out, row * outputs)
                leaf = at(nodes, simulation * shape.row)
                value = tree.absorb_heads(leaf, shape.columns, heads, rules.n_actions)
                if np.isnan(value):
                    return envs[game]
                tree.back_up_leaf(nodes, shape, simulation, value, given[1], envs[game])
        _conclude(shape, work, envs, count, results)


@lean_kernel
def _advance(
    rules: Handle, shape: tree.Shape, work: Any, io: Any, games: Any, answers: Any, simulation: int
) -> tuple[int, int]:
    """Takes in the network's answers for a simulation, and goes on until it is needed again.

    It returns that simulation, and the rows of `obs` to evaluate, which are 0 at the end. If the
    network failed, it returns -1 and the game.
    """
    (given, results), (logits, values), envs = io, answers, at(games, 0)
    for row in range(len(values)):
        game = work[5][row]
        nodes = at(work[0], game * shape.nodes * shape.row)
        leaf, row_logits = at(nodes, simulation * shape.row), at(logits, row * rules.n_actions)
        value = tree.absorb_outputs(leaf, row_logits, values[row], rules.n_actions)
        if np.isnan(value):
            return -1, envs[game]
        tree.back_up_leaf(nodes, shape, simulation, value, given[1], envs[game])
    for following in range(simulation + 1, shape.nodes):
        rows = _expand(rules, shape, work, given, envs, len(games), following)
        if rows:
            return following, rows
    _conclude(shape, work, envs, len(games), results)
    return shape.nodes, 0


def _lay_out(request: Request) -> tuple[CompiledWorld, tree.Shape, Any]:
    """Returns the games on compiled rules, their trees' shape, and the kernels' `io`."""
    world = request.world
    world = hex_rules.convert_to_kit(world) if type(world) is Hex else world
    io = (world._array(), memory.unpack_draws(request)), memory.allocate_results(world)
    return world, tree.make_shape(request.settings, world.n_actions), io


def search_fused(stack: Rack, request: Request) -> Outcome:
    """Searches each game with network `request.which[game]` of the stack."""
    world, shape, io = _lay_out(request)
    # Small blocks keep their trees in cache; large ones share the cost of fetching weights.
    n_bytes = 4 * (stack.blocks[0].numel() + stack.heads[0].numel())
    wanted = 18 if n_bytes < 200_000 else 48 if n_bytes < 4_000_000 else 96
    games, counter = min(wanted, tree.count_fitting(shape, _TREE_BYTES)), np.zeros(1, np.int64)
    cut = memory.cut_games(request.which.cpu().numpy(), games, n_threads())
    length, width = round_up(math.prod(world.obs_shape), network.SPAN), stack.intake.shape[2]
    rows = round_up(games, network.ROWS)
    scratch = (
        ((2 * games, length), np.float32),
        ((2 * games, width), np.float32),
        ((2 * games,), np.bool_),
        ((length,), np.float32),
        ((length,), np.int64),
        ((rows, width), np.float32),
        ((rows, width), np.float32),
        ((rows, max(width, stack.heads.shape[2])), np.float32),
    )
    with world._board.rules.handle() as rules:
        work = _describe_work(rules, shape, games, length)
        arrays = memory.reuse_arrays(work + scratch, min(n_threads(), len(cut[1])))

        def search(i: int) -> int:
            own = arrays[i][: len(work)], arrays[i][len(work) :]
            return _search_blocks(counter, cut, rules, shape, stack.arrays, own, io)

        if (failed := max(in_threads(search, len(arrays)), default=-1)) >= 0:
            raise NetworkError(failed)
    return memory.make_outcome(io[1], world.device)


def search_stepwise(networks: Sequence[Evaluate], request: Request, *, threaded: bool) -> Outcome:
    """Searches each game with `networks[request.which[game]]`.

    If they are not `threaded`, they are called from this thread alone, on large batches.
    """
    world, shape, io = _lay_out(request)
    for_thread = min(_STEPWISE_GAMES, tree.count_fitting(shape, _TREE_BYTES))
    most = for_thread if threaded else tree.count_fitting(shape)

    def search(owner: int, games: np.ndarray) -> None:
        specs = _describe_work(rules, shape, len(games), math.prod(world.obs_shape))
        work = memory.allocate_arrays(*specs)
        obs = work[-1].reshape(len(games), *world.obs_shape)
        answers, simulation = (np.empty((0, 0), np.float32), np.empty(0, np.float32)), -1
        while True:
            simulation, rows = _advance(rules, shape, work, io, games, answers, simulation)
            if simulation < 0:
                raise NetworkError(rows)
            if not rows:
                return
            answers = networks[owner](obs[:rows])

    with world._board.rules.handle() as rules:
        memory.run_blocks(search, request.which.cpu().numpy(), most, threaded=threaded)
    return memory.make_outcome(io[1], world.device)
