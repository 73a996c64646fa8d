"""Each snapshot's score against its run's earlier ones, and whether it has fallen."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import special

from ...ratings.results import Pairs

_FALSE_ALARMS = 0.05  # the most that a run which never gets worse is marked


def _score_pairs(pairs: Pairs, players: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns square arrays of the row's games against the column, its score, and their worth.

    Each seat counts equally in a score. Its worth is the number of games that would give as sure a
    score with even seats, and is NaN if a seat is missing.
    """
    distinct, places = np.unique(pairs.players.get_indexer(players), return_inverse=True)
    ours = np.isin(pairs.low, distinct) & np.isin(pairs.high, distinct)
    low, high = (np.searchsorted(distinct, side[ours]) for side in (pairs.low, pairs.high))
    seated = np.where(pairs.games[:, ours] > 0, pairs.games[:, ours], np.nan)
    games, score, worth = np.full((3, len(distinct), len(distinct)), np.nan)
    games[low, high] = games[high, low] = pairs.met[ours]
    score[low, high] = np.nanmean(pairs.points[:, ours] / seated, 0)
    score[high, low] = 1 - score[low, high]
    worth[low, high] = worth[high, low] = 4 / (1 / seated).sum(0)
    square = np.ix_(places, places)
    return games[square], score[square], worth[square]


def score_predecessors(pairs: Pairs, players: list[str], numbers: list[int]) -> pd.DataFrame:
    """Returns a row for each of a run's snapshots and each earlier one that it has met."""
    games, score, worth = _score_pairs(pairs, players)
    np.fill_diagonal(score, 0.5)  # against itself, and known exactly
    np.fill_diagonal(worth, np.inf)
    rows, tests = [], 0
    for i, j in np.argwhere(np.tril(games > 0, -1)):
        # Two-sample tests of this score against that of each snapshot from j up to this one.
        theirs, own, spread = score[j:i, j], 1 / worth[i, j], 1 / worth[j:i, j]
        pooled = (theirs * own + score[i, j] * spread) / (own + spread)
        drops = theirs - score[i, j]
        z = drops / np.sqrt(np.maximum(pooled * (1 - pooled) * (own + spread), 1e-12))
        tests += np.isfinite(z).sum()
        k = np.nan_to_num(z, nan=-np.inf).argmax()
        stderr = np.sqrt(max(score[i, j] * (1 - score[i, j]), own / 2) * own)
        met = numbers[i], numbers[j], round(games[i, j]), score[i, j], stderr
        rows.append((*met, numbers[j + k], drops[k], z[k]))
    names = ["snapshot", "predecessor", "games", "score", "stderr", "earlier", "drop", "forgot"]
    table = pd.DataFrame(rows, columns=names)
    return table.assign(forgot=table["forgot"] > -special.ndtri(_FALSE_ALARMS / max(tests, 1)))
