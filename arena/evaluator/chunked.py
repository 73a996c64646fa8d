"""Round robins: among more agents than fit in memory, a chunk at a time, or among a few."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._errors import AgentError, ArenaError, check_int, refuse_exits
from .._kernels import hardware
from ..agents import Agent
from ..worlds.moves.replaying import Line
from . import remote
from .matches import Matches, find_missing_matches
from .pool import PlayOptions, Pool, WorldFunc
from .results import Counts, Progress, Result
from .runner import AgentFunc, Evaluation, Runner, Step, play_on_devices

if TYPE_CHECKING:
    import pandas as pd

OnError = Callable[[AgentError], object] | None

_QUIET_SECONDS = 0.5
_REMOTE_CHUNK = 64  # a task carries its agents, so it should have few


def group_by_chunks(matches: Matches, chunksize: int, n_players: int) -> list[Matches]:
    """Groups matches by their two chunks of agents. Each group shares a chunk with the last."""
    n_chunks = -(-n_players // chunksize)
    chunks = matches.players // chunksize
    low, high = chunks.min(1), chunks.max(1)
    # A chunk's games within itself go with its games against a neighbour, which fills more slots.
    within = low == high
    low = np.where(within, np.minimum(low, max(n_chunks - 2, 0)), low)
    high = np.where(within, low + 1, high)
    task = low * (n_chunks + 1) + np.where(low % 2, n_chunks - high, high)
    order = np.argsort(task, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(task[order])) + 1)
    return [matches.take(group) for group in groups if len(group)]


def _add_progress(
    steps: Iterator[Step], counts: Counts, on_error: OnError
) -> Iterator[tuple[list[Result], Progress]]:
    """Pairs results with the progress so far, and calls `on_error` once for each failed agent."""
    yielded, last, failed = time.monotonic(), None, set()
    for step in steps:
        if isinstance(step, AgentError):
            if on_error and step.name not in failed:
                on_error(step)
            failed.add(step.name)
        elif step or time.monotonic() - yielded > _QUIET_SECONDS:
            yielded, last = time.monotonic(), counts.measure_progress()
            yield step, last
    if last is not None and last.fraction < 1:  # the last games were a failed agent's
        yield [], counts.measure_progress()


def evaluate(
    worldfunc: WorldFunc,
    agentfunc: AgentFunc,
    games: pd.DataFrame,
    chunksize: int | None = None,
    n_envs_per: int | pd.DataFrame = 512,
    seed: int = 0,
    *,
    slots: int | None = None,
    on_error: OnError = None,
    devices: Sequence[str | torch.device] | None = None,
    executor: Any = None,
    openings: Sequence[Line] | None = None,
    keep: int = 0,
) -> Iterator[tuple[list[Result], Progress]]:
    """Plays the games that each ordered pair of agents lacks, and yields matches as they complete.

    It needs no store, and loads only as many agents at a time as fit in half of the free memory, so
    there may be more than that. Nothing is played until the result is iterated over.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        agentfunc: `agentfunc(name)` loads an agent. It may be called again for the same name.
        games: A square table of the games already played, with the first mover in the index. Its
            labels are the agents' names. To start, give `pd.DataFrame(0, names, names)`.
        chunksize: Load two chunks of this many agents at a time, whatever their size. None goes by
            their bytes.
        n_envs_per: The games that each ordered pair should have in all, counting those in `games`.
            It may be a square table of totals, as `arena.schedules` makes.
        seed: The same seed plays the same games, whether at once or in several top-ups.
        slots: The most games under way at once. None suits the device. Running out of memory
            halves it, with a warning.
        on_error: Called with the `AgentError` of each agent that fails, while the rest play on.
            With None, the others' games under way are finished and yielded, and the error is
            then raised.
        devices: Several devices, such as `["cuda:0", "cuda:1"]`. Each takes different chunks, in a
            thread where it is torch's current device, so `worldfunc` and `agentfunc` should ask
            for plain `"cuda"`. None plays in this thread, on the world's device.
        executor: A `concurrent.futures` executor or a Dask client, whose workers play the games.
            Agents are loaded here and sent to them, and `worldfunc` is called there. None plays
            in this process. It cannot be given with `devices`.
        openings: Openings that each pair takes in turn, from both seats. Each is moves such as
            `"c3 b4"`, or a list of actions. With None, games start where `worldfunc` leaves them.
        keep: How many of each ordered pair's first games have their moves in `Result.samples`.

    Returns:
        An iterator of `(results, progress)`. `results` is a list with a `Result` for each match
        that has just completed, and is empty when there is only a new `Progress` to tell.

    Raises:
        AgentError: While iterating, if an agent fails and there is no `on_error`.
        ArenaError: If a table is not square or does not hold counts, there are fewer than two
            agents, or an opening cannot be played.

    Example:
        ```python
        import arena
        import pandas as pd
        from arena.agents import RandomAgent, ReferenceAgent
        from arena.worlds import Hex

        agents = {"random": RandomAgent(), "playouts": ReferenceAgent(8)}
        games = pd.DataFrame(0, list(agents), list(agents))
        steps = arena.evaluate(lambda n: Hex.initial(n, 3), agents.get, games, n_envs_per=16)
        for results, progress in steps:
            for result in results:
                print(result.names, result.wins)
        ```
    """
    if not hasattr(games, "columns"):
        raise ArenaError("games must be a square DataFrame, such as pd.DataFrame(0, names, names).")
    names = list(games.index)
    matches = find_missing_matches(names, games, n_envs_per, seed)
    options = PlayOptions.from_options(slots, openings, keep)
    evaluation = Evaluation(worldfunc, agentfunc, names, options, play_on=on_error is not None)
    return play(evaluation, matches, chunksize, on_error, devices, executor)


def play(
    evaluation: Evaluation,
    matches: Matches,
    chunksize: int | None,
    on_error: OnError,
    devices: Sequence[str | torch.device] | None,
    executor: Any,
) -> Iterator[tuple[list[Result], Progress]]:
    """Does the work of `evaluate`, for matches that are already chosen."""
    n_players, whole = len(evaluation.names), chunksize is not None
    if chunksize is None:
        chunksize = n_players if executor is None else _REMOTE_CHUNK
    tasks = group_by_chunks(matches, check_int("chunksize", chunksize, minimum=1), n_players)
    counts = Counts(int(matches.wanted.sum()), len(matches))
    if executor is not None:
        if devices is not None:
            raise ArenaError("Give devices or an executor; a worker's device is worldfunc's.")
        steps = remote.Coordinator(evaluation, tasks, counts, executor).play()
    elif devices is None:
        steps = Runner(evaluation, counts, whole_tasks=whole).play(tasks)
    elif isinstance(devices, str) or not devices:
        raise ArenaError(f'devices is a list such as ["cuda:0", "cuda:1"], not {devices!r}.')
    else:
        chosen = [hardware.resolve(device) for device in devices]
        steps = play_on_devices(evaluation, tasks, counts, chosen, whole_tasks=whole)
    return _add_progress(steps, counts, on_error)


class ChunkEvaluator:
    """Plays every ordered pair of agents that are all in memory, one move at a time.

    Call `step` until `finished`. Weights are read when the evaluator is made. For more agents than
    fit in memory, or several devices, use `evaluate`.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        agents: At least two agents, by name.
        n_envs_per: As for `evaluate`.
        games: As for `evaluate`. None means that none have been played.
        seed: As for `evaluate`.
        slots: As for `evaluate`.
        openings: As for `evaluate`.
        keep: As for `evaluate`.

    Raises:
        ArenaError: As for `evaluate`.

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
