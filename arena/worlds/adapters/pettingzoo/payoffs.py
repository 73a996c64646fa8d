"""Holds the returns of an environment's games to its traits, in its trial and ever after."""

from __future__ import annotations

import numpy as np

from ...._environments import Source
from ...traits import Traits

_ROUNDING = 1e-4  # of a return, by which the two may fail to cancel


def measure_leads(returns: np.ndarray) -> np.ndarray:
    """Returns seat 0's summed reward less seat 1's, without the errors of rounding."""
    return (returns[:, 0] - returns[:, 1]).round(6)


def find_margins(returns: np.ndarray) -> set[float]:
    """Returns the amounts by which these games were won."""
    return set(np.abs(measure_leads(returns)).tolist()) - {0}


class Payoffs:
    """What a process has seen of how an environment's games end."""

    def __init__(self, source: Source, traits: Traits) -> None:
        self._source, self._traits = source, traits
        self._margin, self._shared = set[float](), set[float]()  # each holds one at most

    def check_returns(self, returns: np.ndarray) -> None:
        """Raises if these games' (games, seats) returns, with earlier ones, belie the traits."""
        margins, refuse = sorted(self._margin | find_margins(returns)), self._source.refuse
        shared = set() if margins else self._shared | set(returns[:, 0].round(6).tolist())
        if len(shared) > 1:
            refuse(
                "is cooperative, since both agents get the same reward, so neither can be rated "
                "against the other"
            )
        uneven = returns[np.abs(returns.sum(1)) > _ROUNDING * (1 + np.abs(returns[:, 0]))]
        fix = '"is_zero_sum": False' if len(uneven) else '"has_scores": True'
        if len(margins) > 1 and not self._traits.has_scores:
            refuse(
                f"has scores, with wins by {margins[0]:g} and by {margins[-1]:g}; put {fix} in its "
                "metadata, or reward only a win, a loss or a draw"
            )
        if len(uneven) and self._traits.has_scores and self._traits.is_zero_sum:
            refuse(
                f"gave the returns {uneven[0].tolist()}, which do not cancel; to rate the "
                f"difference, put {fix} in its metadata"
            )
        self._margin, self._shared = set(margins[:1]), shared
