"""Imports old experiments into the store, applies users' own migrations, and prunes unwanted runs.

Each call can be killed and made again. docs/migrations.md is the guide.
"""

from ._folders import folders
from ._jsonl import jsonl
from ._own import apply, undo
from ._pavlov import pavlov
from ._pruning import prune
from ._running import Problem, Report
from ._tags import tags

__all__ = ["Problem", "Report", "apply", "folders", "jsonl", "pavlov", "prune", "tags", "undo"]
