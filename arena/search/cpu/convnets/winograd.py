"""3×3 convolutions by Winograd's minimal filtering (Lavin and Gray 2016), and their products.

A board is cut into tiles of 3 or 4 cells a side. A side of m takes m + 2 products in place of 3m,
so a 6×7 board takes 120 for each pair of channels in place of 378. A board is (height, width,
padded channels), and its sums run in one fixed order whatever else is in the batch.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.polynomial import polynomial

from ...._kernels.compiling import at, inlined, intrinsic
from ....networks.stack import round_up
from .. import simd
from ..network import ROWS, VECTORS, make_tile
from ..simd import LANES

# By a tile's side: where the polynomials are evaluated, besides infinity. These round little.
_POINTS = {3: (0, 1, -1, 2), 4: (0, math.sqrt(2), -math.sqrt(2), math.sqrt(0.5), -math.sqrt(0.5))}
PANEL = LANES * min(VECTORS, 2)  # columns. A tile's sums then take 12 registers

_six, _four, _two = (make_tile(rows, PANEL // LANES) for rows in (ROWS, 4, 2))


def lay_out(matrices: np.ndarray, bias: Any = 0) -> np.ndarray:
    """Turns (..., inputs, outputs) into (..., panels, inputs + 1, PANEL), with the bias last.

    Each panel is then read from start to end.
    """
    *batch, inputs, outputs = matrices.shape
    whole = np.zeros((*batch, inputs + 1, round_up(outputs, PANEL)), np.float32)
    whole[..., :inputs, :outputs], whole[..., inputs, :outputs] = matrices, bias
    return whole.reshape(*batch, inputs + 1, -1, PANEL).swapaxes(-2, -3)


@inlined
def pad_channels(channels: int) -> int:
    return (channels + PANEL - 1) // PANEL * PANEL


@inlined
def multiply(x: Any, w: Any, out: Any, rows: int, inputs: int, outputs: int) -> None:
    """Applies a matrix from `lay_out` to rows of padded channels. An odd count does one more."""
    wide, columns = pad_channels(inputs), pad_channels(outputs)
    strides = wide, PANEL, columns
    for j in range(0, columns, PANEL):
        panel, i = at(w, j * (inputs + 1)), 0
        while i < rows:
            given, result, left = at(x, i * wide), at(out, i * columns + j), rows - i
            if left > 8 or 4 < left <= 6:  # two tiles of four are quicker than six and two
                _six(given, panel, result, inputs, strides)
                i += 6
            elif left > 2:
                _four(given, panel, result, inputs, strides)
                i += 4
            else:
                _two(given, panel, result, inputs, strides)
                i += 2


def _derive_matrices(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns Toom and Cook's matrices for the inputs, the filter and the outputs."""
    points = np.array(_POINTS[side], np.float64)
    others = [polynomial.polyfromroots(np.delete(points, i)) for i in range(len(points))]
    inputs = np.array([*(np.append(row, 0) for row in others), polynomial.polyfromroots(points)])
    filters, outputs = (
        np.vstack([np.vander(points, n, increasing=True), np.eye(n)[-1]]) for n in (3, side)
    )
    filters[:-1] /= np.array(list(map(polynomial.polyval, points, others)))[:, None]
    return inputs.round(12), filters, outputs.T


_MATRICES = {side: _derive_matrices(side) for side in _POINTS}


