"""Games, played in batches."""

from .contract import check_world
from .hex import Hex
from .protocol import TensorWorld, Transition, World

__all__ = ["Hex", "TensorWorld", "Transition", "World", "check_world"]
