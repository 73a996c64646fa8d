"""The kernel that runs a program of layers, on a few boards at a time so that they stay in cache.

A layer's result is (boards, cells, padded channels). No board's result depends on the others.
"""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from ...._kernels.compiling import at, inlined, kernel
from .. import memory, simd
from ..simd import LANES, load, splat, store
from .winograd import convolve, multiply, pad_channels

GATHER, LINEAR, CONVOLVE, ADJUST, MULTIPLY, SUM, MAXIMUM, SOFTMAX, LOG_SOFTMAX = range(9)
IDENTITY, RELU, LEAKY_RELU, SIGMOID, SILU, TANH = range(6)
# `source`, `other` and `target` are places in the working memory, where `other` may be -1 for none.
# `table` is a place in the weights, or in the indices for GATHER. `stride` is its source's size.
_FIELDS = "kind activation source other target table stride height width inputs outputs"
STEP = np.dtype([(name, np.int64) for name in _FIELDS.split(" ")])

# A plan starts with these, then has the steps, and then the indices. `boards` go through the layers
# together. The working memory starts with four arrays of `scratch` floats, and has `floats` in all.
# `obs`, `policy` and `value` are places in it. The last two are the fields of a `Reading`.
_HEADER = "steps boards scratch floats obs policy value actions outcomes policy_read value_read"
HEADER = np.dtype([(name, np.int64) for name in _HEADER.split(" ")])
_HEADER_SIZE, _STEP_SIZE = HEADER.itemsize // 8, STEP.itemsize // 8
_TINY = np.finfo(np.float32).tiny

_local = threading.local()


