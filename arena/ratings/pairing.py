"""Picks the games that shrink the errors most, from wide bands of opponents.

A player's opponents are drawn from a band about its place, and never picked for being nearest, so
that each rating stays tied to distant ones. What is chosen is how many games each band gets.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Sequence

import numpy as np
from scipy import linalg, special

from . import graph, misfit, scores, solver
from .results import NumberedResults, Pairs, Results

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
# The standard deviations to choose from: of a step along a run, and of a player's own part.
_STEPS, _OWN_PARTS = np.geomspace(0.005, 2, 7), np.geomspace(0.05, 4, 6)
_FREE = 25.0  # the variance between runs, and that of an outlier's own part
_LEVEL = 1e-3  # the precision that holds the whole curve near 0
_OUTLIER = 3.5  # standard deviations
_PLACING_PASSES, _NEWTON_STEPS, _SETTLED = 4, 8, 0.05


def estimate_games(information: float) -> float:
    return information / _USUAL_WORTH


def _normalise_rows(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(1, keepdims=True), 1e-300)


def _round_together(shares: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Rounds each row to whole numbers that keep its sum, by systematic sampling."""
    return np.diff(np.floor(shares.cumsum(1) + offsets[:, None]), prepend=0).astype(np.int64)


def _measure_surprise(pairs: Pairs, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each player's points beyond those expected, and each pair's information."""
    chances = special.expit(x[pairs.low] - x[pairs.high])
    surprise = pairs.points.sum(0) - pairs.met * chances
    return pairs.by_player(surprise, -surprise), pairs.met * chances * (1 - chances)


def _factor_precision(weights: np.ndarray, links: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns the Cholesky factor of a curve's precision, from its points' and its steps'."""
    diagonal = weights + _LEVEL + np.pad(links, (1, 0)) + np.pad(links, (0, 1))
    return linalg.cholesky_banded([np.pad(-links, (1, 0)), diagonal]), False


def _choose_prior(
    seen: np.ndarray, noise: np.ndarray, joined: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the likeliest precisions of the steps and variances of own parts, and the outliers.

    Each player was `seen` at a rating, with `noise` as its variance. The `free` were outliers.
    """
    alone = ~(np.pad(joined, (1, 0)) | np.pad(joined, (0, 1)))

    def weigh(step: float, part: float) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        links = np.where(joined, step**-2, 1 / _FREE)
        weights = 1 / (noise + (own := np.where(free | alone, _FREE, part**2)))
        factor = _factor_precision(weights, links)
        curve = linalg.cho_solve_banded(factor, weights * seen)
        cost = (weights * seen) @ (seen - curve) + 2 * np.log(factor[0][1]).sum()
        far = (seen - curve) ** 2 > _OUTLIER**2 * (noise + part**2)
        return cost - np.log(weights).sum() - np.log(links).sum(), links, own, far

    tried = itertools.starmap(weigh, itertools.product(_STEPS, _OWN_PARTS))
    _, links, own, far = min(tried, key=lambda found: found[0])
    return links, np.where(far, _FREE, own), far


def _place_players(pairs: Pairs, joined: np.ndarray) -> np.ndarray:
    """Returns each player's place, in eElo. `joined[i]` tells if i and i + 1 share a run.

    Pairing players by their fitted ratings locks their luck in: a lucky player goes on to meet only
    other lucky ones, and the fit then stretches the scale. So here a rating is a curve that is
    smooth along its run, plus a part of its own, and the games say how large each is. Players in no
    order are then merely shrunk towards their mean, and one that is far off its curve is let go.
    """
    n = len(pairs.players)
    x, free = np.zeros(n), np.zeros(n, bool)
    for _ in range(_PLACING_PASSES if len(pairs.low) else 0):
        surprise, information = _measure_surprise(pairs, x)
        noise = 1 / (pairs.by_player(information, information) + 1e-3)
        links, own, free = _choose_prior(x + np.clip(surprise * noise, -4, 4), noise, joined, free)
        prior = linalg.cho_solve_banded(_factor_precision(1 / own, links), np.diag(-1 / own))
        prior = prior / own[:, None] + np.diag(1 / own)  # the ratings' precision
        for _ in range(_NEWTON_STEPS):
            half = solver.build_curvature(pairs, information[None])[:n, :n]
            curvature = prior + (half + half.T)
            factor = linalg.cho_factor(curvature, overwrite_a=True, check_finite=False)
            step = linalg.cho_solve(factor, surprise - prior @ x, check_finite=False)
            x = x + np.clip(step, -2, 2)
            if np.abs(step).max() < _SETTLED:
                break
            surprise, information = _measure_surprise(pairs, x)
    return x


class Planner:
    """Plans more games among `names`. Its tables of games are symmetric, and count one seat's.

    Its errors and information are of eElo. With scores, they are of multiples of the fit's `scale`,
    which is half a game's standard deviation, and every opponent is as near as any other.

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
        self._places = x = np.zeros(size)  # with scores, a game tells as much at any gap
        if pairs.deals is None:
            self._places = x = _place_players(pairs, np.pad(np.array(joined, bool), (0, size - n)))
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
        if pairs.deals is not None and len(pairs.low):
            pinned = np.unique(graph.find_structure(pairs).group, return_index=True)[1]
            fault = scores.solve(pairs, pinned, None).fault
        else:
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
        rows = _normalise_rows(shares[:, order]) * counts[:, None]
        drawn[:, order] = batch * _round_together(rows, offsets)
        return drawn + drawn.T

    def reach(self, goals: np.ndarray, most: np.ndarray, batch: int = 1) -> np.ndarray:
        """Returns games that bring each player's information to its goal, with `most` for each."""
        lacking, bands = np.maximum(goals - self.information, 0), _normalise_rows(self._bands)
        gains = 2 * bands * self._worth[: self._n, : self._n]
        own = np.maximum(gains.sum(1), 1e-12)
        games = lacking / own * bands.any(1)
        for _ in range(10):  # a player also gains from being drawn as an opponent
            games *= np.minimum(lacking / np.maximum(games * own + games @ gains, 1e-300), 2)
        games = np.minimum(games, most)
        games = np.where(games > 0, np.maximum(games, batch), 0)
        return self._draw_games(games[:, None] * bands, batch)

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
        x = self._places[:n]
        loneliness = 1 / np.exp(-2 * np.square(x[:, None] - x)).sum(0)
        kinds = self._bands, self._bands * loneliness, self._cheapness, np.arange(n) == anchor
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
            own = squared.diagonal()  # with the next line, (eᵢ - eⱼ)ᵀ·squared·(eᵢ - eⱼ)
            gains = self._worth[:n, :n] * (own[:, None] + own - 2 * squared)
            gains *= self._discount_games(self._games[:n, :n] + 2 * (shares + shares.T)) ** 2
            value = np.array([(band * gains).sum(1) for band in bands]) / np.maximum(prices, 1e-300)
            games *= np.sqrt(np.maximum(value, 1e-300))
        games *= rounds / games.sum()
        return self._draw_games(spread(), batch)
