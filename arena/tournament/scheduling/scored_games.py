"""How many games a league with scores plays, and how they are spread, whatever its units.

The cards decide most of one return, so scores need more games than wins do. A mean of n games is
known to about 1/√n of a game's deviation, so a count of games is a precision.

Every opponent tells as much as any other, but what a player takes from one depends on their styles.
So games are spread evenly: any other schedule would trade a little chance for a bias.
"""

from __future__ import annotations

import bisect
import math

import numpy as np
import pandas as pd

from ... import schedules
from ...agents.baselines import draw_random_moves
from ...worlds.moves import replaying
from .roles import Roles

_FEWEST_GAMES, _MOST_GAMES = 64, 1024  # for each ordered pair
_MOVES = 8192  # for each ordered pair: what the fewest games take in a long board game
# In a large league each player has the games of so many opponents, and meets at most so many.
FULL_OPPONENTS, _MOST_OPPONENTS = 16, 256


def choose_games(worldfunc: replaying.WorldFunc) -> int:
    """Returns the default games for each ordered pair, which are more if the game is short.

    It goes by length and not by time, so that every machine plays the same games.
    """
    length = replaying.measure_mean_length(worldfunc, draw_random_moves)
    return min(max(2 ** math.floor(math.log2(_MOVES / length)), _FEWEST_GAMES), _MOST_GAMES)


def _rank_pairs(roles: Roles) -> np.ndarray:
    """Returns a number for each pair of `roles.everyone`, which is below 1 if they may meet.

    It is a hash of the two ids, so new players bring no games between old ones. All may meet the
    anchor, whose error they share.
    """
    keys = np.array([int(player[:16], 16) | 1 for player in roles.everyone], np.uint64)
    ranks = np.outer(keys, keys) / 2**64 * (len(keys) - 1) / _MOST_OPPONENTS
    is_anchor = np.array([player == roles.anchor for player in roles.everyone], bool)
    return np.where(is_anchor[:, None] | is_anchor, ranks / len(keys), ranks)


def thin_round_robin(roles: Roles, games: int) -> pd.DataFrame:
    """Returns a schedule that gives each player the games of `FULL_OPPONENTS` such pairs."""
    met = np.clip(len(roles.everyone) - 1, 1, _MOST_OPPONENTS)
    table = schedules.round_robin(roles.everyone, math.ceil(FULL_OPPONENTS * games / met))
    return table * (_rank_pairs(roles) < 1)


def list_pairs(roles: Roles, allowed: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the row and column of each `allowed` pair that may meet, once each."""
    return np.triu(allowed & (_rank_pairs(roles) < 1)).nonzero()


def spread_deals(roles: Roles, played: np.ndarray, allowed: np.ndarray, deals: int) -> np.ndarray:
    """Returns the games of so many deals, for the `allowed` pairs that have had the fewest."""
    pairs, added = list_pairs(roles, allowed), np.zeros_like(played)
    if not len(had := np.maximum(played, played.T)[pairs]):
        return added
    levels = range(had.min() + deals + 1)
    level = bisect.bisect(levels, deals, key=lambda level: (level - had).clip(0).sum()) - 1
    more = (level - had).clip(0)
    more[np.lexsort((_rank_pairs(roles)[pairs], had + more))[: deals - more.sum()]] += 1
    added[pairs] = more
    return added + added.T
