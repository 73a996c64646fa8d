"""What an evaluation reports."""

from __future__ import annotations

import copy
import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from tracking._support.progress import Meter, clock


@dataclass(frozen=True, slots=True)
class Part:
    """Those of a result's games that began from one opening."""

    opening: int | None
    wins: tuple[int, int]
    draws: int
    game: str | None
    """A hash of their moves, if they were all the same game."""


@dataclass(frozen=True, slots=True)
class Sample:
    """One game, move by move."""

    number: int
    """Among its ordered pair's games, from 0."""
    actions: tuple[int, ...]
    """From the empty board, the opening's too."""
    winner: int | None
    """A seat, or None for a draw."""
    forfeit: str | None = None
    """Why the loser gave it up, if it did."""


@dataclass(frozen=True, slots=True)
class Result:
    """The games that one ordered pair has just played."""

    names: tuple[Hashable, Hashable]
    """By seat: the first moves first."""
    wins: tuple[int, int]
    draws: int
    moves: int
    """Both players' moves, over all these games."""
    start: int = 0
    """How many games the pair had played before these."""
    parts: tuple[Part, ...] = field(default=(), repr=False)
    """The same games by opening. Empty if there were no openings and the games varied."""
    samples: tuple[Sample, ...] = field(default=(), repr=False)
    """The games that `keep` asked for."""
    forfeits: tuple[tuple[int, str, int], ...] = field(default=(), repr=False)
    """A seat, a reason, and how many of these games that seat lost for it."""

    @property
    def games(self) -> int:
        return self.wins[0] + self.wins[1] + self.draws


@dataclass(frozen=True)
class Progress:
    """How far an evaluation has got. A match is all of one ordered pair's games."""

    games: int
    total_games: int
    matches: int
    total_matches: int
    moves: int
    seconds: float
    fraction: float
    """The share of the work done, with an estimate for the games under way."""
    chunks: int = 0
    """How many groups of pairs are complete. When it rises is a good time to save results."""
    _meter: Meter = field(default_factory=Meter, repr=False, compare=False)

    @property
    def moves_per_second(self) -> float:
        return self.moves / self.seconds if self.seconds else 0.0

    @property
    def matches_per_minute(self) -> float:
        return 60 * self.matches / self.seconds if self.seconds else 0.0

    @property
    def seconds_left(self) -> float | None:
        """None until a game has ended."""
        return self.seconds * (1 - self.fraction) / self.fraction if self.fraction else None

    def __str__(self) -> str:
        left = "?" if self.seconds_left is None else clock(self.seconds_left)
        return (
            f"{self.games:,}/{self.total_games:,} games, {self.moves_per_second:,.0f} moves/s, "
            f"{self.matches_per_minute:,.0f} matches/min, {left} left"
        )

    def report(self) -> None:
        """Shows this on one line, in place of the last report, in a terminal or in Jupyter."""
        self._meter.show(self.fraction, str(self), last=self.fraction == 1)


_TOTALS = ("games", "total_games", "matches", "total_matches", "moves", "finished_moves", "chunks")


class Counts:
    """The running totals behind `Progress`."""

    def __init__(self, total_games: int, total_matches: int) -> None:
        self.total_games, self.total_matches = total_games, total_matches
        self.games = self.matches = self.moves = self.finished_moves = self.chunks = 0
        self._started = time.perf_counter()
        self._meter = Meter()
        self._parts: list[Counts] = []

    def part(self) -> Counts:
        """Returns totals for one thread to keep, which count towards these."""
        self._parts.append(part := Counts(0, 0))
        return part

    def add(self, part: Counts) -> None:
        for name in _TOTALS:
            setattr(self, name, getattr(self, name) + getattr(part, name))

    def progress(self) -> Progress:
        total = copy.copy(self)
        for part in self._parts:
            total.add(part)
        return total._progress()

    def _progress(self) -> Progress:
        fraction = float(self.games == self.total_games)
        if self.finished_moves and self.games < self.total_games:
            # Games start together and end together, so a count of ended ones moves in jumps.
            # Those under way are longer than the mean so far, and count for at most half a game.
            under_way = (self.moves - self.finished_moves) * self.games / self.finished_moves
            under_way = min(under_way, (self.total_games - self.games) / 2)
            fraction = (self.games + under_way) / self.total_games
        games, matches = (self.games, self.total_games), (self.matches, self.total_matches)
        seconds = time.perf_counter() - self._started
        return Progress(*games, *matches, self.moves, seconds, fraction, self.chunks, self._meter)
