"""Steps PettingZoo's environments in place. Worker processes run this, so it imports no torch."""

from .turns import Source

__all__ = ["Source"]
