"""Work on a whole store."""

from ._checking import Damage, check
from ._merging import Merged, merge

__all__ = ["Damage", "Merged", "check", "merge"]
