"""Games that are scheduled one by one: those with more than two seats, and simulators'."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple


class Table(NamedTuple):
    """One game to play. The tables of one deal have the same players, in other seats."""

    players: tuple[Hashable, ...]  # by seat. A player may have several
    deal: int  # the seed of its chance, from 0 to 2**63 - 1. With the seats it seeds the moves too


class TableResult(NamedTuple):
    """How the game at a table ended."""

    table: Table
    returns: tuple[float, ...] | None  # by seat, or None if it failed and so is nobody's win
    failure: str | None = None  # why, in a few words
    moves: int = 0
    is_cut_off: bool = False
    actions: tuple[Any, ...] | None = None  # if the game is kept
