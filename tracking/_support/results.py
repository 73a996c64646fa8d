"""The ledger's games by their players' names, which `arena._ledger.exporting` works out."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .._errors import TrackingError
from .ratings import LEDGER


def by_league(root: Path, runs: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each league's rules, and the columns of a table of these runs' games in it."""
    if not (root / LEDGER).exists():
        return
    owner = importlib.import_module("arena._ledger.exporting")
    try:
        yield from owner.by_league(runs)
    except owner.ArenaError as error:
        raise TrackingError(str(error)) from None
