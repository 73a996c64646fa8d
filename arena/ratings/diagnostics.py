"""Finds the reasons not to take a fit at face value."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from . import solver
from .misfit import Misfit
from .results import Pairs
from .standard_errors import Covariance, DenseCovariance

_WORST_PAIRS, _MOST_UPSETS = 3, 30  # to name, and to examine
_FALSE_REVERSALS = 0.05
_LOOSE = 0.25  # of the range of scores: how far pairs' means may usually be from their gaps
_WIDESPREAD = 0.02  # of the pairs that met
_SWAP_SEATS = "play some pairs from both seats"


@dataclass(frozen=True)
class Caveat:
    """A reason not to take some of a fit's ratings at face value. `str` gives it as a sentence.

    Attributes:
        kind: What is wrong. `groups`: some players are not connected by games. `bounds`: some have
            perfect scores. `cycles`: results go round in a ring. `repeats`: games were repeated
            move for move. `seats`: unbalanced seats skew some ratings. `first_move`: the first
            mover's advantage cannot be told apart from the ratings. `misfit`: one scale does not
            fit the results, and has some pairs the wrong way round or, with scores, far off.
        problem: The same in words, with the players that it concerns.
        advice: What to do about it. Empty if nothing helps.
    """

    kind: Literal["groups", "bounds", "cycles", "repeats", "seats", "first_move", "misfit"]
    problem: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.problem}; {self.advice}." if self.advice else f"{self.problem}."


ONE_SEAT = Caveat(
    "seats",
    "No pair swapped seats, so the scores include any advantage in moving first",
    _SWAP_SEATS,
)


class RatingWarning(UserWarning):
    """A reason not to take some of the ratings at face value."""


def abridge_names(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(map(repr, names[:4])) + more


def estimate_seat_shifts(pairs: Pairs, solution: solver.Solution) -> np.ndarray:
    """Returns how far each rating is off, for each eElo of first-move advantage left unfitted."""
    lean = pairs.games[0] - pairs.games[1]
    if not lean.any():
        return np.zeros(len(pairs.players))
    tilt = solution.information[0] * lean / pairs.met
    return (solution.inverse @ np.append(pairs.by_player(tilt, -tilt), 0))[:-1]


def _find_reversals(
    pairs: Pairs,
    parameters: np.ndarray,
    covariance: Covariance | DenseCovariance,
    leads: np.ndarray,
) -> Iterator[tuple[int, int, str, str]]:
    """Yields those who clearly beat a player that is clearly rated above them, the worst first.

    Each comes as the winner, the loser, what the winner scores, and the gap in their ratings.
    The lead is judged by the number of pairs, and the gap is over two errors.
    Any large league has an odd upset, so they count only if they are widespread, or of the best.
    """
    gaps = parameters[pairs.low] - parameters[pairs.high]
    surety = -np.sign(gaps) * leads
    upsets = np.flatnonzero(surety > -special.ndtri(_FALSE_REVERSALS / len(gaps)))
    if len(upsets) < _WIDESPREAD * len(gaps):
        favourites = np.where(gaps > 0, pairs.low, pairs.high)
        upsets = upsets[favourites[upsets] == parameters[:-1].argmax()]
    for k in upsets[np.argsort(-(surety * np.abs(gaps))[upsets], kind="stable")][:_MOST_UPSETS]:
        winner, loser = (pairs.low[k], pairs.high[k])[:: 1 if gaps[k] < 0 else -1]
        if gaps[k] ** 2 <= 4 * covariance.measure_gap_variance(winner, loser):
            continue
        if pairs.deals is None:
            share = pairs.points[:, k].sum() / pairs.met[k]
            yield winner, loser, f"{share if gaps[k] < 0 else 1 - share:.0%}", f"{abs(gaps[k]):.2f}"
        else:
            mean = pairs.average_returns(parameters[-1])[k]
            yield winner, loser, f"{abs(mean):+.3g} a game", f"{abs(gaps[k]):.3g}"


def diagnose_misfit(
    pairs: Pairs,
    found: Misfit,
    parameters: np.ndarray,
    covariance: Covariance | DenseCovariance,
    leads: np.ndarray,
) -> Iterator[Caveat]:
    """Yields a caveat if a clear misfit makes the ratings wrong about who beats whom.

    Any other misfit only widens the errors, which is enough.
    """
    names = list(pairs.players)
    reversals = _find_reversals(pairs, parameters, covariance, leads) if found.is_clear else ()
    if worst := [
        f"{names[winner]!r} scores {score} against {names[loser]!r}, which is rated {gap} higher"
        for winner, loser, score, gap in itertools.islice(reversals, _WORST_PAIRS)
    ]:
        yield Caveat(
            "misfit",
            f"One scale does not fit these results (misfit {found.ratio:.1f}), and is wrong about "
            "who beats whom: " + "; ".join(worst),
            "judge those pairs by their own games",
        )


def diagnose_scores(pairs: Pairs, found: Misfit, parameters: np.ndarray) -> Iterator[Caveat]:
    """Yields a caveat if a clear misfit is large beside the range of the scores."""
    means = pairs.average_returns(parameters[-1])
    gaps = parameters[pairs.low] - parameters[pairs.high]
    misses = np.square(means - gaps) * pairs.met
    if found.is_clear and misses.sum() / pairs.met.sum() > (_LOOSE * np.abs(gaps).max()) ** 2:
        side = 1 if means[k := misses.argmax()] >= 0 else -1
        winner, loser = pairs.players[[pairs.low[k], pairs.high[k]][::side]]
        yield Caveat(
            "misfit",
            f"One scale does not fit these results (misfit {found.ratio:.1f}): {winner!r} takes "
            f"{side * means[k]:.3g} a game from {loser!r}, where their gap is {side * gaps[k]:.3g}",
            "judge a pair by its own games",
        )


def list_caveats(
    *,
    groups: Sequence[Sequence[Hashable]],
    bounds: Mapping[Hashable, str],
    cycles: Sequence[Sequence[Hashable]],
    repeats: int,
    is_confounded: bool,
    repeating: Sequence[Hashable],
    lopsided: Sequence[Hashable],
) -> Iterator[Caveat]:
    """Yields a caveat for each thing that is wrong with a fit.

    `repeating` is the pairs with repeated games, and `lopsided` the players whose ratings uneven
    seats may skew. `is_confounded` tells that the first mover's advantage was fitted, but is not
    known. The other arguments are the `Fit`'s fields.
    """
    if len(groups) > 1:
        listed = "; ".join(abridge_names(group) for group in groups[:5])
        problem = f"No games connect these {len(groups)} groups, so they do not compare: {listed}"
        yield Caveat("groups", problem)
    if bounds:
        problem = f"Perfect scores make these ratings only bounds: {abridge_names(list(bounds))}"
        yield Caveat("bounds", problem)
    if cycles:
        rings = "; ".join(" beats ".join(map(repr, [*ring, ring[0]])) for ring in cycles)
        problem = f"These results go round in a cycle, which no ratings can describe: {rings}"
        yield Caveat("cycles", problem)
    if repeats:
        problem = f"{repeats:,} games repeat another move for move, and count only once"
        problem += f", in the pairs {abridge_names(repeating)}"
        yield Caveat("repeats", problem, "vary the openings to learn more")
    if lopsided:
        problem = "The seats are unbalanced, so any advantage in moving first skews the ratings of "
        problem += abridge_names(lopsided)
        yield Caveat("seats", problem, "fit it with first_move (--first-move)")
    if is_confounded:
        problem = "The first move cannot be told apart from the ratings, hence the wide errors"
        yield Caveat("first_move", problem, _SWAP_SEATS)
