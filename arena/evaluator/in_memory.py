"""A round robin among agents that are all in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import ArenaError
from ..agents import Agent
from ..worlds.lines import Line
from .matches import missing
from .pool import PlayOptions, Pool, WorldFunc
from .results import Counts, Progress, Result

if TYPE_CHECKING:
    import pandas as pd


class ChunkEvaluator:
    """Plays every ordered pair of `agents` until it has `n_envs_per` games.

    `worldfunc(n)` gives n new games. `games` counts those already played, with the first mover in
    the index. At most `slots` games are under way at once; the default suits the device. Weights
    are read when the evaluator is made. The other arguments are those of `evaluate`.
    """

    def __init__(
        self,
        worldfunc: WorldFunc,
        agents: Mapping[Any, Agent],
        n_envs_per: int | pd.DataFrame = 512,
        *,
        games: pd.DataFrame | None = None,
        seed: int = 0,
        slots: int | None = None,
        openings: Sequence[Line] | None = None,
        keep: int = 0,
    ) -> None:
        if not isinstance(agents, Mapping):
            raise ArenaError(f"agents must be a dict by name, not a {type(agents).__name__}.")
        matches = missing(list(agents), games, n_envs_per, seed)
        self._counts = Counts(int(matches.wanted.sum()), len(matches))
        options = PlayOptions.checked(slots, openings, keep)
        self._pool = Pool(worldfunc, agents, matches, self._counts, options)

    def finished(self) -> bool:
        return self._pool.finished()

    def step(self) -> list[Result]:
        """Makes one move in every game under way, and returns the pairs that are now complete."""
        return self._pool.step()

    def stop(self) -> list[Result]:
        """Ends early, as after an error, and returns the finished games of incomplete pairs.

        Those are the shorter games, which tend to favour the stronger player.
        """
        return self._pool.abandon(everyone=True)

    @property
    def progress(self) -> Progress:
        return self._counts.progress()

    def report(self) -> None:
        """Shows moves/s, matches/min and the time left, in place, in a terminal or in Jupyter."""
        self.progress.report()
