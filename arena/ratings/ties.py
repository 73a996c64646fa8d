"""The Plackett-Luce chance that some players, in any order, all finish ahead of the rest.

It is the marginal likelihood of Kalbfleisch and Prentice 1973. If each finishes after an
exponential time with its odds as the rate, and r is a tied player's odds over the rest's sum, it is
∫ e^-u Π (1 - e^-ru) du.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import special

_STEP = 0.4
_LOG_TIMES = np.arange(-20, 4.5, _STEP)  # the trapezoid rule in log u, which is good to 1e-8
_GAMES = 4096  # that are worked on at once


def find_ties(begins: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yields the first row, the size and the games of ties that are not for last.

    `begins` is (seats, games), best first, and marks each row that does not tie with the one above.
    """
    for start in range(len(begins)):
        going = begins[start]
        for stop in range(start + 2, len(begins)):
            going = going & ~begins[stop - 1]
            games = np.flatnonzero(going & begins[stop])
            for at in range(0, len(games), _GAMES):
                yield start, stop - start, games[at : at + _GAMES]


def evaluate_tie(odds: np.ndarray, count: int) -> tuple[float, np.ndarray, np.ndarray]:
    """Returns the log-likelihood that the first `count` rows of each game beat its other rows.

    Its slope by each log of `odds` follows, and its second derivatives, but for the diagonal.
    """
    shares = odds[count:] / (rest := odds[count:].sum(0))
    rates = np.clip((odds[:count] / rest)[..., None] * np.exp(_LOG_TIMES), 1e-300, 500)
    logs = np.log(-np.expm1(-rates)).sum(0) + _LOG_TIMES - np.exp(_LOG_TIMES)
    totals = special.logsumexp(logs, axis=1)
    weights, pulls = np.exp(logs - totals[:, None]), rates / np.expm1(rates)
    slope = (pulls * weights).sum(2)
    among = np.einsum("igt,jgt->ijg", pulls * weights, pulls) - slope[:, None] * slope
    bends = among.sum(1) + (pulls * (1 - rates - pulls) * weights).sum(2)
    across = -bends[:, None] * shares
    others = (bends + slope).sum(0) * shares[:, None] * shares
    curvature = np.vstack([np.hstack([among, across]), np.hstack([across.swapaxes(0, 1), others])])
    gain = float((totals + np.log(_STEP)).sum())
    return gain, np.vstack([slope, -slope.sum(0) * shares]), curvature
