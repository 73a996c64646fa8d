"""Other programs as agents, over GTP and UCI."""

from .engine import Engine

__all__ = ["Engine"]
