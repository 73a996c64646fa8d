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
from ..._kernels.random_bits import mix
from ...networks.outputs import Evaluate
from .convnets.running import Program, run_program

_TABLE_BYTES = 64 << 20
_CHECK = 2  # the uint32 that a row's check takes
_serials = itertools.count(1)


@functools.lru_cache(2)
def _get_table(n_actions: int) -> np.ndarray:
    row = _CHECK + n_actions + 1
    return np.zeros((_TABLE_BYTES // (4 * row), row), np.uint32)


@inlined
def _hash(key: Any, words: Any, count: int) -> Any:
    total = np.uint64(0)
    for i in range(count):  # a sum, whose terms do not wait for each other
        total += mix(np.uint64(words[i]) | np.uint64(i + 1) << np.uint64(32))
    return mix(total ^ mix(key))


@inlined
def _find_row(table: Any, key: Any) -> Any:
    return at(table, np.int64(key % np.uint64(len(table))) * table.shape[1])


@inlined
def _copy(source: Any, target: Any, count: int) -> None:
    for i in range(count):  # slices would take longer, to run and to compile
        target[i] = source[i]


@kernel
def _look_up(table: Any, serial: int, rows: Any, logits: Any, values: Any) -> Any:
    """Fills the outputs that are known, and returns the first row of each position that is not.

    It also returns notes: each row's key, and its place among those rows or -1 if it was known.
    """
    obs, n_actions, count = rows.view(np.uint32), logits.shape[1], 0
    missing, sources = np.empty(len(obs), np.int64), np.empty(len(obs), np.int64)
    keys, found = np.empty(len(obs), np.uint64), np.empty(table.shape[1], np.uint32)
    numbers = found.view(np.float32)
    for row in range(len(obs)):
        key = keys[row] = _hash(serial, at(obs, row * obs.shape[1]), obs.shape[1])
        _copy(_find_row(table, key), at(found, 0), len(found))
        check = np.uint64(found[0]) | np.uint64(found[1]) << np.uint64(32)
        if check == _hash(key, at(found, _CHECK), n_actions + 1):
            _copy(at(numbers, _CHECK), at(logits, row * n_actions), n_actions)
            values[row], sources[row] = numbers[-1], -1
            continue
        source = 0
        while source < count and keys[missing[source]] != key:
            source += 1
        if source == count:
            missing[count], count = row, count + 1
        sources[row] = source
    return missing[:count], (keys, sources)


@kernel
def _remember(table: Any, answers: Any, logits: Any, values: Any, notes: Any) -> None:
    """Fills the other outputs from the network's answers, and adds those to the table."""
    (keys, sources), fresh = notes, np.empty(table.shape[1], np.uint32)
    numbers, n_actions = fresh.view(np.float32), logits.shape[1]
    for row in range(len(keys)):
        source = sources[row]
        if source >= 0:
            for action in range(n_actions):
                logits[row, action] = numbers[_CHECK + action] = answers[0][source, action]
            values[row] = numbers[-1] = answers[1][source]
            check = _hash(keys[row], at(fresh, _CHECK), len(fresh) - _CHECK)
            fresh[0], fresh[1] = check, check >> np.uint64(32)
            _copy(at(fresh, 0), _find_row(table, keys[row]), len(fresh))


@kernel
def _recall_or_run(
    table: Any, serial: int, rows: Any, logits: Any, values: Any, plan: Any, weights: Any, work: Any
) -> None:
    missing, notes = _look_up(table, serial, rows, logits, values)
    answers = run_program(rows, missing, plan, weights, work)
    _remember(table, answers, logits, values, notes)


class CachedNetwork:
    """Wraps a network whose answer for a position never changes, whatever else is in the batch."""

    def __init__(self, network: Evaluate, n_actions: int) -> None:
        self._network, self._n_actions, self._serial = network, n_actions, next(_serials)
        self.nbytes: int = getattr(network, "nbytes", 0)  # 0 if only its runtime knows

    def __call__(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, table, network = len(obs), _get_table(self._n_actions), self._network
        logits, values = np.empty((n, self._n_actions), np.float32), np.empty(n, np.float32)
        rows = obs.reshape(n, -1)
        if isinstance(network, Program):  # all in one call, so that threads seldom want the GIL
            _recall_or_run(table, self._serial, rows, logits, values, *network.prepare())
            return logits, values
        missing, notes = _look_up(table, self._serial, rows, logits, values)
        if len(missing):
            answers = network(obs if len(missing) == n else obs[missing])
            _remember(table, answers, logits, values, notes)
        return logits, values
