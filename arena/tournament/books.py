"""Opening books: read from a file or given as a list, and checked against each league's game."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import warnings
from dataclasses import dataclass
from typing import Any

from .. import _registry
from .._errors import ArenaError
from .._ledger import BOOK_MARK
from ..ratings.reading import text
from ..worlds import lines
from .leagues import League


@dataclass(frozen=True)
class Book:
    """One league's openings, as actions and as names. With none, `rules` is the game's own."""

    rules: str
    actions: list[list[int]]
    moves: list[list[Any]]


class Openings:
    """The `openings` argument of `play`: a file, a list or None, not yet checked against a game."""

    def __init__(self, given: Any) -> None:
        self._file = os.fspath(given) if isinstance(given, str | os.PathLike) else None
        self._numbers: list[int] = []
        if self._file is not None:
            rows = (row.partition("#")[0] for row in text.load(self._file).split("\n"))
            kept = {
                i: row.replace('"', " ") for i, row in enumerate(rows, 1) if row.strip(' \t,;"')
            }
            if not kept:
                raise ArenaError(f"{self._file} holds no openings; write one to a line: c3 b4.")
            self._numbers, given = list(kept), kept.values()
        self._lines = lines.checked(given)

    def on(self, league: League) -> Book:
        """Plays the openings in a league's game, and returns a sorted book with no repeats."""
        if not self._lines:
            return Book(league.rules, [], [])
        worldfunc = functools.partial(_registry.make_world, league.params, device="cpu")
        try:
            played = lines.reach(worldfunc, self._lines)[1]
        except lines.OpeningError as error:
            place = f"openings[{error.index}]"
            if self._file is not None:
                place = f"{self._file}, line {self._numbers[error.index]}"
            raise ArenaError(f"{place}: in {league.rules}, {error.reason}") from None
        actions = [list(line) for line in sorted(set(map(tuple, played)))]
        if twins := len(played) - len(actions):
            warnings.warn(
                f"{twins} of the openings repeat another, and are left out.", stacklevel=3
            )
        digest = hashlib.sha256(json.dumps(actions).encode()).hexdigest()[:12]
        return Book(league.rules + BOOK_MARK + digest, actions, lines.named(worldfunc, actions))
