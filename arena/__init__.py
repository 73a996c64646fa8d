"""Trains game-playing agents, plays their snapshots against each other, and rates them."""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import AgentError, ArenaError, IllegalMoveError, NetworkError

if TYPE_CHECKING:
    from . import agents, analysis, common, ratings, schedules, worlds
    from .evaluator import ChunkEvaluator, Part, Progress, Result, Sample, evaluate
    from .tournament import TournamentError, Watcher, play, watch
    from .training import PolicySwitch, ppo, train

__all__ = [
    "AgentError",
    "ArenaError",
    "ChunkEvaluator",
    "IllegalMoveError",
    "NetworkError",
    "Part",
    "PolicySwitch",
    "Progress",
    "Result",
    "Sample",
    "TournamentError",
    "Watcher",
    "agents",
    "analysis",
    "common",
    "evaluate",
    "play",
    "ppo",
    "ratings",
    "schedules",
    "train",
    "watch",
    "worlds",
]

_HOMES = {
    "ChunkEvaluator": "evaluator",
    "Part": "evaluator",
    "PolicySwitch": "training",
    "Progress": "evaluator",
    "Result": "evaluator",
    "Sample": "evaluator",
    "TournamentError": "tournament",
    "Watcher": "tournament",
    "evaluate": "evaluator",
    "play": "tournament",
    "ppo": "training",
    "train": "training",
    "watch": "tournament",
}


def __getattr__(name: str) -> Any:
    # On demand, so that rating and plotting do not wait for torch.
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name in __all__:
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
