"""The generalised sequential probability ratio test (Li, Liu and Ying 2014), as fishtest has it."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from .._errors import ArenaError
from .fitting import ELO_PER_EELO
from .results import RETURN, SEATLESS, NumberedResults, Results
from .seatings import Seatings, has_player_rows, pair_up_rows

_UNSEEN = 1e-3  # the count that an outcome gets if it has not happened, as in fishtest
_FEWEST_PAIRS, _MOST_PAIRS = 8, 512  # in a batch
_MOST_ROUNDS = 100
_SUSPECT = 1  # bounds with no unit that are further apart than this may not be meant as eElo
# Each unit's count to the eElo, and its widest bound. Past 230, `_fit_nelo` has no first tangent.
_UNITS = {"eElo": (1.0, 10), "Elo": (ELO_PER_EELO, 1738), "nElo": (ELO_PER_EELO, 200)}
_SPELLINGS = {unit.lower(): unit for unit in (*_UNITS, "score")}
_FIRST_DEALS = 256  # a test of scores first looks here, so that rare large returns have shown
NO_TEST_OF_PLACES = "sprt cannot test places among over two seats; play a fixed number of games."
_BOUND = re.compile(r"^[\s\[(]*(.*?)[\s\])]*([a-z]*)[\s\])]*$")


def _split_outcomes(held: Any) -> np.ndarray:
    """Returns the losses, draws and wins in `Pairs` or `Openings`, as (2 seats, 3, entries)."""
    return np.stack([held.games - held.wins - held.draws, held.draws, held.wins], 1).clip(0)


def _count_paired(outcomes: np.ndarray) -> np.ndarray:
    """Returns the counts of 0 to 2 points, from (2 seats, 3 outcomes, openings) counts of games.

    An opening's games from the two seats may be paired in any order, so this is the mean over all.
    """
    games = outcomes.sum(1)
    first, second = outcomes / np.maximum(games, 1e-300)[:, None]
    together = (first * games.min(0)) @ second.T
    return np.bincount(np.add.outer(range(3), range(3)).ravel(), together.ravel())


def count_pairs(results: Results, player: Hashable) -> np.ndarray:
    """Returns how many pairs of games gave `player` 0, ½, 1, 1½ and 2 points.

    The results are between two players. A pair is a game from each seat, from one opening, and a
    game that is repeated move for move counts once.
    """
    if not len(table := NumberedResults(results, [player])):
        return np.zeros(5)
    pairs = table.pairs()[1]
    loose, counts = _split_outcomes(pairs), np.zeros(5)
    if pairs.openings is not None:
        named = _split_outcomes(pairs.openings)
        whole = named.sum(1).min(0) > 0
        # A few openings with one seat's game are pairs under way. If most are so, none was paired.
        taken = whole | (whole.mean() >= 0.5)
        counts = _count_paired(named)
        loose = (loose - named[..., taken].sum(2, keepdims=True)).clip(0)
    return counts + _count_paired(loose)


def _average_deals(games: np.ndarray, returns: np.ndarray) -> np.ndarray:
    """Returns the mean of the two seats' mean returns in each deal, from (2, deals) sums."""
    means, whole = returns / np.maximum(games, 1), games.min(0) > 0
    # A few deals with one seat's game are pairs under way. If most are so, none was paired.
    if whole.mean() >= 0.5:
        return means[:, whole].mean(0)
    first, second = (means[seat, ~whole & (games[seat] > 0)] for seat in (0, 1))
    pairs = min(len(first), len(second))
    return np.append(means[:, whole].mean(0), (first[:pairs] + second[:pairs]) / 2)


def _count_means(means: np.ndarray, largest: float) -> np.ndarray:
    """Returns the counts of the deals' mean returns, above those returns.

    The first and last have not happened, and stand for the rare outcomes that are yet to come. They
    are a loss and a win beyond any game's so far: twice as large at the first look, and then less.
    """
    values, counts = np.unique(means, return_counts=True)
    reach = largest * (1 + _FIRST_DEALS / max(len(means), 1))
    return np.stack([np.pad(counts, 1), np.r_[-reach, values, reach]])


def _count_table_returns(results: Any, player: Hashable) -> np.ndarray:
    """Counts the whole deals of two players who share tables: those that have the most games."""
    if "return" not in results:
        raise ArenaError(NO_TEST_OF_PLACES)
    leads, deal = (seatings := Seatings(results)).compare_two(player)
    games = np.bincount(deal)
    whole = games == games.max(initial=0)
    if games.max(initial=0) == 1 and seatings.seat is not None:
        raise ArenaError("sprt needs each deal played from several seats; name the games' deals.")
    return _count_means(np.bincount(deal, leads)[whole] / games[whole], abs(leads).max(initial=0))


