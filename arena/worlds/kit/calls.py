"""The C function that holds a game's compiled rules, and how kernels call it.

It is called through its address, so each kernel is compiled once, and serves every game. A
*position* is a row of int64: the seat to move, the number of moves so far, and then the bytes of
the game's own state. In a game with chance or scores, `TAIL` more words follow those. With more
than two seats they always do, after a word for what each seat got from the last move.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.imputils import impl_ret_borrowed

from ..._kernels.compiling import at, inlined, intrinsic, take_next
from .chance import CompiledRng

SEAT, MOVES, STATE = range(3)  # places in a position
# Places back from its end: the game's seed, its draws so far, and the bits of a float64 for what
# each seat got from the last move, if the game has scores.
SEED, DRAWS, PAID = -4, -3, -2
TAIL = 4
DEAL, PLAY, LEGAL, OBSERVE = 8, 1, 2, 4  # what a call does, in this order
# A call returns FAULT, or seat 0's reward from -1 to 1 if the move ends the game, or else GOING
# plus the number of legal actions that it found. That reward is 0 with scores or more seats.
FAULT, GOING = -2, 2
COUNT, ACTION, POSITION = range(3)  # places in the record of a fault


class Handle(NamedTuple):
    """What a kernel needs in order to call one game's rules."""

    address: int
    words: int  # in a position
    n_actions: int
    fault: np.ndarray  # the first call that failed. Its action may be one of these two:


LOOKED, DEALT = -1, -2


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
            fault[ACTION] = action if ops & PLAY else DEALT if ops & DEAL else LOOKED
            for i in range(rules.words):
                fault[POSITION + i] = before[i]
        raise FaultError
    return status


def find_payments(n_seats: int) -> int:
    """Returns where seat 0's last reward is, back from a position's end. The others' follow it."""
    return PAID if n_seats == 2 else -TAIL - n_seats


@inlined
def read_reward(position: Any, words: int, seat: int) -> float:
    """Returns what a seat got from the move that led to a position, in a game that has scores."""
    return np.int64(position[words + PAID + seat]).view(np.float64)


# Each game compiles its own copy of `entry`, in which these globals have that game's values. They
# are not a closure's variables, since Numba would not find such a function in its cache again.
start: Any = None
legal: Any = None
play: Any = None
result: Any = None
reward: Any = None
observe: Any = None
STATE_SHAPE: Any = None
STATE_DTYPE: Any = None
OBS_SHAPE: Any = None
WORDS = N_ACTIONS = MASK_SIZE = OBS_SIZE = MAX_MOVES = BOARDSIZE = N_SEATS = PAYMENTS = 0
# Numba leaves out the branches that these rule out.
START_DRAWS = PLAY_DRAWS = HAS_SCORES = HAS_REWARD = HAS_TABLES = False


@inlined
def _convert_score(score: float | None, seat: int) -> int:
    if score is None:
        return GOING
    return int(score) * (1 - 2 * seat) if score * score == abs(score) else FAULT


def _split_amount(amount: Any, seat: int) -> tuple[float, float]:
    """Returns each seat's part of a rule's answer: None, the mover's amount, or one for each."""
    raise NotImplementedError  # it is only ever compiled


@extending.overload(_split_amount)
def _compile_split(amount, seat):  # type: ignore[no-untyped-def]
    kind = amount.type if isinstance(amount, types.Optional) else amount

    def split_number(amount, seat):  # type: ignore[no-untyped-def]
        if amount is None:
            return 0.0, 0.0
        return amount * (1.0 - 2 * seat), amount * (2 * seat - 1.0)

    def split_pair(amount, seat):  # type: ignore[no-untyped-def]
        if amount is None:
            return 0.0, 0.0
        first, second = _unwrap(amount)
        return np.float64(first), np.float64(second)

    return split_number if isinstance(kind, types.Number | types.NoneType) else split_pair


