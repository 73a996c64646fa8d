"""The game kit: a game's rules as plain functions, compiled for the search."""

from .game import CompiledGame
from .world import CompiledWorld

__all__ = ["CompiledGame", "CompiledWorld"]
