"""Captures dead stones for a Go engine that would pass and leave them to be scored as alive."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from scipy import ndimage

_COLUMNS = "abcdefghjklmnopqrstuvwxyz"


def _read_planes(game: Any, seat: int) -> np.ndarray:
    """Returns (n_envs, 3, size, size) bool: the stones of `seat`, the other's, and empty points."""
    return game.obs.cpu().numpy()[:, [seat, 1 - seat, 2]] > 0


def _rank_board(planes: np.ndarray, point: int) -> tuple[int, int]:
    """Ranks the board after a move: by stones captured, and then by the new stone's liberties."""
    own, theirs, empty = planes
    groups = ndimage.label(own)[0]
    liberties = ndimage.binary_dilation(groups == groups.flat[point]) & empty
    return -int(theirs.sum()), int(liberties.sum())


def choose_capture(game: Any, dead: Collection[str]) -> str:
    """Returns a move that takes a liberty from the opponent's dead stones, or else `pass`.

    `game` is a world of one game of Go, and `dead` has the points of both sides' dead stones.
    """
    seat, size = int(game.seats), game.boardsize
    own, theirs, empty = _read_planes(game, seat)[0]
    names = [f"{column}{row + 1}" for row in range(size) for column in _COLUMNS[:size]]
    listed = np.isin(names, list(dead)).reshape(size, size)
    liberties = ndimage.binary_dilation(theirs & listed) & empty
    points = np.flatnonzero(liberties.ravel() & game.valid[0, :-1].cpu().numpy())
    if not len(points):
        return "pass"
    actions = torch.from_numpy(points).to(game.seats.device)
    after, transition = game[actions * 0].step(actions)
    # A position that repeats draws the game, and at the limit on moves it is scored.
    rewards, ended = transition.rewards[:, seat].tolist(), transition.terminal.tolist()
    merits = {}
    for point, planes, reward, over in zip(
        points, _read_planes(after, seat), rewards, ended, strict=True
    ):
        if over:
            if reward > 0:
                return names[point]
            continue
        merit = _rank_board(planes, int(point))
        groups = ndimage.label(planes[0])[0]
        joins_living = ((groups == groups.flat[point]) & own & ~listed).any()
        # Stones may be thrown into an eye, but a living group is never put in atari.
        if merit[1] > 1 or not joins_living:
            merits[names[point]] = merit
    return max(merits, key=merits.__getitem__, default="pass")