@intrinsic
def _unwrap(_: Any, value: Any) -> Any:
    """Returns a value that is known not to be None, with a type that says so.

    A tuple becomes one of floats, so that a variable can index it.
    """
    kind = value.type if isinstance(value, types.Optional) else value
    kind = types.UniTuple(types.float64, len(kind)) if isinstance(kind, types.BaseTuple) else kind

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, kind, args[0])

    return kind(kind), build


@inlined
def _note_rewards(paid: Any, ending: Any, on_the_way: Any, seat: int) -> int:
    """Writes what the seats got from `result` and `reward` together, and returns the status."""
    (a, b), (c, d) = _split_amount(ending, seat), _split_amount(on_the_way, seat)
    first, second = np.float64(np.float32(a + c)) + 0.0, np.float64(np.float32(b + d)) + 0.0
    paid[0], paid[1] = np.float64(first).view(np.int64), np.float64(second).view(np.int64)
    if not np.isfinite(first + second):
        return FAULT
    return GOING if ending is None else 0


def _pick_amount(amounts: Any, seat: int, n_seats: int) -> float:
    """Returns a seat's part of None or of an amount for each, or NaN if there are not so many."""
    raise NotImplementedError  # it is only ever compiled


@extending.overload(_pick_amount)
def _compile_pick(amounts, seat, n_seats):  # type: ignore[no-untyped-def]
    def pick(amounts, seat, n_seats):  # type: ignore[no-untyped-def]
        if amounts is None:
            return 0.0
        parts = _unwrap(amounts)
        return np.float64(parts[seat]) if len(parts) == n_seats else np.nan

    return (lambda amounts, seat, n_seats: 0.0) if isinstance(amounts, types.NoneType) else pick


@inlined
def _note_table_rewards(paid: Any, ending: Any, on_the_way: Any, n_seats: int) -> int:
    """Does what `_note_rewards` does, for more than two seats."""
    for seat in range(n_seats):
        both = _pick_amount(ending, seat, n_seats) + _pick_amount(on_the_way, seat, n_seats)
        amount = np.float64(np.float32(both)) + 0.0
        paid[seat] = np.float64(amount).view(np.int64)
        if not np.isfinite(amount):
            return FAULT
    return GOING if ending is None else 0


@inlined
def _copy_state(made: Any, state: Any) -> bool:
    if made.shape != state.shape:
        return False
    for i, item in enumerate(made.flat):
        state.flat[i] = item
    return True


def entry(ops: int, action: int, before: Any, after: Any, own: Any, flags: Any, obs: Any) -> int:
    mask = numba.carray(flags, MASK_SIZE, np.uint8)
    for i in range(WORDS):
        after[i] = before[i]
    state, seat, count = numba.carray(own, STATE_SHAPE, STATE_DTYPE), after[SEAT], 0
    try:
        if START_DRAWS:  # noqa: SIM102
            if ops & DEAL:
                rng = CompiledRng(at(after, WORDS + SEED))
                if not _copy_state(start(BOARDSIZE, rng) if BOARDSIZE else start(rng), state):
                    return FAULT
        if ops & PLAY:
            if PLAY_DRAWS:
                following = play(state, seat, action, CompiledRng(at(after, WORDS + SEED)))
            else:
                following = play(state, seat, action)
            if HAS_TABLES:
                amounts = result(state, seat, action)
                extras = reward(state, seat, action) if HAS_REWARD else None
                status = _note_table_rewards(at(after, WORDS + PAYMENTS), amounts, extras, N_SEATS)
            elif HAS_SCORES:
                ending = result(state, seat, action)
                on_the_way = reward(state, seat, action) if HAS_REWARD else None
                status = _note_rewards(at(after, WORDS + PAID), ending, on_the_way, seat)
            else:
                status = _convert_score(result(state, seat, action), seat)
            if status != GOING:
                return status
            if HAS_TABLES:
                if not 0 <= following < N_SEATS or following != int(following):
                    return FAULT
            elif following != 0 and following != 1:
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
