"""Runs CPU kernels on every core.

It borrows torch's own OpenMP threads where it can. Those spin for some milliseconds after each
operation, so a second pool would have to fight them for the cores.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import torch

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_HOME_PID = os.getpid()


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

    if _openmp() and os.getpid() == _HOME_PID:  # OpenMP's threads do not survive a fork
        _openmp()(_CALLBACK(take), None, n_threads(), 0)
    else:
        others = [_pool(os.getpid()).submit(take) for _ in range(count - 1)]
        take()
        wait(others)
    if errors:
        raise errors[0]
    return results
