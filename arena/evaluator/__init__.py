"""Plays games between agents. It knows nothing of runs or of the disk."""

from .chunked import ChunkEvaluator, evaluate
from .results import Part, Progress, Result, Sample

__all__ = ["ChunkEvaluator", "Part", "Progress", "Result", "Sample", "evaluate"]
