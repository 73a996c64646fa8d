"""Counts a pool's games by pair and by opening, and keeps the moves of a few."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from .._kernels.tensor_bits import mix
from ..search.cpu.policies import LINE_FACTOR
from ..worlds.traits import Traits
from .matches import Matches
from .results import Part, Result, Sample

_SMALL_BOOK = 100


def _choose_stride(size: int) -> int:
    """Returns a step that visits all of a sorted book, and spreads any few turns evenly over it."""
    golden = round(size * (math.sqrt(5) - 1) / 2)
    return next(n for n in range(golden, size) if math.gcd(n, size) == 1)


class Tally:
    """The counts of a pool's games, kept on the world's device.

    A game is known by its pair and its `number`, which counts from 0 in this pool. If the least and
    the greatest hash of a cell's games are equal, they were all the same game. `is_sorted` tells
    that neighbours in the book are alike.
    """

    def __init__(
        self,
        matches: Matches,
        book: Sequence[Sequence[Any]],
        keep: int,
        device: torch.device,
        traits: Traits,
        *,
        is_sorted: bool,
    ) -> None:
        self._matches, self._book, self._period = matches, book, max(len(book), 1)
        self._stride = _choose_stride(len(book)) if is_sorted and len(book) > _SMALL_BOOK else 1
        self._places = matches.start + matches.offsets  # each pair's first turn at the book
        # A cell is the games of one pair from one opening.
        self._cell_at = np.r_[0, np.minimum(matches.wanted, self._period).cumsum()]
        self._kept_at = np.r_[0, np.clip(keep - matches.start, 0, matches.wanted).cumsum()]
        self._cell_starts, self._kept_starts, self._place = (
            torch.from_numpy(x).to(device) for x in (self._cell_at, self._kept_at, self._places)
        )
        new, n_cells, self._n_kept = self._place.new_zeros, self._cell_at[-1], self._kept_at[-1]
        self.totals = new((len(matches), 5))  # wins by seat, draws, moves and games cut off
        self._cells = new((n_cells, 3))
        self._least, self._most = new(n_cells) + (2**63 - 1), new(n_cells) - (2**63 - 1)
        # The last row takes what is written for all the games that are not kept.
        self._trace = new((self._n_kept + 1, 0), dtype=torch.int32)
        self._endings = new((self._n_kept + 1, 4))
        self._traits, self._deals = traits, torch.from_numpy(matches.deals).to(device)
        self._return_at = np.r_[0, (matches.wanted * traits.is_listed).cumsum()]
        self._return_starts = torch.from_numpy(self._return_at).to(device)
        self._returns = new(self._return_at[-1], dtype=torch.float32) + math.nan  # until it ends
        # By pair and number: the seat that forfeited, and why.
        self.forfeits: dict[int, dict[int, tuple[int, str]]] = defaultdict(dict)

    def clear(self) -> None:
        """Forgets every game. It needs no new memory."""
        for table in (self.totals, self._cells, self._endings):
            table.zero_()
        self._least.fill_(2**63 - 1)
        self._most.fill_(-(2**63 - 1))
        self._returns.fill_(math.nan)
        self.forfeits.clear()

    def find_deals(self, pairs: Any, numbers: Any) -> torch.Tensor:
        """Returns the seed of each game's chance, which its twin from the other seat shares."""
        return mix(self._deals[pairs] + numbers) & 2**63 - 1

    def _find_opening(self, turn: Any) -> Any:
        """Returns the index in the book for a turn at it, or for an array or a tensor of turns."""
        return turn % self._period * self._stride % self._period

    def list_needed_openings(self) -> np.ndarray:
        """Returns the indices of the openings that any game starts from, in order."""
        sizes = np.diff(self._cell_at)
        turns = np.repeat(self._places - self._cell_at[:-1], sizes) + np.arange(self._cell_at[-1])
        return np.unique(self._find_opening(turns))

    def find_openings(self, pairs: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        """Returns the index in the book of each game's opening."""
        return self._find_opening(self._place[pairs] + numbers)

    def _find_kept_rows(self, pairs: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        """Returns each game's row among the kept games, or the spare last row if it is not kept."""
        rows = self._kept_starts[pairs] + numbers
        return rows.where(rows < self._kept_starts[pairs + 1], int(self._n_kept))

    def trace(
        self, pairs: torch.Tensor, numbers: torch.Tensor, plies: torch.Tensor, actions: torch.Tensor
    ) -> None:
        """Notes this step's action in each game whose moves are kept."""
        if self._n_kept:
            if int(plies.max()) >= self._trace.shape[1]:
                self._trace = torch.nn.functional.pad(self._trace, (0, int(plies.max()) + 32))
            self._trace[self._find_kept_rows(pairs, numbers), plies] = actions.int()

    def trace_games(
        self, pairs: torch.Tensor, numbers: torch.Tensor, moves: torch.Tensor, actions: torch.Tensor
    ) -> None:
        """As `trace`, for whole games: each has so many `moves` in its row of `actions`."""
        if not self._n_kept:
            return
        kept = (self._find_kept_rows(pairs, numbers) < self._n_kept).nonzero()[:, 0]
        games, plies = (torch.arange(actions.shape[1]) < moves[kept, None]).nonzero().T
        if len(games := kept[games]):
            self.trace(pairs[games], numbers[games], plies, actions[games, plies])

    def add(
        self, pairs: torch.Tensor, numbers: torch.Tensor, scores: torch.Tensor, lines: torch.Tensor
    ) -> None:
        """Counts games that have ended. `scores` has the columns of `totals`."""
        self.totals.index_add_(0, pairs, scores)
        if not self._traits.is_listed:  # or else the returns take the place of the cells
            cells = self._cell_starts[pairs] + numbers % self._period
            lines = lines * LINE_FACTOR + scores[:, 0] - scores[:, 1]
            self._cells.index_add_(0, cells, scores[:, :3])
            self._least.scatter_reduce_(0, cells, lines, "amin")
            self._most.scatter_reduce_(0, cells, lines, "amax")
        if self._n_kept:
            self._endings[self._find_kept_rows(pairs, numbers)] = scores[:, :4]

    def list_returns(
        self, pairs: torch.Tensor, numbers: torch.Tensor, returns: torch.Tensor
    ) -> None:
        """Notes the first seat's return in games that have ended, if results list those."""
        if self._traits.is_listed:
            places = self._return_starts.index_select(0, pairs) + numbers
            self._returns.index_copy_(0, places, returns.float())

    def _gather_rows(self, at: np.ndarray, pairs: np.ndarray, *tables: torch.Tensor) -> list[list]:
        """Returns each pair's rows of `tables`, in one fetch from the device for each table."""
        sizes = at[pairs + 1] - at[pairs]
        ends = sizes.cumsum()
        index = torch.from_numpy(np.repeat(at[pairs] - ends + sizes, sizes) + np.arange(ends[-1]))
        rows = list(zip(*(table[index.to(table.device)].tolist() for table in tables), strict=True))
        return [rows[end - size : end] for end, size in zip(ends, sizes, strict=True)]

    def _make_parts(self, place: int, cells: list) -> tuple[Part, ...]:
        """Returns one pair's `Result.parts`. `place` is its first turn at the book."""
        parts = []
        for turn, ((won, lost, draws), least, most) in enumerate(cells, place):
            game = f"{least % 2**64:016x}" if least == most else None
            opening = self._find_opening(turn) if self._book else None
            if (won or lost or draws) and (self._book or game):
                parts.append(Part(opening, (won, lost), draws, game))
        return tuple(parts)

    def _make_samples(self, pair: int, kept: list, forfeits: dict) -> Iterator[Sample]:
        """Yields one pair's `Result.samples`, with each game's opening put before its actions."""
        start, place = int(self._matches.start[pair]), int(self._places[pair])
        for i, ((won, lost, drawn, length), actions) in enumerate(kept):
            if won or lost or drawn:
                opening = self._book[self._find_opening(place + i)] if self._book else ()
                winner = 0 if won else 1 if lost else None
                forfeit = forfeits[i][1] if i in forfeits else None
                deal = int(self.find_deals(pair, i)) if self._traits.has_chance else None
                yield Sample(start + i, (*opening, *actions[:length]), winner, forfeit, deal)

    def _add_returns(self, result: Result, pair: int) -> Result:
        """Returns a result with its games' returns, which take the place of its parts."""
        returns = self._returns[self._return_at[pair] : self._return_at[pair + 1]].cpu().numpy()
        listed = tuple(returns[~np.isnan(returns)].tolist())
        return replace(result, returns=listed, has_scores=self._traits.has_scores)

    def make_results(self, pairs: torch.Tensor, names: Sequence[Hashable]) -> Iterator[Result]:
        """Yields a result for each of these pairs that has finished at least one game."""
        which = pairs.cpu().numpy()
        for k, (i, j), (won, lost, draws, moves, cut), start, place, forfeits, cells, kept in zip(
            which.tolist(),
            self._matches.players[which].tolist(),
            self.totals[pairs].tolist(),
            self._matches.start[which].tolist(),
            self._places[which].tolist(),
            (self.forfeits.pop(pair, {}) for pair in which.tolist()),
            self._gather_rows(self._cell_at, which, self._cells, self._least, self._most),
            self._gather_rows(self._kept_at, which, self._endings, self._trace),
            strict=True,
        ):
            if won or lost or draws:
                parts = self._make_parts(place, cells)
                samples = tuple(self._make_samples(k, kept, forfeits))
                counted = sorted(Counter(forfeits.values()).items())
                reasons = tuple((seat, why, n) for (seat, why), n in counted)
                pair, wins = (names[i], names[j]), (won, lost)
                result = Result(pair, wins, draws, moves, start, parts, samples, reasons, cut)
                yield self._add_returns(result, k) if self._traits.is_listed else result
