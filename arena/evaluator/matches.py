"""Which games are still to play, and the seed of each."""

from __future__ import annotations

import hashlib
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import ArenaError, check_int

if TYPE_CHECKING:
    import pandas as pd

# A move's seed is its match's, plus the game's number shifted by this, plus the move's number.
GAME_SHIFT = 20

# A *series* is games of one ordered pair whose seeds follow each other. It is known by its start:
# how many games the pair had before it. This is given the two names and the games so far of some
# pairs, and returns the start of the series that each pair's next games belong to.
SeriesStarts = Callable[[list[tuple[Any, Any, int]]], Sequence[int]]


@dataclass(frozen=True)
class Matches:
    """The ordered pairs that lack games, as parallel arrays."""

    players: np.ndarray  # (pairs, 2) positions in the list of names, by seat
    start: np.ndarray  # games already played
    wanted: np.ndarray  # games to play
    seeds: np.ndarray
    offsets: np.ndarray  # where the pair starts in a book of openings; the same from both seats
    deals: np.ndarray  # a hash of this plus a game's number is its deal's seed; likewise the same

    def __len__(self) -> int:
        return len(self.wanted)

    def take(self, index: np.ndarray | slice) -> Matches:
        return Matches(*(array[index] for array in vars(self).values()))


def make_portable(name: Hashable) -> object:
    """Returns a name in a form whose repr is the same in every process, or None."""
    if isinstance(name, tuple):
        parts = tuple(map(make_portable, name))
        return None if None in parts else parts
    if isinstance(name, numbers.Real):
        return int(name) if isinstance(name, numbers.Integral) else float(name)
    return str(name) if isinstance(name, str) else None


def _hash_names(names: Sequence[Hashable], seed: int) -> np.ndarray:
    """Returns three random int64s for each agent, which depend on its name and not on others'."""
    portable = (make_portable(name) for name in names)
    texts = (repr((seed, [i] if name is None else name)) for i, name in enumerate(portable))
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=24).digest() for text in texts)
    return np.frombuffer(digests, "<i8").reshape(-1, 3)


def _read_counts(what: str, games: pd.DataFrame, names: Sequence[Hashable]) -> np.ndarray:
    """Returns a table of counts of games in the order of `names`."""
    rows, columns = list(games.index), list(games.columns)
    if len(set(rows)) != len(rows) or len(columns) != len(rows) or set(columns) != set(rows):
        raise ArenaError(
            f"{what} must be square, with each name once in its index and its columns."
        )
    if unknown := set(rows) - set(names):
        raise ArenaError(f"{what} names {unknown.pop()!r}, which is not one of the agents.")
    try:
        counts = games.to_numpy(dtype=float, na_value=0.0)
    except (TypeError, ValueError):
        counts = np.full((1, 1), -1.0)
    if not (np.isfinite(counts) & (counts >= 0) & (counts == np.floor(counts))).all():
        raise ArenaError(f"{what} must hold counts of games: whole numbers, none negative.")
    position = {name: i for i, name in enumerate(names)}
    matrix = np.zeros((len(names), len(names)), np.int64)
    matrix[np.ix_([position[r] for r in rows], [position[c] for c in columns])] = counts
    return matrix


def find_missing_matches(
    names: Sequence[Hashable],
    games: pd.DataFrame | None,
    n_envs_per: int | pd.DataFrame,
    seed: int,
    series_starts: SeriesStarts | None = None,
) -> Matches:
    """Returns the matches that bring every ordered pair from `games` up to `n_envs_per` games.

    Without `series_starts`, all of a pair's games are one series.
    """
    seed, shape = check_int("seed", seed, minimum=0), (len(names),) * 2
    if hasattr(n_envs_per, "columns"):
        totals = _read_counts("n_envs_per", n_envs_per, names)
    else:
        each = check_int("n_envs_per", n_envs_per, minimum=1, maximum=2**40)
        totals = np.broadcast_to(each, shape)
    if len(names) < 2:
        raise ArenaError(f"It takes at least two agents to play, and there are {len(names)}.")
    before = np.zeros(shape, np.int64) if games is None else _read_counts("games", games, names)
    lacking = before < totals
    np.fill_diagonal(lacking, False)
    first, second = lacking.nonzero()
    start, keys = before[first, second], _hash_names(names, seed)
    series = np.zeros_like(start)
    if series_starts and (begun := start > 0).any():
        pairs = np.stack([first, second, start], 1)[begun].tolist()
        series[begun] = series_starts([(names[i], names[j], count) for i, j, count in pairs])
    seeds = keys[first, 0] * (keys[second, 1] | 1) + series * (keys[first, 2] | 1)
    seeds += start - series << GAME_SHIFT
    unseeded = _hash_names(names, 0)[:, 0]
    offsets = (unseeded[first] + unseeded[second]) >> 16 & 2**40 - 1
    wanted = totals[first, second] - start
    deals = (keys[first, 2] | 1) * (keys[second, 2] | 1) + start
    return Matches(np.stack([first, second], 1), start, wanted, seeds, offsets, deals)
