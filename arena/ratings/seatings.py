"""Checks results that have a row for each player in a game, and lays them out for a fit."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._errors import ArenaError
from .results import RETURN, SEATLESS, Deals, Pairs, rank_keys, read_numbers

_ROUNDING = 1e-4  # of the largest return
_MOST_LINKS = 50_000_000


def has_player_rows(results: Any) -> bool:
    """Tells whether results have a row for each player in a game, and not one for two players."""
    return isinstance(results, pd.DataFrame) and "player" in results and "player1" not in results


def has_scores(results: pd.DataFrame) -> bool:
    return ("return" if has_player_rows(results) else RETURN) in results


def compute_leads(game: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns what scores are fitted to, and whether that is leads, as some returns do not cancel.

    A lead is a seat's return less the mean of the other seats'. `game` numbers each row's game.
    """
    totals, sizes = np.bincount(game, returns)[game], np.bincount(game)[game]
    if np.abs(totals).max(initial=0) <= _ROUNDING * np.abs(returns).max(initial=0):
        return returns, False
    return returns - (totals - returns) / np.maximum(sizes - 1, 1), True


def _number_column(results: pd.DataFrame, column: str, sort: bool = False) -> tuple[Any, Any]:
    codes, labels = pd.factorize(results[column], sort=sort)
    for row in results.index[codes < 0][:1]:
        raise ArenaError(f"Row {row} of results has no {column}.")
    return codes, labels


def _check_rows(results: pd.DataFrame) -> tuple[Any, ...]:
    """Returns the players' names, and by row the game, player, seat or None, deal and merit.

    All but the merit are numbered from 0. That is the return or lead, or minus the place.
    """
    if "game" not in results or ("place" in results) == ("return" in results):
        raise ArenaError(
            "results with a row for each player need the columns game, player, and either place "
            "or return; seat and deal are optional."
        )
    (game, games), (player, names) = (_number_column(results, c) for c in ("game", "player"))
    seat, deal = None, game
    for label in games[np.bincount(game) < 2][:1]:
        raise ArenaError(f"Game {label} has only one row; give a row for each of its players.")
    if "seat" in results and results["seat"].notna().any():
        seat, seats = _number_column(results, "seat", sort=True)
        ranks, taken = rank_keys(game * len(seats) + seat, len(games) * len(seats))
        for key in taken[np.bincount(ranks) > 1][:1]:
            found = f"Game {games[key // len(seats)]} has seat {seats[key % len(seats)]} twice"
            raise ArenaError(f"{found}; give each game a label of its own.")
    # A deal that starts every game is their rules, and not a sample.
    if "deal" in results and len((dealt := pd.factorize(results["deal"]))[1]) > 1:
        by_game = np.zeros(len(games), int)
        by_game[game] = dealt[0]
        for label in games[game[by_game[game] != dealt[0]]][:1]:
            raise ArenaError(f"Game {label} has two deals; give each game a label of its own.")
        deal = np.where(dealt[0] < 0, len(dealt[1]) + game, dealt[0])
    if "place" in results:
        return list(names), game, player, seat, deal, -read_numbers(results, "place")
    merit = compute_leads(game, read_numbers(results, "return"))[0]
    return list(names), game, player, seat, deal, merit


def pair_up_rows(results: Any) -> Any:
    """Returns a row for each game, if every game has two rows. Other results stay as they are."""
    if not has_player_rows(results) or (
        "game" in results and len(results) != 2 * results["game"].nunique()
    ):
        return results
    _, game, _, seat, _, merit = _check_rows(results)
    first, second = np.lexsort([game] if seat is None else [seat, game]).reshape(-1, 2).T
    players, lead = results["player"].array, merit[first] - merit[second]
    columns = {"player1": players[first], "player2": players[second]}
    columns |= {"wins1": 1.0 * (lead > 0), "wins2": 1.0 * (lead < 0), "draws": 1.0 * (lead == 0)}
    columns["opening"] = results["deal"].array[first] if "deal" in results else None
    columns["game"] = None
    frame = pd.DataFrame(columns | ({RETURN: merit[first]} if "return" in results else {}))
    frame.attrs = dict(results.attrs)
    if seat is None:
        frame.attrs[SEATLESS] = frame.attrs.get(SEATLESS) or ["A table with no column `seat`"]
    return frame


class Block(NamedTuple):
    """The games of one size. Its rows reshape to (size, games), with each game's best first."""

    size: int
    rows: slice


