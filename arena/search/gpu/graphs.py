"""Replays a simulation as a CUDA graph, which saves launching its kernels one by one."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..._kernels.gpu_guard import generators_lock

Step = Callable[[], None]
_INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")
# By device, the last graph whose step took memory. The next one shares its pool, since torch frees
# a pool only when memory runs out, and cannot do that during a capture.
_last: dict[torch.device, torch.cuda.CUDAGraph] = {}
# The devices where a capture has failed. Torch 2.11 to 2.13 then leave the allocator recording, or
# never free the pool (pytorch/pytorch#180395 and #190348), so each further try could lose memory.
_given_up: set[torch.device] = set()


@functools.cache
def _get_side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


class _Watch(TorchDispatchMode):
    """Notes whether every operation stays on one device, and needs nothing from the host."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device, self.repeatable = device, True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        tensors = [t for t in tree_leaves((args, kwargs, result)) if isinstance(t, torch.Tensor)]
        if name in _INDEXING:  # a mask has to be counted by the host
            waits = any(i is not None and i.dtype in (torch.bool, torch.uint8) for i in args[1])
        else:
            waits = torch.Tag.dynamic_output_shape in func.tags
        # A copy has to come from the device, even if it is of one number.
        copies = name in ("_to_copy", "copy_", "lift_fresh", *_INDEXING)
        elsewhere = any(t.device != self.device and (t.ndim or copies) for t in tensors)
        constant = name == "lift_fresh" and tensors[0].device == self.device  # from torch.tensor
        reads = torch.Tag.data_dependent_output in func.tags
        self.repeatable &= not (waits or reads or elsewhere or constant)
        return result


def can_capture(trial: Step, device: torch.device) -> bool:
    """Calls `trial` twice, and tells whether a graph could hold the second call."""
    trial()  # it may fill caches
    with _Watch(device) as watch:
        trial()
    return watch.repeatable


def _give_up(device: torch.device, error: Exception) -> None:
    """Stops capturing on a device, and says why."""
    # The generator may be left as if capturing, and refuse to draw (pytorch/pytorch#171263).
    generator = torch.cuda.default_generators[device.index]
    generator.graphsafe_set_state(generator.clone_state())
    _given_up.add(device)
    cause = str(error).partition("\n")[0]
    warnings.warn(
        f"Searching on {device} with no CUDA graphs, which is slower: {cause}", stacklevel=2
    )


def _capture(step: Step, graph: torch.cuda.CUDAGraph, device: torch.device, pool: Any) -> bool:
    """Records `step`, which runs nothing, and tells whether that worked."""
    errors: list[Exception] = []
    try:
        # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
        with torch.cuda.stream(_get_side_stream(device)):
            try:
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                step()
            except Exception as error:
                errors.append(error)
            finally:
                try:
                    graph.capture_end()
                except Exception as error:  # which must not hide an interrupt
                    errors.append(error)
        return not errors
    finally:
        if errors:
            _give_up(device, errors[0])
        del graph, errors[:]  # their tracebacks hold the graph and the step's tensors


def _replay(step: Step, times: int, device: torch.device, allocates: bool) -> bool:
    """Captures `step` and replays it. Returns False if it could not, and then nothing has run."""
    with generators_lock:
        if device in _given_up:
            return False
        # It is put back only if all goes well, so no graph shares a pool with one that failed.
        last, graph = _last.pop(device, None), torch.cuda.CUDAGraph()
        try:
            if not _capture(step, graph, device, last.pool() if allocates and last else None):
                return False
            for _ in range(times):
                graph.replay()
            if allocates:
                _last[device] = graph
            elif last:
                _last[device] = last
            return True
        finally:
            del graph, last  # here, and not whenever a traceback lets go of them


def repeat(step: Step, times: int, device: torch.device, *, allocates: bool = False) -> None:
    """Calls `step` once, which compiles it, and then replays it. Say if it `allocates` tensors."""
    step()
    worthwhile = device.type == "cuda" and times >= 3  # the interpreter has no graphs
    if not (worthwhile and _replay(step, times - 1, device, allocates)):
        for _ in range(times - 1):
            step()
