"""Runs CPU kernels on every core.

It borrows torch's own OpenMP threads where it can. Those spin for some milliseconds after each
operation, so a second pool would have to fight them for the cores. So would a second process, and
`share_cores` stops the spinning while there is one.
"""

from __future__ import annotations

import ctypes
import functools
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import torch

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# OpenMP's threads do not survive a fork, and a child that waits for them waits for ever.
_forked = (
    bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(True) != "spawn"
)
_borrowed = False  # whether a kernel has run on OpenMP's threads

_POLL_SECONDS = 0.2
_IDLE_SECONDS = 5.0
# If our threads queue for a core for over this share of the time, other programs want the cores.
_CROWDED = 0.25
_monitor: threading.Thread | None = None
_last_work = 0.0

n_threads = torch.get_num_threads  # so `set_num_threads` and OMP_NUM_THREADS govern kernels too


def _after_fork() -> None:
    global _forked
    _forked = True
    if _borrowed:  # torch's own operations would wait for the lost threads too
        torch.set_num_threads(1)


os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _find_openmp() -> Any:
    """Returns `GOMP_parallel` from the OpenMP that torch loaded, or None if it has none."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [_CALLBACK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel


@functools.cache
def _get_pool(pid: int) -> ThreadPoolExecutor:
    """Returns the threads to use where OpenMP's cannot be."""
    # By process, because a forked child inherits a pool but not its threads.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="arena")


def _measure_queueing() -> float:
    """Returns how long this process's threads have been ready to run, but had no core."""
    tasks = Path("/proc/self/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[1]) for task in tasks) / 1e9


def _is_crowded() -> bool:
    """Waits a moment, and tells whether other programs wanted this one's cores meanwhile."""
    time.sleep(_POLL_SECONDS / 2)
    try:
        before, began = _measure_queueing(), time.monotonic()
        time.sleep(_POLL_SECONDS / 2)
        return _measure_queueing() - before > _CROWDED * (time.monotonic() - began)
    except OSError:  # a thread has just ended, or the kernel does not say; sleeping is the safer
        return True


def _stop_spinning_while_crowded() -> None:
    """Holds a team of sleeping OpenMP threads, which lasts until the calling thread ends.

    libgomp hardly spins while it has more threads than cores (see GOMP_SPINCOUNT in its manual).
    Nothing else can stop the spinning once torch has loaded libgomp, which reads its settings once.
    """
    while not _is_crowded():
        if time.monotonic() > _last_work + _IDLE_SECONDS:
            return
    do_nothing = ctypes.cast(ctypes.CDLL(None).getpid, _CALLBACK)
    _find_openmp()(do_nothing, None, len(os.sched_getaffinity(0)) + 1, 0)
    while time.monotonic() < _last_work + _IDLE_SECONDS and any(_is_crowded() for _ in range(5)):
        pass


def share_cores() -> None:
    """For the next few seconds, lets waiting threads sleep if other programs want the cores.

    A thread that spins uses up its turn on a core while the one that it waits for is kept off, so
    two such processes crawl. Alone, spinning is quicker than being woken, and it is left on.
    """
    global _monitor, _last_work
    _last_work = time.monotonic()
    if _monitor is not None and _monitor.is_alive():
        return
    if sys.platform == "linux" and n_threads() > 1 and _find_openmp() and not _forked:
        _monitor = threading.Thread(target=_stop_spinning_while_crowded, daemon=True)
        _monitor.start()


def in_threads(work: Callable[[int], Any], count: int, *, parallel: bool = True) -> list[Any]:
    """Shares `work(0)` … `work(count - 1)` among the threads, and returns the results in any order.

    No call starts after one has raised, and an interrupt comes before any error. Unless they are
    `parallel`, this thread makes them all.
    """
    global _borrowed
    share_cores()
    if count <= 1 or not parallel:
        return [work(i) for i in range(count)]
    waiting, results, errors = iter(range(count)), [], list[BaseException]()

    def take(_: object = None) -> None:
        try:  # an exception cannot cross OpenMP's C frames
            try:
                while not errors and (i := next(waiting, None)) is not None:
                    results.append(work(i))
            except Exception as error:
                errors.append(error)  # a signal that came while a kernel failed is raised here
        except BaseException as stop:
            errors.insert(0, stop)

    if _find_openmp() and not _forked:
        _borrowed = True
        _find_openmp()(_CALLBACK(take), None, n_threads(), 0)
    else:
        others = [_get_pool(os.getpid()).submit(take) for _ in range(min(count, n_threads()) - 1)]
        take()
        wait(others)
    if errors:
        raise errors[0]
    return results
