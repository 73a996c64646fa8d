"""Imports old experiments into the store, applies users' own migrations, and prunes unwanted runs.

Each call can be killed and made again. docs/migrations.md is the guide.
"""

from ._applying import apply, undo
from ._importers.folders import folders, jsonl
from ._importers.pavlov import pavlov
from ._importers.tags import tags
from ._pruning import prune
from ._reports import Problem, Report

__all__ = ["Problem", "Report", "apply", "folders", "jsonl", "pavlov", "prune", "tags", "undo"]
