"""The C function that holds a game's rules. `calls` describes what it takes and returns.

Each game compiles its own copy, in which the globals below have that game's values. They are not a
closure's variables, since Numba would not find such a function in its cache again.
"""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from ..._kernels.compiling import inlined
from .calls import FAULT, GOING, LEGAL, MOVES, OBSERVE, PLAY, SEAT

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
