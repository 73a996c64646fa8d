"""Looks after a store: checks and tidies it, packs and exports runs, and merges others in."""

from ._checking import Damage, check
from ._cleaning import clean, empty_trash, usage
from ._export import export
from ._merging.stores import Merged, merge
from ._packs.packing import Packed, pack
from ._redacting import Redacted, redact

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
