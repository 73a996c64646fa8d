"""The dice game Pig. Rules, actions, observations and move names are OpenSpiel's.

A state is the points of this turn, each seat's banked points, and the moves so far. An observation
marks the first three among 0 to 100, and has one more entry for the seat.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .built_in import BuiltInGame

_GOAL, _HORIZON = 100, 1000  # points that win, and moves that draw
_AT_STAKE, _BANKS, _MOVES = 0, 1, 3
_ROLL, _STOP = range(2)


def _mark_legal(state: Any, seat: int, mask: Any) -> None:
    mask[_ROLL], mask[_STOP] = state[_AT_STAKE] + state[_BANKS + seat] < _GOAL, True


def _play(state: Any, seat: int, action: int, rng: Any) -> int:
    state[_MOVES] += 1
    if action == _ROLL:
        die = rng.integers(1, 7)
        if die > 1:
            state[_AT_STAKE] += die
            return seat
    else:
        state[_BANKS + seat] += state[_AT_STAKE]
    state[_AT_STAKE] = 0
    return 1 - seat


def _find_result(state: Any, seat: int, action: int) -> int | None:
    if state[_BANKS + seat] >= _GOAL:
        return 1
    return 0 if state[_MOVES] == _HORIZON else None


def _observe(state: Any, seat: int, obs: Any) -> None:
    for row in range(3):
        obs[row * (_GOAL + 1) + min(state[row], _GOAL)] = 1
    obs[-1] = seat


Pig = BuiltInGame(
    "pig",
    lambda: np.zeros(4, np.int16),
    _mark_legal,
    _play,
    _find_result,
    _observe,
    n_actions=2,
    obs_shape=(3 * (_GOAL + 1) + 1,),
    move_names=["roll", "stop"],
    longest=lambda _: _HORIZON,
    ledger_name=lambda _: f"openspiel/pig()/max-{_HORIZON}/v1",
    has_chance=True,
)
"""Pig, as a `CompiledGame`: the first to bank 100 points wins. A move is `roll` or `stop`."""
