"""Checks a table of results, and sums it by pair of players."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from .._errors import ArenaError

COLUMNS = ("player1", "player2", "wins1", "wins2", "draws", "opening", "game")
RETURN = "return1"  # the column that a table of scores has too: the first mover's, in one game
DIFFERENCE = "_difference"  # in attrs: whether that is its lead, since the game is not zero-sum
FIXED = "_fixed"  # in attrs: the players of a store's league that are no snapshots
SEATLESS = "_seatless"  # in attrs: the files whose rows do not say who moved first
TOTALS = "_totals"  # in attrs: whether some rows may sum up two players' games from both seats
Results: TypeAlias = pd.DataFrame | Iterable[Any]


@dataclass(frozen=True)
class Openings:
    """One entry for each opening that each pair has played, in both seats together."""

    pair: np.ndarray
    games: np.ndarray  # (2, entries), by seat as in `Pairs`
    wins: np.ndarray
    draws: np.ndarray


@dataclass(frozen=True)
class Deals:
    """The samples of a game with scores: each pair's deals, and its games that name no deal."""

    pair: np.ndarray
    games: np.ndarray  # (2, entries), by seat as in `Pairs`
    returns: np.ndarray  # the sum of `low`'s


@dataclass(frozen=True)
class Pairs:
    """One entry for each two players that have met. Players are positions in `players`.

    Counts have shape (2, pairs). In row 0 `low` moved first, and in row 1 `high` did.
    """

    players: pd.Index
    low: np.ndarray
    high: np.ndarray
    games: np.ndarray
    wins: np.ndarray  # `low`'s, in both rows
    draws: np.ndarray
    openings: Openings | None = None
    deals: Deals | None = None  # in place of openings, if the game has scores

    @cached_property
    def returns(self) -> np.ndarray:
        """The sum of `low`'s returns, by seat, in a game with scores."""
        deals = self.deals
        assert deals is not None
        return np.stack([np.bincount(deals.pair, row, len(self.low)) for row in deals.returns])

    @cached_property
    def points(self) -> np.ndarray:
        """The points that `low` took, by seat, with a draw as a half."""
        return self.wins + self.draws / 2 if self.draws.any() else self.wins

    @cached_property
    def met(self) -> np.ndarray:
        """Each pair's games, in both seats."""
        return self.games[0] + self.games[1]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each player's pairs as `low` start. They are in the order of a CSR matrix."""
        return np.searchsorted(self.low, np.arange(len(self.players) + 1))

    def average_returns(self, advantage: float) -> np.ndarray:
        """Returns `low`'s mean return in each pair, less what uneven seats gave it."""
        return (self.returns.sum(0) - advantage * (self.games[0] - self.games[1])) / self.met

    def by_player(self, as_low: np.ndarray, as_high: np.ndarray) -> np.ndarray:
        """Sums values by player. Each pair gives `as_low` to its `low`, and `as_high` to `high`."""
        totals = np.bincount(self.high, as_high, len(self.players)).astype(float)
        leading = np.flatnonzero(np.diff(self.starts))
        totals[leading] += np.add.reduceat(as_low, self.starts[leading])
        return totals


def tabulate_tallies(rows: Iterable[tuple[Any, ...]]) -> pd.DataFrame:
    """Tabulates the evaluator's tallies, which have the values of COLUMNS, and any RETURN."""
    tallies = list(rows)
    if len(widths := set(map(len, tallies))) > 1:
        raise ArenaError("Only some of these results have scores; rate each game on its own.")
    columns = [*COLUMNS, RETURN][: max(widths, default=len(COLUMNS))]
    frame = pd.DataFrame(tallies, columns=columns, dtype=object)
    return clear_chance_repeats(frame.astype(dict.fromkeys(columns[2:5] + columns[7:], float)))


def clear_chance_repeats(frame: pd.DataFrame) -> pd.DataFrame:
    """Clears `game` in the evaluator's tallies, wherever a repeated game may be mere chance.

    The evaluator sets `game` if all of a row's games were the same. Players who draw at random also
    repeat a game now and then, and those are fair samples. So `game` is kept only where two
    players, from one opening, never varied in either seat.
    """
    marked = frame["game"].notna().to_numpy()
    if not marked.any():
        return frame
    first, second = number_players(frame)[0]
    pair = np.minimum(first, second, dtype=np.int64) * (len(frame) * 2) + np.maximum(first, second)
    rows = np.flatnonzero(pd.Series(pair).isin(pair[marked]))
    lines = pd.Series(pd.factorize(frame["game"].iloc[rows])[0])
    opening = pd.factorize(frame["opening"].iloc[rows])[0]
    seat = lines.groupby([pair[rows], first[rows], opening], sort=False)
    fixed = (seat.transform("min") == seat.transform("max")) & (lines >= 0)
    repeating = fixed.groupby([pair[rows], opening], sort=False).transform("all").to_numpy()
    kept = np.zeros(len(frame), bool)
    kept[rows[repeating]] = True
    return frame.assign(game=frame["game"].where(kept))


