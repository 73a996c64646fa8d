"""Every game that `arena play` has played in a store."""

from .tables import BOOK_MARK, Ledger

__all__ = ["BOOK_MARK", "Ledger"]
