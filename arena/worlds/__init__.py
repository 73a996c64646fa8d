"""Games, played in batches."""

from .adapters.batch import PythonWorld
from .adapters.openspiel.world import OpenSpiel
from .adapters.pettingzoo.world import PettingZoo
from .adapters.python import PythonGame
from .contract import check_world
from .games.hex.world import Hex
from .games.in_a_row import ConnectFour, Gomoku, TicTacToe
from .games.othello import Othello
from .games.pig import Pig
from .games.poker import KuhnPoker, LeducPoker
from .kit import CompiledGame, CompiledWorld
from .protocol import TensorWorld, Transition, World

__all__ = [
    "CompiledGame",
    "CompiledWorld",
    "ConnectFour",
    "Gomoku",
    "Hex",
    "KuhnPoker",
    "LeducPoker",
    "OpenSpiel",
    "Othello",
    "PettingZoo",
    "Pig",
    "PythonGame",
    "PythonWorld",
    "TensorWorld",
    "TicTacToe",
    "Transition",
    "World",
    "check_world",
]
