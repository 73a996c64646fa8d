"""Picks the games that shrink the errors most, from wide bands of opponents.

A player's opponents are drawn from a band about its place, and never picked for being nearest, so
that each rating stays tied to distant ones. What is chosen is how many games each band gets.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence

import numpy as np
from scipy import linalg, special

from . import misfit, solver
from .placement import place_players
from .results import NumberedResults, Results

# A band's standard deviation in eElo, at these levels of the usual player's information. Real
# players' close games spread them more than distant ones do, which matters once chance is small.
_BANDS, _LEVELS = (1.8, 4.0), (12.0, 18.0)
_LUCK, _MOST_DOUBT = 4.0, 9.0  # its variance grows by so many times the rating's, up to a limit
_FAR = 1e-9  # the weight of an opponent beyond the band, so that every player has some
_RIDGE = 1e-3  # a prior's precision, which keeps the errors of players with no games finite
_OVERHEAD = 8.0  # what making any move costs, in the units of `costs`
_LEAST_IMPORTANCE = 0.02
_FEWEST_PASSES, _MOST_PASSES, _PASS_WORK = 4, 40, 2e9  # the last in players cubed
_USUAL_WORTH = 0.16  # the information in a game against a band's opponent


def estimate_games(information: float) -> float:
    """Returns about how many games give a player so much information."""
    return information / _USUAL_WORTH


def _contrast_pairs(matrix: np.ndarray) -> np.ndarray:
    """Returns (eᵢ - eⱼ)ᵀ·matrix·(eᵢ - eⱼ) for every i and j."""
    own = matrix.diagonal()
    return own[:, None] + own - 2 * matrix


def _normalise_rows(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)


def _round_together(shares: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Rounds each row to whole numbers that keep its sum, by systematic sampling."""
    return np.diff(np.floor(shares.cumsum(1) + offsets[:, None]), prepend=0).astype(np.int64)


