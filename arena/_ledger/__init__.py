"""A store's games, and the ratings that follow from them. It needs no torch."""

from .conditions import BOOK_MARK
from .fitter import Fitter
from .tables import Identity, Ledger

__all__ = ["BOOK_MARK", "Fitter", "Identity", "Ledger"]
