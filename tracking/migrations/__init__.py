"""Brings old experiments in, and tidies them. Each call can be killed and made again."""

from ._jsonl import jsonl
from ._pavlov import pavlov
from ._pruning import prune
from ._running import Problem, Report
from ._tags import tags

__all__ = ["Problem", "Report", "jsonl", "pavlov", "prune", "tags"]
