"""A fully connected network's forward pass in fp32, on a few dozen rows that stay in cache.

Each row's sums run in one fixed order, so a result does not depend on the other rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

from ..._kernels.compiling import at, inlined, intrinsic, kernel
from ...networks.outputs import Evaluate
from ...networks.stack import PLAIN_RELU, PLAIN_TANH, RESIDUAL_RELU_FIRST, Rack, round_up
from . import simd
from .simd import LANES, load, store

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES
# A tile's sums must fit in registers: 32 whole vectors with AVX-512, and about 8 elsewhere.
ROWS, VECTORS = 6, 4 if "+avx512f" in _FEATURES else 1


def make_tile(rows: int, vectors: int) -> Any:
    """Makes out[:rows, :vectors·LANES] = x[:rows] @ w[:depth] + w[depth], unrolled.

    `strides` are those between the rows of `x`, `w` and `out`.
    """

    @intrinsic
    def tile(_: Any, x: Any, w: Any, out: Any, depth: Any, strides: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            x, w, out, depth, strides = args
            x_stride, w_stride, out_stride = cgutils.unpack_tuple(builder, strides)
            whole = ir.IntType(64)

            def offset(row: Any, stride: Any, column: Any) -> Any:
                return builder.add(builder.mul(row, stride), column)

            def row_of_w(k: Any) -> list[Any]:
                places = (offset(k, w_stride, whole(j * LANES)) for j in range(vectors))
                return [simd.emit_load(builder, w, place) for place in places]

            bias = row_of_w(depth)
            sums = [[cgutils.alloca_once_value(builder, b) for b in bias] for _ in range(rows)]
            with cgutils.for_range(builder, depth) as loop:
                weights = row_of_w(loop.index)
                for i in range(rows):
                    item = builder.gep(x, [offset(whole(i), x_stride, loop.index)])
                    item = simd.emit_splat(builder, builder.load(item))
                    for weight, cell in zip(weights, sums[i], strict=True):
                        builder.store(
                            simd.emit_fma(builder, item, weight, builder.load(cell)), cell
                        )
            for i in range(rows):
                for j, cell in enumerate(sums[i]):
                    place = offset(whole(i), out_stride, whole(j * LANES))
                    simd.emit_store(builder, out, place, builder.load(cell))
            return context.get_dummy_value()

        return types.none(x, w, out, types.int64, types.UniTuple(types.int64, 3)), build

    return tile


_large, _short, _narrow = make_tile(ROWS, VECTORS), make_tile(2, VECTORS), make_tile(ROWS, 1)


@inlined
def _apply_layer(x: Any, w: Any, out: Any, rows: int, depth: int, columns: int) -> None:
    """Applies a layer. It may run over the end of `rows`, up to the next multiple of ROWS."""
    wide = columns - columns % (VECTORS * LANES)
    tall, strides = (rows + 1) // ROWS * ROWS, (depth, columns, columns)
    for j in range(0, wide, VECTORS * LANES):
        for i in range(0, tall, ROWS):
            _large(at(x, i * depth), at(w, j), at(out, i * columns + j), depth, strides)
        for i in range(tall, rows, 2):
            _short(at(x, i * depth), at(w, j), at(out, i * columns + j), depth, strides)
    for j in range(wide, columns, LANES):
        for i in range(0, rows, ROWS):
            _narrow(at(x, i * depth), at(w, j), at(out, i * columns + j), depth, strides)


@intrinsic
def _point_at(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float32)(types.int64), build


INTAKE, _BLOCKS, _ALPHAS, _HEADS = range(4)


@inlined
def find_layer(stack: Any, which: int, kind: int) -> Any:
    """Points at one kind of weights of one network in `Rack.arrays`."""
    return _point_at(at(stack[2], 4 * which)[kind])


@inlined
def _activate(kind: int, source: Any, target: Any, count: int) -> None:
    """Applies a plain MLP's activation. NaN stays NaN."""
    if kind == PLAIN_RELU:
        for i in range(0, count, LANES):
            store(target, i, simd.maximum(0, load(source, i)))
    elif kind == PLAIN_TANH:
        for i in range(0, count, LANES):
            minus = simd.maximum(-30, simd.maximum(-15, load(source, i)) * -2)
            store(target, i, 2 / (simd.exp(minus) + 1) - 1)
    else:
        for i in range(0, count, LANES):
            minus = simd.maximum(-60, simd.maximum(-60, load(source, i)) * -1)
            store(target, i, load(source, i) / (simd.exp(minus) + 1))