def _make_mixer(matrix: np.ndarray) -> Any:
    """Makes out[i] = Σ matrix[i, k] · x[first + k], for lines of `length` floats, unrolled.

    `source` is (x, its stride, first, count). A line outside 0 … count - 1 is read from `zeros`.
    `target` is (out, its stride).
    """

    @intrinsic
    def mix(_: Any, source: Any, target: Any, zeros: Any, length: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            x, stride, first, count = cgutils.unpack_tuple(builder, args[0])
            out, out_stride = cgutils.unpack_tuple(builder, args[1])
            whole, lines = ir.IntType(64), []
            for k in range(matrix.shape[1]):
                line = builder.add(first, whole(k))
                place = builder.gep(x, [builder.mul(line, stride)])
                lines.append(
                    builder.select(builder.icmp_unsigned("<", line, count), place, args[2])
                )
            with cgutils.for_range_slice(builder, whole(0), args[3], whole(LANES)) as (j, _):
                values = [simd.emit_load(builder, line, j) for line in lines]
                for i, row in enumerate(matrix.astype(np.float32).tolist()):
                    terms = sorted(zip(row, values, strict=True), key=lambda term: term[0] != 1)
                    (factor, total), *rest = (term for term in terms if term[0])
                    total = builder.fmul(total, simd.VECTOR([factor] * LANES))
                    for factor, value in rest:
                        total = simd.emit_fma(builder, value, simd.VECTOR([factor] * LANES), total)
                    place = builder.add(builder.mul(whole(i), out_stride), j)
                    simd.emit_store(builder, out, place, total)
            return context.get_dummy_value()

        floats, whole = types.CPointer(types.float32), types.int64
        given = types.Tuple((floats, whole, whole, whole)), types.Tuple((floats, whole))
        return types.none(*given, floats, whole), build

    return mix


_spread_3, _spread_4 = (_make_mixer(_MATRICES[side][0]) for side in (3, 4))
_collect_3, _collect_4 = (_make_mixer(_MATRICES[side][2]) for side in (3, 4))


@inlined
def _spread(side: int, source: Any, target: Any, zeros: Any, length: int) -> None:
    if side == 3:
        _spread_3(source, target, zeros, length)
    else:
        _spread_4(source, target, zeros, length)


@inlined
def _collect(side: int, x: Any, stride: int, target: Any, length: int) -> None:
    if side == 3:
        _collect_3((x, stride, 0, 5), target, x, length)
    else:
        _collect_4((x, stride, 0, 6), target, x, length)


def _cut_side(cells: int) -> tuple[int, int]:
    """Returns the side and the number of the tiles that cover so many cells in fewest products."""
    threes, fours = (cells + 2) // 3, (cells + 3) // 4
    return (3, threes) if 5 * threes <= 6 * fours else (4, fours)


_cut_in_kernel = inlined(_cut_side)


def count_tiles(height: int, width: int) -> tuple[int, int]:
    """Returns the number of a board's tiles, and of the products for each."""
    (tall, down), (wide, across) = _cut_side(height), _cut_side(width)
    return down * across, (tall + 2) * (wide + 2)


def transform_filters(filters: np.ndarray, height: int, width: int) -> np.ndarray:
    """Turns (outputs, inputs, 3, 3) filters into a matrix for each of a tile's products."""
    both = np.kron(*(_MATRICES[_cut_side(cells)[0]][1] for cells in (height, width)))
    outputs, inputs = filters.shape[:2]
    products = both @ filters.transpose(2, 3, 1, 0).reshape(9, -1)
    return lay_out(products.reshape(-1, inputs, outputs))


def measure_scratch(boards: int, height: int, width: int, channels: int) -> int:
    """Returns the floats that each of `convolve`'s scratch arrays needs."""
    tiles, products = count_tiles(height, width)
    return max(products * ((boards * tiles + 1) * channels + LANES), 6 * (width + 3) * channels)


@inlined
def convolve(x: Any, w: Any, out: Any, boards: int, sizes: Any, scratch: Any) -> None:
    """Convolves boards that have zeros around them. It may write three lines past the last one.

    `sizes` is (height, width, inputs, outputs). The first of `scratch` must hold zeros.
    """
    (height, width, inputs, outputs), (zeros, lines, spread, products) = sizes, scratch
    (tall, down), (wide, across) = _cut_in_kernel(height), _cut_in_kernel(width)
    tiles = boards * down * across
    # A product's matrix has a spare row for `multiply`, and a gap that keeps it off others' sets
    # in the cache.
    given, made = pad_channels(inputs), pad_channels(outputs)
    before, after = (tiles + 1) * given + LANES, (tiles + 1) * made + LANES
    line = width * given
    for band in range(boards * down):
        source = at(x, band // down * height * line), line, band % down * tall - 1, height
        _spread(tall, source, (lines, line), zeros, line)
        for i in range(tall + 2):
            for column in range(across):
                tile = at(spread, i * (wide + 2) * before + (band * across + column) * given)
                source = at(lines, i * line), given, column * wide - 1, width
                _spread(wide, source, (tile, before), zeros, given)
    for i in range((tall + 2) * (wide + 2)):
        matrix = at(w, i * (inputs + 1) * made)
        multiply(at(spread, i * before), matrix, at(products, i * after), tiles, inputs, outputs)
    line, covered = width * made, across * wide * made
    for band in range(boards * down):  # in order, since a band may run over into the next board
        for i in range(tall + 2):
            for column in range(across):
                tile = at(products, i * (wide + 2) * after + (band * across + column) * made)
                target = at(lines, i * covered + column * wide * made), made
                _collect(wide, tile, after, target, made)
        first = band // down * height + band % down * tall
        _collect(tall, lines, covered, (at(out, first * line), line), line)
