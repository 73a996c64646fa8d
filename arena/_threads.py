"""Runs CPU kernels on every core.

It borrows torch's own OpenMP threads where it can. Those spin for some milliseconds after each
operation, so a second pool would have to fight them for the cores.
"""

from __future__ import annotations

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import torch

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)

# OpenMP's threads do not survive a fork, and a child that waits for them waits for ever.
_forked = (
    bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(True) != "spawn"
)
_borrowed = False


def _after_fork() -> None:
    global _forked
    _forked = True
    if _borrowed:  # torch's own operations would wait for them too
        torch.set_num_threads(1)


os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def _openmp() -> Any:
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    parallel.argtypes = [_CALLBACK, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel


@functools.cache
def _pool(pid: int) -> ThreadPoolExecutor:
    # By process, because a forked child inherits a pool but not its threads.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="arena")


def n_threads() -> int:
    """Follows torch, so that `torch.set_num_threads` and OMP_NUM_THREADS govern the kernels too."""
    return torch.get_num_threads()


def in_threads(work: Callable[[int], Any], count: int) -> list[Any]:
    """Calls `work(0)` … `work(count - 1)` at once, and returns what they return, in any order."""
    global _borrowed
    if count <= 1:
        return [work(i) for i in range(count)]
    waiting, results, errors = list(range(count)), [], []

    def take(_: object = None) -> None:
        try:
            while True:
                try:
                    i = waiting.pop()
                except IndexError:
                    return
                results.append(work(i))
        except BaseException as error:  # it cannot cross OpenMP's C frames
            errors.append(error)

    if _openmp() and not _forked:
        _borrowed = True
        _openmp()(_CALLBACK(take), None, n_threads(), 0)
    else:
        others = [_pool(os.getpid()).submit(take) for _ in range(count - 1)]
        take()
        wait(others)
    if errors:
        raise errors[0]
    return results
