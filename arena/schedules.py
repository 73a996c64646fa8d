"""Who plays whom. A schedule is a square table of each ordered pair's games, those played too.

The first mover is in the index. `evaluate` and `ChunkEvaluator` take one as `n_envs_per`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from ._errors import ArenaError, checked_int
from .ratings import optimal_design
from .ratings.results import Results, frame_of, numbered_players

__all__ = ["adaptive", "gauntlet", "played", "round_robin"]


def _index(names: Iterable[Hashable]) -> pd.Index:
    if isinstance(names, str):
        raise ArenaError(f"Give a list of names, such as [{names!r}].")
    return pd.Index(list(dict.fromkeys(names)), tupleize_cols=False)


def round_robin(names: Iterable[Hashable], games: int) -> pd.DataFrame:
    """Everyone plays everyone else `games` times from each seat."""
    index = _index(names)
    others = 1 - np.eye(len(index), dtype=np.int64)
    return pd.DataFrame(
        checked_int("games", games, minimum=1, maximum=2**40) * others, index, index
    )


def gauntlet(
    challengers: Iterable[Hashable], opponents: Iterable[Hashable], games: int
) -> pd.DataFrame:
    """Each challenger plays each opponent `games` times from each seat."""
    sides = set(first := _index(challengers)), set(second := _index(opponents))
    table = round_robin([*first, *second], games)
    ours, theirs = (np.array([name in side for name in table.index], bool) for side in sides)
    return table * (np.outer(ours, theirs) | np.outer(theirs, ours))


def played(names: Iterable[Hashable], results: Results) -> pd.DataFrame:
    """Returns the games that `results` holds among these names, as `evaluate` takes `games`."""
    index, frame = _index(names), frame_of(results)
    size = len(index) + 1  # the last row and column take strangers
    seats = numbered_players(frame, index)[0]
    first, second = np.where((seats < 0) | (seats >= size), size - 1, seats)
    counts = sum(frame[c].fillna(0) for c in ("wins1", "wins2", "draws") if c in frame)
    table = np.bincount(first * size + second, np.round(np.asarray(counts, float)), size * size)
    return pd.DataFrame(table.reshape(size, size)[:-1, :-1].astype(np.int64), index, index)


def adaptive(
    names: Iterable[Hashable],
    results: Results,
    more: int,
    *,
    anchor: Hashable | None = None,
    weights: Mapping[Hashable, float] | None = None,
    n_openings: int = 1,
) -> pd.DataFrame:
    """Adds `more` games to those in `results`, half from each seat, where they shrink errors most.

    It minimises the sum of the ratings' variances, counted from `anchor` or from their mean, and
    times any `weights` (0 for a name left out). Call it again after playing, each time with about
    a third as many games as there have been. A pair that only repeats itself gets no more, once it
    has played from all `n_openings`; so fewer games may be added than were asked for.
    """
    results, index = frame_of(results), _index(names)
    everyone = list(index)
    if len(everyone) < 2:
        raise ArenaError(f"It takes at least two agents to play, and there are {len(everyone)}.")
    if anchor is not None and anchor not in everyone:
        raise ArenaError(f"The anchor {anchor!r} is not among the names.")
    importance = np.array([1 if weights is None else weights.get(n, 0) for n in everyone], float)
    if not (np.isfinite(importance).all() and importance.min() >= 0 < importance.max()):
        raise ArenaError("weights must be numbers of 0 or more, and one name's must be above 0.")
    origin = None if anchor is None else everyone.index(anchor)
    rounds, variety = (
        checked_int("more", more, minimum=0) // 2,
        checked_int("n_openings", n_openings, minimum=1),
    )
    added = optimal_design.plan(everyone, results, rounds, origin, importance, variety)
    return played(everyone, results) + added
