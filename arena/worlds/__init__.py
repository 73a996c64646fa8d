"""Games, played in batches."""

from .contract import check_world
from .hex import Hex
from .openspiel import OpenSpiel
from .protocol import TensorWorld, Transition, World

__all__ = ["Hex", "OpenSpiel", "TensorWorld", "Transition", "World", "check_world"]
