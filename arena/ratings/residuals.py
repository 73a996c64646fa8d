"""How far chance alone would put each pair's result from what the ratings expect.

That is less than the result's own scatter, since the ratings were fitted to it: a pair with the
leverage h keeps 1 - h of its variance. So residuals are standardised.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .opponent_errors import DENSE_PLAYERS
from .results import Pairs
from .standard_errors import Covariance, DenseCovariance

_ROUNDING = 1e-7  # a pair that keeps less of its variance is fitted exactly


def _measure_margins(pairs: Pairs, matrix: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Returns aᵀ·matrix·a for each pair, where a is the mean row of its games in the design."""
    low, high, own = pairs.low, pairs.high, matrix.diagonal()
    found = own[low] + own[high] - 2 * matrix[low, high]
    if len(information) == 1:
        return found
    lean = (information[0] - information[1]) / np.maximum(information.sum(0), 1e-300)
    return found + 2 * lean * (matrix[-1, low] - matrix[-1, high]) + lean**2 * own[-1]


def standardise_residuals(
    residuals: np.ndarray,
    pairs: Pairs,
    information: np.ndarray,
    covariance: Covariance | DenseCovariance,
    errors: np.ndarray | None,
) -> np.ndarray:
    """Returns residuals of variance 1, given them in units of their pairs' own scatter.

    `information` is each pair's weight in the fit, by seat if an advantage was fitted. With scores,
    `errors` is that scatter. A pair that nothing else can contradict gets 0.
    """
    leverage = information.sum(0) * _measure_margins(pairs, covariance.inverse, information)
    kept = 1 - leverage
    if (
        errors is not None
        and isinstance(covariance, Covariance)
        and len(pairs.players) <= DENSE_PLAYERS
    ):
        # Scores are not weighted by their precision, so the fit's own variance is not that share.
        fitted = _measure_margins(pairs, replace(covariance, extra=None).full(), information)
        kept = np.maximum(1 - 2 * leverage + fitted / np.maximum(errors**2, 1e-300), kept**2)
    return np.where(kept > _ROUNDING, residuals / np.sqrt(np.maximum(kept, _ROUNDING)), 0.0)
