"""Imports folders of checkpoints, configs and logs, as training scripts leave them.

`importing` checks a call's arguments. `finding`, `series` and `sharing` then sort the files into
runs, and for each, `following` picks the stored run that it goes on with, by what `comparing` has
read. `storing` writes what that run lacks.
"""

from .importing import folders, jsonl

__all__ = ["folders", "jsonl"]
