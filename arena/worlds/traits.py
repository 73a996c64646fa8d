"""What kind of game a world is, and whether eelo can play that kind."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Traits:
    """A game's description. The defaults are those of a world that declares nothing."""

    n_seats: int = 2
    is_simultaneous: bool = False
    has_chance: bool = False
    hides_information: bool = False
    has_scores: bool = False  # any rewards but a win against a loss, or a draw
    omits_history: bool = False  # `obs` lacks something that all know from the moves so far
    is_searchable: bool = True  # False if a position cannot be copied, as in PettingZoo
    max_moves: int | None = None  # the length at which eelo cuts a game off


def get_traits(world: Any) -> Traits:
    """Returns any world's traits. eelo's worlds hold theirs, and a user's may declare one."""
    omits_history = bool(getattr(world, "omits_history", False))
    return replace(getattr(world, "_traits", Traits()), omits_history=omits_history)


def why_unplayable(traits: Traits) -> str | None:
    """Returns the words that follow a game's name if eelo cannot play it, and otherwise None."""
    faults = {
        "does not have two players": traits.n_seats != 2,
        "is not turn-based": traits.is_simultaneous,
        "has chance in it": traits.has_chance,
        "hides information": traits.hides_information,
        "is not zero-sum": traits.has_scores,
    }
    playable = "two-player, zero-sum, turn-based games of perfect information with no chance"
    return next((f"{fault}; eelo plays {playable}" for fault in faults if faults[fault]), None)