class Planner:
    """Plans more games among `names`. Its tables of games are symmetric, and count one seat's.

    Args:
        names: The players, with each run's snapshots together and in order.
        results: The games so far, which may have other players too.
        runs: Each player's run, or None for one that is in none. By default all are one run.
        costs: What each player's move costs. By default all are alike.
        variety: The openings. A pair that only repeats itself stops when it has played them all.
    """

    def __init__(
        self,
        names: Sequence[Hashable],
        results: Results,
        runs: Sequence[Hashable] | None = None,
        costs: np.ndarray | None = None,
        variety: int = 1,
    ) -> None:
        self._n = n = len(names)
        played, pairs = NumberedResults(results, names).pairs()
        self._pairs = pairs
        size, runs = len(pairs.players), [0] * n if runs is None else runs
        joined = [a is not None and a == b for a, b in zip(runs, runs[1:], strict=False)]
        self._places = x = place_players(pairs, np.pad(np.array(joined, bool), (0, size - n)))
        chances = special.expit(x[:, None] - x)
        self._worth = chances * (1 - chances)
        self._games, spent = np.zeros((size, size)), np.eye(size, dtype=bool)
        self._games[pairs.low, pairs.high] = self._games[pairs.high, pairs.low] = pairs.met
        # Three games alike from each seat are seldom chance.
        repeating = (played.met >= 3 * pairs.met) & (pairs.met > 2 * variety - 0.5)
        spent[pairs.low, pairs.high] = spent[pairs.high, pairs.low] = repeating
        self._open = ~spent[:n, :n]
        self._costs = np.ones(n) if costs is None else costs + _OVERHEAD
        self.information = (self._games * self._worth).sum(1)[:n]
        """What each player's games say of its rating. Its error is one over the root of this."""
        self._rng = np.random.default_rng(round(played.met.sum()))

    @property
    def _cheapness(self) -> np.ndarray:
        return np.minimum(self._costs[:, None] / self._costs, 1)

    @functools.cached_property
    def _matchups(self) -> float:
        """The variance of pairs' own matchups, where one scale clearly does not fit."""
        pairs = self._pairs
        solution = solver.solve(pairs, pairs.low * 0, np.empty(0, int), precision=10 * _RIDGE)
        fault = misfit.measure_misfit(pairs, solution, pairs.met * 0 + 1, pairs.met < 0)
        return fault.matchup_variance * fault.is_clear

    def _discount_games(self, games: np.ndarray) -> np.ndarray:
        """Returns the share of a pair's games that tell. Its matchup stays."""
        return 1 / (1 + self._matchups * games / 4)

    @functools.cached_property
    def _bands(self) -> np.ndarray:
        """(players, opponents): the weight of each opponent. A slower one's is less."""
        x, width = self._places[: self._n], np.interp(np.median(self.information), _LEVELS, _BANDS)
        doubt = np.minimum(_LUCK / (self.information + 1e-9), _MOST_DOUBT)
        near = np.exp(np.square(x[:, None] - x) / (-2 * (width**2 + doubt))[:, None])
        return (near + _FAR * self._worth[: self._n, : self._n]) * self._cheapness * self._open

    def _draw_games(self, shares: np.ndarray, batch: int = 1) -> np.ndarray:
        """Returns whole games, `batch` at a time, in proportion to each row of `shares`."""
        order, wanted = np.argsort(self._places[: self._n]), shares.sum(1) / batch
        counts = _round_together(wanted[None], self._rng.uniform(0.01, 0.99, 1))[0]
        offsets = self._rng.uniform(0.001, 0.999, self._n)
        drawn = np.empty_like(shares, np.int64)
        drawn[:, order] = batch * _round_together(
            _normalise_rows(shares[:, order]) * counts[:, None], offsets
        )
        return drawn + drawn.T

    def _share_games(self, lacking: np.ndarray) -> np.ndarray:
        """Returns each player's games with its band, which give it the `lacking` information.

        A player also gains from being drawn as an opponent.
        """
        bands = _normalise_rows(self._bands)
        gains = 2 * bands * self._worth[: self._n, : self._n]
        own = np.maximum(gains.sum(1), 1e-12)
        games = lacking / own * bands.any(1)
        for _ in range(10):
            games *= np.minimum(lacking / np.maximum(games * own + games @ gains, 1e-300), 2)
        return games

    def reach(self, goals: np.ndarray, most: np.ndarray, batch: int = 1) -> np.ndarray:
        """Returns games that bring each player's information to its goal, with `most` for each."""
        games = np.minimum(self._share_games(np.maximum(goals - self.information, 0)), most)
        games = np.where(games > 0, np.maximum(games, batch), 0)
        return self._draw_games(games[:, None] * _normalise_rows(self._bands), batch)

    def _invert_curvature(self, added: np.ndarray | float = 0.0) -> np.ndarray:
        """Returns the ratings' covariance, if so many games were `added` from each seat."""
        weights = self._games.copy()
        weights[: self._n, : self._n] += 2 * added
        weights *= self._worth * self._discount_games(weights)
        curvature = np.diag(weights.sum(1) + _RIDGE) - weights
        inverse = linalg.inv(curvature, overwrite_a=True, check_finite=False)
        return inverse[: self._n, : self._n]

    def estimate_error(
        self, members: np.ndarray, anchor: int, added: np.ndarray | float = 0
    ) -> float:
        """Returns the error of some players' mean rating, if so many games were `added`."""
        contrast = members / members.sum() - np.eye(1, self._n, anchor)[0]
        return float(np.sqrt(contrast @ self._invert_curvature(added) @ contrast))

    def shrink_errors(
        self,
        rounds: int,
        anchor: int | None,
        importance: np.ndarray,
        allowed: np.ndarray | bool = True,
        batch: int = 1,
    ) -> np.ndarray:
        """Shares out `rounds` games to minimise the sum of the variances times `importance`.

        It is the multiplicative algorithm for an A-optimal design, over four bands for each
        player: its plain one; one in which a crowd counts for no more than a lone opponent, such as
        a link in the chain to the anchor; everyone alike; and the anchor alone. Only `allowed`
        pairs play.
        """
        n, importance = self._n, np.maximum(importance / importance.max(), _LEAST_IMPORTANCE)
        kinds = self._bands, self._bands * self._loneliness, self._cheapness, np.arange(n) == anchor
        bands = [_normalise_rows(kind * (self._open & allowed)) for kind in kinds]
        if not (rounds and bands[0].any()):
            return np.zeros((n, n), np.int64)
        prices = np.array([(band * (self._costs[:, None] + self._costs)).sum(1) for band in bands])
        # It starts from where each player's own games alone would put its error.
        levels = np.geomspace(1e-2, 1e9, 400)[:, None] * np.sqrt(importance)
        lacking = np.maximum(levels - self.information, 0)
        start = lacking[np.argmin(np.abs(estimate_games(1) * lacking.sum(1) / 4 - rounds))]
        games = np.outer([1, 0.2, 0.05, 0.05], start + 0.05 * start.mean() + 1e-9) * (prices > 0)

        def spread() -> np.ndarray:
            return sum(g[:, None] * band for g, band in zip(games, bands, strict=True))  # type: ignore[return-value]

        for _ in range(int(np.clip(_PASS_WORK / n**3, _FEWEST_PASSES, _MOST_PASSES))):
            games *= rounds / games.sum()
            inverse = self._invert_curvature((shares := spread()) + shares.T)
            centred = inverse - (inverse.mean(0) if anchor is None else inverse[anchor])
            # SciPy's BLAS, as for the inverse: NumPy's has its own threads, and the two compete.
            squared = linalg.blas.dgemm(1, centred.T, centred.T * importance, trans_b=True)
            gains = self._worth[:n, :n] * _contrast_pairs(squared)
            gains *= self._discount_games(self._games[:n, :n] + 2 * (shares + shares.T)) ** 2
            value = np.array([(band * gains).sum(1) for band in bands]) / np.maximum(prices, 1e-300)
            games *= np.sqrt(np.maximum(value, 1e-300))
        games *= rounds / games.sum()
        return self._draw_games(spread(), batch)

    @property
    def _loneliness(self) -> np.ndarray:
        x = self._places[: self._n]
        return 1 / np.exp(-2 * np.square(x[:, None] - x)).sum(0)
