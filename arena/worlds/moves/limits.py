"""The limit on a game's moves, and how many games it may cut off if nobody chose it."""

from __future__ import annotations

from typing import Any

from ..._errors import RulesError, check_int
from ..traits import get_traits

_TOLERATED = 0.05  # of the games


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


def refuse_cut_offs(world: Any, cut_off: int, games: int) -> None:
    """Raises if a default limit has cut off more than a few percent of a world's games."""
    limit = get_move_limit(world)
    if isinstance(limit, DefaultLimit) and cut_off > _TOLERATED * games:
        is_param = world.rules.startswith(("openspiel/", "pettingzoo"))
        where = "" if is_param else " where you define the game"
        raise RulesError(
            f"At least {cut_off:,} of {games:,} games are cut off at {limit} moves, too many to "
            f"score as draws; give a higher max_moves{where}, or max_moves={limit} to accept that."
        )
