"""The reference player of a compiled game: UCT with one random playout a leaf, and a solver.

See Kocsis and Szepesvári 2006, and Winands et al. 2008. Given the same seed, it makes the same
moves as OpenSpiel's search does, which is the reference player of OpenSpiel's games. It is a zero
point of ratings, so its moves must never change.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from .._kernels.compiling import at, inlined, kernel, take_next
from .._kernels.threads import in_threads, n_threads
from ..worlds.adapters.openspiel.world import SEEDS, UCT_C
from ..worlds.kit import CompiledWorld
from ..worlds.kit.calls import GOING, LEGAL, PLAY, SEAT, Handle, call, count_mask_bytes

# A node is a row of int32. Its children are the COUNT nodes from FIRST on. TOTAL and PROVED are for
# seat 0, and PROVED is UNKNOWN until the result under perfect play is known.
_ACTION, _FIRST, _COUNT, _VISITS, _TOTAL, _PROVED, _FIELDS = range(7)
_UNKNOWN = 2
# OpenSpiel draws from the Mersenne Twister (Matsumoto and Nishimura 1998). A generator is a row of
# uint32: its words, and then the place of the next.
_WORDS, _MIDDLE, _LOW = 624, 397, 2**32 - 1


@inlined
def _seed(rng: Any, value: int) -> None:
    for i in range(_WORDS):
        rng[i] = value
        value = (1812433253 * (value ^ value >> 30) + i + 1) & _LOW
    rng[_WORDS] = 0


@inlined
def _draw_word(rng: Any) -> Any:
    """Returns 32 bits. A word is renewed as it is used, which gives the same as all at once."""
    i = np.int64(rng[_WORDS])
    following = i + 1 - _WORDS * (i == _WORDS - 1)
    far = i + _MIDDLE - _WORDS * (i >= _WORDS - _MIDDLE)
    joined = np.int64(rng[i]) & 0x80000000 | np.int64(rng[following]) & 0x7FFFFFFF
    x = np.int64(rng[far]) ^ joined >> 1 ^ 0x9908B0DF * (joined & 1)
    rng[i], rng[_WORDS] = x, following
    x ^= x >> 11
    x ^= x << 7 & 0x9D2C5680
    x ^= x << 15 & 0xEFC60000
    return x ^ x >> 18


@inlined
def _draw_below(rng: Any, limit: int) -> int:
    """Returns a whole number under `limit`, from 32 bits, by the method of Lemire 2019."""
    product = _draw_word(rng) * limit
    while product & _LOW < (2**32 - limit) % limit:
        product = _draw_word(rng) * limit
    return product >> 32


@inlined
def _shuffle(rng: Any, items: Any, count: int) -> None:
    """Shuffles as GNU's C++ library does, with one draw for each two swaps."""
    if count % 2 == 0:
        j = _draw_below(rng, 2)
        items[1], items[j] = items[j], items[1]
    for i in range(2 - count % 2, count, 2):
        j, k = divmod(_draw_below(rng, (i + 1) * (i + 2)), i + 2)
        items[i], items[j] = items[j], items[i]
        items[i + 1], items[k] = items[k], items[i + 1]


@inlined
def _choose_index(rng: Any, count: int) -> int:
    """Returns a whole number under `count`, from 64 bits, as Abseil does.

    Abseil draws again less than once in 10¹⁴ times, and this does not.
    """
    high, low = _draw_word(rng), _draw_word(rng)
    return (
        low & (count - 1) if count & (count - 1) == 0 else high * count + (low * count >> 32) >> 32
    )


@inlined
def _add_bytes(flags: int) -> Any:
    """Adds up a word's eight bytes."""
    return np.int64(np.uint64(flags) * np.uint64(0x0101010101010101) >> np.uint64(56))


@inlined
def _find_legal(mask: Any, words: Any, rank: int) -> int:
    """Returns the legal action of this rank. `words` is the mask, read eight bytes at a time."""
    word = 0
    while rank >= _add_bytes(words[word]):
        rank -= _add_bytes(words[word])
        word += 1
    action = 8 * word
    for i in range(8 * word, 8 * word + 8):
        rank -= mask[i]
        action += rank >= 0
    return action


@inlined
def _select(nodes: Any, node: Any, sign: int) -> int:
    """Returns the first child with the highest upper bound, or proved result, for the mover."""
    best, top, log = 0, -np.inf, np.log(np.float64(node[_VISITS]))
    for index in range(node[_FIRST], node[_FIRST] + node[_COUNT]):
        child = at(nodes, index * _FIELDS)
        if child[_VISITS] == 0:
            return index
        value = np.float64(sign * child[_PROVED])
        if child[_PROVED] == _UNKNOWN:
            value = sign * child[_TOTAL] / child[_VISITS] + UCT_C * np.sqrt(log / child[_VISITS])
        if value > top:
            best, top = index, value
    return best


