"""The limit on a game's moves, and how many games it may cut off if nobody chose it."""

from __future__ import annotations

from typing import Any

import torch

from ..._errors import RulesError, check_int
from ..protocol import Transition
from ..traits import Traits, get_traits

_TOLERATED = 0.05  # of the games
_ENDLESS = 10_000  # moves, in a world with no limit. Its random games end, but players may stall


class DefaultLimit(int):
    """A limit on moves that the user did not set. It is no rule, so it must seldom matter."""


USUAL_LIMIT = DefaultLimit(400)


def validate_limit(max_moves: Any, maximum: int | None = None) -> int:
    """Returns a user's `max_moves` as a whole number, and a default as it is."""
    if isinstance(max_moves, DefaultLimit):
        return max_moves
    return check_int("max_moves", max_moves, minimum=1, maximum=maximum)


def get_move_limit(world: Any) -> int | None:
    """Returns the length at which eelo cuts a world's games off, or None if it does not."""
    return get_traits(world).max_moves


def cut_endless_games(transition: Transition, moves: torch.Tensor, traits: Traits) -> Transition:
    """Ends the games of a world with no limit that have had far too many `moves`.

    The world has not started them again, so the caller must replace them.
    """
    if traits.max_moves or not (cut := moves >= _ENDLESS).any():
        return transition
    cut &= ~transition.terminal
    if (own := getattr(transition, "truncated", None)) is not None:
        cut |= own
    return Transition(transition.terminal | cut, transition.rewards, cut)


def refuse_cut_offs(world: Any, cut_off: int, games: int) -> None:
    """Raises if a default limit has cut off more than a few percent of a world's games."""
    limit = get_move_limit(world)
    if isinstance(limit, DefaultLimit) and cut_off > _TOLERATED * games:
        is_param = world.rules.startswith(("openspiel/", "pettingzoo"))
        where = "" if is_param else " where you define the game"
        rated = "rate by their scores so far" if get_traits(world).has_scores else "score as draws"
        raise RulesError(
            f"At least {cut_off:,} of {games:,} games are cut off at {limit} moves, too many to "
            f"{rated}; give a higher max_moves{where}, or max_moves={limit} to accept that."
        )
