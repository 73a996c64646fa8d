"""Games, played in batches."""

from .contract import check_world
from .hex import Hex
from .in_a_row import ConnectFour, Gomoku, TicTacToe
from .kit import CompiledGame, CompiledWorld
from .openspiel import OpenSpiel
from .othello import Othello
from .protocol import TensorWorld, Transition, World
from .python_game import PythonGame, PythonWorld

__all__ = [
    "CompiledGame",
    "CompiledWorld",
    "ConnectFour",
    "Gomoku",
    "Hex",
    "OpenSpiel",
    "Othello",
    "PythonGame",
    "PythonWorld",
    "TensorWorld",
    "TicTacToe",
    "Transition",
    "World",
    "check_world",
]
