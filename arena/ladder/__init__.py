"""The reference players. Ratings count from them, so their moves must never change."""

from __future__ import annotations

import torch

from .._errors import ArenaError
from ..worlds import Hex, OpenSpiel, World
from ..worlds.kit import CompiledWorld
from ..worlds.traits import get_traits, why_unsearchable
from . import hex_rollouts, random_play, uct


def choose_moves(world: World, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
    """Returns each game's action, as the rung with so many playouts picks it."""
    if playouts == 0:
        return random_play.draw_actions(world, seeds)
    if reason := why_unsearchable(get_traits(world)):
        raise ArenaError(f"{reason}; of the ladder, only random can play.")
    if type(world) is Hex:  # exactly, since a subclass may have other rules
        return hex_rollouts.search(world, playouts, seeds)
    if type(world) is CompiledWorld:
        return uct.search(world, playouts, random_play.mix(seeds))
    if isinstance(world, OpenSpiel):
        return world._run_own_search(playouts, random_play.mix(seeds))
    return random_play.search(world, playouts, seeds)
