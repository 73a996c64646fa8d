"""A store's games, and the ratings that follow from them. It needs no torch."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from .conditions import BOOK_MARK
    from .fitter import Fitter
    from .tables import Identity, Ledger

__all__ = ["BOOK_MARK", "Fitter", "Identity", "Ledger"]

# On demand, since checking and packing a ledger need no pandas.
_HOMES = {"conditions": ["BOOK_MARK"], "fitter": ["Fitter"], "tables": ["Identity", "Ledger"]}
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submod_attrs=_HOMES)
