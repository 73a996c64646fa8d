"""Shows all the rounds of an adaptive schedule as one line of progress."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import replace

from ..evaluator import Progress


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
