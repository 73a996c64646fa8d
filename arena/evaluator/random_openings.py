"""Opens with a few random moves the games of policies that would otherwise repeat one game."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..agents import PolicyAgent, SearchAgent
from ..agents.baselines import draw_random_moves
from ..agents.searching import PackedAgent
from ..search.settings import Settings
from ..worlds.moves import replaying

_ENOUGH_OPENINGS, _MOST_MOVES = 64, 8


def _read_settings(agents: Iterable[Any]) -> list[Settings | None]:
    kinds = PolicyAgent, SearchAgent, PackedAgent
    return [agent._check_settings() if isinstance(agent, kinds) else None for agent in agents]


def find_drawn_pairs(agents: Iterable[Any], players: np.ndarray) -> np.ndarray:
    """Tells for each pair whether a policy draws its moves, so that no game is a mere repeat."""
    draws = [bool(s and not (s.searches or s.is_deterministic)) for s in _read_settings(agents)]
    return np.array(draws)[players].any(1)


def count_random_moves(
    agents: Iterable[Any], players: np.ndarray, worldfunc: replaying.WorldFunc
) -> np.ndarray:
    """Returns how many random moves begin the games of each pair of `players`.

    There are some if neither draws its moves and one is a policy: two, or more if the game starts
    with few choices, but at most a third of a random game. A game under six moves long has none,
    since they would decide it.
    """
    settings = _read_settings(agents)
    is_fixed = np.array([bool(each and each.is_deterministic) for each in settings])
    is_policy = np.array([bool(each and not each.searches) for each in settings])
    if not (repeating := is_fixed[players].all(1) & is_policy[players].any(1)).any():
        return np.zeros(len(players), np.int64)
    choices, moves = int(worldfunc(1).valid.sum()), 2
    while choices**moves < _ENOUGH_OPENINGS and moves < _MOST_MOVES:
        moves += 2
    length = replaying.measure_mean_length(worldfunc, draw_random_moves)
    return repeating * min(moves, 2 * int(length / 6))
