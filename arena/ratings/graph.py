"""What the pattern of results can pin down, and what it cannot."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

from .results import Pairs

_FALSE_ALARMS = 0.05
_MOST_CYCLES = 5


@dataclass(frozen=True)
class Structure:
    """How games connect the players: into groups, and within those into tiers."""

    group: np.ndarray  # by player: players that games connect share a number
    tier: np.ndarray  # by player: shared if chains of wins or draws lead both ways between them
    took_points: sparse.csr_array  # [i, j]: i has beaten or drawn with j. With one tier, only some


def _build_graph(pairs: Pairs, upward: np.ndarray, downward: np.ndarray) -> sparse.csr_array:
    """Returns arcs from `low` to `high` for the pairs in `upward`, and back for `downward`."""
    tails = np.concatenate([pairs.high[downward], pairs.low[upward]], dtype=np.int32)
    heads = np.concatenate([pairs.low[downward], pairs.high[upward]], dtype=np.int32)
    return sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(len(pairs.players),) * 2)


def find_structure(pairs: Pairs) -> Structure:
    """Finds the groups and tiers: the weak and strong components of who took points from whom."""
    # Counts that were divided among repeats are off by rounding.
    share = pairs.points.sum(0) / pairs.met
    if pairs.deals is not None:  # any returns give finite scores
        share = np.full(len(share), 0.5)
    # In a big round robin, a sample of the pairs is enough to show that all are in one tier.
    for stride in (1 + len(share) // (64 * len(pairs.players)), 1):
        some = np.arange(0, len(share), stride)
        graph = _build_graph(pairs, some[share[some] > 1e-12], some[share[some] < 1 - 1e-12])
        count, tier = csgraph.connected_components(graph, connection="strong")
        if count == 1 or stride == 1:
            break
    group = tier if count == 1 else csgraph.connected_components(graph, connection="weak")[1]
    return Structure(group, tier, graph)


def share_virtual_draws(pairs: Pairs, found: Structure) -> np.ndarray:
    """Returns the draws to add to each pair so that every rating is finite.

    Within a tier the maximum-likelihood ratings are finite already (Ford 1957), and nothing is
    added, so the scale is left alone. Each tier gets one draw, spread over its games with the rest.
    """
    if not found.tier.any():
        return np.zeros(len(pairs.low))
    low, high = found.tier[pairs.low], found.tier[pairs.high]
    across = np.where(low != high, pairs.met, 0)
    n = len(pairs.players)
    totals = np.bincount(low, across, n) + np.bincount(high, across, n)
    return np.divide(across, np.minimum(totals[low], totals[high]), across * 0, where=across > 0)


def find_bounds(found: Structure, eelo: np.ndarray, anchor: int | None) -> dict[int, str]:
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


def measure_leads(pairs: Pairs, advantage: float) -> np.ndarray:
    """Returns `low`'s lead in each pair, in the standard deviations of a sign test."""
    total = pairs.met - pairs.draws[0] - pairs.draws[1]
    lead = 2 * (pairs.wins[0] + pairs.wins[1]) - total
    if advantage:
        lead -= np.tanh(advantage / 2) * (pairs.games[0] - pairs.games[1])
    return lead / np.sqrt(np.maximum(total, 1))


def find_cycles(pairs: Pairs, x: np.ndarray, lead: np.ndarray) -> list[list[int]]:
    """Returns rings of players who each beat the next beyond doubt, none sharing a player.

    `x` is the ratings. `lead` is in standard deviations, and is judged by the number of pairs.
    """
    clear = np.abs(lead) > -special.ndtri(_FALSE_ALARMS / len(lead))
    # Every ring has a win that the ratings do not explain.
    upsets = np.flatnonzero(clear & (lead * (x.take(pairs.low) - x.take(pairs.high)) <= 0))
    if not len(upsets):
        return []
    graph = _build_graph(pairs, clear & (lead > 0), clear & (lead < 0))
    knot = csgraph.connected_components(graph, connection="strong")[1]
    upsets = upsets[knot[pairs.low[upsets]] == knot[pairs.high[upsets]]]
    rings: list[list[int]] = []
    for k in upsets[np.argsort(-np.abs(lead[upsets]))][: 10 * _MOST_CYCLES]:
        winner, loser = (pairs.low[k], pairs.high[k])[:: 1 if lead[k] > 0 else -1]
        before, ring = csgraph.breadth_first_order(graph, loser)[1], [int(winner)]
        while ring[0] != loser:
            ring.insert(0, int(before[ring[0]]))
        if not any(set(ring) & set(other) for other in rings):
            start = ring.index(min(ring))
            rings.append(ring[start:] + ring[:start])
    return rings[:_MOST_CYCLES]