class Program:
    """A network's layers, as an `Evaluate` that any thread may call."""

    def __init__(self, plan: np.ndarray, weights: np.ndarray) -> None:
        self._plan, self._weights, self.nbytes = plan, weights, plan.nbytes + weights.nbytes
        self._floats = int(plan[:_HEADER_SIZE].view(HEADER)["floats"][0])

    def prepare(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the last arguments of `run_program`, with this thread's working memory."""
        work = getattr(_local, "work", None)
        if work is None or len(work) < self._floats:
            work = _local.work = memory.allocate_arrays(((self._floats,), np.float32))[0]
        return self._plan, self._weights, work

    def __call__(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.ascontiguousarray(obs.reshape(len(obs), -1), np.float32)
        return run_program(rows, np.arange(len(obs)), *self.prepare())


@inlined
def _sigmoid(x: Any) -> Any:
    return 1 / (simd.exp(simd.maximum(-80, 0 - simd.maximum(-80, x))) + 1)


@inlined
def _activate(activation: int, x: Any, slope: Any) -> Any:
    if activation == RELU:
        return simd.maximum(0, x)
    if activation == IDENTITY:
        return x
    if activation == LEAKY_RELU:
        return simd.maximum(x * slope, x)
    chance = _sigmoid(x * 2 if activation == TANH else x)
    if activation == TANH:
        return chance * 2 - 1
    return chance * x if activation == SILU else chance


@inlined
def _adjust(step: Any, x: Any, other: Any, w: Any, out: Any, rows: int) -> None:
    """out = activation(x · scale + shift + other). `w` has the scales, the shifts and a slope."""
    channels, activation, adds = pad_channels(step.outputs), step.activation, step.other >= 0
    slope = w[2 * channels]
    for row in range(0, rows * channels, channels):
        for j in range(0, channels, LANES):
            value = load(x, row + j) * load(w, j) + load(w, channels + j)
            if adds:
                value = value + load(other, row + j)
            store(out, row + j, _activate(activation, value, slope))


@inlined
def _pool(step: Any, x: Any, out: Any, boards: int) -> None:
    channels, cells = pad_channels(step.outputs), step.height * step.width
    for board in range(boards):
        for j in range(0, channels, LANES):
            result = splat(0) if step.kind == SUM else splat(-np.inf)
            for cell in range(board * cells, (board + 1) * cells):
                value = load(x, cell * channels + j)
                result = result + value if step.kind == SUM else simd.maximum(result, value)
            store(out, board * channels + j, result)


@inlined
def _normalise(step: Any, x: Any, out: Any) -> None:
    largest, total = x[0], np.float32(0)
    for j in range(step.outputs):
        largest = max(largest, x[j])
    for j in range(step.outputs):
        out[j] = np.exp(x[j] - largest)
        total += out[j]
    shift = np.log(total)
    for j in range(step.outputs):
        out[j] = out[j] / total if step.kind == SOFTMAX else x[j] - largest - shift


@inlined
def _take_step(step: Any, weights: Any, indices: Any, work: Any, scratch: Any, boards: int) -> None:
    x, other, out = at(work, step.source), at(work, step.other), at(work, step.target)
    w = at(weights, step.table)
    channels, cells = pad_channels(step.outputs), step.height * step.width
    if step.kind == CONVOLVE:
        sizes = step.height, step.width, step.inputs, step.outputs
        convolve(x, w, out, boards, sizes, scratch)
    elif step.kind == ADJUST:
        _adjust(step, x, other, w, out, boards * cells)
    elif step.kind == LINEAR:
        multiply(x, w, out, boards * cells, step.inputs, step.outputs)
    elif step.kind == GATHER:
        for i in range(0, boards * cells * channels, LANES):
            store(out, i, splat(0))
        for board in range(boards):
            given = at(x, board * step.stride)
            for cell in range(cells):
                places = at(indices, step.table + cell * step.outputs)
                made = at(out, (board * cells + cell) * channels)
                for j in range(step.outputs):
                    made[j] = given[places[j]]
    elif step.kind == MULTIPLY:
        for i in range(0, boards * cells * channels, LANES):
            store(out, i, load(x, i) * load(other, i))
    elif step.kind in (SUM, MAXIMUM):
        _pool(step, x, out, boards)
    else:
        for board in range(boards):
            _normalise(step, at(x, board * channels), at(out, board * channels))


@inlined
def _read_heads(header: Any, policy: Any, value: Any, logits: Any) -> Any:
    """Writes a board's logits and returns its value, as `Reading.apply` does."""
    for j in range(header.actions):
        logits[j] = policy[j]
        if header.policy_read:
            logits[j] = np.log(_TINY if policy[j] < _TINY else policy[j])
    if header.outcomes == 1:
        return value[0]
    win, draw, loss = value[0], value[1], value[2]
    if not header.value_read:
        largest = max(win, draw, loss)
        win, draw, loss = np.exp(win - largest), np.exp(draw - largest), np.exp(loss - largest)
    return (win - loss) / (win + draw + loss)


@kernel
def run_program(obs: Any, rows: Any, plan: Any, weights: Any, floats: Any) -> Any:
    """Returns the logits and the values of these rows of `obs`."""
    header, work = plan[:_HEADER_SIZE].view(HEADER)[0], at(floats, 0)
    n, inputs = len(rows), obs.shape[1]
    end, size = _HEADER_SIZE + header.steps * _STEP_SIZE, header.scratch
    steps, indices = plan[_HEADER_SIZE:end].view(STEP), at(plan, end)
    logits, values = np.empty((n, header.actions), np.float32), np.empty(n, np.float32)
    scratch = work, at(work, size), at(work, 2 * size), at(work, 3 * size)
    for step in steps:  # another program may have left anything in the line of zeros
        if step.kind == CONVOLVE:
            for i in range(0, step.width * pad_channels(step.inputs), LANES):
                store(work, i, splat(0))
    parts = (n + header.boards - 1) // header.boards
    for part in range(parts):
        first = n * part // parts
        boards = n * (part + 1) // parts - first
        for board in range(boards):
            given = at(obs, rows[first + board] * inputs)
            seen = at(work, header.obs + board * inputs)
            for i in range(inputs):
                seen[i] = given[i]
        for step in steps:
            _take_step(step, at(weights, 0), indices, work, scratch, boards)
        for board in range(boards):
            policy = at(work, header.policy + board * pad_channels(header.actions))
            value = at(work, header.value + board * pad_channels(header.outcomes))
            row = first + board
            values[row] = _read_heads(header, policy, value, at(logits, row * header.actions))
    return logits, values
