"""A round robin among more agents than fit in memory, a chunk at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._errors import AgentError, ArenaError, check_int
from .._kernels import hardware
from ..worlds.moves.replaying import Line
from . import multi_device, remote
from .matches import Matches, find_missing_matches
from .pool import PlayOptions, WorldFunc
from .results import Counts, Progress, Result
from .runner import AgentFunc, Evaluation, Runner, Step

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


def _cut_for_devices(count: int, tasks: list[Matches]) -> list[Matches]:
    """Cuts the tasks into pieces if there are fewer than `count`, so each device gets one."""
    pieces = -(-count // max(len(tasks), 1))
    cut = (task.take(np.arange(i, len(task), pieces)) for task in tasks for i in range(pieces))
    return [task for task in cut if len(task)]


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
        raise ArenaError(
            "games must be a square DataFrame: pd.DataFrame(0, names, names) to start."
        )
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
        return _add_progress(remote.play(evaluation, tasks, counts, executor), counts, on_error)
    if devices is None:
        steps = Runner(evaluation, counts, whole_tasks=whole).play(tasks)
        return _add_progress(steps, counts, on_error)
    if isinstance(devices, str) or not devices:
        raise ArenaError(f'devices is a list such as ["cuda:0", "cuda:1"], not {devices!r}.')
    chosen = [hardware.resolve(device) for device in devices]
    tasks = _cut_for_devices(len(chosen), tasks)
    steps = multi_device.play(evaluation, tasks, counts, chosen, whole_tasks=whole)
    return _add_progress(steps, counts, on_error)
