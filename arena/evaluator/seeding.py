"""Keeps users' games, networks and agents apart from the global state of the calling program."""

from __future__ import annotations

import functools
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from .._kernels.gpu_guard import generators_lock

_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_num_threads, torch.set_num_threads),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_default_dtype, torch.set_default_dtype),
]


def _save_cuda() -> Callable[[], None]:
    """Returns a function that puts back every GPU's generator. Neither starts CUDA."""
    cuda: Any = torch.cuda
    if cuda.is_initialized():
        states = [(generator, generator.get_state()) for generator in cuda.default_generators]
        return functools.partial(_set_states, states)
    # Until CUDA starts, torch holds its seeds and states as calls to make then.
    seeds = vars(cuda._lazy_seed_tracker).copy()
    waiting = filter(None, [*cuda._queued_calls, *cuda._lazy_seed_tracker.get_calls()])
    calls = [call for call, _ in waiting]

    def restore() -> None:
        vars(cuda._lazy_seed_tracker).update(seeds)
        if cuda.is_initialized():
            cuda.seed_all()
            for call in calls:
                if call.__module__ == cuda.random.__name__:
                    call()

    return restore


def _set_states(states: list[tuple[torch.Generator, torch.Tensor]]) -> None:
    for generator, state in states:
        generator.set_state(state)


@contextmanager
def preserve_global_state() -> Iterator[None]:
    """Undoes what a block, or a function that this decorates, does to a training loop's state.

    That is the generators of Python, NumPy and torch, and torch's threads, grad mode and dtype.
    """
    settings, undo = [read() for read, _ in _SETTINGS], ExitStack()
    with generators_lock:  # not held in the block, whose own threads may need it
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(_save_cuda())
    try:
        yield
    finally:
        with generators_lock:
            undo.close()
        for (read, write), value in zip(_SETTINGS, settings, strict=True):
            if read() != value:
                write(value)


@contextmanager
def spare_training_loop() -> Iterator[None]:
    """As `preserve_global_state`, for a long call. In a thread it would rewind a running loop."""
    is_main = threading.current_thread() is threading.main_thread()
    with preserve_global_state() if is_main else nullcontext():
        yield


@contextmanager
def seed_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the global generators for a block, then restores them. Threads take turns in it."""
    with generators_lock, preserve_global_state():
        seed %= 2**63
        random.seed(seed)
        np.random.seed(divmod(seed, 2**32))  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield
