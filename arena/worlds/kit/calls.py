"""The C function that holds a game's compiled rules, and how kernels call it.

It is called through its address, so each kernel is compiled once, and serves every game. A
*position* is a row of int64: the seat to move, the number of moves so far, and then the bytes of
the game's own state.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types

from ..._kernels.compiling import at, inlined, intrinsic, take_next

SEAT, MOVES, STATE = range(3)  # places in a position
PLAY, LEGAL, OBSERVE = 1, 2, 4  # what a call does, in this order
# A call returns FAULT, or seat 0's reward from -1 to 1 if the move ends the game, or else GOING
# plus the number of legal actions that it found.
FAULT, GOING = -2, 2
COUNT, ACTION, POSITION = range(3)  # places in the record of a fault


class Handle(NamedTuple):
    """What a kernel needs in order to call one game's rules."""

    address: int
    words: int  # in a position
    n_actions: int
    fault: np.ndarray  # the first call that failed. Its action is -1 if it played no move


class FaultError(Exception):
    """A kernel's call of the rules failed. `Handle.fault` says where."""


def count_mask_bytes(n_actions: int) -> int:
    """Returns the bytes in a mask of legal actions, which is padded for the search's vectors."""
    return -(-n_actions // 16) * 16


@intrinsic
def _call_address(_: Any, address: Any, arguments: Any) -> Any:
    """Calls `int64 function(arguments…)`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(64), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.int64(types.int64, arguments), build


@inlined
def call(rules: Handle, ops: int, action: int, before: Any, after: Any, mask: Any, obs: Any) -> int:
    """Copies the position `before` to `after`, and does `ops` there.

    The last four are pointers. `mask` and `obs` are written only by LEGAL and OBSERVE.
    """
    arguments = (np.int64(ops), np.int64(action), before, after, at(after, STATE), mask, obs)
    status = _call_address(rules.address, arguments)
    if status == FAULT:
        if take_next(rules.fault) == 0:
            fault = at(rules.fault, 0)
            fault[ACTION] = action if ops & PLAY else -1
            for i in range(rules.words):
                fault[POSITION + i] = before[i]
        raise FaultError
    return status


# Each game compiles its own copy of `entry`, in which these globals have that game's values. They
# are not a closure's variables, since Numba would not find such a function in its cache again.
legal: Any = None
play: Any = None
result: Any = None
observe: Any = None
STATE_SHAPE: Any = None
STATE_DTYPE: Any = None
OBS_SHAPE: Any = None
WORDS = N_ACTIONS = MASK_SIZE = OBS_SIZE = MAX_MOVES = 0


@inlined
def _convert_score(score: float | None, seat: int) -> int:
    if score is None:
        return GOING
    return int(score) * (1 - 2 * seat) if score * score == abs(score) else FAULT


def entry(ops: int, action: int, before: Any, after: Any, own: Any, flags: Any, obs: Any) -> int:
    mask = numba.carray(flags, MASK_SIZE, np.uint8)
    for i in range(WORDS):
        after[i] = before[i]
    state, seat, count = numba.carray(own, STATE_SHAPE, STATE_DTYPE), after[SEAT], 0
    try:
        if ops & PLAY:
            following = play(state, seat, action)
            status = _convert_score(result(state, seat, action), seat)
            if status != GOING:
                return status
            if following != 0 and following != 1:
                return FAULT
            seat = after[SEAT] = int(following)
            after[MOVES] += 1
            if after[MOVES] >= MAX_MOVES:
                return 0
        if ops & LEGAL:
            for i in range(MASK_SIZE):
                mask[i] = 0
            legal(state, seat, numba.carray(flags, N_ACTIONS, np.bool_))
            for i in range(MASK_SIZE):
                count += mask[i]
            if count == 0:
                return FAULT
        if ops & OBSERVE:
            for i in range(OBS_SIZE):
                obs[i] = 0
            observe(state, seat, numba.carray(obs, OBS_SHAPE))
    except Exception:  # it cannot leave a C function
        return FAULT
    return GOING + count