@inlined
def _prove(nodes: Any, node: Any, sign: int) -> bool:
    """Proves a node if the mover has a proved win or all children are proved. Tells if it did."""
    best, every = -1, True
    for index in range(node[_FIRST], node[_FIRST] + node[_COUNT]):
        proved = nodes[index * _FIELDS + _PROVED]
        every &= proved != _UNKNOWN
        best = best if proved == _UNKNOWN else max(best, sign * proved)
    if every or best == 1:
        node[_PROVED] = sign * best
    return every or best == 1


@inlined
def _choose(nodes: Any, sign: int) -> int:
    """Returns the root's first best action: by proved result, then visits, and then total."""
    action, top = 0, (np.int64(-2), np.int64(0), 0)
    for index in range(nodes[_FIRST], nodes[_FIRST] + nodes[_COUNT]):
        child = at(nodes, index * _FIELDS)
        proved = 0 if child[_PROVED] == _UNKNOWN else sign * child[_PROVED]
        rank = (np.int64(proved), np.int64(child[_VISITS]), sign * child[_TOTAL])
        if rank > top:
            action, top = child[_ACTION], rank
    return action


@inlined
def _clear_node(node: Any, action: int) -> None:
    node[_ACTION], node[_COUNT], node[_VISITS], node[_TOTAL] = action, 0, 0, 0
    node[_PROVED] = _UNKNOWN


@kernel
def _search(
    counter: Any, rules: Handle, given: Any, playouts: int, work: Any, actions: Any
) -> None:
    roots, seeds = given
    tree, path, positions, masks, words, legal, rngs, no_obs = work
    nodes, mask, obs = at(tree, 0), at(masks, 0), at(no_obs, 0)
    shuffling, playing = at(rngs, 0), at(rngs, _WORDS + 1)
    while True:
        env = take_next(counter)
        if env >= len(roots):
            return
        _seed(shuffling, seeds[env])
        _seed(playing, seeds[env])
        _clear_node(nodes, 0)
        made, root = 1, at(roots, env * rules.words)
        for _ in range(playouts + 1):
            here, other = at(positions, 0), at(positions, rules.words)
            status, index, depth = call(rules, 0, 0, root, here, mask, obs), 0, 0
            while status >= GOING and nodes[index * _FIELDS + _VISITS]:
                node = at(nodes, index * _FIELDS)
                if node[_COUNT] == 0:
                    count = 0
                    call(rules, LEGAL, 0, here, other, mask, obs)
                    for action in range(rules.n_actions):
                        legal[count] = action
                        count += mask[action]
                    _shuffle(shuffling, at(legal, 0), count)
                    for i in range(count):
                        _clear_node(at(nodes, (made + i) * _FIELDS), legal[i])
                    node[_FIRST], node[_COUNT], made = made, count, made + count
                path[depth, 0], path[depth, 1] = index, 1 - 2 * here[SEAT]
                index, depth = _select(nodes, node, path[depth, 1]), depth + 1
                status = call(rules, PLAY, nodes[index * _FIELDS + _ACTION], here, other, mask, obs)
                here, other = other, here

            leaf, solved = at(nodes, index * _FIELDS), status < GOING
            if solved:
                leaf[_PROVED] = status
            else:
                status = call(rules, LEGAL, 0, here, other, mask, obs)
            while status >= GOING:
                action = _find_legal(mask, at(words, 0), _choose_index(playing, status - GOING))
                status = call(rules, PLAY | LEGAL, action, here, other, mask, obs)
                here, other = other, here
            leaf[_VISITS] += 1
            leaf[_TOTAL] += status
            for level in range(depth - 1, -1, -1):
                node = at(nodes, path[level, 0] * _FIELDS)
                node[_VISITS] += 1
                node[_TOTAL] += status
                solved = solved and _prove(nodes, node, path[level, 1])
            if nodes[_PROVED] != _UNKNOWN or nodes[_COUNT] == 1:
                break
        actions[env] = _choose(nodes, 1 - 2 * root[SEAT])


def search(world: CompiledWorld, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
    """Returns each game's action. The seeds must already be hashed."""
    counter, actions = np.zeros(1, np.int64), np.empty(world.n_envs, np.int64)
    given = world._array(), (seeds % SEEDS).cpu().numpy()

    def work(_: int) -> None:
        mask = np.zeros(count_mask_bytes(world.n_actions), np.bool_)
        arrays = (
            np.empty((playouts * world.n_actions + 1, _FIELDS), np.int32),
            np.empty((playouts + 1, 2), np.int64),
            np.empty((2, rules.words), np.int64),
            mask,
            mask.view(np.int64),
            np.empty(world.n_actions + 1, np.int64),
            np.empty((2, _WORDS + 1), np.uint32),
            np.empty(0, np.float32),
        )
        _search(counter, rules, given, playouts, arrays, actions)

    with world._board.rules.handle() as rules:
        in_threads(work, min(n_threads(), world.n_envs))
    return torch.from_numpy(actions).to(world.device)
