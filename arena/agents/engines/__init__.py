"""Other programs as players, over GTP and UCI."""

from .engine import Engine

__all__ = ["Engine"]
