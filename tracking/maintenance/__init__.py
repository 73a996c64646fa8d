"""Looks after a store: checks and tidies it, packs and exports runs, and merges others in."""

from ._checking import Damage, check
from ._cleaning import clean
from ._exporting import export
from ._merging import Merged, merge
from ._packing import Packed, pack
from ._redacting import Redacted, redact
from ._space import empty_trash, usage

__all__ = [
    "Damage",
    "Merged",
    "Packed",
    "Redacted",
    "check",
    "clean",
    "empty_trash",
    "export",
    "merge",
    "pack",
    "redact",
    "usage",
]
