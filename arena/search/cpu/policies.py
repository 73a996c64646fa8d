"""Plays stacked networks as policies: one move in any world, or whole games of compiled rules."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._errors import NetworkError
from ..._kernels.compiling import at, inlined, lean_kernel, take_next
from ..._kernels.random_bits import draw_bits, mix
from ..._kernels.threads import in_threads, n_threads
from ...networks.stack import Rack, round_up
from ...worlds import Hex
from ...worlds.games.hex import compiled as hex_rules
from ...worlds.kit import calls
from ...worlds.kit.calls import GOING, MOVES, SEAT, Handle
from ..calls import Outcome, Request
from ..settings import Settings
from . import memory, network, simd
from .simd import LANES, load, splat, store

# A game's *line* is a polynomial hash of its actions, with this factor, modulo 2⁶⁴.
LINE_FACTOR = 6364136223846793005
_BLOCK = 48  # games that go through a network together
_MOVES_WORTH_THREADS = 2048
_LOOK = calls.LEGAL | calls.OBSERVE


@inlined
def _weigh_actions(logits: Any, mask: Any, columns: int, greedy: bool, epsilon: float) -> bool:
    """Turns logits into the chance of each action, and tells whether they were finite."""
    best, spoilt, legal = splat(-np.inf), splat(0), splat(0)
    for i in range(0, columns, LANES):
        best = simd.maximum(best, simd.where_set(mask, i, load(logits, i), splat(-np.inf)))
        spoilt = spoilt + simd.where_set(mask, i, load(logits, i) * 0, splat(0))
        legal = legal + simd.where_set(mask, i, splat(1), splat(0))
    if simd.total(spoilt) != 0:
        return False
    top, total = simd.largest(best), splat(0)
    if greedy:
        first = 0
        while not (mask[first] and logits[first] == top):
            first += 1
        for i in range(0, columns, LANES):
            store(logits, i, splat(0))
        logits[first] = 1
    for i in range(0, columns, LANES):
        weights = load(logits, i) if greedy else simd.exp(simd.maximum(-80, load(logits, i) - top))
        weights = simd.where_set(mask, i, weights, splat(0))
        store(logits, i, weights)
        total = total + weights
    scale, floor = (1 - epsilon) / simd.total(total), epsilon / simd.total(legal)
    for i in range(0, columns, LANES):
        store(logits, i, simd.where_set(mask, i, load(logits, i) * scale + floor, splat(0)))
    return True


@inlined
def _draw_action(chances: Any, columns: int, seed: int) -> int:
    """Draws as `search.policies.choose_actions` does."""
    point = np.int64(mix(mix(seed) + np.uint64(1)) & np.uint64(2**53 - 1)) / 2.0**53
    passed, action = 0.0, 0
    for i in range(columns):  # rounding may leave the total under the point, so keep the last
        action = i if (passed <= point) & (chances[i] > 0) else action
        passed += chances[i]
    return action


@inlined
def _draw_legal_action(mask: Any, n_actions: int, seed: int) -> int:
    """Draws as `RandomAgent` does."""
    count = 0
    for action in range(n_actions):
        count += mask[action]
    rank = np.int64(draw_bits(mix(seed), 1) & np.uint64(2**31 - 1)) * count >> 31
    action = 0
    while rank >= mask[action]:
        rank -= mask[action]
        action += 1
    return action


def _describe_scratch(racks: Sequence[Rack], inputs: int) -> tuple[Any, ...]:
    length = round_up(inputs, network.SPAN)
    width = max(max(rack.intake.shape[2], rack.heads.shape[2]) for rack in racks)
    layers = [((_BLOCK + network.ROWS, width), np.float32)] * 3
    return ((_BLOCK, length), np.float32), ((length,), np.int64), *layers


@lean_kernel
def _move_in_blocks(counter: Any, cut: Any, side: Any, scratch: Any, given: Any, found: Any) -> int:
    """Takes blocks until none is left. Returns a game where the network failed, or -1."""
    (order, pieces), (stack, greedy, epsilon), (seen, changed, h, x, out) = cut, side, scratch
    (obs, masks, seeds), (actions, policy) = given, found
    inputs, length, n_actions = obs.shape[1], seen.shape[1], policy.shape[1]
    width, outputs = stack[0].shape[2], stack[3].shape[2]
    seen[:2] = 0
    while True:
        block = take_next(counter)
        if block >= len(pieces):
            return -1
        which, envs, count = pieces[block, 0], at(order, pieces[block, 1]), pieces[block, 2]
        intake = network.find_layer(stack, which, network.INTAKE)
        blank, own = (at(seen, length), at(intake, inputs * width)), (at(seen, 0), length)
        for row in range(count):
            source = at(obs, envs[row] * inputs)
            for i in range(inputs):
                own[0][i] = source[i]
            network.run_first_layer(intake, width, own, blank, at(changed, 0), at(h, row * width))
        network.forward(stack, which, count, at(h, 0), at(x, 0), at(out, 0))
        for row in range(count):
            env, chances = envs[row], at(out, row * outputs)
            mask = at(masks, env * masks.shape[1])
            if not _weigh_actions(chances, mask, masks.shape[1], greedy, epsilon):
                return env
            actions[env] = _draw_action(chances, n_actions, seeds[env])
            for action in range(n_actions):
                policy[env, action] = chances[action]


class Side(NamedTuple):
    """Some stacked policies that play alike."""

    rack: Rack
    settings: Settings

    @property
    def arrays(self) -> tuple[Any, ...]:
        return self.rack.arrays, bool(self.settings.greedy), np.float32(self.settings.epsilon)


def choose_moves(rack: Rack, request: Request) -> Outcome:
    """Moves in each game as network `request.which[game]` of the rack does."""
    world, n, device = request.world, len(request.seeds), request.seeds.device
    inputs, counter = math.prod(world.obs_shape), np.zeros(1, np.int64)
    obs = np.ascontiguousarray(world.obs.cpu().reshape(n, inputs), np.float32)
    masks = np.zeros((n, calls.count_mask_bytes(world.n_actions)), np.bool_)
    masks[:, : world.n_actions] = world.valid.cpu()
    given = obs, masks, np.ascontiguousarray(request.seeds.cpu())
    found = np.empty(n, np.int64), np.empty((n, world.n_actions), np.float32)
    side, threads = Side(rack, request.settings), n_threads() if n >= _MOVES_WORTH_THREADS else 1
    cut = memory.cut_games(request.which.cpu().numpy(), _BLOCK, threads)
    scratch = memory.reuse_arrays(_describe_scratch([rack], inputs), threads)

    def move(i: int) -> int:
        return _move_in_blocks(counter, cut, side.arrays, tuple(scratch[i]), given, found)

    if (failed := max(in_threads(move, threads))) >= 0:
        raise NetworkError(failed)
    actions, policy = (torch.from_numpy(array).to(device) for array in found)
    return Outcome(actions, policy, None)


class Games(NamedTuple):
    """Games that were played to their end."""

    moves: Any  # (games,) int64: how many
    lines: Any  # (games,) int64
    rewards: Any  # (games,) float64: seat 0's return, or its lead if the game is not zero-sum
    cut_off: Any  # (games,) bool
    actions: Any  # (games, most moves) int32


@inlined
def _take_turns(
    rules: Handle, side: Any, seat: int, block: Any, arrays: Any, given: Any, games: Games
) -> int:
    """Moves in those of a block's games where `seat` is to.

    Returns a game where the network failed, or else -1 less the number of moves.
    """
    (stack, greedy, epsilon), (which, envs, count), (seeds, opening, scoring) = side, block, given
    (seen, changed, h, x, out), (positions, masks, bases, views, waiting) = arrays
    length, width, outputs = seen.shape[1], stack[0].shape[2], stack[3].shape[2]
    intake, rows = network.find_layer(stack, which, network.INTAKE), 0
    for game in range(count):
        waiting[rows] = game
        rows += at(positions, game * rules.words)[SEAT] == seat
    for row in range(rows):  # the first layer is updated from that of this seat's last turn
        game = waiting[row]
        obs, base = at(seen, game * length), at(bases, (2 * game + seat) * length)
        view, first = at(views, (2 * game + seat) * views.shape[1]), at(h, row * width)
        network.run_first_layer(intake, width, (obs, length), (base, view), at(changed, 0), first)
        for i in range(0, width, LANES):
            store(view, i, load(first, i))
        for i in range(0, length, LANES):
            store(base, i, load(obs, i))
    network.forward(stack, which, rows, at(h, 0), at(x, 0), at(out, 0))
    for row in range(rows):
        game, chances = waiting[row], at(out, row * outputs)
        env, mask = envs[game], at(masks, game * masks.shape[1])
        position, ply = at(positions, game * rules.words), games.moves[env]
        if not _weigh_actions(chances, mask, masks.shape[1], greedy, epsilon):
            return env
        if ply < opening:
            action = _draw_legal_action(mask, rules.n_actions, seeds[env] + ply)
        else:
            action = _draw_action(chances, rules.n_actions, seeds[env] + ply)
        before, obs = at(positions, (_BLOCK + game) * rules.words), at(seen, game * length)
        for i in range(rules.words):
            before[i] = position[i]
        status = calls.call(rules, calls.PLAY | _LOOK, action, before, position, mask, obs)
        games.actions[env, ply], games.moves[env] = action, ply + 1
        games.lines[env] = games.lines[env] * LINE_FACTOR + action + 1
        for paid in range(scoring):
            games.rewards[env] += calls.read_reward(position, rules.words, paid) * (1 - 2 * paid)
        if status < GOING:
            games.rewards[env] += status
            games.cut_off[env] = position[MOVES] > before[MOVES]
            position[SEAT] = -1
    return -1 - rows


@lean_kernel
def _play_blocks(
    counter: Any, cut: Any, rules: Handle, sides: Any, arrays: Any, given: Any, games: Games
) -> int:
    """Takes blocks until none is left. Returns -1, or 2·game + seat where a network failed."""
    (order, pieces), (roots, players, turns) = cut, given
    seen, (positions, masks, bases, views, _) = arrays[0][0], arrays[1]
    seen[:] = 0
    while True:
        block = take_next(counter)
        if block >= len(pieces):
            return -1
        envs, count = at(order, pieces[block, 1]), pieces[block, 2]
        bases[: 2 * count] = 0
        for game in range(count):
            root, position = at(roots, envs[game] * rules.words), at(positions, game * rules.words)
            mask, obs = at(masks, game * masks.shape[1]), at(seen, game * seen.shape[1])
            calls.call(rules, _LOOK, 0, root, position, mask, obs)
            for seat in range(2):
                stack = sides[seat][0]
                inputs, width = stack[0].shape[1] - 1, stack[0].shape[2]
                intake = network.find_layer(stack, players[envs[0], seat], network.INTAKE)
                for i in range(0, width, LANES):
                    view = at(views, (2 * game + seat) * views.shape[1])
                    store(view, i, load(intake, inputs * width + i))
        seat, idle = 0, 0
        while idle < 2:
            own = players[envs[0], seat], envs, count
            result = _take_turns(rules, sides[seat], seat, own, arrays, turns, games)
            if result >= 0:
                return 2 * result + seat
            seat, idle = 1 - seat, idle + 1 if result == -1 else 0


def play_games(
    world: Any, sides: Sequence[Side], players: torch.Tensor, seeds: torch.Tensor, opening: int
) -> Games:
    """Plays a world of compiled rules to its end, with network `players[game, seat]` of each side.

    A move's seed is its game's plus the moves before it, and the first `opening` moves are random.

    Raises:
        NetworkError: With `2 * game + seat` for its game, if a network gives NaN or infinity.
    """
    most = world.n_actions if type(world) is Hex else world._moves.shape[1]
    world = hex_rules.convert_to_kit(world) if type(world) is Hex else world
    n, pairs, counter = world.n_envs, np.ascontiguousarray(players), np.zeros(1, np.int64)
    (moves, lines), rewards = np.zeros((2, n), np.int64), np.zeros(n)
    games = Games(moves, lines, rewards, np.zeros(n, np.bool_), np.empty((n, most), np.int32))
    keys = pairs[:, 0] << 32 | pairs[:, 1]
    owners = (np.diff(keys, prepend=keys[:1]) != 0).cumsum()  # a pair's games come together
    cut = memory.cut_games(owners, _BLOCK, n_threads())
    scoring = world.has_scores + (not world.is_zero_sum)  # the seats whose rewards count
    given = world._array(), pairs, (seeds.numpy(), opening, scoring)
    scratch = _describe_scratch([side.rack for side in sides], math.prod(world.obs_shape))
    both = tuple(side.arrays for side in sides)
    with world._board.rules.handle() as rules:
        work = (
            ((2 * _BLOCK, rules.words), np.int64),  # each game's position, and the one before
            ((_BLOCK, calls.count_mask_bytes(world.n_actions)), np.bool_),
            ((2 * _BLOCK, scratch[0][0][1]), np.float32),  # what each seat last saw
            ((2 * _BLOCK, scratch[2][0][1]), np.float32),  # and its first layer for that
            ((_BLOCK + 1,), np.int64),
        )
        arrays = memory.reuse_arrays(scratch + work, min(n_threads(), len(cut[1])))

        def play(i: int) -> int:
            own = tuple(arrays[i][: len(scratch)]), tuple(arrays[i][len(scratch) :])
            return _play_blocks(counter, cut, rules, both, own, given, games)

        if (failed := max(in_threads(play, len(arrays)))) >= 0:
            raise NetworkError(failed)
    return Games(*map(torch.from_numpy, games))