def list_tallies(result: Any) -> Iterable[tuple[Any, ...]]:
    """Returns one of the evaluator's results as rows of COLUMNS, and RETURN if it has scores.

    One that lists its returns has a row for each game, with the game's number as its opening. So a
    deal's two games are one sample.
    """
    if returns := getattr(result, "returns", ()):
        return [
            (*result.names, x > 0, x < 0, x == 0, number, None, *[x] * result.has_scores)
            for number, x in enumerate(returns, result.start)
        ]
    parts = getattr(result, "parts", None)
    if not parts:
        return [(*result.names, *result.wins, result.draws, None, None)]
    return [(*result.names, *part.wins, part.draws, part.opening, part.game) for part in parts]


def tabulate_results(results: Results) -> pd.DataFrame:
    """Returns results as a table that has at least the players' and the wins' columns."""
    if not isinstance(results, pd.DataFrame):
        try:
            return tabulate_tallies(row for result in results for row in list_tallies(result))
        except (AttributeError, TypeError):
            raise ArenaError(
                "results must be a DataFrame, or a list of the evaluator's; "
                "ratings.read makes one from a file."
            ) from None
    if RETURN in results and not all(column in results for column in COLUMNS[2:4]):
        x = read_numbers(results, RETURN)
        results = results.assign(wins1=1.0 * (x > 0), wins2=1.0 * (x < 0), draws=1.0 * (x == 0))
    if missing := [column for column in COLUMNS[:4] if column not in results]:
        needed = f"{', '.join(COLUMNS[:4])}, or {RETURN} in place of the wins"
        raise ArenaError(f"results has no {', '.join(missing)}; it needs the columns {needed}.")
    return results


def read_numbers(results: pd.DataFrame, column: str) -> np.ndarray:
    """Returns a column of returns or places, checked."""
    numbers = pd.to_numeric(results[column], errors="coerce").to_numpy(float, na_value=np.nan)
    for row in np.flatnonzero(~np.isfinite(numbers))[:1]:
        found = f"{column} is {results[column].iloc[row]} in row {results.index[row]}"
        raise ArenaError(f"{found}; it must be a number, so rate games with no scores apart.")
    return numbers


def _read_counts(results: pd.DataFrame, column: str) -> np.ndarray:
    """Returns a column as checked counts, or zeros if there is no such column."""
    if column not in results:
        return np.broadcast_to(0.0, len(results))
    given = results[column]
    numbers = given if given.dtype.kind in "iuf" else pd.to_numeric(given, errors="coerce")
    counts = numbers.to_numpy(float, na_value=np.nan)
    if len(counts) and not (counts.min() >= 0 and counts.max() < np.inf):
        counts = np.where(given.isna(), 0, counts) if column == "draws" else counts
        for row in np.flatnonzero(~(np.isfinite(counts) & (counts >= 0)))[:1]:
            found = f"{column} is {given.iloc[row]} in row {results.index[row]}"
            raise ArenaError(f"{found}; it must be a count of 0 or more.")
    return counts


def _number_labels(results: pd.DataFrame, column: str, rows: Any) -> np.ndarray | None:
    """Numbers an optional column's values in some rows, with -1 for a blank."""
    if column not in results or results[column].isna().all():
        return None
    return pd.factorize(results[column])[0][rows]


