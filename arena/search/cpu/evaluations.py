"""Remembers what networks said of positions, so that each is evaluated once.

One table serves every network and thread, with no lock. A row is a check and then the outputs. The
check is the position's key mixed with those outputs, so a row that two threads wrote at once, or
that holds another position, is simply a miss (Hyatt and Mann 2002).
"""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from ..._kernels.compiling import at, inlined, kernel
from ..settings import Evaluate
from .random_bits import mix

_TABLE_BYTES = 64 << 20
_CHECK = 2  # the uint32 that a row's check takes
_serials = itertools.count(1)


@functools.lru_cache(2)
def _table(n_actions: int) -> np.ndarray:
    row = _CHECK + n_actions + 1
    return np.zeros((_TABLE_BYTES // (4 * row), row), np.uint32)


@inlined
def _hash(key: Any, words: Any, count: int) -> Any:
    total = np.uint64(0)
    for i in range(count):  # a sum, whose terms do not wait for each other
        total += mix(np.uint64(words[i]) | np.uint64(i + 1) << np.uint64(32))
    return mix(total ^ mix(key))


@kernel
def _look_up(table: Any, serial: int, obs: Any, outputs: Any, keys: Any, sources: Any) -> Any:
    """Fills the outputs that are known, and returns the first row of each position that is not.

    `sources` gets each row's place among those, or -1 if it was known.
    """
    (logits, values), missing, count = outputs, np.empty(len(obs), np.int64), 0
    n_actions, found = logits.shape[1], np.empty(table.shape[1], np.uint32)
    for row in range(len(obs)):
        key = keys[row] = _hash(serial, at(obs, row * obs.shape[1]), obs.shape[1])
        found[:] = table[key % np.uint64(len(table))]
        check = np.uint64(found[0]) | np.uint64(found[1]) << np.uint64(32)
        if check == _hash(key, at(found, _CHECK), n_actions + 1):
            logits[row], values[row], sources[row] = found[_CHECK:-1], found[-1], -1
            continue
        source = 0
        while source < count and keys[missing[source]] != key:
            source += 1
        if source == count:
            missing[count], count = row, count + 1
        sources[row] = source
    return missing[:count]


@kernel
def _remember(table: Any, answers: Any, outputs: Any, keys: Any, sources: Any) -> None:
    """Fills the other outputs from the network's answers, and adds those to the table."""
    (logits, values), fresh = outputs, np.empty(table.shape[1], np.uint32)
    for row in range(len(keys)):
        source = sources[row]
        if source >= 0:
            logits[row] = fresh[_CHECK:-1] = answers[0][source]
            values[row] = fresh[-1] = answers[1][source]
            check = _hash(keys[row], at(fresh, _CHECK), len(fresh) - _CHECK)
            fresh[0], fresh[1] = check, check >> np.uint64(32)
            table[keys[row] % np.uint64(len(table))] = fresh


def remembering(network: Evaluate, n_actions: int) -> Evaluate:
    """Wraps a network whose answer for a position never changes, whatever else is in the batch."""
    serial = next(_serials)

    def evaluate(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, table = len(obs), _table(n_actions)
        outputs = np.empty((n, n_actions), np.uint32), np.empty(n, np.uint32)
        notes = np.empty(n, np.uint64), np.empty(n, np.int64)
        missing = _look_up(table, serial, obs.reshape(n, -1).view(np.uint32), outputs, *notes)
        if len(missing):
            logits, values = network(obs if len(missing) == n else obs[missing])
            _remember(table, (logits.view(np.uint32), values.view(np.uint32)), outputs, *notes)
        return outputs[0].view(np.float32), outputs[1].view(np.float32)

    return evaluate
