"""Each rating's error against some others, without the zero point's error, which they all share.

A quasi-variance (Firth and de Menezes 2004) is a number for each player, such that the sum of two
is about the variance of their gap. It depends on which players are compared, and the covariance
that it comes from is too large to keep. So each rating keeps a few *terms*, from which the
covariance among any of them can be rebuilt: a diagonal, plus a matrix of low rank.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

MOST_PLAYERS = 10_000  # past this, the dense covariance needs too much memory
_FACTORS, _FACTOR_PASSES, _WEIGHT_PASSES = 8, 25, 3
_LEAST = 1e-8  # of a variance, the share that is always the player's alone


def _find_factors(covariance: np.ndarray) -> np.ndarray:
    """Returns (players, factors) loadings F, such that the covariance less F·Fᵀ is near diagonal.

    It is canonical factor analysis (Rao 1955), with one step of subspace iteration in each pass.
    """
    n, variances = len(covariance), covariance.diagonal()
    ridged = covariance + np.diag(_LEAST * variances)
    alone = 1 / linalg.inv(ridged, overwrite_a=True, check_finite=False).diagonal()
    pushed = start = np.random.default_rng(0).normal(size=(n, min(n, _FACTORS)))
    for _ in range(_FACTOR_PASSES):
        scale = np.sqrt(np.clip(alone, _LEAST * variances, variances))[:, None]
        basis = np.linalg.qr(pushed)[0]
        pushed = covariance @ (basis / scale) / scale
        sizes, turn = np.linalg.eigh(basis.T @ pushed)
        sizes = np.maximum(sizes, 1)
        loadings = scale * (pushed @ turn) * np.sqrt(sizes - 1) / sizes
        alone = variances - np.square(loadings).sum(1)
    # Any rotation would do. This one is the same wherever the same games are fitted.
    return loadings @ linalg.orthogonal_procrustes(loadings, start)[0]


def split_covariance(covariance: np.ndarray) -> np.ndarray:
    """Returns a row of terms for each player, in eElo, whose squares add up to its variance.

    The first is the error that is its own. The second is what it may share with a few others, and
    so does not average out. The rest are its loadings on the factors that many share.
    """
    terms = np.zeros((len(covariance), 2 + _FACTORS))
    if (free := np.flatnonzero(covariance.diagonal() > 0)).size:  # the anchor has no error
        rest = covariance[np.ix_(free, free)]
        loadings = _find_factors(rest)
        rest -= loadings @ loadings.T
        alone = np.maximum(rest.diagonal(), 0)
        np.fill_diagonal(rest, 0)
        local = np.minimum(rest.max(1), alone)
        terms[free, :2] = np.sqrt(np.c_[alone - local, local])
        terms[free, 2 : 2 + loadings.shape[1]] = loadings
    return terms


def estimate_errors(terms: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the quasi-standard errors of two or more players, and the zero point's error.

    Both count from the players' mean, weighted by precision. So a gap's error is at most the sum of
    its two ends', and if their errors are independent it is the root of the sum of their squares.
    """
    alone, loadings = np.square(terms[:, :2]).sum(1), terms[:, 2:]
    variances = np.ones(len(terms))
    for _ in range(_WEIGHT_PASSES):
        weights = 1 / (variances + _LEAST)
        weights /= weights.sum()
        centre, of_mean = weights @ loadings, weights**2 @ alone
        about_mean = alone * (1 - 2 * weights) + of_mean + np.square(loadings - centre).sum(1)
        # A player is part of the mean, which hides that share of its variance.
        variances = np.maximum(about_mean, 0) / np.maximum(1 - weights, _LEAST)
    return np.sqrt(variances), float(np.sqrt(of_mean + centre @ centre))
