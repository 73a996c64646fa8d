"""The C function that holds a game's rules. `calls` describes what it takes and returns.

Each game compiles its own copy, in which the globals below have that game's values. They are not a
closure's variables, since Numba would not find such a function in its cache again.
"""

from __future__ import annotations

from typing import Any

import numba

from .calls import FAULT, GOING, LEGAL, MOVES, OBSERVE, PLAY, SEAT

legal: Any = None
play: Any = None
result: Any = None
observe: Any = None
STATE_SHAPE: Any = None
OBS_SHAPE: Any = None
WORDS = N_ACTIONS = MASK_SIZE = OBS_SIZE = MAX_MOVES = 0


def entry(ops: int, action: int, before: Any, after: Any, bytes_: Any, mask: Any, obs: Any) -> int:
    for i in range(WORDS):
        after[i] = before[i]
    state, seat, count = numba.carray(bytes_, STATE_SHAPE), after[SEAT], 0
    try:
        if ops & PLAY:
            following = play(state, seat, action)
            score = result(state, seat, action)
            if score is not None:
                return int(score) * (1 - 2 * seat) if score * score == abs(score) else FAULT
            if following != 0 and following != 1:
                return FAULT
            seat = after[SEAT] = int(following)
            after[MOVES] += 1
            if after[MOVES] >= MAX_MOVES:
                return 0
        if ops & LEGAL:
            for i in range(MASK_SIZE):
                mask[i] = False
            legal(state, seat, numba.carray(mask, N_ACTIONS))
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
