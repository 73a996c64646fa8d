"""Trains game-playing agents, plays their snapshots against each other, and rates them."""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import AgentError, ArenaError, IllegalMoveError, NetworkError, TournamentError

if TYPE_CHECKING:
    from . import agents, analysis, common, ratings, schedules, worlds
    from .evaluator import ChunkEvaluator, Part, Progress, Result, Sample, evaluate
    from .tournament import Match, Watcher, match, play, probe, watch
    from .training import PolicySwitch, ppo, train

__all__ = [
    "AgentError",
    "ArenaError",
    "ChunkEvaluator",
    "IllegalMoveError",
    "Match",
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
    "match",
    "play",
    "ppo",
    "probe",
    "ratings",
    "schedules",
    "train",
    "watch",
    "worlds",
]

_HOMES = {
    "ChunkEvaluator": "evaluator",
    "Match": "tournament",
    "Part": "evaluator",
    "PolicySwitch": "training",
    "Progress": "evaluator",
    "Result": "evaluator",
    "Sample": "evaluator",
    "Watcher": "tournament",
    "evaluate": "evaluator",
    "match": "tournament",
    "play": "tournament",
    "ppo": "training",
    "probe": "tournament",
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
