"""Descent, expansion and backup, for a few games in each program.

Simulation s makes node s, or none. A game's nodes lie along one axis of small arrays, so the whole
tree fits in registers: a node's children are the lanes whose parent it is, and a backup is one
masked add. These kernels know no game: between `descend` and `backup`, others make each new leaf.

    visits, totals      (rows, stride)  float32, with totals for seat 0
    shares              (rows, stride)  float32: the prior of the move that leads here
    untried             (rows, stride)  float32: the prior of the untried moves; -1 at a game's end
    parents, moves      (rows, stride)  int16: a parent is -1 for the root and for no node
    paths               (rows, stride)  int8: the nodes that this simulation has passed
    priors              (rows, stride, SPAN), by action; a prior is 0 once its move is tried
    marks               (rows, stride)  int32: the number of legal moves, times the mover's sign
    envs, seeds         (rows,): the game, which is -1 in padding, and its seed
    steps               (rows, 2): the node and the action that lead to the new leaf, or 0 and -1
    ends                (rows,) float32: twice seat 0's result, where a descent met a known end
    kinds               (rows,) float32: a new leaf's sign, or twice seat 0's result at a game's end

Users wait for each variant of a kernel to compile. So only the widths of arrays are constants, in
capitals, and the number of actions and the trees' stride are plain arguments.
"""

from __future__ import annotations

import triton
import triton.language as tl

from ..._kernels import random_bits
from .. import settings

GOLDEN = tl.constexpr(random_bits.GOLDEN)
MIX_1, MIX_2 = tl.constexpr(random_bits.MIX_1), tl.constexpr(random_bits.MIX_2)
LOGIT_RANGE = tl.constexpr(settings.LOGIT_RANGE)
ENOUGH = tl.constexpr(1 + settings.TOLERANCE)
MAX_ITERATIONS = tl.constexpr(settings.MAX_ITERATIONS)


@triton.jit
def _mix(x: tl.tensor) -> tl.tensor:
    x = (x ^ (x >> 30)) * MIX_1
    x = (x ^ (x >> 27)) * MIX_2
    return x ^ (x >> 31)


@triton.jit
def _draw_pair(key: tl.tensor, simulation: tl.tensor, depth: tl.tensor) -> tl.tensor:
    bits = _mix(key + (simulation * 65536 + depth).to(tl.uint64) * GOLDEN)
    high, low = (bits >> 40).to(tl.int32), (bits & 0xFFFFFF).to(tl.int32)
    return high.to(tl.float32) * 2.0**-24, low.to(tl.float32) * 2.0**-24


@triton.jit
def find_rows(envs: tl.tensor, GAMES: tl.constexpr) -> tl.tensor:
    row = tl.program_id(0).to(tl.int64) * GAMES + tl.arange(0, GAMES)
    return row, tl.load(envs + row)


@triton.jit
def _solve_policy(
    priors: tl.tensor,  # (games, nodes): 0 where the node is no child
    means: tl.tensor,  # (games, nodes), for the mover
    untried: tl.tensor,
    own_mean: tl.tensor,
    visits: tl.tensor,
    legal: tl.tensor,
    c: tl.tensor,
    going: tl.tensor,
) -> tl.tensor:
    """Returns weights for the children, a weight per unit of untried prior, and the sum."""
    n = tl.maximum(visits - 1, 1.0)
    lam = c * tl.sqrt(n) / (n + legal)
    q, own_q = tl.where(priors > 0, 0.5 + 0.5 * means, -1.0), 0.5 + 0.5 * own_mean
    own_q = tl.where(untried > 0, own_q, -1.0)
    best = tl.maximum(tl.max(q, 1), own_q)
    gaps, own_gap = best[:, None] - q, best - own_q
    margin = tl.maximum(tl.max(priors * lam[:, None] - gaps, 1), untried * lam - own_gap)
    margin = tl.where(going, margin, 1.0)
    weights, unit, mass = priors, margin, margin
    iteration, unsettled = 0, 1
    while unsettled > 0:
        inverse, unit = 1 / (margin[:, None] + gaps), 1 / (margin + own_gap)
        weights = priors * inverse
        # Every thread must get the same bits from this sum, or they leave the loop at different
        # times. So the launch forbids fusing the multiply above into it (Triton issue 7264).
        mass = tl.sum(weights, 1) + untried * unit
        slope = tl.sum(weights * inverse, 1) + untried * unit * unit
        iteration += 1
        again = going & (mass * lam >= ENOUGH) & (iteration < MAX_ITERATIONS)
        # Newton's step on 1 / mass, as on the CPU.
        margin += tl.where(again, mass * (mass * lam - 1) / tl.where(again, slope, 1.0), 0.0)
        unsettled = tl.max(again.to(tl.int32), 0)
    return weights, unit, mass