def rank_keys(keys: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns each key's rank among the distinct keys, and those keys. All are below `limit`."""
    if limit > 8 * len(keys):
        distinct, ranks = np.unique(keys, return_inverse=True)
        return ranks, distinct
    seen = np.zeros(limit, bool)
    seen[keys] = True
    if seen.all():
        return keys, np.arange(limit)
    return (seen.cumsum(dtype=np.int32) - 1)[keys], np.flatnonzero(seen)


def _factorize_columns(*columns: pd.Series) -> tuple[np.ndarray, Any]:
    """As `pd.factorize` of the columns end to end, but quicker for small whole numbers."""
    filled = [column for column in columns if len(column)] or columns[:1]
    if all(column.dtype == np.int64 for column in filled):
        numbers = np.concatenate(filled)
        if numbers.min(initial=0) >= 0 and (limit := numbers.max(initial=0) + 1) <= len(numbers):
            codes, names = rank_keys(numbers, limit)
            return codes, names.tolist()
    return pd.factorize(pd.concat(filled, ignore_index=True))


def number_players(
    results: pd.DataFrame, first: Iterable[Hashable] = ()
) -> tuple[np.ndarray, list[Hashable]]:
    """Returns each row's players as (2, rows) numbers, -1 for a blank, and their names in order.

    The names in `first` get the first numbers, whether or not they have played.
    """
    codes, found = _factorize_columns(results["player1"], results["player2"])
    if not (names := list(first)):
        return codes.reshape(2, -1), list(found)
    places = {name: i for i, name in enumerate(dict.fromkeys([*names, *found]))}
    return np.array([*map(places.get, found), -1])[codes].reshape(2, -1), list(places)


class NumberedResults:
    def __init__(self, results: Results, players: Iterable[Hashable] = ()) -> None:
        """`players` come first in the numbering, whether or not they have played."""
        results = tabulate_results(results)
        wins, losses, draws = (_read_counts(results, column) for column in COLUMNS[2:5])
        codes, names = number_players(results, players)
        first, second = codes
        if (codes < 0).any():
            row = results.index[np.flatnonzero((first < 0) | (second < 0))[0]]
            raise ArenaError(f"Row {row} of results has no player's name.")
        self.players = pd.Index(names, name="player", tupleize_cols=False)

        games = wins + losses
        games += draws
        if is_scored := RETURN in results:
            for row in results.index[games > 1][:1]:
                raise ArenaError(f"Row {row} has several games; {RETURN} needs a row for each.")
            returns, games = read_numbers(results, RETURN), np.ones(len(games))
        useful = (first != second) & (games > 0)  # a game against oneself says nothing of ratings
        rows = slice(None) if useful.all() else useful
        first, second, n = first[rows], second[rows], len(names)
        self._seat = first > second
        keys = np.minimum(first, second, dtype=np.int64)
        keys *= n
        keys += np.maximum(first, second)
        self._pair, keys = rank_keys(keys, n * n)
        self._low = keys // max(n, 1)
        self._high = keys - self._low * n
        self._counts = [games[rows], np.where(self._seat, losses[rows], wins[rows]), draws[rows]]
        self._returns = np.where(self._seat, -returns[rows], returns[rows]) if is_scored else None
        self._opening = _number_labels(results, "opening", rows)
        self._game = _number_labels(results, "game", rows)

    def __len__(self) -> int:
        return len(self._pair)

    def _sum_by_entry(
        self, entry: np.ndarray, size: int, counts: list[np.ndarray]
    ) -> list[np.ndarray]:
        """Sums each of `counts` by seat and by each row's `entry`, into a (2, size) array."""
        cell, none = self._seat * size, np.broadcast_to(0.0, (2, size))
        cell += entry
        return [np.bincount(cell, c, 2 * size).reshape(2, -1) if c.any() else none for c in counts]

    def _sum_by_deal(self, games: np.ndarray, returns: np.ndarray) -> Deals:
        """Sums the rows by pair and deal. A row that names no deal is a sample of its own."""
        entry, pair = np.arange(len(self)), self._pair
        if self._opening is not None:
            span = self._opening.max(initial=0) + 2
            keys = self._pair * np.int64(span) + self._opening + 1
            ranks, keys = rank_keys(keys, len(self._low) * span)
            # A deal that starts all of a pair's many games is their rules, and not a sample.
            only = (np.bincount(pair := keys // span)[pair] == 1) & (np.bincount(ranks) > 2)
            loose = (only | (keys % span == 0))[ranks]
            entry = np.where(loose, len(keys) + loose.cumsum() - 1, ranks)
            pair = np.append(pair, self._pair[loose])
        sums = self._sum_by_entry(entry, len(pair), [games, games * returns])
        kept = slice(None) if (used := sums[0].any(0)).all() else used
        return Deals(pair[kept], sums[0][:, kept], sums[1][:, kept])

    def _sum_by_pair(self, counts: list[np.ndarray]) -> Pairs:
        """Sums the rows' games, wins and draws by pair, and by opening if there are any."""
        openings = deals = None
        if self._returns is not None:
            deals = self._sum_by_deal(counts[0], self._returns)
        elif self._opening is not None:
            span = self._opening.max(initial=0) + 2
            keys = self._pair * np.int64(span) + self._opening + 1
            entry, keys = rank_keys(keys, len(self._low) * span)
            pair, sums = keys // span, self._sum_by_entry(entry, len(keys), counts)
            # A position that starts all of a pair's many games is their rules, and not a sample.
            only = (np.bincount(pair)[pair] == 1) & (sums[0].max(0) > 1.5)
            if (named := (keys % span > 0) & ~only).any():
                openings = Openings(pair[named], *(total[:, named] for total in sums))
        games, wins, draws = self._sum_by_entry(self._pair, len(self._low), counts)
        return Pairs(self.players, self._low, self._high, games, wins, draws, openings, deals)

    def pairs(self) -> tuple[Pairs, Pairs]:
        """Returns the games as played, and then with each repeated game counted once."""
        played = self._sum_by_pair(self._counts)
        if self._game is None:
            return played, played
        rows = np.flatnonzero(self._game >= 0)
        keys = (self._pair, self._seat, self._game, self._opening)
        copies = pd.Series(self._counts[0][rows]).groupby([k[rows] for k in keys if k is not None])
        if (repeats := np.maximum(copies.transform("sum").to_numpy(), 1)).max(initial=1) == 1:
            return played, played
        share = np.ones(len(self))
        is_copy = self._returns is not None and copies.cumcount().to_numpy() > 0
        share[rows] = repeats if self._returns is None else np.where(is_copy, np.inf, 1)
        return played, self._sum_by_pair([count / share for count in self._counts])
