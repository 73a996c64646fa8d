"""Schedules, which say who plays whom.

A schedule is a square table of the games that each ordered pair should have in all, counting those
already played. The first mover is in the index. `arena.evaluate` and `arena.ChunkEvaluator` take
one as `n_envs_per`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
import pandas as pd

from ._errors import ArenaError, check_int
from .ratings.pairing import Planner
from .ratings.results import Results, number_players, tabulate_results

__all__ = ["adaptive", "gauntlet", "played", "round_robin"]


def _index_names(names: Iterable[Hashable]) -> pd.Index:
    if isinstance(names, str):
        raise ArenaError(f"Give a list of names, such as [{names!r}].")
    return pd.Index(list(dict.fromkeys(names)), tupleize_cols=False)


def round_robin(names: Iterable[Hashable], games: int) -> pd.DataFrame:
    """Returns a schedule in which everyone plays everyone else.

    Args:
        names: The players' names.
        games: The games for each ordered pair, so each pair plays that many from each seat.

    Returns:
        A square table of games by name, with the first mover in the index.
    """
    index = _index_names(names)
    others = 1 - np.eye(len(index), dtype=np.int64)
    return pd.DataFrame(check_int("games", games, minimum=1, maximum=2**40) * others, index, index)


def gauntlet(
    challengers: Iterable[Hashable], opponents: Iterable[Hashable], games: int
) -> pd.DataFrame:
    """Returns a schedule in which each challenger plays each opponent, and no other pair meets.

    Args:
        challengers: The names of the players on one side.
        opponents: The names of the players on the other side.
        games: The games that each such pair plays from each seat.

    Returns:
        A square table of games by name, with the first mover in the index. The challengers come
        first.
    """
    sides = set(first := _index_names(challengers)), set(second := _index_names(opponents))
    table = round_robin([*first, *second], games)
    ours, theirs = (np.array([name in side for name in table.index], bool) for side in sides)
    return table * (np.outer(ours, theirs) | np.outer(theirs, ours))


def played(names: Iterable[Hashable], results: Results) -> pd.DataFrame:
    """Counts the games that each ordered pair has played.

    Args:
        names: The players' names. Games with any other player are left out.
        results: A list of `arena.Result` or a table, as `arena.ratings.fit` takes it.

    Returns:
        A square table of games by name, with the first mover in the index. `arena.evaluate` takes
        it as `games`.
    """
    index, frame = _index_names(names), tabulate_results(results)
    size = len(index) + 1  # the last row and column take the players that are not named
    seats = number_players(frame, index)[0]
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
    """Returns a schedule that adds games where they shrink the ratings' errors most.

    It minimises the weighted sum of the ratings' variances, with each player's opponents drawn from
    a wide band so that the scale is not stretched. Call it again after playing, each time for about
    a third as many games as there have been. In a game with scores no opponent tells more than
    another, so the band takes in everyone.

    Args:
        names: The players' names, at least two. A run's snapshots pair best if they are in order.
        results: The games so far, as `arena.ratings.fit` takes them. It may be an empty list.
        more: How many games to add, half from each seat.
        anchor: The player that the ratings count from. With None, they count from their mean.
        weights: How much each player's variance matters, by name, with 0 for a name left out.
            Every player counts for at least 2% of the largest weight. None weighs all alike.
        n_openings: The number of openings that pairs take in turn. A pair that only repeats itself
            gets no more games once it has played them all, so fewer than `more` may be added.

    Returns:
        A square table of the games in `results` plus the new ones, with the first mover in the
        index.

    Raises:
        ArenaError: If there are fewer than two names, the anchor is not among them, a weight is
            negative, or all the weights are 0.

    Example:
        ```python
        import pandas as pd
        from arena import schedules

        results = pd.DataFrame(
            [("a", "b", 6, 4), ("b", "a", 5, 5)], columns=["player1", "player2", "wins1", "wins2"]
        )
        print(schedules.adaptive(["a", "b", "c"], results, more=40))
        ```
    """
    results, index = tabulate_results(results), _index_names(names)
    everyone = list(index)
    if len(everyone) < 2:
        raise ArenaError(f"It takes at least two agents to play, and there are {len(everyone)}.")
    if anchor is not None and anchor not in everyone:
        raise ArenaError(f"The anchor {anchor!r} is not among the names.")
    importance = np.array([1 if weights is None else weights.get(n, 0) for n in everyone], float)
    if not (np.isfinite(importance).all() and importance.min() >= 0 < importance.max()):
        raise ArenaError("weights must be numbers of 0 or more, and one name's must be above 0.")
    origin = None if anchor is None else everyone.index(anchor)
    rounds = check_int("more", more, minimum=0) // 2
    variety = check_int("n_openings", n_openings, minimum=1)
    added = Planner(everyone, results, variety=variety).shrink_errors(rounds, origin, importance)
    return played(everyone, results) + added
