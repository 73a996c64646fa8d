"""Opening books: read from a file or given as a list, and checked against each league's game."""

from __future__ import annotations

import hashlib
import json
import os
import warnings
from dataclasses import dataclass, field
from typing import Any

from ..._errors import ArenaError
from ..._ledger import BOOK_MARK, conditions
from ...worlds.moves import replaying
from ..players.leagues import League
from . import book_files

_BLOCK = 512  # openings that are checked at once, so that a large book needs little memory


@dataclass(frozen=True)
class Book:
    """One league's openings, as actions and as names. With none, `rules` is the game's own.

    An opening that starts from a position has its FEN before its moves.
    """

    rules: str
    actions: list[list[Any]]
    moves: list[list[Any]]
    source: tuple[str, str] = field(default=("", ""), compare=False)
    """Its file's name, and a checksum of it as it was given, by which views are asked for it."""


class Openings:
    """The `openings` argument of `play`: a file, a list or None, not yet checked against a game."""

    def __init__(self, given: Any) -> None:
        self._file = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        self._numbers: list[int] = []
        if self._file is not None:
            self._numbers, given = book_files.read_openings(self._file)
        self._lines = replaying.parse_openings(given)
        name = os.path.basename(self._file or "")
        self._source = name, conditions.digest_book(self._file or self._lines)

    def make_book(self, league: League) -> Book:
        """Plays the openings in a league's game, and returns a sorted book with no repeats."""
        if not self._lines:
            return Book(league.ledger_rules, [], [])
        if league.traits.has_tables:
            raise ArenaError(
                f"Openings are for worlds of two seats, not {league.rules}; give none."
            )
        replaying.refuse_openings(league.traits)
        worldfunc = league.make_worldfunc()
        names: dict[tuple[Any, ...], list[Any]] = {}
        for start in range(0, len(self._lines), _BLOCK):
            try:
                played = replaying.play_lines(worldfunc, self._lines[start : start + _BLOCK])[1]
            except replaying.OpeningError as error:
                place = f"openings[{start + error.index}]"
                if self._file is not None:
                    place = f"{self._file}, line {self._numbers[start + error.index]}"
                raise ArenaError(f"{place}: in {league.rules}, {error.reason}") from None
            names |= zip(map(tuple, played), replaying.name_lines(worldfunc, played), strict=True)
        if twins := len(self._lines) - len(names):
            message = f"{twins} of the openings repeat another, and are left out."
            warnings.warn(message, stacklevel=3)
        # Ledgers hold the digest and each opening's place, so neither may change.
        order = sorted(names, key=replaying.split_position)
        actions = replaying.SortedBook(map(list, order))
        digest = hashlib.sha256(json.dumps(actions).encode()).hexdigest()[:12]
        rules = league.ledger_rules + BOOK_MARK + digest
        return Book(rules, actions, [names[line] for line in order], self._source)
