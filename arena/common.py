"""Rebuilds a run's worlds and agents from its params and snapshots.

A run names its game, its network and perhaps its agent, and those names are looked up here. So
loading a run never imports or runs anything but what the program or a plug-in has registered.
"""

from ._loading import agent, worlds
from ._registry import register_agent, register_game, register_network

__all__ = ["agent", "register_agent", "register_game", "register_network", "worlds"]
