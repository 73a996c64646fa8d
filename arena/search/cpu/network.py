"""The residual network's forward pass in fp32, on a few dozen rows that stay in cache.

Each row's sums run in one fixed order, so a result does not depend on the other rows.
"""

from __future__ import annotations

from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils

from ..._kernels.compiling import at, inlined, intrinsic
from . import simd
from .simd import LANES, load, store


def _has_wide_registers() -> bool:
    features = config.CPU_FEATURES  # type: ignore[attr-defined]
    return "+avx512f" in (
        binding.get_host_cpu_features().flatten() if features is None else features
    )


# A tile's sums must fit in registers: 32 whole vectors with AVX-512, and about 8 elsewhere.
ROWS, VECTORS = 6, 4 if _has_wide_registers() else 1


def _tile(rows: int, vectors: int) -> Any:
    """Makes out[:rows, :vectors·LANES] = x[:rows] @ w[:depth] + w[depth], unrolled."""

    @intrinsic
    def tile(_: Any, x: Any, w: Any, out: Any, depth: Any, columns: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            x, w, out, depth, columns = args
            whole = ir.IntType(64)

            def offset(row: Any, stride: Any, column: Any) -> Any:
                return builder.add(builder.mul(row, stride), column)

            def row_of_w(k: Any) -> list[Any]:
                places = (offset(k, columns, whole(j * LANES)) for j in range(vectors))
                return [simd.emit_load(builder, w, place) for place in places]

            bias = row_of_w(depth)
            sums = [[cgutils.alloca_once_value(builder, b) for b in bias] for _ in range(rows)]
            with cgutils.for_range(builder, depth) as loop:
                weights = row_of_w(loop.index)
                for i in range(rows):
                    item = builder.load(builder.gep(x, [offset(whole(i), depth, loop.index)]))
                    item = simd.emit_splat(builder, item)
                    for weight, cell in zip(weights, sums[i], strict=True):
                        builder.store(
                            simd.emit_fma(builder, item, weight, builder.load(cell)), cell
                        )
            for i in range(rows):
                for j, cell in enumerate(sums[i]):
                    place = offset(whole(i), columns, whole(j * LANES))
                    simd.emit_store(builder, out, place, builder.load(cell))
            return context.get_dummy_value()

        return types.none(x, w, out, types.int64, types.int64), build

    return tile


_large, _short, _narrow = _tile(ROWS, VECTORS), _tile(2, VECTORS), _tile(ROWS, 1)


@inlined
def _linear(x: Any, w: Any, out: Any, rows: int, depth: int, columns: int) -> None:
    """Applies a layer. It may run over the end of `rows`, up to the next multiple of ROWS."""
    wide = columns - columns % (VECTORS * LANES)
    tall = (rows + 1) // ROWS * ROWS
    for j in range(0, wide, VECTORS * LANES):
        for i in range(0, tall, ROWS):
            _large(at(x, i * depth), at(w, j), at(out, i * columns + j), depth, columns)
        for i in range(tall, rows, 2):
            _short(at(x, i * depth), at(w, j), at(out, i * columns + j), depth, columns)
    for j in range(wide, columns, LANES):
        for i in range(0, rows, ROWS):
            _narrow(at(x, i * depth), at(w, j), at(out, i * columns + j), depth, columns)


@inlined
def forward(stack: Any, which: int, rows: int, h: Any, x: Any, out: Any) -> None:
    """Takes the first layer's result in `h`, and leaves the heads' in `out`. `x` is scratch."""
    _, blocks, alphas, heads, relu_first = stack
    depth, width, columns = blocks.shape[1], blocks.shape[3], heads.shape[2]
    for layer in range(depth):
        weights = at(blocks, (which * depth + layer) * (width + 1) * width)
        alpha = at(alphas, which * depth)[layer]
        if relu_first:
            for i in range(0, rows * width, LANES):
                store(x, i, simd.maximum(0, load(h, i)))
        _linear(x if relu_first else h, weights, out, rows, width, width)
        for i in range(0, rows * width, LANES):
            change = load(out, i) if relu_first else simd.maximum(0, load(out, i))
            store(h, i, load(h, i) + change * alpha)
    _linear(h, at(heads, which * (width + 1) * columns), out, rows, width, columns)
