"""What two players' games with each other say of which is better."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd
from scipy import special

from . import fitting, sequential
from .results import COLUMNS
from .sequential import SequentialTest


@dataclass(frozen=True)
class Match:
    """The outcome of `arena.match`. Every figure is for `a`, and from these two's games alone.

    Attributes:
        a: The first player's name.
        b: The second player's name.
        eelo: The gap: the log-odds of `a`'s share of the points.
        stderr: Its standard error.
        bound: `lower` or `upper` if a perfect score makes the gap only a bound, and else empty.
        games: The games played, from both seats.
        wins: The games that `a` won.
        draws: The games drawn.
        losses: The games that `a` lost.
        superiority: The likelihood that `a` is the stronger, from 0 to 1. It holds for a number of
            games that was fixed beforehand, and not for one that was chosen by looking at it.
        sprt: The sequential test's lower and higher gap, in `sprt_unit`, or None with no test.
        llr: The sequential test's log-likelihood ratio, or None if there was no test.
        verdict: `H1` if the test accepted its higher gap, `H0` if its lower one, and None if it
            reached neither or there was no test.
        sprt_unit: The unit that `sprt` was given in: `eElo`, `Elo` or `nElo`. None with no test.
        random_openings: The games that began with random moves, as two greedy policies' do.
    """

    a: Hashable
    b: Hashable
    eelo: float
    stderr: float
    bound: str
    games: int
    wins: int
    draws: int
    losses: int
    superiority: float
    sprt: tuple[float, float] | None
    llr: float | None
    verdict: str | None
    sprt_unit: str | None
    random_openings: int = 0


def summarise_match(
    results: pd.DataFrame, a: Hashable, b: Hashable, test: SequentialTest | None
) -> Match:
    """Sums up results that are all between `a` and `b`."""
    fit, first = fitting.fit_without_warnings(results, b), results["player1"] == a
    eelo, stderr = fit.difference(a, b)
    won, lost, draws = (results[column].fillna(0) for column in COLUMNS[2:5])
    wins, losses = round(won.where(first, lost).sum()), round(lost.where(first, won).sum())
    drawn = round(draws.sum())
    llr = test.llr(sequential.count_outcomes(results, a)) if test else None
    return Match(
        a,
        b,
        eelo,
        stderr,
        bound=fit.bounds.get(a, ""),
        games=wins + drawn + losses,
        wins=wins,
        draws=drawn,
        losses=losses,
        superiority=float(special.ndtr(eelo / stderr)) if stderr else math.nan,
        sprt=(test.low, test.high) if test else None,
        llr=llr,
        verdict=test.verdict(llr) if test and llr is not None else None,
        sprt_unit=test.unit if test else None,
    )
