"""What an evaluation reports."""

from __future__ import annotations

import copy
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from tracking._shared import Meter, clock


@dataclass(frozen=True, slots=True)
class Part:
    """Those of a result's games that began from one opening.

    Attributes:
        opening: The opening's index in `openings`, or None if there were no openings.
        wins: The games won, by seat.
        draws: The games drawn.
        game: A hash of their moves if they were all the same game, and otherwise None.
    """

    opening: int | None
    wins: tuple[int, int]
    draws: int
    game: str | None


@dataclass(frozen=True, slots=True)
class Sample:
    """One game, move by move.

    Attributes:
        number: Its place among its ordered pair's games, from 0.
        actions: Every action from the empty board on, the opening's too. If the opening starts
            from a chess position, its FEN comes first.
        winner: The winner's seat, or None for a draw.
        forfeit: Why the loser gave the game up, or None if it did not.
        deal: The seed that the world's `deal` was given, or None if the game has no chance.
    """

    number: int
    actions: tuple[Any, ...]
    winner: int | None
    forfeit: str | None = None
    deal: int | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """One match: the games that an ordered pair has just played.

    `arena.ratings.fit` takes a list of these.

    Attributes:
        names: The two agents' names, by seat: the first moves first, or in chess is White.
        wins: The games won, by seat.
        draws: The games drawn.
        moves: The moves that both agents made, over all these games.
        start: How many games the pair had played before these.
        parts: The same games by opening. Empty if there were no openings and the games varied.
        samples: The games whose moves `keep` asked for.
        forfeits: Tuples of a seat, a reason, and how many of these games that seat lost for it.
        cut_off: How many of the draws were games that a limit on moves cut off.
        random_openings: How many began with random moves, since the two would only repeat a game.
        returns: In a game with chance or scores, the first seat's return in each game, in order:
            1, 0 or -1 if there are no scores, and its lead if the game is not zero-sum. Games that
            have the same number from the two seats had one deal. Empty in any other game.
        has_scores: Whether to rate by `returns`. A win is then a game that ended ahead.
    """

    names: tuple[Hashable, Hashable]
    wins: tuple[int, int]
    draws: int
    moves: int
    start: int = 0
    parts: tuple[Part, ...] = field(default=(), repr=False)
    samples: tuple[Sample, ...] = field(default=(), repr=False)
    forfeits: tuple[tuple[int, str, int], ...] = field(default=(), repr=False)
    cut_off: int = field(default=0, repr=False)
    random_openings: int = field(default=0, repr=False)
    returns: tuple[float, ...] = field(default=(), repr=False)
    has_scores: bool = field(default=False, repr=False)

    @property
    def games(self) -> int:
        """The number of games, won or drawn."""
        return self.wins[0] + self.wins[1] + self.draws


# Until either has passed, starting up would make the time left far too long.
_SETTLED_SHARE, _SETTLED_SECONDS = 0.1, 20.0


@dataclass(frozen=True)
class Progress:
    """How far an evaluation has got. A match is all of one ordered pair's games.

    Attributes:
        games: The games that have ended.
        total_games: The games to play in all. It falls when an agent fails.
        matches: The matches that are complete.
        total_matches: The matches to play in all. It falls when an agent fails.
        moves: The moves made, in games under way too.
        seconds: The time since the evaluation began.
        fraction: The share of the work done, with an estimate for the games under way. The time
            left is worked out from it.
        chunks: How many groups of matches `evaluate` has completed. When it rises is a good time
            to save results.
    """

    games: int
    total_games: int
    matches: int
    total_matches: int
    moves: int
    seconds: float
    fraction: float
    chunks: int = 0
    _meter: Meter = field(default_factory=Meter, repr=False, compare=False)

    @property
    def moves_per_second(self) -> float:
        """The mean rate of moves since the evaluation began."""
        return self.moves / self.seconds if self.seconds else 0.0

    @property
    def matches_per_minute(self) -> float:
        """The mean rate of complete matches since the evaluation began."""
        return 60 * self.matches / self.seconds if self.seconds else 0.0

    @property
    def seconds_left(self) -> float | None:
        """An estimate of the time to go, or None until a game has ended."""
        return self.seconds * (1 - self.fraction) / self.fraction if self.fraction else None

    def __str__(self) -> str:
        settled = self.fraction >= _SETTLED_SHARE or self.seconds >= _SETTLED_SECONDS
        left = clock(self.seconds_left) if settled and self.seconds_left is not None else "?"
        return (
            f"{self.games:,}/{self.total_games:,} games, {self.moves_per_second:,.0f} moves/s, "
            f"{self.matches_per_minute:,.0f} matches/min, {left} left"
        )

    def report(self) -> None:
        """Shows this on one line, in place of the last report, in a terminal or in Jupyter.

        Its bar and percentage are the share of the games that have ended. In Jupyter, each cell
        that calls it has its own line.
        """
        ended = self.games / self.total_games if self.total_games else 1.0
        self._meter.show(ended, str(self), last=self.fraction == 1)


_TOTALS = ("games", "total_games", "matches", "total_matches", "moves", "finished_moves", "chunks")


class Counts:
    """The running totals behind `Progress`."""

    def __init__(self, total_games: int, total_matches: int) -> None:
        self.total_games, self.total_matches = total_games, total_matches
        self.games = self.matches = self.moves = self.finished_moves = self.chunks = 0
        self._started = time.perf_counter()
        self._meter = Meter()
        self._parts: list[Counts] = []

    def add_part(self) -> Counts:
        """Returns new totals for one thread to keep, which count in this object's progress."""
        self._parts.append(part := Counts(0, 0))
        return part

    def add(self, part: Counts) -> None:
        for name in _TOTALS:
            setattr(self, name, getattr(self, name) + getattr(part, name))

    def measure_progress(self) -> Progress:
        total = copy.copy(self)
        for part in self._parts:
            total.add(part)
        games, lacking = total.games, total.total_games - total.games
        fraction = float(not lacking)
        if total.finished_moves and lacking > 0:
            # Games start together and end together, so a count of ended ones moves in jumps. Moves
            # in the games under way are therefore counted too, at the mean length so far. Those
            # games are longer than that mean, so they count for at most half of what is left.
            under_way = (total.moves - total.finished_moves) * games / total.finished_moves
            fraction = (games + min(under_way, lacking / 2)) / total.total_games
        counts = games, total.total_games, total.matches, total.total_matches, total.moves
        seconds = time.perf_counter() - self._started
        return Progress(*counts, seconds, fraction, total.chunks, self._meter)
