"""Search trees: descent, expansion and backup. They know neither game nor network.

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

from ..._kernels import random_bits
from ..._kernels.compiling import at, inlined
from ...networks.stack import round_up
from ..settings import LOGIT_RANGE, MAX_ITERATIONS, TOLERANCE, Settings
from . import simd
from .simd import LANES, load, splat, store

# VISITS counts the node's own evaluation. TOTAL and RESULT are for seat 0. SIGN is 1 if seat 0 is
# to move, -1 if seat 1 is, and 0 if the game is over. SLOTS is 0 until `_open`. PARENT, PLACE and
# ACTION say where the node hangs: PLACE is the offset of its slot in its parent's row.
VISITS, TOTAL, SIGN, RESULT, LEGAL, SLOTS, PARENT, PLACE, ACTION = range(9)
PRIOR = LANES
Q, CHILD, GROUP = LANES, 2 * LANES, 3 * LANES

# What a descent keeps for each game: the root-finding's state, and two random draws.
_LAMBDA, _BEST, _MARGIN, _MASS, _U, _V, FLOATS = range(7)
LISTS = 6

ILLEGAL = np.float32(-np.inf)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_NO_Q = np.float32(-1)  # below every real Q, so an empty slot never leads
_ENOUGH = np.float32(1 + TOLERANCE)
_FLOOR = np.float32(-3e38)  # a network may give a legal action a logit of -inf


class Shape(NamedTuple):
    nodes: int
    columns: int  # the actions, padded to whole vectors
    row: int  # the floats in a node
    c: np.float32


def make_shape(settings: Settings, n_actions: int) -> Shape:
    nodes, columns = settings.nodes, round_up(n_actions)
    row = LANES + columns + 3 * round_up(min(nodes, n_actions + 1))
    # An odd number of cache lines spreads the nodes over all of the cache's sets.
    return Shape(nodes, columns, (row // LANES | 1) * LANES, np.float32(settings.c))


def count_fitting(shape: Shape, n_bytes: int = 256 << 20) -> int:
    """Returns how many trees fit in so many bytes. The default suits a network's large batches."""
    return max(1, n_bytes // (4 * shape.nodes * shape.row))


@inlined
def write_mask(leaf: Any, columns: int, legal: Any) -> None:
    """Sets a new leaf's logits to 0 or ILLEGAL, from `columns` bytes."""
    for i in range(0, columns, LANES):
        store(leaf, PRIOR + i, simd.where_set(legal, i, splat(0), splat(ILLEGAL)))


@inlined
def absorb_heads(leaf: Any, columns: int, out: Any, n_actions: int) -> Any:
    """As `absorb_outputs`, for a row of `network.forward`'s result."""
    poison = splat(out[n_actions]) * 0
    for i in range(0, columns, LANES):
        store(leaf, PRIOR + i, load(leaf, PRIOR + i) + load(out, i))
        poison = poison + load(out, i) * 0
    return leaf[SIGN] * simd.tanh(out[n_actions]) + simd.total(poison)


@inlined
def absorb_outputs(leaf: Any, logits: Any, value: Any, n_actions: int) -> Any:
    """Gives a masked leaf its logits. Returns its value for seat 0, or NaN if they are unsound."""
    broken = not np.isfinite(value)
    for action in range(n_actions):
        legal = leaf[PRIOR + action] == 0
        leaf[PRIOR + action] = max(logits[action], _FLOOR) if legal else ILLEGAL
        broken |= legal & (not logits[action] < np.inf)
    bounded = min(max(value, np.float32(-1)), np.float32(1))
    return np.float32(np.nan) if broken else leaf[SIGN] * bounded


@inlined
def _draw_pair(seed: int, simulation: int, depth: int) -> tuple[Any, Any]:
    x = random_bits.draw_bits(random_bits.mix(seed), simulation * 65536 + depth)
    high, low = np.int32(x >> np.uint64(40)), np.int32(x & np.uint64(0xFFFFFF))
    return np.float32(high) * np.float32(2**-24), np.float32(low) * np.float32(2**-24)


@inlined
def _open(node: Any, columns: int, index: int) -> None:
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
    slots[0], slots[CHILD] = _ONE, index  # so that a descent that picks slot 0 stays here
    node[SLOTS] = 1


@inlined
def _find_slots_end(node: Any) -> int:
    return (int(node[SLOTS]) + LANES - 1) // LANES * GROUP


@inlined
def _begin(node: Any, shape: Shape, sought: Any) -> None:
    """Starts the search for the margin at which Σ prior / (margin + max Q − Q) = 1 / λ."""
    slots, end = at(node, PRIOR + shape.columns), _find_slots_end(node)
    n = node[VISITS] - _ONE
    lam = shape.c * np.sqrt(n) / (n + node[LEGAL])
    top = load(slots, Q)
    for i in range(GROUP, end, GROUP):
        top = simd.maximum(top, load(slots, i + Q))
    best = simd.largest(top)
    start = load(slots, 0) * lam - (best - load(slots, Q))
    for i in range(GROUP, end, GROUP):
        start = simd.maximum(start, load(slots, i) * lam - (best - load(slots, i + Q)))
    sought[_LAMBDA], sought[_BEST], sought[_MARGIN] = lam, best, simd.largest(start)


@inlined
def _refine(node: Any, shape: Shape, sought: Any, last: bool) -> bool:
    """Works out the sum at the current margin, and tells whether it had to move the margin."""
    slots = at(node, PRIOR + shape.columns)
    lam, best, margin = sought[_LAMBDA], sought[_BEST], sought[_MARGIN]
    inverse = _ONE / (margin + (best - load(slots, Q)))
    sums = load(slots, 0) * inverse
    slopes = sums * inverse
    for i in range(GROUP, _find_slots_end(node), GROUP):
        inverse = _ONE / (margin + (best - load(slots, i + Q)))
        p = load(slots, i) * inverse
        sums, slopes = sums + p, slopes + p * inverse
    mass = simd.total(sums)
    again = (mass * lam >= _ENOUGH) & (not last)
    # Newton's step on 1 / sum. That is concave and nearly straight, so it never overshoots.
    step = mass * (mass * lam - _ONE) / simd.total(slopes)
    sought[_MARGIN], sought[_MASS] = margin + np.float32(again) * step, mass
    return again


@inlined
def _pick_slot(node: Any, columns: int, sought: Any, u: Any) -> int:
    """Draws a slot from the node's policy, and returns its offset in the row."""
    remaining, place, count = u * sought[_MASS], PRIOR + columns, int(node[SLOTS])
    for _ in range(0, count, LANES):
        p = load(node, place) / (sought[_MARGIN] + (sought[_BEST] - load(node, place + Q)))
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
    remaining, action = u * prior[columns], columns
    for i in range(0, columns, LANES):  # to the end, since leaving early is a branch at random
        p = load(prior, i)
        sums = simd.running_total(p)
        lane = simd.first_above(simd.where_above(p, 0, sums), max(remaining, _ZERO))
        action = min(action, i + lane + (lane // LANES) * columns)
        remaining -= simd.last_lane(sums)
    if action == columns:  # rounding left a little over
        action -= 1
        while action > 0 and prior[action] == 0:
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
def descend(
    trees: Any, shape: Shape, seeds: Any, count: int, simulation: int, lists: Any, floats: Any
) -> None:
    """Takes `count` games down their trees, and leaves each one's last node in `lists[:count]`.

    That is a new node, numbered `simulation`, or a known end of the game. One descent is a chain of
    divisions and sums that each wait for the last, so the games go a step at a time, together, and
    the processor overlaps them. Lists are filled without branches, which it could not predict, and
    in loops of their own, since a store to a place not yet known holds up the loads after it.
    `lists` needs LISTS·count items, and `floats` FLOATS·count.
    """
    here, going, unsettled = lists, at(lists, count), at(lists, 2 * count)
    childless, growing, found = at(lists, 3 * count), at(lists, 4 * count), at(lists, 5 * count)
    size, first = shape.nodes * shape.row, PRIOR + shape.columns
    n_going, n_childless, n_growing, depth = count, 0, 0, 0
    for game in range(count):
        here[game], going[game] = 0, game

    while n_going:
        n_choosing = 0
        for i in range(n_going):
            game = going[i]
            node = at(trees, game * size + here[game] * shape.row)
            sought = at(floats, game * FLOATS)
            sought[_U], sought[_V] = _draw_pair(seeds[game], simulation, depth)
            going[n_choosing] = unsettled[n_choosing] = childless[n_childless] = game
            n_choosing += node[SLOTS] > 1
            n_childless += (node[SLOTS] <= 1) & (node[SIGN] != 0)
        for i in range(n_choosing):
            game = going[i]
            node = at(trees, game * size + here[game] * shape.row)
            _begin(node, shape, at(floats, game * FLOATS))
        n_unsettled, iteration = n_choosing, 0
        while n_unsettled:
            n_left, iteration = 0, iteration + 1
            for i in range(n_unsettled):
                game = unsettled[i]
                node = at(trees, game * size + here[game] * shape.row)
                found[i] = _refine(
                    node, shape, at(floats, game * FLOATS), iteration == MAX_ITERATIONS
                )
            for i in range(n_unsettled):
                unsettled[n_left] = unsettled[i]
                n_left += found[i]
            n_unsettled = n_left
        for i in range(n_choosing):
            game = going[i]
            node = at(trees, game * size + here[game] * shape.row)
            sought = at(floats, game * FLOATS)
            found[i] = _pick_slot(node, shape.columns, sought, sought[_U])
        n_going, depth = 0, depth + 1
        for i in range(n_choosing):
            game = going[n_going] = growing[n_growing] = going[i]
            here[game] = trees[game * size + here[game] * shape.row + found[i] + CHILD]
            n_going += found[i] != first
            n_growing += found[i] == first

    for i in range(n_childless):
        game = growing[n_growing + i] = childless[i]
        if here[game]:  # a root is open already
            _open(at(trees, game * size + here[game] * shape.row), shape.columns, here[game])
    for i in range(n_growing + n_childless):
        game = growing[i]
        node = at(trees, game * size + here[game] * shape.row)
        going[game] = _pick_untried(node, shape.columns, floats[game * FLOATS + _V])
    for i in range(n_growing + n_childless):
        game = growing[i]
        node = at(trees, game * size + here[game] * shape.row)
        leaf = at(trees, game * size + simulation * shape.row)
        store(leaf, 0, splat(0))
        leaf[PLACE] = _adopt(node, shape.columns, going[game], simulation)
        leaf[PARENT], leaf[ACTION] = here[game], going[game]
        here[game] = simulation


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
def back_up_leaf(tree: Any, shape: Shape, index: int, value: Any, draws: Any, env: int) -> None:
    """Backs up a leaf that the network has judged. A root is opened, and gets its game's noise."""
    backup(tree, shape, index, value)
    if index == 0:
        _, noise, share = draws
        _open(tree, shape.columns, 0)
        for action in range(noise.shape[1] if share > 0 else 0):
            drawn = at(noise, env * noise.shape[1])[action]
            tree[PRIOR + action] = (_ONE - share) * tree[PRIOR + action] + share * drawn


@inlined
def conclude(
    root: Any, shape: Shape, seed: int, sought: Any, policy: Any, n_actions: int
) -> tuple[int, Any]:
    """Writes the root's policy. Returns a draw from it, and the root's value for the mover."""
    first, count = PRIOR + shape.columns, int(root[SLOTS])
    u, v = _draw_pair(seed, shape.nodes, 0)
    best, margin, mass, untried, drawn = _ZERO, _ZERO, _ZERO, _ONE, first
    if count > 1:
        _begin(root, shape, sought)
        for iteration in range(1, MAX_ITERATIONS + 1):
            if not _refine(root, shape, sought, iteration == MAX_ITERATIONS):
                break
        best, margin, mass = sought[_BEST], sought[_MARGIN], sought[_MASS]
        untried = _ONE / (mass * (margin + (best - root[first + Q])))
        drawn = _pick_slot(root, shape.columns, sought, u)
    for action in range(n_actions):
        policy[action] = root[PRIOR + action] * untried
    for slot in range(1, count):
        place = first + slot // LANES * GROUP + slot % LANES
        action = int(root[int(root[place + CHILD]) * shape.row + ACTION])
        policy[action] = root[place] / (mass * (margin + (best - root[place + Q])))
    if drawn == first:
        action = _pick_untried(root, shape.columns, v)
    else:
        action = int(root[int(root[drawn + CHILD]) * shape.row + ACTION])
    return action, root[SIGN] * root[TOTAL] / root[VISITS]
