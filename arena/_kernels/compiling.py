"""Compiles CPU kernels, and caches them on disk."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba import extending, types

# Untyped, since an intrinsic is called without the first of its parameters.
intrinsic: Any = extending.intrinsic


@functools.cache
def digest_sources() -> str:
    """Returns a digest of the files whose functions are compiled into other files' kernels."""
    package = Path(__file__).parent.parent
    names = "worlds/games/hex/cpu.py", *(f"worlds/kit/{n}.py" for n in ("calls", "chance", "loops"))
    sources = [Path(__file__), *(package / name for name in (*names, "_kernels/random_bits.py"))]
    sources += sorted((package / "search" / "cpu").rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:8]


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles a function that Python calls. It releases the GIL."""
    # Numba notices a change to a kernel's own file, but not to those of the functions it calls.
    function.__qualname__ += f"_{digest_sources()}"
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder that the cache can be written to
        return numba.njit(**options)(function)


def lean_kernel(function: Callable[..., Any]) -> Any:
    """Compiles a kernel that makes no arrays, and so need not count references to those it has.

    Counting them is an atomic operation each time that one is passed on, even to inlined code.
    """
    return kernel(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """Compiles a function that only kernels call."""
    options: Any = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", **options)(function)


@intrinsic
def at(_: Any, base: Any, offset: Any) -> Any:
    """Points `offset` items into a contiguous array or past a pointer.

    Indexing a pointer skips the reference counts and the wrap-around of negative indices that
    arrays pay for.
    """
    is_array = isinstance(base, types.Array)
    if is_array and base.layout != "C":
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        start = context.make_array(base)(context, builder, args[0]).data if is_array else args[0]
        return builder.gep(start, [args[1]], inbounds=True)

    item = types.uint8 if base.dtype == types.boolean else base.dtype  # as NumPy stores it
    return types.CPointer(item)(base, types.intp), build


@intrinsic
def take_next(_: Any, counter: Any) -> Any:
    """Returns `counter[0]` and adds one to it, atomically. Threads share out work with it."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), build
