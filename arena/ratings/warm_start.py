"""A close first guess for a big table in which most pairs have met, so that Newton needs one step.

It is the fixed-point iteration of Newman 2023, "Efficient computation of rankings from pairwise
comparisons", with Anderson acceleration. Each pass is three operations on a float32 matrix.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg, sparse

from .results import Pairs

_PASSES, _MEMORY, _TOLERANCE = 60, 6, 4e-6


def is_worthwhile(pairs: Pairs) -> bool:
    """Tells whether there are enough players, and pairs that met, for a guess to save time."""
    n = len(pairs.players)
    return n >= 100 and 16 * len(pairs.low) > n * n


def guess_ratings(pairs: Pairs, games: np.ndarray, points: np.ndarray) -> np.ndarray | None:
    """Returns ratings from each pair's games and `low`'s points, or None if they do not settle."""
    n = len(pairs.players)
    won, lost = (
        sparse.csr_array((x.astype(np.float32), pairs.high, pairs.starts), (n, n)).toarray()
        for x in (points, games - points)
    )
    won += lost.T
    x, ones, work = np.zeros(n), np.ones(n, np.float32), lost
    images, changes = [], []
    with np.errstate(all="ignore"):
        for _ in range(_PASSES):
            strength = np.exp(x, dtype=np.float32)
            np.divide(won, np.add(strength[:, None], strength, out=work), out=work)
            gained = linalg.blas.sgemv(1, work.T, strength, trans=True)
            image = np.log(gained / linalg.blas.sgemv(1, work.T, ones), dtype=float)
            if not np.isfinite(image).all():
                return None
            images.append(image - image.mean())
            changes.append(images[-1] - x)
            x = images[-1]
            if np.abs(changes[-1]).max() < _TOLERANCE:
                return x
            if len(changes) > 2:
                mix = linalg.lstsq(np.diff(changes[-_MEMORY:], axis=0).T, changes[-1])[0]
                x = x - np.einsum("i,ij", mix, np.diff(images[-_MEMORY:], axis=0))
    return None
