"""A 16-lane float32 vector for Numba kernels. LLVM maps it onto whatever the processor has.

Numba vectorises few of the search's loops by itself: they are short, and full of reductions.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from ..._kernels.compiling import inlined, intrinsic

LANES = 16
VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__(name="eelo.Vector")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


vector = _Vector()


def _fill_lanes(value: float, kind: Any = VECTOR) -> Any:
    return ir.Constant(kind, [value] * LANES)


def emit_splat(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(ir.Constant(VECTOR, ir.Undefined), scalar, _INT(0))
    return builder.shuffle_vector(first, first, _fill_lanes(0, _INTS))


def emit_load(builder: Any, pointer: Any, offset: Any) -> Any:
    place = builder.bitcast(builder.gep(pointer, [offset]), VECTOR.as_pointer())
    return builder.load(place, align=4)


def emit_store(builder: Any, pointer: Any, offset: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(pointer, [offset]), VECTOR.as_pointer()), 4)


def emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
    return builder.call(function, [a, b, c])


def _emit_max(builder: Any, a: Any, b: Any) -> Any:
    # Gives `b` if either is NaN.
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


def _lower(result: Any, operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Types and builds an operation on vectors. A number is used in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            value
            if kind == vector
            else emit_splat(builder, context.cast(builder, value, kind, types.float32))
            for kind, value in zip(signature.args, args, strict=True)
        ]
        return emit(builder, *vectors)

    return result(*operands), build


@intrinsic
def splat(_: Any, x: Any) -> Any:
    return _lower(vector, (x,), lambda builder, value: value)


@intrinsic
def load(_: Any, pointer: Any, offset: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_load(builder, *args)

    return vector(pointer, types.intp), build


@intrinsic
def store(_: Any, pointer: Any, offset: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit_store(builder, *args)
        return context.get_dummy_value()

    return types.none(pointer, types.intp, vector), build


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Starts to fetch a cache line that is about to be written."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(args[0], cgutils.voidptr_t), _INT(1), _INT(2), _INT(1)]
        )
        return context.get_dummy_value()

    return types.none(pointer), build


def _define(python: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _lower(vector, (a, b), lambda builder, x, y: getattr(builder, instruction)(x, y))

    @overload(python, jit_options={"forceinline": True})
    def implement(a: Any, b: Any) -> Any:
        if vector not in (a, b):
            return None

        def operate(a: Any, b: Any) -> Any:
            return apply(a, b)

        # Compiled functions are told apart by name, across processes too.
        operate.__qualname__ += instruction
        return operate


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lower(vector, (a, b), _emit_max)


@intrinsic
def where_above(_: Any, x: Any, limit: Any, value: Any) -> Any:
    """Returns `value` in the lanes where x > limit, and 0 in the others."""

    def emit(builder: Any, x: Any, limit: Any, value: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", x, limit), value, _fill_lanes(0.0))

    return _lower(vector, (x, limit, value), emit)


def _fold(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        for half in (8, 4, 2, 1):
            low, high = (
                builder.shuffle_vector(x, x, ir.Constant(ir.VectorType(_INT, half), list(lanes)))
                for lanes in (range(half), range(half, 2 * half))
            )
            x = combine(builder, low, high)
        return builder.extract_element(x, _INT(0))

    return emit


@intrinsic
def total(_: Any, x: Any) -> Any:
    return _lower(types.float32, (x,), _fold(_emit_add))


@intrinsic
def largest(_: Any, x: Any) -> Any:
    return _lower(types.float32, (x,), _fold(_emit_max))


@intrinsic
def last_lane(_: Any, x: Any) -> Any:
    return _lower(types.float32, (x,), lambda b, value: b.extract_element(value, _INT(LANES - 1)))


@intrinsic
def running_total(_: Any, x: Any) -> Any:
    def emit(builder: Any, x: Any) -> Any:
        for shift in (1, 2, 4, 8):
            lanes = [i - shift if i >= shift else LANES for i in range(LANES)]
            x = builder.fadd(
                x, builder.shuffle_vector(x, _fill_lanes(0.0), ir.Constant(_INTS, lanes))
            )
        return x

    return _lower(vector, (x,), emit)


@intrinsic
def first_above(_: Any, x: Any, limit: Any) -> Any:
    """Returns the first lane where x > limit, or LANES."""

    def emit(builder: Any, x: Any, limit: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", x, limit), ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return _lower(types.int64, (x, limit), emit)


@intrinsic
def exp(_: Any, x: Any) -> Any:
    """Returns e^x to about one part in a million, for x from -80 to 80."""

    def emit(builder: Any, x: Any) -> Any:
        # x = k·ln 2 + r. Adding 1.5·2²³ rounds to a whole k, and leaves it in the low bits.
        shifted = emit_fma(builder, x, _fill_lanes(1.4426950408889634), _fill_lanes(12582912.0))
        k = builder.fsub(shifted, _fill_lanes(12582912.0))
        r = emit_fma(builder, k, _fill_lanes(-0.6931471805599453), x)
        series = _fill_lanes(1 / 720)
        for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
            series = emit_fma(builder, series, r, _fill_lanes(coefficient))
        exponent = builder.shl(builder.bitcast(shifted, _INTS), _fill_lanes(23, _INTS))
        return builder.bitcast(builder.add(builder.bitcast(series, _INTS), exponent), VECTOR)

    return _lower(vector, (x,), emit)


@intrinsic
def where_set(_: Any, flags: Any, offset: Any, yes: Any, no: Any) -> Any:
    """Reads LANES bytes, and returns `yes` in the lanes where they are not 0, and else `no`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.VectorType(ir.IntType(8), LANES)
        place = builder.bitcast(builder.gep(args[0], [args[1]]), kind.as_pointer())
        is_set = builder.icmp_unsigned("!=", builder.load(place, align=1), kind(None))
        return builder.select(is_set, args[2], args[3])

    return vector(flags, types.intp, vector, vector), build


@inlined
def tanh(x: Any) -> Any:
    """Returns the hyperbolic tangent of one float32."""
    bounded = min(max(x, np.float32(-15)), np.float32(15))
    return np.float32(1) - np.float32(2) / (last_lane(exp(bounded * 2)) + np.float32(1))


@intrinsic
def differing(_: Any, a: Any, b: Any) -> Any:
    """Returns a bit for each lane where a and b differ."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", a, b), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _lower(types.int64, (a, b), emit)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Returns the place of the lowest bit that is set, or 64."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(0))

    return types.int64(types.int64), build
