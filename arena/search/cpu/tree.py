"""One game's search tree: descent, expansion and backup. It knows neither game nor network.

Simulation s makes node s, or none. A node is a row of floats:

    header   LANES        the fields below
    prior    columns      logits until the first child, then the priors of the untried actions
    slots    3·LANES      for each LANES children: their priors, their Qs, and their nodes

Slot 0 stands for all the untried actions at once, since they share one Q. So the root-finding
works on the children alone, and usually on a single vector.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..._jit import at, inlined
from ..settings import LOGIT_RANGE, MAX_ITERATIONS, TOLERANCE
from ..stack import padded
from . import chance, simd
from .simd import LANES, load, splat, store

# VISITS counts the node's own evaluation. TOTAL and RESULT are for seat 0. SIGN is 1 if seat 0 is
# to move, -1 if seat 1 is, and 0 if the game is over. SLOTS is 0 until `_open`. PARENT, PLACE and
# ACTION say where the node hangs: PLACE is the offset of its slot in its parent's row.
VISITS, TOTAL, SIGN, RESULT, LEGAL, SLOTS, PARENT, PLACE, ACTION = range(9)
PRIOR = LANES
Q, CHILD, GROUP = LANES, 2 * LANES, 3 * LANES

ILLEGAL = np.float32(-np.inf)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_NO_Q = np.float32(-1)  # below every real Q, so an empty slot never leads
_ENOUGH = np.float32(1 + TOLERANCE)


class Shape(NamedTuple):
    nodes: int
    columns: int  # the actions, padded to whole vectors
    row: int  # the floats in a node
    c: np.float32


def shape_of(nodes: int, n_actions: int, c: float) -> Shape:
    columns = padded(n_actions)
    row = LANES + columns + 3 * padded(min(nodes, n_actions + 1))
    # An odd number of cache lines spreads the nodes over all of the cache's sets.
    return Shape(nodes, columns, (row // LANES | 1) * LANES, np.float32(c))


@inlined
def _open(node: Any, columns: int) -> None:
    """Turns a node's logits into priors. It waits for the first child, which most never have."""
    prior = at(node, PRIOR)
    top = load(prior, 0)
    for i in range(LANES, columns, LANES):
        top = simd.maximum(top, load(prior, i))
    best, mass = simd.largest(top), splat(0)
    for i in range(0, columns, LANES):
        logits = load(prior, i)
        weights = simd.exp(simd.maximum(logits - best, -LOGIT_RANGE))
        weights = simd.where_above(logits, ILLEGAL, weights)
        store(prior, i, weights)
        mass = mass + weights
    scale = _ONE / simd.total(mass)
    for i in range(0, columns, LANES):
        store(prior, i, load(prior, i) * scale)
    slots = at(prior, columns)
    store(slots, 0, splat(0))
    store(slots, Q, splat(_NO_Q))
    slots[0] = _ONE
    node[SLOTS] = 1


@inlined
def _solve(node: Any, columns: int, c: Any) -> tuple[Any, Any, Any]:
    """Returns max Q, the margin for which Σ prior / (margin + max Q − Q) = 1 / λ, and that sum."""
    slots = at(node, PRIOR + columns)
    end = (int(node[SLOTS]) + LANES - 1) // LANES * GROUP
    n = node[VISITS] - _ONE
    lam = c * np.sqrt(n) / (n + node[LEGAL])
    top = load(slots, Q)
    for i in range(GROUP, end, GROUP):
        top = simd.maximum(top, load(slots, i + Q))
    best = simd.largest(top)
    start = splat(0)
    for i in range(0, end, GROUP):
        start = simd.maximum(start, load(slots, i) * lam - (best - load(slots, i + Q)))
    margin, mass = simd.largest(start), _ZERO
    for iteration in range(MAX_ITERATIONS):
        sums, slopes = splat(0), splat(0)
        for i in range(0, end, GROUP):
            inverse = _ONE / (margin + (best - load(slots, i + Q)))
            p = load(slots, i) * inverse
            sums, slopes = sums + p, slopes + p * inverse
        mass = simd.total(sums)
        if mass * lam < _ENOUGH or iteration == MAX_ITERATIONS - 1:
            break
        # Newton's step on 1 / sum. That is concave and nearly straight, so it never overshoots.
        margin += mass * (mass * lam - _ONE) / simd.total(slopes)
    return best, margin, mass


@inlined
def _pick_slot(node: Any, columns: int, c: Any, u: Any) -> int:
    """Draws a slot from the node's policy, and returns its offset in the row."""
    first, count = PRIOR + columns, int(node[SLOTS])
    if count == 1:
        return first
    best, margin, mass = _solve(node, columns, c)
    remaining, place = u * mass, first
    for _ in range(0, count, LANES):
        p = load(node, place) / (margin + (best - load(node, place + Q)))
        sums = simd.running_total(p)
        lane = simd.first_above(simd.where_above(p, 0, sums), max(remaining, _ZERO))
        if lane < LANES:
            return place + lane
        remaining -= simd.last_lane(sums)
        place += GROUP
    return place - GROUP + (count - 1) % LANES  # rounding left a little over


