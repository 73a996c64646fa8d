"""The game kit: a game as five functions, which are run as they are or compiled for the search."""

from .game import CompiledGame
from .world import CompiledWorld

__all__ = ["CompiledGame", "CompiledWorld"]
