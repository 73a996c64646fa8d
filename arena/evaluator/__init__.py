"""Plays games between agents. It knows nothing of runs or of the disk."""

from .chunk import ChunkEvaluator
from .chunks import evaluate
from .results import Progress, Result

__all__ = ["ChunkEvaluator", "Progress", "Result", "evaluate"]
