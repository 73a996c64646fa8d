"""Replays a simulation as a CUDA graph, which saves launching its kernels one by one."""

from __future__ import annotations

import functools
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


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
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
        constant = (
            name == "lift_fresh" and tensors[0].device == self.device
        )  # as torch.tensor makes
        reads = torch.Tag.data_dependent_output in func.tags
        self.repeatable &= not (waits or reads or elsewhere or constant)
        return result


def can_capture(trial: Step, device: torch.device) -> bool:
    """Calls `trial` twice, and tells whether a graph could hold the second call."""
    trial()  # it may fill caches
    with _Watch(device) as watch:
        trial()
    return watch.repeatable


def repeat(step: Step, times: int, device: torch.device, *, allocates: bool = False) -> None:
    """Calls `step` once, which compiles it, and then replays it. Say if it `allocates` tensors."""
    step()
    if device.type != "cuda" or times < 3:  # the interpreter has no graphs
        for _ in range(times - 1):
            step()
        return
    with generators_lock:
        graph = torch.cuda.CUDAGraph()
        pool = _last[device].pool() if allocates and device in _last else None
        try:
            # Not `torch.cuda.graph`, which waits for the device and empties the allocator's cache.
            with torch.cuda.stream(_side_stream(device)):
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    step()
                finally:
                    graph.capture_end()
            for _ in range(times - 1):
                graph.replay()
            if allocates:
                _last[device] = graph
        except torch.OutOfMemoryError:
            _last.pop(device, None)
            raise
        finally:
            del graph  # here, and not whenever a traceback lets go of it
