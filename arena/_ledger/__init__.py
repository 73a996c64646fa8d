"""A store's games, and the ratings that follow from them. It needs no torch."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from . import checking, exporting, packing, ratings  # noqa: F401
    from .conditions import BOOK_MARK
    from .refitting import Fitter
    from .tables import Identity, Ledger

__all__ = ["BOOK_MARK", "Fitter", "Identity", "Ledger"]

# On demand, since checking and packing a ledger need no pandas.
_MODULES = ["checking", "exporting", "packing", "ratings"]
_HOMES = {"conditions": ["BOOK_MARK"], "refitting": ["Fitter"], "tables": ["Identity", "Ledger"]}
__getattr__, __dir__, _ = lazy_loader.attach(__name__, _MODULES, _HOMES)
