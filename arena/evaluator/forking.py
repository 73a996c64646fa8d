"""Shares a pool's pairs among forked processes, where a game's own code can use only one core.

OpenSpiel and PettingZoo hold Python's lock while they step. A game is the same in any process, so
whatever a child fails to report is left in the pool, where its error comes up in the usual way.
"""

from __future__ import annotations

import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import pairwise
from multiprocessing import parent_process
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import numpy as np
import torch

from .._kernels import threads
from .._kernels.gpu_guard import generators_lock
from ..agents import Agent, RandomAgent, ReferenceAgent
from ..agents.nash import NashAgent
from ..agents.searching import PackedAgent
from ..worlds import OpenSpiel, PettingZoo, World
from ..worlds.traits import get_traits
from .matches import Matches
from .pool import Pool
from .results import Result

_MOVES_PER_PROCESS = 20_000  # fewer are not worth a fork
_USUAL_LENGTH = 100
_OBJECTS_PER_COLLECTION = 50_000  # more than a step makes, since those all go by themselves
# These run none of a user's code, which might keep a state, or not survive a fork.
_FORKABLE = PackedAgent, RandomAgent, ReferenceAgent, NashAgent


def choose_shares(sample: World, agents: Iterable[Agent], matches: Matches) -> list[int]:
    """Returns where to cut the pairs into shares of about equal games, or nothing to play here."""
    traits = get_traits(sample)
    is_slow = type(sample) is OpenSpiel and not traits.is_searchable
    # With fewer pairs, an environment's own workers use more of the cores.
    if isinstance(sample, PettingZoo) and len(matches) >= 2 * threads.n_threads():
        is_slow = sample._game.findings.is_classic
    # A thread or a child process is somebody's worker, and its fellows have the other cores.
    is_alone = threading.current_thread() is threading.main_thread() and not parent_process()
    is_safe = sys.platform == "linux" and all(type(agent) in _FORKABLE for agent in agents)
    if not (is_slow and is_alone and is_safe and sample.seats.is_cpu):
        return []
    ends = matches.wanted.cumsum()
    moves = int(ends[-1]) * min(traits.max_moves or _USUAL_LENGTH, _USUAL_LENGTH)
    count = min(threads.n_threads(), moves // _MOVES_PER_PROCESS)
    middles = ends - matches.wanted / 2
    cuts = np.unique(middles.searchsorted(np.linspace(0, ends[-1], count + 1))).tolist()
    return cuts if len(cuts) > 2 else []


def _end_child(pid: int) -> None:
    with suppress(ProcessLookupError, ChildProcessError):  # if the program ignores SIGCHLD
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _fork_share(pool: Pool, start: int, stop: int, stack: ExitStack) -> Connection:
    """Starts a child, which ends with `stack` or with this process, and returns its reports."""
    reader, writer = Pipe(duplex=False)
    stack.enter_context(reader)
    with writer:
        with generators_lock, warnings.catch_warnings(action="ignore"):  # about other threads
            pid = os.fork()
        if not pid:
            try:
                reader.close()
                torch.set_num_threads(1)
                gc.freeze()  # or the collector would copy every page that has an object
                gc.set_threshold(_OBJECTS_PER_COLLECTION)
                for report in pool.play_share(start, stop):
                    writer.send(report)
            finally:
                os._exit(0)
        stack.callback(_end_child, pid)
    return reader


def play_shares(pool: Pool, cuts: list[int]) -> Iterator[list[Result]]:
    """Yields the results of each step that a child takes in a copy of a new pool."""
    with ExitStack() as stack:
        readers: list[Any] = []
        with suppress(OSError):  # there is no room for another process
            for start, stop in pairwise(cuts):
                readers.append(_fork_share(pool, start, stop, stack))
        while readers:
            ready: list[Any] = wait(readers)
            for reader in ready:
                try:
                    report = reader.recv()
                except (EOFError, OSError):
                    readers.remove(reader)
                else:
                    yield pool.adopt_report(report)
