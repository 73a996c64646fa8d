"""What two players' games with each other say of which is better."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd
from scipy import special

from . import fitting, sequential
from .results import COLUMNS, DIFFERENCE
from .seatings import Seatings, has_player_rows, pair_up_rows
from .sequential import SequentialTest


@dataclass(frozen=True)
class Match:
    """The outcome of `arena.match`. Every figure is for `a`, and from these two's games alone.

    Attributes:
        a: The first player's name.
        b: The second player's name.
        eelo: The gap: the log-odds of `a`'s share of the points. None in a game with scores.
        stderr: Its standard error, or likewise None.
        bound: `lower` or `upper` if a perfect score makes the gap only a bound, and else empty.
        games: The games played, from both seats.
        wins: The games that `a` won. Where the two share more than two seats, it wins if its
            seats' mean place or return is the better, and `eelo` or `score` is their ratings' gap.
        draws: The games drawn.
        losses: The games that `a` lost.
        superiority: The likelihood that `a` is the stronger, from 0 to 1. It holds for a number of
            games that was fixed beforehand, and not for one that was chosen by looking at it.
        sprt: The sequential test's lower and higher gap, in `sprt_unit`, or None with no test.
        llr: The sequential test's log-likelihood ratio, or None if there was no test.
        verdict: `H1` if the test accepted its higher gap, `H0` if its lower one, and None if it
            reached neither or there was no test.
        sprt_unit: The unit that `sprt` was given in: `eElo`, `Elo`, `nElo`, or `score` for the
            game's own. None with no test.
        random_openings: The games that began with random moves, as two greedy policies' do.
        score: `a`'s mean return a game, with the two seats counted equally. None in a game with no
            scores. In one that has them, a win is a game that ended ahead.
        score_stderr: Its standard error, in which a deal's two games are one sample, or None.
        is_difference: Whether the game is not zero-sum, so that `score` is `a`'s return less `b`'s.
    """

    a: Hashable
    b: Hashable
    eelo: float | None
    stderr: float | None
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
    score: float | None = None
    score_stderr: float | None = None
    is_difference: bool = False


def describe_gap(found: Match) -> str:
    """Returns a match's gap and its error, with their unit."""
    if found.score is None:
        return f"{found.eelo:+.3f} ± {found.stderr:.3f} eElo"
    digits = max(3, fitting.count_decimals(found.score_stderr))
    return f"{found.score:+z.{digits}f} ± {found.score_stderr:.{digits}f} a game"


def _tally_games(results: pd.DataFrame, player: Hashable) -> list[int]:
    """Returns the games that one of two players won, drew and lost."""
    if has_player_rows(results):
        leads = Seatings(results).compare_two(player)[0]
        return [int(games.sum()) for games in (leads > 0, leads == 0, leads < 0)]
    won, lost, draws = (results[column].fillna(0) for column in COLUMNS[2:5])
    first = results["player1"] == player
    return [round(games.sum()) for games in (won.where(first, lost), draws, lost.where(first, won))]


def summarise_match(
    results: pd.DataFrame, a: Hashable, b: Hashable, test: SequentialTest | None
) -> Match:
    """Sums up results that are all between `a` and `b`, who may share the seats of tables."""
    fit = fitting.fit_without_warnings(results := pair_up_rows(results), b)
    (gap, stderr), is_scored = fit.difference(a, b), fit.unit == "score"
    wins, drawn, losses = _tally_games(results, a)
    llr = test.llr(sequential.count_outcomes(results, a)) if test else None
    return Match(
        a,
        b,
        eelo=None if is_scored else gap,
        stderr=None if is_scored else stderr,
        score=gap if is_scored else None,
        score_stderr=stderr if is_scored else None,
        is_difference=bool(results.attrs.get(DIFFERENCE)),
        bound=fit.bounds.get(a, ""),
        games=wins + drawn + losses,
        wins=wins,
        draws=drawn,
        losses=losses,
        superiority=float(special.ndtr(gap / stderr)) if stderr else math.nan,
        sprt=(test.low, test.high) if test else None,
        llr=llr,
        verdict=test.verdict(llr) if test and llr is not None else None,
        sprt_unit=test.unit if test else None,
    )
