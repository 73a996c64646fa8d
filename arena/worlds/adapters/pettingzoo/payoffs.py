"""Holds the returns of an environment's games to its traits, in its trial and ever after."""

from __future__ import annotations

import numpy as np

from ...._environments import Source
from ...traits import Traits

_ROUNDING = 1e-4  # of a return, by which they may fail to cancel


def find_margins(returns: np.ndarray) -> set[float]:
    """Returns the amounts by which these games' winners led their last seats."""
    return set(np.ptp(returns, axis=1).round(6).tolist()) - {0}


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
                "is cooperative, since all agents get the same reward, so none can be rated "
                "against another"
            )
        uneven = returns[np.abs(returns.sum(1)) > _ROUNDING * (1 + np.abs(returns).max(1))]
        fix = '"is_zero_sum": False' if len(uneven) else '"has_scores": True'
        if len(margins) > 1 and not (self._traits.has_scores or self._traits.has_tables):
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
