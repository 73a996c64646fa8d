"""What kind of game a world is, and so whether eelo can play it, and whether it can search it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .._errors import check_int

# What a user's world may declare, as attributes that are true or false. It may also have `n_seats`.
DECLARED = (
    "has_chance",
    "hides_information",
    "is_simultaneous",
    "has_scores",
    "is_zero_sum",
    "omits_history",
)


@dataclass(frozen=True)
class Traits:
    """A game's description. The defaults are those of a world that declares nothing."""

    n_seats: int = 2
    has_chance: bool = False
    hides_information: bool = False
    is_simultaneous: bool = False  # each seat's part of such a move is a hidden turn
    has_scores: bool = False  # the amounts of the returns count, and not only their order
    is_zero_sum: bool = True
    is_cooperative: bool = False
    omits_history: bool = False  # `obs` lacks something that all know from the moves so far
    is_copyable: bool = True  # False if a position cannot be copied, as in PettingZoo
    max_moves: int | None = None  # the length at which eelo cuts a game off
    is_simulator: bool = False  # a function that plays a whole game, so there is no world

    def __post_init__(self) -> None:
        if self.is_simultaneous:
            object.__setattr__(self, "hides_information", True)
        if not self.is_zero_sum:
            object.__setattr__(self, "has_scores", True)

    @property
    def is_searchable(self) -> bool:
        return not why_unsearchable(self)

    @property
    def has_tables(self) -> bool:
        """Whether its games are scheduled and stored one by one, and not by pairs of players."""
        return self.n_seats > 2 or self.is_simulator

    @property
    def has_secrets(self) -> bool:
        """Whether a world holds more than its mover may know: hidden things, or future chance."""
        return self.has_chance or self.hides_information

    @property
    def is_listed(self) -> bool:
        """Whether results list each game's score, so that a deal's two games can be paired."""
        return self.has_chance or self.has_scores


class HasTraits:
    """Gives one of eelo's worlds, which holds `_traits`, the attributes that a user's declares."""

    @property
    def _traits(self) -> Traits:
        raise NotImplementedError

    @property
    def n_seats(self) -> int:
        """The number of players in a game."""
        return self._traits.n_seats

    @property
    def has_chance(self) -> bool:
        """Whether cards, dice or the like are drawn from each game's seed."""
        return self._traits.has_chance

    @property
    def hides_information(self) -> bool:
        """Whether `obs` leaves out something that the mover may not know."""
        return self._traits.hides_information

    @property
    def is_simultaneous(self) -> bool:
        """Whether the seats choose at once, which is played as a hidden turn for each."""
        return self._traits.is_simultaneous

    @property
    def has_scores(self) -> bool:
        """Whether the rewards are amounts, and not only a win, a loss, a draw or a place."""
        return self._traits.has_scores

    @property
    def is_zero_sum(self) -> bool:
        """Whether the seats' scores always cancel. It is true of a game that has none."""
        return self._traits.is_zero_sum

    @property
    def omits_history(self) -> bool:
        """Whether `obs` leaves out something that all players know from the moves so far."""
        return self._traits.omits_history


def get_traits(world: Any) -> Traits:
    """Returns any world's traits. eelo's worlds hold theirs, and a user's may declare some."""
    declared: Any = {name: bool(getattr(world, name)) for name in DECLARED if hasattr(world, name)}
    if hasattr(world, "n_seats"):
        declared["n_seats"] = check_int("A world's n_seats", world.n_seats, minimum=1)
    return replace(getattr(world, "_traits", Traits()), **declared)


def why_unplayable(traits: Traits) -> str | None:
    """Returns the words that follow a game's name if eelo cannot play it, and otherwise None."""
    if traits.n_seats < 2:
        return "does not have two players; eelo plays games of two or more"
    if traits.is_cooperative:
        return "is cooperative, so no player can be rated against another"
    return None


def why_unsearchable(traits: Traits) -> str | None:
    """Returns a sentence, with no full stop, if neither our search nor the ladder can play."""
    reasons = {
        "A search of this game would see what is hidden": traits.hides_information,
        "A search of this game would see the chance that is to come": traits.has_chance,
        "This game has more than two seats, and a search takes two": traits.n_seats > 2,
        "This game has scores, and a search values only wins": traits.has_scores,
        "This game's positions cannot be copied, so nothing can search it": not traits.is_copyable,
    }
    return next((reason for reason in reasons if reasons[reason]), None)
