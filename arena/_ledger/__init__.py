"""A store's games, and the ratings that follow from them. It needs no torch."""

from .fitter import Fitter
from .tables import BOOK_MARK, Identity, Ledger

__all__ = ["BOOK_MARK", "Fitter", "Identity", "Ledger"]
