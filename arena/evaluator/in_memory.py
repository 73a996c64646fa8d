"""A round robin among agents that are all in memory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import ArenaError, refuse_exits
from ..agents import Agent
from ..worlds.moves.replaying import Line
from .matches import find_missing_matches
from .pool import PlayOptions, Pool, WorldFunc
from .results import Counts, Progress, Result

if TYPE_CHECKING:
    import pandas as pd


class ChunkEvaluator:
    """Plays every ordered pair of agents that are all in memory, one move at a time.

    Call `step` until `finished`. Weights are read when the evaluator is made. For more agents than
    fit in memory, or several devices, use `evaluate`.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        agents: At least two agents, by name.
        n_envs_per: The games that each ordered pair should have in all, counting those in `games`.
            It may be a square table of totals, as `arena.schedules` makes.
        games: A square table of the games already played, with the first mover in the index. None
            means that there are none.
        seed: The same seed plays the same games, whether at once or in several top-ups.
        slots: The most games under way at once. None suits the device. Running out of memory
            halves it, with a warning.
        openings: Openings that each pair takes in turn, from both seats. Each is moves such as
            `"c3 b4"`, or a list of actions. With None, games start where `worldfunc` leaves them.
        keep: How many of each ordered pair's first games have their moves in `Result.samples`.

    Raises:
        ArenaError: If a table is not square or does not hold counts, there are fewer than two
            agents, or an opening cannot be played.

    Example:
        ```python
        import arena
        from arena.agents import RandomAgent, ReferenceAgent
        from arena.worlds import Hex

        agents = {"random": RandomAgent(), "playouts": ReferenceAgent(8)}
        evaluator, results = arena.ChunkEvaluator(lambda n: Hex.initial(n, 3), agents, 16), []
        while not evaluator.finished():
            results += evaluator.step()
        print(results)
        ```
    """

    @refuse_exits()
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
        matches = find_missing_matches(list(agents), games, n_envs_per, seed)
        self._counts = Counts(int(matches.wanted.sum()), len(matches))
        options = PlayOptions.from_options(slots, openings, keep)
        self._pool = Pool(worldfunc, agents, matches, self._counts, options)

    def finished(self) -> bool:
        """Returns whether every match is complete, or `stop` has ended it."""
        return self._pool.is_finished()

    @refuse_exits()
    def step(self) -> list[Result]:
        """Makes one move in every game under way.

        After an interrupt, call it again to go on. The incomplete matches may then start again.

        Returns:
            A result for each match that is now complete. There are often none.

        Raises:
            AgentError: If an agent fails. `stop` then returns the games that had ended.
        """
        return self._pool.step()

    def stop(self) -> list[Result]:
        """Ends the evaluation early, as after an error.

        Returns:
            The finished games of the incomplete matches. Those are the shorter games, which tend
            to favour the stronger player. They are not a pair's first games, so a top-up that
            counts them in `games` needs another `seed`, or it may play some of them again.
        """
        return self._pool.abandon(everyone=True)

    @property
    def progress(self) -> Progress:
        """How far the evaluation has got."""
        return self._counts.measure_progress()

    def report(self) -> None:
        """Shows moves/s, matches/min and the time left, in place, in a terminal or in Jupyter.

        In Jupyter, each cell that calls it has its own line.
        """
        self.progress.report()
