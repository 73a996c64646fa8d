"""Checks a store for damage, clears what killed writers left, and merges another store into it."""

from ._checking import Damage, check
from ._cleaning import clean
from ._merging import Merged, merge

__all__ = ["Damage", "Merged", "check", "clean", "merge"]
