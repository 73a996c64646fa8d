"""The generalised sequential probability ratio test (Li, Liu and Ying 2014), on pairs of games."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from .._errors import ArenaError
from .fitting import ELO_PER_EELO
from .results import SEATLESS, Results, Table

_SCORES = np.linspace(0, 1, 5)  # of a pair of games, as a share of its two points
_UNSEEN = 1e-3  # the count that an outcome gets if it has not happened, as in fishtest
_FEWEST_PAIRS, _MOST_PAIRS = 8, 512  # in a batch
_WIDEST = 10  # eElo
_SUSPECT = 1  # bounds further apart than this many eElo were probably meant as Elo


def _paired(outcomes: np.ndarray) -> np.ndarray:
    """Returns the counts of 0 to 2 points, from (2 seats, 3 outcomes, openings) counts of games.

    An opening's games from the two seats may be paired in any order, so this is the mean over all.
    """
    games = outcomes.sum(1)
    first, second = outcomes / np.maximum(games, 1e-300)[:, None]
    together = (first * games.min(0)) @ second.T
    return np.bincount(np.add.outer(range(3), range(3)).ravel(), together.ravel())


def pair_counts(results: Results, player: Hashable) -> np.ndarray:
    """Returns how many pairs of games gave `player` 0, ½, 1, 1½ and 2 points.

    The results are between two players. A pair is a game from each seat, from one opening, and a
    game that is repeated move for move counts once.
    """
    if not len(table := Table(results, [player])):
        return np.zeros(5)
    pairs = table.pairs()[1]

    def outcomes(held: Any) -> np.ndarray:
        return np.stack([held.games - held.wins - held.draws, held.draws, held.wins], 1).clip(0)

    loose, counts = outcomes(pairs), np.zeros(5)
    if pairs.openings is not None:
        named = outcomes(pairs.openings)
        whole = named.sum(1).min(0) > 0
        # A few openings with one seat's game are pairs under way. If most are so, none was paired.
        taken = whole | (whole.mean() >= 0.5)
        counts, loose = _paired(named), (loose - named[..., taken].sum(2, keepdims=True)).clip(0)
    if getattr(results, "attrs", {}).get(SEATLESS):
        loose = np.stack([loose.mean(0)] * 2)
    return counts + _paired(loose)


def _log_likelihood(counts: np.ndarray, score: float) -> float:
    """Returns the most log-likelihood, less a constant, of any distribution with this mean."""
    offsets, margin = _SCORES - score, 1 - 1e-13
    tilt = optimize.brentq(
        lambda t: counts @ (offsets / (1 + t * offsets)), -margin / (1 - score), margin / score
    )
    return float(-counts @ np.log1p(tilt * offsets))


@dataclass(frozen=True)
class SequentialTest:
    """A test of whether a gap is `low` (H0) or `high` (H1), in eElo, with these error rates."""

    low: float
    high: float
    alpha: float
    beta: float

    @classmethod
    def checked(cls, bounds: Any, alpha: float, beta: float, unit: float = 1.0) -> SequentialTest:
        """Checks a test's options. `bounds` is a pair or `LOW,HIGH`, with `unit` to the eElo."""
        try:
            parts = bounds.strip("[]() ").split(",") if isinstance(bounds, str) else bounds
            low, high = (float(part) / unit for part in parts)
        except (TypeError, ValueError):
            raise ArenaError(f"sprt is two gaps, such as 0,0.2, and not {bounds!r}.") from None
        if not -_WIDEST <= low < high <= _WIDEST or high - low < 1e-4:
            raise ArenaError(
                f"sprt needs a lower gap and then a higher, within ±{_WIDEST} eElo, not {bounds}. "
                "One eElo is 173.7 Elo."
            )
        for name, rate in (("alpha", alpha), ("beta", beta)):
            if not (isinstance(rate, int | float) and 0 < rate < 0.5):
                raise ArenaError(f"{name} must be above 0 and under 0.5, not {rate!r}.")
        if high - low > _SUSPECT:
            message = f"These bounds are {low * ELO_PER_EELO:.0f} and {high * ELO_PER_EELO:.0f} Elo"
            warnings.warn(f"{message}; for bounds in Elo, divide them by 173.7.", stacklevel=3)
        return cls(low, high, alpha, beta)

    @property
    def limits(self) -> tuple[float, float]:
        """The log-likelihood ratios at which H0 and H1 are accepted (Wald 1945)."""
        return math.log(self.beta / (1 - self.alpha)), math.log((1 - self.beta) / self.alpha)

    @property
    def fixed_pairs(self) -> int:
        """The pairs that a test of fixed size would need for these error rates, with no draws."""
        scores = special.expit([self.low, self.high])
        spread = -special.ndtri([self.alpha, self.beta]) @ np.sqrt(scores * (1 - scores) / 2)
        return math.ceil((spread / (scores[1] - scores[0])) ** 2)

    def llr(self, counts: np.ndarray) -> float:
        """Returns the log-likelihood ratio of H1 to H0, for what `pair_counts` gives."""
        if not counts.any():
            return 0.0
        counts = np.maximum(counts, _UNSEEN)
        low, high = (_log_likelihood(counts, special.expit(gap)) for gap in (self.low, self.high))
        return high - low

    def verdict(self, llr: float) -> str | None:
        return "H0" if llr <= self.limits[0] else "H1" if llr >= self.limits[1] else None

    def next_look(self, pairs: int) -> int:
        """Returns the count of pairs at which to look next. Every match looks at the same ones."""
        look = 0
        while look <= pairs:
            look += min(max(_FEWEST_PAIRS, self.fixed_pairs // 100, look // 16), _MOST_PAIRS)
        return look