@triton.jit
def _pick(weights: tl.tensor, threshold: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Returns the first lane whose running total passes the threshold, or the last with weight."""
    lane = tl.arange(0, WIDTH)[None, :]
    passed = tl.cumsum(weights, 1) > threshold[:, None]
    rank = tl.where(weights > 0, tl.where(passed, lane, 2 * WIDTH - lane), 2 * WIDTH)
    first = tl.min(rank, 1)
    return tl.where(first < WIDTH, first, 2 * WIDTH - first)


@triton.jit
def descend(
    clock: tl.tensor,
    envs: tl.tensor,
    seeds: tl.tensor,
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
    ends: tl.tensor,
    c: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    NODES: tl.constexpr,  # a power of two above the simulation's number
    GAMES: tl.constexpr,
) -> None:
    """Samples a path down each tree, to a known end of the game or to a leaf that it adds."""
    row, env = find_rows(envs, GAMES)
    live, simulation = env >= 0, tl.load(clock)
    base, node = row * stride, tl.arange(0, NODES)[None, :]
    lanes = base[:, None] + node
    parent = tl.where(live[:, None] & (node < simulation), tl.load(parents + lanes), -1)
    exists = parent >= 0
    seen = tl.where(exists, tl.load(visits + lanes), 1.0)
    mean = tl.where(exists, tl.load(totals + lanes), 0.0) / seen
    share, key = tl.load(shares + lanes), _mix(tl.load(seeds + row).to(tl.uint64))

    here, going, grows = tl.zeros((GAMES,), tl.int32), live, live & (row < 0)
    second, path = tl.zeros((GAMES,), tl.float32), (here[:, None] == node).to(tl.int8)
    depth, unfinished = 0, 1
    while unfinished > 0:
        rest = tl.load(untried + base + here, going, 0.0)
        count = tl.load(visits + base + here, going, 1.0)
        own = tl.load(totals + base + here, going, 0.0) / count
        going = going & (rest >= 0)
        children = tl.where(parent == here[:, None], share, 0.0)
        mark = tl.load(marks + base + here, going, 1)
        sign, legal = tl.where(mark < 0, -1.0, 1.0), tl.abs(mark).to(tl.float32)
        weights, unit, mass = _solve_policy(
            children, mean * sign[:, None], rest, own * sign, count, legal, c, going
        )
        u, v = _draw_pair(key, simulation, depth)
        threshold = u * mass - rest * unit
        stops = going & ((threshold < 0) | (count == 1))
        grows, second, going = grows | stops, tl.where(stops, v * rest, second), going & ~stops
        here = tl.where(going, _pick(weights, threshold, NODES), here)
        path = path | (here[:, None] == node).to(tl.int8)
        depth, unfinished = depth + 1, tl.max(going.to(tl.int32), 0)

    action, last, leaf = tl.arange(0, SPAN)[None, :], base + here, base + simulation
    prior = tl.load(priors + last[:, None] * SPAN + action, grows[:, None], 0.0)
    move = _pick(prior, second, SPAN)
    chosen = action == move[:, None]
    taken, left = tl.sum(tl.where(chosen, prior, 0.0), 1), tl.sum(tl.where(chosen, 0.0, prior), 1)
    # Every visit to a game's end adds the same result, so that is their mean.
    result = tl.load(totals + last, live, 0.0) / tl.load(visits + last, live, 1.0)

    tl.debug_barrier()  # every thread has read the tree before any changes it
    tl.store(priors + last * SPAN + move, 0.0, grows)
    tl.store(untried + last, left, grows)
    tl.store(parents + leaf, tl.where(grows, here, -1).to(tl.int16))
    tl.store(moves + leaf, move.to(tl.int16), grows)
    tl.store(shares + leaf, taken, grows)
    tl.store(paths + lanes, path)
    tl.store(steps + 2 * row, tl.where(grows, here, 0).to(tl.int64))
    tl.store(steps + 2 * row + 1, tl.where(grows, move, -1).to(tl.int64))
    tl.store(ends + row, 2 * result)


@triton.jit(do_not_specialize=["n_actions", "values", "logit_stride", "value_stride"])
def backup(
    clock: tl.tensor,
    envs: tl.tensor,
    visits: tl.tensor,
    totals: tl.tensor,
    untried: tl.tensor,
    paths: tl.tensor,
    priors: tl.tensor,
    marks: tl.tensor,
    steps: tl.tensor,
    ends: tl.tensor,
    failed: tl.tensor,
    kinds: tl.tensor,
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
    row, env = find_rows(envs, GAMES)
    live, simulation, action = env >= 0, tl.load(clock), tl.arange(0, SPAN)[None, :]
    new, leaf = live & (tl.load(steps + 2 * row + 1) >= 0), row * stride + simulation
    kind = tl.where(new, tl.load(kinds + row, new, 0.0), tl.load(ends + row))
    judged = new & (tl.abs(kind) == 1)
    within = judged[:, None] & (action < n_actions)
    legal = tl.load(valid + row[:, None] * n_actions + action, within, 0) != 0
    tl.store(marks + leaf, tl.sum(legal.to(tl.int32), 1) * tl.where(kind < 0, -1, 1), judged)
    tl.store(untried + leaf, tl.where(judged, 1.0, -1.0), new)

    logit = tl.load(logits + row[:, None] * logit_stride + action, legal, 0.0)
    value = tl.load(values + row * value_stride, judged, 0.0)
    sound, sound_value = logit < float("inf"), tl.abs(value) < float("inf")
    broken = (tl.min(sound.to(tl.int32), 1) == 0) | ~sound_value
    tl.atomic_max(failed + row * 0, env, broken)

    logit = tl.maximum(tl.where(legal & sound, logit, -1e38), -1e38)
    weights = tl.exp(tl.maximum(logit - tl.max(logit, 1)[:, None], -LOGIT_RANGE))
    weights = tl.where(legal, weights, 0.0)
    prior = weights / tl.where(judged, tl.sum(weights, 1), 1.0)[:, None]
    if noise_share > 0:
        drawn = tl.load(noise + env[:, None] * n_actions + action, legal, 0.0)
        prior = (1 - noise_share) * prior + noise_share * drawn
    tl.store(priors + leaf[:, None] * SPAN + action, prior, judged[:, None])

    value = tl.clamp(tl.where(sound_value, value, 0.0), -1.0, 1.0)
    value = tl.where(judged, kind * value, kind / 2)
    node = tl.arange(0, NODES)[None, :]
    lanes = row[:, None] * stride + node
    old = tl.load(paths + lanes, live[:, None] & (node < simulation), 0) != 0
    count, total = tl.load(visits + lanes, old, 0.0), tl.load(totals + lanes, old, 0.0)
    tl.debug_barrier()
    tl.store(visits + lanes, count + 1, old | (node == simulation))
    tl.store(totals + lanes, total + value[:, None], old | (node == simulation))


@triton.jit(do_not_specialize=["n_actions"])
def conclude(
    clock: tl.tensor,
    envs: tl.tensor,
    seeds: tl.tensor,
    marks: tl.tensor,
    visits: tl.tensor,
    totals: tl.tensor,
    shares: tl.tensor,
    untried: tl.tensor,
    parents: tl.tensor,
    moves: tl.tensor,
    priors: tl.tensor,
    actions: tl.tensor,
    policy: tl.tensor,
    values: tl.tensor,
    c: tl.tensor,
    n_actions: tl.tensor,
    SPAN: tl.constexpr,
    stride: tl.tensor,
    NODES: tl.constexpr,
    GAMES: tl.constexpr,
) -> None:
    """Writes each root's policy, which must start at zero, a draw from it, and the root's value."""
    row, env = find_rows(envs, GAMES)
    live, nodes, base = env >= 0, tl.load(clock), row * stride
    root = tl.load(marks + base, live, 1)
    node, action = tl.arange(0, NODES)[None, :], tl.arange(0, SPAN)[None, :]
    lanes, sign = base[:, None] + node, tl.where(root < 0, -1.0, 1.0)
    child = tl.load(parents + lanes, live[:, None] & (node < nodes), -1) == 0
    mean = tl.load(totals + lanes, child, 0.0) / tl.load(visits + lanes, child, 1.0)
    count, rest = tl.load(visits + base, live, 1.0), tl.load(untried + base, live, 1.0)
    own = sign * tl.load(totals + base, live, 0.0) / count
    share, legal = tl.load(shares + lanes, child, 0.0), tl.abs(root).to(tl.float32)
    weights, unit, mass = _solve_policy(
        share, mean * sign[:, None], rest, own, count, legal, c, live
    )

    prior = tl.load(priors + base[:, None] * SPAN + action, live[:, None], 0.0)
    out = policy + env[:, None] * n_actions
    tl.store(out + action, prior * (unit / mass)[:, None], prior > 0)
    tl.store(out + tl.load(moves + lanes, child, 0), weights / mass[:, None], child)
    u, v = _draw_pair(_mix(tl.load(seeds + row).to(tl.uint64)), nodes, 0)
    threshold = u * mass - rest * unit
    known = live & (threshold >= 0) & (count > 1)
    tried = tl.load(moves + base + _pick(weights, threshold, NODES), known, 0)
    tl.store(actions + env, tl.where(known, tried, _pick(prior, v * rest, SPAN)), live)
    tl.store(values + env, own, live)
