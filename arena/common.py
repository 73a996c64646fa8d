"""Rebuilds a run's worlds and agents from its params and snapshots.

A run names its game and its network, and those names are looked up here. So loading a run never
imports or runs anything that the program has not registered itself.
"""

from ._loading import agent, worlds
from ._registry import register_game, register_network

__all__ = ["agent", "register_game", "register_network", "worlds"]
