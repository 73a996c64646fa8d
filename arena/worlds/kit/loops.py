"""Stops a loop in a user's rules that never ends, whether they run compiled or in plain Python.

Python acts on a signal only when compiled code returns, so such a loop would ignore Ctrl-C. Only
processor time counts, so a busy or suspended machine stops nothing.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

import llvmlite.ir
from numba import types
from numba.core import cgutils, compiler, compiler_machinery, ir, untyped_passes
from numba.core.analysis import compute_cfg_from_blocks

from ..._errors import RulesError
from ..._kernels.compiling import intrinsic

LIMIT_SECONDS = 2.0  # for one call. A search makes thousands of them for each move
_TURNS = 4096  # of a loop, between looks at the clock
_POLL_SECONDS = 0.1
_WORD = llvmlite.ir.IntType(64)
_UNBOUNDED = types.NoneType, types.ListIter, types.Generator


class EndlessError(RulesError):
    """A call of the rules has run for `LIMIT_SECONDS`."""

    def __str__(self) -> str:
        return f"was still running after {LIMIT_SECONDS:g} seconds"


def _read_clock(builder: Any) -> Any:
    """Emits code that gives this thread's processor time, in nanoseconds."""
    now = cgutils.alloca_once(builder, _WORD, size=2)  # a timespec
    kind = llvmlite.ir.FunctionType(cgutils.int32_t, [cgutils.int32_t, now.type])
    function = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
    builder.call(function, [cgutils.int32_t(time.CLOCK_THREAD_CPUTIME_ID), now])
    seconds, rest = (builder.load(builder.gep(now, [_WORD(i)])) for i in range(2))
    return builder.add(builder.mul(seconds, _WORD(10**9)), rest)


@intrinsic
def _may_be_long(_: Any, over: Any) -> Any:
    """Tells whether a loop needs counting, from a `for` loop's new iterator or from None.

    LLVM would not unroll a short loop that was counted, which makes some rules four times slower.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(over, types.RangeIteratorType):
            left = builder.load(context.make_helper(builder, over, args[0]).count)
            return builder.icmp_signed(">", left, left.type(_TURNS))
        return context.get_constant(types.boolean, isinstance(over, _UNBOUNDED))

    return types.boolean(over), build


@intrinsic
def _count_turn(_: Any, is_long: Any) -> Any:
    """Counts a turn of the loop that it stands in, and raises once that has run for too long."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        with builder.goto_entry_block():  # so that they are zeroed once for each call
            count, began = (cgutils.alloca_once_value(builder, _WORD(0)) for _ in range(2))
        with builder.if_then(args[0]):
            builder.store(turns := builder.add(builder.load(count), _WORD(1)), count)
            with cgutils.if_zero(builder, builder.urem(turns, _WORD(_TURNS))):
                now = _read_clock(builder)
                with cgutils.if_zero(builder, builder.load(began)):
                    builder.store(now, began)
                spent, limit = builder.sub(now, builder.load(began)), int(LIMIT_SECONDS * 1e9)
                with builder.if_then(builder.icmp_signed(">", spent, _WORD(limit))):
                    context.call_conv.return_user_exc(builder, EndlessError, ())
        return context.get_dummy_value()

    return types.none(types.boolean), build


def _append(block: Any, value: Any, target: Any = None) -> Any:
    """Assigns a value at the end of a block, and returns its variable."""
    target = target or block.scope.redefine("$limit", block.loc)
    block.insert_before_terminator(ir.Assign(value, target, block.loc))
    return target


def _append_call(block: Any, function: Any, argument: Any, target: Any = None) -> Any:
    callee = _append(block, ir.Global(function.__name__, function, block.loc))
    return _append(block, ir.Expr.call(callee, (argument,), (), block.loc), target)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _CountTurns(compiler_machinery.FunctionPass):
    """Puts a call of `_count_turn` at the head of each loop."""

    _name = "arena_count_turns"

    def __init__(self) -> None:  # Numba makes it abstract
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        for loop in compute_cfg_from_blocks(blocks).loops().values():
            head = blocks[loop.header]
            iterator = next((expr.value for expr in head.find_exprs("iternext")), None)
            is_long = head.scope.redefine("$is_long", head.loc)
            for entry in map(blocks.get, loop.entries):
                over = iterator or _append(entry, ir.Const(None, entry.loc))
                _append_call(entry, _may_be_long, over, is_long)
            _append_call(head, _count_turn, is_long)
        return True


class LimitingCompiler(compiler.CompilerBase):
    """As Numba's `pipeline_class`, makes a function whose loops raise `EndlessError` in time."""

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_CountTurns, untyped_passes.LiteralUnroll)
        passes.finalize()
        return [passes]


def _list_callees(thread: int, caller: CodeType) -> list[FrameType]:
    """Returns the frames that a thread is running within `caller`, from the outside in."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[thread])][::-1]
    codes = [frame.f_code for frame in frames]
    return frames[codes.index(caller) + 1 :] if caller in codes else []


@contextlib.contextmanager
def limit_calls(caller: CodeType, stuck: list[FrameType]) -> Iterator[None]:
    """Raises `EndlessError` within any Python function that `caller` calls, if it takes too long.

    `stuck` then gets the frames that never returned, of which the last holds the loop.
    """
    thread, done = threading.get_ident(), threading.Event()

    def watch() -> None:
        ages: dict[FrameType, float] = {}
        before = time.process_time()
        while not done.wait(_POLL_SECONDS):
            frames, now = _list_callees(thread, caller), time.process_time()
            passed, before = min(now - before, 2 * _POLL_SECONDS), now  # other threads count too
            packages = {str(frame.f_globals.get("__name__")).partition(".")[0] for frame in frames}
            if packages & {"numba", "importlib", "bdb"}:  # it is compiling, importing or paused
                frames = []
            ages = {frame: ages.get(frame, 0) + passed for frame in frames}
            if frames and ages[frames[0]] > LIMIT_SECONDS:
                stuck[:] = [frame for frame in frames if ages[frame] > LIMIT_SECONDS / 2]
                target, error = ctypes.c_ulong(thread), ctypes.py_object(EndlessError)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(target, error)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
