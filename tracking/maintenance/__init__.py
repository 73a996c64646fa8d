"""Checks a store for damage, and merges another store into it."""

from ._checking import Damage, check
from ._merging import Merged, merge

__all__ = ["Damage", "Merged", "check", "merge"]
