"""What the pattern of results can pin down, and what it cannot."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from .results import Pairs


@dataclass(frozen=True)
class Structure:
    group: np.ndarray  # by player: those that games connect share a number
    tier: np.ndarray  # by player: those that each reach the other by wins or draws share a number
    took_points: sparse.csr_array  # [i, j]: i has beaten or drawn with j


def structure(pairs: Pairs) -> Structure:
    forward, backward = pairs.wins + pairs.draws > 0, pairs.losses + pairs.draws > 0
    winners = np.concatenate([pairs.first[forward], pairs.second[backward]])
    losers = np.concatenate([pairs.second[forward], pairs.first[backward]])
    n = len(pairs.players)
    graph = sparse.csr_array((np.ones(len(winners)), (winners, losers)), shape=(n, n))
    count, tier = csgraph.connected_components(graph, connection="strong")
    group = tier if count == 1 else csgraph.connected_components(graph, connection="weak")[1]
    return Structure(group, tier, graph)


def virtual_draws(pairs: Pairs, found: Structure) -> np.ndarray:
    """Returns the draws to add to each pair so that every rating is finite.

    Within a tier the maximum-likelihood ratings are finite already (Ford 1957), and nothing is
    added, so the scale is left alone. Each tier gets one draw, spread over its games with the rest.
    """
    first, second = found.tier[pairs.first], found.tier[pairs.second]
    across = np.where(first != second, pairs.games, 0)
    if not across.any():
        return across
    n = len(pairs.players)
    totals = np.bincount(first, across, n) + np.bincount(second, across, n)
    return np.divide(
        across, np.minimum(totals[first], totals[second]), across * 0, where=across > 0
    )


def bounds(found: Structure, eelo: np.ndarray, anchor: int | None) -> dict[int, str]:
    """Tells which players' ratings are only a "lower" or an "upper" bound."""
    flagged = {}
    for group in np.unique(found.group):
        members = np.flatnonzero(found.group == group)
        sizes = np.bincount(found.tier[members])
        if np.count_nonzero(sizes) == 1:
            continue
        if anchor is not None and found.group[anchor] == group:
            main = found.tier == found.tier[anchor]
        elif sizes.max() > 1:
            main = found.tier == sizes.argmax()
        else:  # no two players are comparable, so every rating is a bound
            main = np.zeros(len(eelo), bool)
        centre = eelo[main].mean() if main.any() else eelo[members].mean()
        above = eelo >= centre
        if main.any():
            start = int(main.argmax())
            for graph, side in ((found.took_points, False), (found.took_points.T, True)):
                above[csgraph.breadth_first_order(graph, start, return_predecessors=False)] = side
        flagged.update({int(i): "lower" if above[i] else "upper" for i in members[~main[members]]})
    return flagged
