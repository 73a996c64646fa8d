from . import agents, analysis, common, ratings, schedules, worlds
from ._errors import AgentError, ArenaError, IllegalMoveError, NetworkError, TournamentError
from ._opponents import opponents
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
    "opponents",
    "play",
    "ppo",
    "probe",
    "ratings",
    "schedules",
    "train",
    "watch",
    "worlds",
]