@inlined
def _pick_untried(node: Any, columns: int, u: Any) -> int:
    prior = at(node, PRIOR)
    remaining = u * prior[columns]
    for i in range(0, columns, LANES):
        p = load(prior, i)
        sums = simd.running_total(p)
        lane = simd.first_above(simd.where_above(p, 0, sums), max(remaining, _ZERO))
        if lane < LANES:
            return i + lane
        remaining -= simd.last_lane(sums)
    action = columns - 1
    while action > 0 and prior[action] == 0:  # rounding left a little over
        action -= 1
    return action


@inlined
def _adopt(node: Any, columns: int, action: int, index: int) -> int:
    """Moves an action from slot 0 to a slot of its own, and returns that slot's offset."""
    prior, count = at(node, PRIOR), int(node[SLOTS])
    place = PRIOR + columns + count // LANES * GROUP + count % LANES
    if count % LANES == 0:
        store(node, place, splat(0))
        store(node, place + Q, splat(_NO_Q))
    node[place], node[place + CHILD] = prior[action], index
    node[SLOTS] = count + 1
    prior[action] = 0
    # Summed afresh: taking a large prior from the old sum would lose the small ones.
    untried = load(prior, 0)
    for i in range(LANES, columns, LANES):
        untried = untried + load(prior, i)
    prior[columns] = simd.total(untried)
    return place


@inlined
def descend(tree: Any, shape: Shape, key: Any, simulation: int) -> int:
    """Returns the node that a simulation reaches: a new one, or a known end of the game."""
    index, depth = 0, 0
    while True:
        node = at(tree, index * shape.row)
        if node[SIGN] == 0:
            return index
        if node[SLOTS] == 0:
            _open(node, shape.columns)
        u, v = chance.draws(key, simulation, depth)
        place = _pick_slot(node, shape.columns, shape.c, u)
        if place == PRIOR + shape.columns:
            break
        index, depth = int(node[place + CHILD]), depth + 1
    action = _pick_untried(node, shape.columns, v)
    leaf = at(tree, simulation * shape.row)
    store(leaf, 0, splat(0))
    leaf[PLACE] = _adopt(node, shape.columns, action, simulation)
    leaf[PARENT], leaf[ACTION] = index, action
    return simulation


@inlined
def backup(tree: Any, shape: Shape, index: int, value: Any) -> None:
    """Adds a value, for seat 0, to a node and its ancestors."""
    node = at(tree, index * shape.row)
    node[VISITS] += _ONE
    node[TOTAL] += value
    mean = node[TOTAL] / node[VISITS]
    while index:
        index, place = int(node[PARENT]), int(node[PLACE])
        node = at(tree, index * shape.row)
        half = _HALF * node[SIGN]
        node[place + Q] = _HALF + half * mean
        node[VISITS] += _ONE
        node[TOTAL] += value
        mean = node[TOTAL] / node[VISITS]
        untried = at(node, PRIOR + shape.columns)
        untried[Q] = _HALF + half * mean if untried[0] > 0 else _NO_Q


@inlined
def open_root(root: Any, shape: Shape, noise: Any, share: Any, n_actions: int) -> None:
    _open(root, shape.columns)
    if share > 0:
        for action in range(n_actions):
            root[PRIOR + action] = (_ONE - share) * root[PRIOR + action] + share * noise[action]


@inlined
def conclude(root: Any, shape: Shape, key: Any, policy: Any, n_actions: int) -> tuple[int, Any]:
    """Writes the root's policy. Returns a draw from it, and the root's value for the mover."""
    first, count = PRIOR + shape.columns, int(root[SLOTS])
    best, margin, mass, untried = _ZERO, _ZERO, _ZERO, _ONE
    if count > 1:
        best, margin, mass = _solve(root, shape.columns, shape.c)
        untried = _ONE / (mass * (margin + (best - root[first + Q])))
    for action in range(n_actions):
        policy[action] = root[PRIOR + action] * untried
    for slot in range(1, count):
        place = first + slot // LANES * GROUP + slot % LANES
        action = int(root[int(root[place + CHILD]) * shape.row + ACTION])
        policy[action] = root[place] / (mass * (margin + (best - root[place + Q])))
    u, v = chance.draws(key, shape.nodes, 0)
    place = _pick_slot(root, shape.columns, shape.c, u)
    if place == first:
        action = _pick_untried(root, shape.columns, v)
    else:
        action = int(root[int(root[place + CHILD]) * shape.row + ACTION])
    return action, root[SIGN] * root[TOTAL] / root[VISITS]
