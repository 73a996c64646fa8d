"""Trains game-playing agents, plays their snapshots against each other, and rates them."""

import lazy_loader

from . import _store_extension  # noqa: F401

# The names in __init__.pyi load on first use, so that rating and plotting do not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