def _count_returns(results: Any, player: Hashable) -> np.ndarray:
    deals = NumberedResults(results, [player]).pairs()[1].deals
    if deals is None or not len(deals.pair):
        return np.zeros((2, 2))
    if results.attrs.get(SEATLESS):
        means = deals.returns.sum(0) / deals.games.sum(0)
    else:
        means = _average_deals(deals.games, deals.returns)
    return _count_means(means, results[RETURN].astype(float).abs().max())


def count_outcomes(results: Any, player: Hashable) -> np.ndarray:
    """Returns `count_pairs`, or `player`'s losses, draws and wins if the seats are not known.

    With scores there are two rows: the counts, and the returns that they count.
    """
    if has_player_rows(results := pair_up_rows(results)):
        return _count_table_returns(results, player)
    if RETURN in getattr(results, "columns", ()):
        return _count_returns(results, player)
    if not getattr(results, "attrs", {}).get(SEATLESS):
        return count_pairs(results, player)
    return _split_outcomes(NumberedResults(results, [player]).pairs()[1]).sum((0, 2))


def _tilt_counts(counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Returns the counts' shares over the likeliest chances under which `offsets` have mean 0."""
    ends = -(1 - 1e-13) / np.array([offsets.max(), offsets.min()])
    return 1 + offsets * optimize.brentq(lambda t: counts @ (offsets / (1 + t * offsets)), *ends)


def _fit_gap(counts: np.ndarray, eelo: float) -> float:
    """Returns the most log-likelihood, less a constant, of any distribution with this gap."""
    scores = np.linspace(0, 1, len(counts))
    return float(-counts @ np.log(_tilt_counts(counts, scores - special.expit(eelo))))


def _fit_nelo(counts: np.ndarray, nelo: float) -> float:
    """As `_fit_gap`, for a normalised Elo (Van den Bergh, Comments on normalized Elo, 4.1).

    That is 800 / ln 10 times (mean score - ½) / σ, where σ is a game's deviation, or √2 times that
    of a pair's mean score. The constraint is not linear, so each round takes its tangent.
    """
    scores, games = np.linspace(0, 1, len(counts)), len(counts) // 2
    lead = nelo * math.sqrt(games) / (2 * ELO_PER_EELO)  # in deviations of one outcome
    chances = np.full(len(counts), 1 / len(counts))
    for _ in range(_MOST_ROUNDS):
        squares = (scores - chances @ scores) ** 2
        variance = chances @ squares
        offsets = scores - 0.5 - lead * (variance + squares) / (2 * variance**0.5)
        tilt = _tilt_counts(counts, offsets)
        before, chances = chances, counts / counts.sum() / tilt
        if np.abs(chances - before).max() < 1e-10:
            break
    return float(-counts @ np.log(tilt))


def _parse_bounds(bounds: Any) -> tuple[float, float, str | None]:
    """Returns the two numbers in `LOW,HIGH` or in a pair, and any unit that follows them."""
    try:
        parts = bounds.split(",") if isinstance(bounds, str) else map(str, bounds)
        (low, first), (high, unit) = (_BOUND.findall(part.lower())[0] for part in parts)
        if first in ("", unit):
            return float(low), float(high), _SPELLINGS[unit] if unit else None
    except (TypeError, ValueError, LookupError):
        pass
    raise ArenaError(
        f"sprt is two gaps and one unit, such as 0,5elo, 0,2nelo or 0,0.2eelo, and not {bounds!r}."
    )


@dataclass(frozen=True)
class SequentialTest:
    """A test of whether a gap is `low` (H0) or `high` (H1), in `unit`, with these error rates."""

    low: float
    high: float
    alpha: float
    beta: float
    unit: str = "eElo"

    @staticmethod
    def from_options(
        bounds: Any, alpha: float, beta: float, usual_unit: str | None = None
    ) -> SequentialTest:
        """Checks a test's options. Bounds with no unit have `usual_unit`, or if narrow eElo.

        A game with scores has the `usual_unit` "score", and takes no other.
        """
        low, high, unit = _parse_bounds(bounds)
        for name, rate in (("alpha", alpha), ("beta", beta)):
            if not (isinstance(rate, int | float) and 0 < rate < 0.5):
                raise ArenaError(f"{name} must be above 0 and under 0.5, not {rate!r}.")
        if usual_unit == "score":
            if unit not in (None, "score"):
                raise ArenaError(
                    f"These games have scores, and no {unit}; give sprt as two mean returns a game "
                    "with no unit, such as 0,0.1."
                )
            if not -math.inf < low < high < math.inf:
                raise ArenaError(f"sprt needs a lower mean return and then a higher, not {bounds}.")
            return _ScoreTest(low, high, alpha, beta, "score")
        if unit == "score":
            raise ArenaError("These games have no scores; give sprt in eelo, elo or nelo.")
        if not (unit := unit or usual_unit) and high - low > _SUSPECT:
            given = f"{low:g},{high:g}"
            raise ArenaError(
                f"sprt {given} needs a unit, since one eElo is 173.7 Elo; write {given}elo, or "
                f"{given}nelo for fishtest's and fastchess's normalised Elo, or {given}eelo."
            )
        scale, widest = _UNITS[unit := unit or "eElo"]
        if not -widest <= low < high <= widest or (high - low) / scale < 1e-4:
            wanted = f"a lower gap and then a higher, within ±{widest} {unit}"
            raise ArenaError(f"sprt needs {wanted}, not {bounds}.")
        return SequentialTest(low, high, alpha, beta, unit)

    @property
    def _gaps(self) -> np.ndarray:
        """The bounds in eElo. For normalised Elo this holds only roughly, and with no draws."""
        return np.array([self.low, self.high]) / _UNITS[self.unit][0]

    @property
    def limits(self) -> tuple[float, float]:
        """The log-likelihood ratios at which H0 and H1 are accepted (Wald 1945)."""
        return math.log(self.beta / (1 - self.alpha)), math.log((1 - self.beta) / self.alpha)

    @property
    def fixed_pairs(self) -> int:
        """The pairs that a test of fixed size would need for these error rates, with no draws."""
        scores = special.expit(self._gaps)
        spread = -special.ndtri([self.alpha, self.beta]) @ np.sqrt(scores * (1 - scores) / 2)
        return math.ceil((spread / (scores[1] - scores[0])) ** 2)

    def estimate_pairs(self, counts: np.ndarray) -> int:
        """As `fixed_pairs`, in the light of what `count_outcomes` gives so far."""
        return self.fixed_pairs

    def llr(self, counts: np.ndarray) -> float:
        """Returns the log-likelihood ratio of H1 to H0, for what `count_outcomes` gives."""
        if not counts.any():
            return 0.0
        counts = np.maximum(counts, _UNSEEN)
        if self.unit == "nElo":
            return _fit_nelo(counts, self.high) - _fit_nelo(counts, self.low)
        return _fit_gap(counts, self._gaps[1]) - _fit_gap(counts, self._gaps[0])

    def verdict(self, llr: float) -> str | None:
        return "H0" if llr <= self.limits[0] else "H1" if llr >= self.limits[1] else None

    def next_look(self, pairs: int) -> int:
        """Returns the count of pairs at which to look next. Every match looks at the same ones."""
        look = 0
        while look <= pairs:
            look += min(max(_FEWEST_PAIRS, self.fixed_pairs // 100, look // 16), _MOST_PAIRS)
        return look


class _ScoreTest(SequentialTest):
    """A test of a mean return. It takes no shape for granted: the likelihood is Owen's (1988)."""

    def _measure_reach(self, returns: np.ndarray) -> float:
        return max(returns[-1], 2 * abs(self.low), 2 * abs(self.high))

    def estimate_pairs(self, counts: np.ndarray) -> int:
        (times, returns), width = counts, self.high - self.low
        shares = times / max(times.sum(), 1)
        variance = shares @ np.square((returns - shares @ returns) / width)
        # Where few deals differ, what takes time is to rule out a rare large return.
        rare = max(np.abs(self.limits)) * self._measure_reach(returns) / width
        return math.ceil(max(special.ndtri([self.alpha, self.beta]).sum() ** 2 * variance, rare))

    def llr(self, counts: np.ndarray) -> float:
        times, returns = counts
        if not times.any():
            return 0.0
        times, reach = np.maximum(times, _UNSEEN), self._measure_reach(returns)
        returns = np.r_[-1, returns[1:-1] / reach, 1]
        low, high = (_tilt_counts(times, returns - mean / reach) for mean in (self.low, self.high))
        return float(times @ np.log(low / high))

    def next_look(self, pairs: int) -> int:
        look = _FIRST_DEALS
        while look <= pairs:
            look += max(_FIRST_DEALS // 8, look // 16)
        return look
