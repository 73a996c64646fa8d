"""Puts into words the reasons not to take a fit at face value."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from . import solver
from .results import Pairs

if TYPE_CHECKING:
    from .fitting import Fit

BOUNDS = "Perfect scores make these ratings only bounds"
FIT_THE_SEATS = "fit it with first_move (--first-move)"


class RatingWarning(UserWarning):
    """A reason not to take some of the ratings at face value."""


def some(names: Sequence[Hashable]) -> str:
    more = f" and {len(names) - 4} more" if len(names) > 4 else ""
    return ", ".join(map(repr, names[:4])) + more


def seat_shifts(pairs: Pairs, solution: solver.Solution) -> np.ndarray:
    """Returns how far each rating would be off, for each eElo of an advantage left unfitted."""
    lean = pairs.games[0] - pairs.games[1]
    if not lean.any():
        return np.zeros(len(pairs.players))
    tilt = solution.information[0] * lean / pairs.met
    return (solution.inverse @ np.append(pairs.by_player(tilt, -tilt), 0))[:-1]


def of(fit: Fit, repeating: list[Hashable], lopsided: list[Hashable]) -> Iterator[str]:
    if len(fit.groups) > 1:
        listed = "; ".join(some(group) for group in fit.groups[:5])
        yield f"No games connect these {len(fit.groups)} groups, so they do not compare: {listed}."
    if fit.bounds:
        yield f"{BOUNDS}: {some(list(fit.bounds))}."
    if fit.cycles:
        rings = "; ".join(" beats ".join(map(repr, [*ring, ring[0]])) for ring in fit.cycles)
        yield f"These results go round in a cycle, which no ratings can describe: {rings}."
    if fit.repeats:
        yield (
            f"{fit.repeats:,} games repeat another move for move, and count only once, "
            f"in the pairs {some(repeating)}; vary the openings to learn more."
        )
    if lopsided:
        yield (
            f"The seats are unbalanced, so any advantage in moving first skews the ratings of "
            f"{some(lopsided)}; {FIT_THE_SEATS}."
        )
    if fit.first_move and fit.first_move[1] ** 2 * solver.ADVANTAGE_PRECISION > 0.5:
        yield (
            "The first move cannot be told apart from the ratings, hence the wide errors; "
            "play some pairs from both seats."
        )
