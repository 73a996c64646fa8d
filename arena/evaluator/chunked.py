"""A round robin among more agents than fit in memory, two chunks at a time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._errors import AgentError, ArenaError, checked_int
from .._kernels import hardware
from ..worlds.lines import Line
from . import multi_device, remote
from .matches import Matches, missing
from .pool import PlayOptions, WorldFunc
from .results import Counts, Progress, Result
from .runner import AgentFunc, Evaluation, Runner, Step

if TYPE_CHECKING:
    import pandas as pd

OnError = Callable[[AgentError], object] | None

_QUIET_SECONDS = 0.5


def split(matches: Matches, chunksize: int, n_players: int) -> list[Matches]:
    """Groups matches by their two chunks, in an order where each shares one with the last."""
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


def _at_least(count: int, tasks: list[Matches]) -> list[Matches]:
    """Cuts tasks up if there are too few to go round."""
    pieces = -(-count // max(len(tasks), 1))
    cut = (task.take(np.arange(i, len(task), pieces)) for task in tasks for i in range(pieces))
    return [task for task in cut if len(task)]


def _with_progress(
    steps: Iterator[Step], counts: Counts, on_error: OnError
) -> Iterator[tuple[list[Result], Progress]]:
    spoke, last, failed = time.monotonic(), None, set()
    for step in steps:
        if isinstance(step, AgentError):
            if on_error and step.name not in failed:
                on_error(step)
            failed.add(step.name)
        elif step or time.monotonic() - spoke > _QUIET_SECONDS:
            spoke, last = time.monotonic(), counts.progress()
            yield step, last
    if last is not None and last.fraction < 1:  # the last games were a failed agent's
        yield [], counts.progress()


def evaluate(
    worldfunc: WorldFunc,
    agentfunc: AgentFunc,
    games: pd.DataFrame,
    chunksize: int = 64,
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
    """Brings every ordered pair up to `n_envs_per` games, and yields results as pairs complete.

    `games` is a square table of the games already played, with the first mover in the index.
    `agentfunc(name)` loads an agent; at most two chunks of `chunksize` are held at once. The list
    of results is empty when there is only progress to tell. `n_envs_per` may be a table too, as
    `arena.schedules` makes.

    Each pair takes `openings` in turn, from both seats; one is moves such as "c3 b4", or a
    list of actions. The moves of each pair's first `keep` games come back in `Result.samples`.

    If an agent fails, the others' games under way are finished and yielded, and then an AgentError
    is raised. With `on_error`, that is called with the error instead, and the rest play on.

    With `devices`, each takes different chunks, in a thread where it is torch's current device. So
    `worldfunc` and `agentfunc` should ask for plain "cuda".

    With an `executor`, from `concurrent.futures` or a Dask client, its workers play the games.
    Agents are loaded here and sent to them, and `worldfunc` is called there.
    """
    if not hasattr(games, "columns"):
        raise ArenaError(
            "games must be a square DataFrame: pd.DataFrame(0, names, names) to start."
        )
    names = list(games.index)
    matches = missing(names, games, n_envs_per, seed)
    tasks = split(matches, checked_int("chunksize", chunksize, minimum=1), len(names))
    counts = Counts(int(matches.wanted.sum()), len(matches))
    options = PlayOptions.checked(slots, openings, keep)
    evaluation = Evaluation(worldfunc, agentfunc, names, options, play_on=on_error is not None)
    if executor is not None:
        if devices is not None:
            raise ArenaError("Give devices or an executor; a worker's device is worldfunc's.")
        return _with_progress(remote.play(evaluation, tasks, counts, executor), counts, on_error)
    if devices is None:
        return _with_progress(Runner(evaluation, counts).play(tasks), counts, on_error)
    if isinstance(devices, str) or not devices:
        raise ArenaError(f'devices is a list such as ["cuda:0", "cuda:1"], not {devices!r}.')
    chosen = [hardware.resolve(device) for device in devices]
    steps = multi_device.play(evaluation, _at_least(len(chosen), tasks), counts, chosen)
    return _with_progress(steps, counts, on_error)