class Seatings:
    """Games at tables, as arrays with a row for each seat. One player's games alone are left out.

    A *link* joins two rows of a game: `upper`, and `lower`, which did no better. A block's links
    are in the order of `np.triu_indices`. Each size of game has its own numbers in `seat`.
    """

    def __init__(self, results: pd.DataFrame) -> None:
        names, game, player, seat, deal, merit = _check_rows(results)
        self.players = pd.Index(names, name="player", tupleize_cols=False)
        self.is_scored = "return" in results
        by_game, sizes = np.argsort(game, kind="stable"), np.bincount(game)
        if sizes @ (sizes - 1) > 2 * _MOST_LINKS:
            raise ArenaError(f"These games compare over {_MOST_LINKS:,} pairs of seats; fit fewer.")
        starts, end = sizes.cumsum() - sizes, 0
        self.blocks: list[Block] = []
        parts: list[tuple[np.ndarray, ...]] = []
        for size in np.unique(sizes):
            rows = by_game[starts[sizes == size] + np.arange(size)[:, None]]
            rows = rows[:, (player[rows] != player[rows[0]]).any(0)]
            rows = np.take_along_axis(rows, np.argsort(-merit[rows], 0, kind="stable"), 0)
            at = np.arange(end, end := end + rows.size).reshape(rows.shape)
            upper, lower = np.triu_indices(size, 1)
            parts.append((rows.ravel(), at[upper].ravel(), at[lower].ravel()))
            self.blocks += [Block(int(size), slice(end - rows.size, end))] * bool(rows.size)
        order, self.upper, self.lower = map(np.concatenate, zip(*parts, strict=True))
        self.game, self.player, self.merit = game[order], player[order], merit[order]
        self.size, self.seat = sizes[self.game], None
        self.deal = rank_keys(deal[order], deal.max() + 1)[0]
        if seat is not None:
            span = seat.max() + 1
            self.seat, keys = rank_keys(self.size * span + seat[order], (sizes.max() + 1) * span)
            self.seat_sizes = keys // span
        self.ends = self.player[self.upper], self.player[self.lower]
        same = self.ends[0] == self.ends[1]
        # How many of its game's seats each row's player has.
        self.copies = 1 + np.bincount(np.r_[self.upper[same], self.lower[same]], minlength=end)

    def __len__(self) -> int:
        return len(self.player)

    def count_games(self) -> np.ndarray:
        """Returns each player's games. One in which it has several seats counts once."""
        return np.bincount(self.player, 1 / self.copies, len(self.players)).round()

    def measure_gaps(self, merit: np.ndarray) -> np.ndarray:
        """Returns the gap in score that each link shows, given each row's return."""
        shares = merit * (1 - 1 / self.size)
        return shares[self.upper] - shares[self.lower]

    def compare_two(self, player: Hashable) -> tuple[np.ndarray, np.ndarray]:
        """Returns `player`'s lead over its only opponent in each game, and each game's deal.

        The lead is between the means of their seats: in places, or as a gap in score.
        """
        sides = np.where(self.player == list(self.players).index(player), 1, -1)
        _, firsts, game = np.unique(self.game, return_index=True, return_inverse=True)
        leads = np.bincount(game, sides * self.merit / self.copies)
        leads[np.abs(leads) < 1e-12 * np.abs(self.merit).max()] = 0
        return leads * (1 - self.is_scored / self.size[firsts]), self.deal[firsts]


class Comparisons:
    """Who finished above whom. A game counts once for each two players, whatever their seats.

    Without scores, those who tie were never ranked, so they compare only if the whole table ties.
    """

    def __init__(self, seatings: Seatings) -> None:
        (first, second), merit, n = seatings.ends, seatings.merit, len(seatings.players)
        upper, lower = seatings.upper, seatings.lower
        is_tied = merit[upper] == merit[lower]
        shares = (first != second) / (seatings.copies[upper] * seatings.copies[lower])
        self._weights = shares
        if not seatings.is_scored and is_tied.any():
            ranked = [merit[rows].reshape(size, -1) for size, rows in seatings.blocks]
            is_drawn = np.concatenate([np.tile(m[0] == m[-1], len(m)) for m in ranked])
            self._weights = shares * (is_drawn[upper] | ~is_tied)
        keys = np.minimum(first, second) * n + np.maximum(first, second)
        self._pair, keys = rank_keys(keys, n * n)
        met = np.bincount(self._pair, self._weights)
        self._kept, self.is_low_above = np.flatnonzero(met), first < second
        keys, met, none = keys[self._kept], met[self._kept], np.zeros(len(self._kept))
        wins, draws = self.sum_by_pair(self.is_low_above & ~is_tied), self.sum_by_pair(is_tied)
        games, wins, draws = (np.stack([counts, none]) for counts in (met, wins, draws))
        deals = Deals(np.arange(len(keys)), games, 0 * games) if seatings.is_scored else None
        self.pairs = Pairs(seatings.players, keys // n, keys % n, games, wins, draws, None, deals)
        shared = met if shares is self._weights else np.bincount(self._pair, shares)[self._kept]
        self.shared = np.stack([shared.round(), none])  # the games that both were in

    def sum_by_pair(self, values: np.ndarray) -> np.ndarray:
        """Sums a value for each link, so that a game's links of one pair count as their mean."""
        return np.bincount(self._pair, self._weights * values)[self._kept]

    def sum_for_low(self, values: np.ndarray) -> np.ndarray:
        """As `sum_by_pair`, for what the upper row gains and the lower one loses."""
        return self.sum_by_pair(values * (2.0 * self.is_low_above - 1))
