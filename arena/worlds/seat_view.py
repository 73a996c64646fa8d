"""What an agent is given of a game that has cards or dice: only what its seat may see."""

from __future__ import annotations

from typing import Any

from .._errors import ArenaError
from .protocol import World
from .traits import DECLARED, Traits, get_traits

_SEEN = {"n_envs", "n_actions", "obs_shape", "seats", "valid", "obs", "device", "rules", *DECLARED}
_SEEN |= {"n_seats", "boardsize", "move_names", "parse_moves"}
_OPEN = {"states", "history"}  # where nothing is hidden


class WithheldError(ArenaError, AttributeError):
    """An agent asked a world for something that its seat may not know."""


class SeatView:
    """A world that cannot be stepped, and shows no more than its movers know."""

    def __init__(self, world: World, traits: Traits) -> None:
        self.__world, self._traits = world, traits

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in _SEEN or (name in _OPEN and not self._traits.hides_information):
            return getattr(self.__world, name)
        secret = (
            "what is hidden" if self._traits.hides_information else "the chance that is to come"
        )
        raise WithheldError(
            f"world.{name} could show {secret}, so an agent is not given it in this game; "
            "use world.obs and world.valid."
        )

    def __getitem__(self, index: Any) -> SeatView:
        return SeatView(self.__world[index], self._traits)

    def __repr__(self) -> str:
        return f"SeatView({self.n_envs} games)"


def get_whole_world(world: Any) -> World:
    """Returns the world behind a view, for code that only makes other games of its kind."""
    return world._SeatView__world if isinstance(world, SeatView) else world


def hide_secrets(world: World) -> Any:
    """Returns a world as agents get it: a `SeatView` if it has chance or hides anything."""
    traits = get_traits(world)
    is_bare = traits.has_secrets and not isinstance(world, SeatView)
    return SeatView(world, traits) if is_bare else world