@inlined
def forward(stack: Any, which: int, rows: int, h: Any, x: Any, out: Any) -> None:
    """Takes the first layer's result in `h`, and leaves the heads' in `out`. `x` is scratch."""
    _, blocks, _, heads, kind = stack
    depth, width, columns = blocks.shape[1], blocks.shape[3], heads.shape[2]
    is_plain, relu_first = kind >= PLAIN_RELU, kind == RESIDUAL_RELU_FIRST
    if is_plain:
        _activate(kind, h, h, rows * width)
    for layer in range(depth):
        weights = at(find_layer(stack, which, _BLOCKS), layer * (width + 1) * width)
        alpha = find_layer(stack, which, _ALPHAS)[layer]
        if relu_first:
            for i in range(0, rows * width, LANES):
                store(x, i, simd.maximum(0, load(h, i)))
        _apply_layer(x if relu_first else h, weights, out, rows, width, width)
        if is_plain:
            _activate(kind, out, h, rows * width)
            continue
        for i in range(0, rows * width, LANES):
            change = load(out, i) if relu_first else simd.maximum(0, load(out, i))
            store(h, i, load(h, i) + change * alpha)
    _apply_layer(h, find_layer(stack, which, _HEADS), out, rows, width, columns)


SPAN = 4 * LANES  # an observation is padded with zeros to a multiple of this
_USUAL_CHANGES = 4  # in a span of a leaf's observation


@inlined
def run_first_layer(intake: Any, width: int, seen: Any, base: Any, changed: Any, h: Any) -> None:
    """Writes the first layer's result for an observation, given the result for a similar one.

    `seen` is (observation, its padded length), and `base` is (the other observation, its result).
    Only the weights of the inputs that differ are read. `changed` is scratch, one for each.
    """
    (obs, length), (other, start), count = seen, base, 0
    for first in range(0, length, SPAN):
        bits = 0
        for i in range(0, SPAN, LANES):
            bits |= simd.differing(load(obs, first + i), load(other, first + i)) << i
        for _ in range(_USUAL_CHANGES):  # with no branch, which the processor could not predict
            changed[count] = first + simd.lowest_bit(bits)
            bits, count = bits & (bits - 1), count + (bits != 0)
        while bits:
            changed[count] = first + simd.lowest_bit(bits)
            bits, count = bits & (bits - 1), count + 1
    wide = width - width % SPAN
    for j in range(0, wide, SPAN):  # four sums at once, since each waits for its last addition
        a, b = load(start, j), load(start, j + LANES)
        c, d = load(start, j + 2 * LANES), load(start, j + 3 * LANES)
        for k in range(count):
            i = changed[k]
            w, by = at(intake, i * width + j), obs[i] - other[i]
            a, b = a + load(w, 0) * by, b + load(w, LANES) * by
            c, d = c + load(w, 2 * LANES) * by, d + load(w, 3 * LANES) * by
        store(h, j, a)
        store(h, j + LANES, b)
        store(h, j + 2 * LANES, c)
        store(h, j + 3 * LANES, d)
    for j in range(wide, width, LANES):
        a = load(start, j)
        for k in range(count):
            i = changed[k]
            a = a + load(intake, i * width + j) * (obs[i] - other[i])
        store(h, j, a)


@kernel
def _evaluate(stack: Any, which: int, obs: Any, scratch: Any, logits: Any, values: Any) -> None:
    seen, changed, h, x, out = scratch
    (n, inputs), n_actions = obs.shape, logits.shape[1]
    width, columns = stack[0].shape[2], stack[3].shape[2]
    intake = find_layer(stack, which, INTAKE)
    row = at(seen, 0), seen.shape[1]
    nothing = at(seen, seen.shape[1]), at(intake, inputs * width)
    for game in range(n):
        given = at(obs, game * inputs)
        for i in range(inputs):
            row[0][i] = given[i]
        run_first_layer(intake, width, row, nothing, at(changed, 0), at(h, game * width))
    forward(stack, which, n, at(h, 0), at(x, 0), at(out, 0))
    for game in range(n):
        heads, written = at(out, game * columns), at(logits, game * n_actions)
        for action in range(n_actions):
            written[action] = heads[action]
        values[game] = simd.tanh(heads[n_actions]) + heads[n_actions] * 0


def make_evaluator(stack: Rack, which: int, n_actions: int) -> Evaluate:
    """Returns a function that runs one network of a stack on rows of observations."""
    width = stack.intake.shape[2]

    def evaluate(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, obs = len(obs), obs.reshape(len(obs), -1)
        rows, length = round_up(n, ROWS), round_up(obs.shape[1], SPAN)
        widths = (width, width, max(width, stack.heads.shape[2]))
        floats = (np.zeros((rows, columns), np.float32) for columns in widths)
        scratch = np.zeros((2, length), np.float32), np.empty(length, np.int64), *floats
        logits, values = np.empty((n, n_actions), np.float32), np.empty(n, np.float32)
        _evaluate(stack.arrays, which, obs, scratch, logits, values)
        return logits, values

    return evaluate
