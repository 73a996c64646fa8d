"""Shows several evaluations as one line of progress."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..evaluator import Progress


class SideBySideMeter:
    """Adds up the progress of evaluations that run at the same time."""

    def __init__(self, games: list[int], show: Callable[[Progress], None]) -> None:
        self._parts = [Progress(0, total, 0, 0, 0, 0.0, 0.0) for total in games]
        self._first, self._show, self._lock = self._parts[0], show, threading.Lock()

    def report(self, index: int, progress: Progress) -> None:
        with self._lock:
            self._parts[index] = progress
            names = ("games", "total_games", "matches", "total_matches", "moves")
            sums: Any = {name: sum(getattr(p, name) for p in self._parts) for name in names}
            fraction = min(part.fraction for part in self._parts)  # the slower decides the end
            seconds = max(part.seconds for part in self._parts)
            self._show(replace(self._first, **sums, fraction=fraction, seconds=seconds))


class RoundsMeter:
    """Counts towards the games that were announced, until the rounds turn out to need more."""

    def __init__(self, expected_games: int) -> None:
        self._expected, self._began = expected_games, time.perf_counter()
        self._latest = Progress(0, 0, 0, 0, 0, 0.0, 0.0)

    def begin_round(self) -> Callable[[Progress], None]:
        """Returns the function that takes the next round's progress."""
        return functools.partial(self._report, self._latest)

    def _report(self, earlier: Progress, progress: Progress) -> None:
        total = max(earlier.games + progress.total_games, self._expected, 1)
        self._latest = replace(
            earlier,
            games=earlier.games + progress.games,
            total_games=total,
            matches=earlier.matches + progress.matches,
            moves=earlier.moves + progress.moves,
            seconds=time.perf_counter() - self._began,
            fraction=(earlier.games + progress.fraction * progress.total_games) / total,
        )
        if self._latest.games < total:  # only `finish` knows that no round follows
            self._latest.report()

    def finish(self) -> None:
        replace(self._latest, total_games=self._latest.games, fraction=1.0).report()
