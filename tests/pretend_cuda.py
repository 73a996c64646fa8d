"""A pretend `cuda`, which catches mixed-up devices on a machine that has no GPU.

The data stays on the CPU, and a mark on each storage says which device it is meant to be on. An
operation that real CUDA would refuse raises here too.
"""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from arena._kernels import gpu_guard

CPU = torch.device("cpu")
FREE_BYTES = 2**34
_thread = threading.local()
_PROPERTIES = {
    Tensor.device.__get__: lambda device: device,
    Tensor.is_cpu.__get__: lambda device: device == CPU,
    Tensor.is_cuda.__get__: lambda device: device != CPU,
    Tensor.get_device: lambda device: -1 if device == CPU else device.index,
}
# These take tensors from several devices, and their results are on the first one's.
_ACROSS_DEVICES = {
    "__set__",
    "_fused_adam_",
    "_has_compatible_shallow_copy_type",
    "copy_",
    "expand_as",
    "view_as",
}


def _current():
    return getattr(_thread, "index", 0)


def _storage(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # under vmap
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _home(tensor):
    return getattr(_storage(tensor), "pretend", CPU)


def _marked(tensor, device):
    _storage(tensor).pretend = device
    return tensor


def _moved(tensor, device):
    return tensor if _home(tensor) == device else _marked(tensor.clone(), device)


def _in_full(device):
    device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    unnumbered = device.type == "cuda" and device.index is None
    return torch.device("cuda", _current()) if unnumbered else device


def _to(tensor, *args, copy=False, **kwargs):
    device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    if args and isinstance(args[0], Tensor):
        device = _home(args[0])
    device = _home(tensor) if device is None else _in_full(device)
    options = {"memory_format": layout} if layout else {}
    copy = copy or device != _home(tensor)
    return _marked(tensor.to(dtype or tensor.dtype, copy=copy, **options), device)


def _indexing(name, target, index, *value):
    """Returns the tensors that must share the target's device. An index may be on the CPU."""
    parts = index if isinstance(index, tuple) else [index]
    bound = [t for t in tree_leaves(index) if isinstance(t, Tensor) and _home(t) != CPU and t.ndim]
    advanced = any(isinstance(i, list) or (isinstance(i, Tensor) and i.ndim) for i in parts)
    if name == "__setitem__" and advanced and isinstance(value[0], Tensor):
        bound += value
    return bound


def _device_of_result(name, args, tensors):
    if name in _ACROSS_DEVICES:
        return _home(tensors[0])
    device = next((_home(t) for t in tensors if _home(t) != CPU), CPU)
    if name in ("__getitem__", "__setitem__"):
        device, tensors = _home(args[0]), _indexing(name, *args)
    elif tensors and name.endswith("_") and not name.startswith("_"):
        device = _home(tensors[0])
    # A scalar on the CPU goes with anything.
    if any(_home(t) != device and (t.ndim or _home(t) != CPU) for t in tensors):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")
    return device


class _Mode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        if func in _PROPERTIES:
            # transformers leaves buffers unset if a tensor on `meta` claims to be elsewhere.
            return func(*args) if args[0].is_meta else _PROPERTIES[func](_home(args[0]))
        if name in ("numpy", "__array__") and _home(args[0]) != CPU and not kwargs.get("force"):
            raise TypeError("can't convert cuda tensor to numpy. Use Tensor.cpu() first.")
        if name in ("cpu", "cuda"):
            return _moved(args[0], _in_full(name if args[1:] in ((), (None,)) else args[1]))
        if func is Tensor.to:
            return _to(*args, **kwargs)

        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        if kwargs.get("device") is None:
            device = _device_of_result(name, args, tensors)
        elif (device := _in_full(kwargs["device"])).type == "meta":
            return func(*args, **kwargs)
        else:
            kwargs["device"] = CPU
            if name in ("as_tensor", "asarray"):
                return _moved(func(*args, **kwargs), device)
        if kwargs.get("generator") is not None and device != CPU:
            raise RuntimeError(f"{name}: expected a 'cuda' generator but found 'cpu'")

        result = func(*args, **kwargs)
        if device != CPU:
            given = {_storage(t)._cdata for t in tensors}
            for t in result if isinstance(result, tuple) else tree_leaves(result):
                if isinstance(t, Tensor) and _storage(t)._cdata not in given:
                    _marked(t, device)
        return result


@contextlib.contextmanager
def _on_device(index):
    before = _current()
    _thread.index = before if index is None or index < 0 else index
    try:
        yield
    finally:
        _thread.index = before


@contextlib.contextmanager
def _interpreting():
    """Checks that each kernel gets tensors of one GPU, and then lets it see them as they are."""
    from triton.runtime.interpreter import GridExecutor

    from arena.search.gpu import forest, graphs

    launch = GridExecutor.__call__

    def checked(executor, *args, **options):
        homes = {_home(arg) for arg in args if isinstance(arg, Tensor)}
        if homes != {torch.device("cuda", _current())}:
            raise RuntimeError(f"a kernel was given tensors on {homes}")
        with torch._C.DisableTorchFunction():
            launch(executor, *args, **options)

    def repeat(*args, **_):
        forest.repeat_plainly(*args)

    with (
        mock.patch.object(GridExecutor, "__call__", checked),
        mock.patch.object(graphs, "repeat", repeat),
    ):
        yield


@contextlib.contextmanager
def pretending(count=1, kernels=False):
    """Gives torch this many GPUs, in this thread and in any that start meanwhile.

    With `kernels`, Triton's interpreter is to run them, and nothing is captured as a graph.
    """
    run, generators = threading.Thread.run, tuple(torch.Generator() for _ in range(count))

    def run_pretending(thread):
        with _Mode():
            run(thread)

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "current_device": _current,
        "device": _on_device,
        "device_of": lambda tensor: _on_device(tensor.device.index),
        "default_generators": generators,
        "memory_reserved": lambda device=None: 0,
        "memory_allocated": lambda device=None: 0,
        "mem_get_info": lambda device=None: (FREE_BYTES, FREE_BYTES),
        "get_rng_state": lambda device: generators[0].get_state(),
        "set_rng_state": lambda state, device: None,
        "is_current_stream_capturing": lambda: False,
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.object(threading.Thread, "run", run_pretending),
        mock.patch.object(gpu_guard, "has_kernels", lambda device: kernels and device != CPU),
        _interpreting() if kernels else contextlib.nullcontext(),
        _Mode(),
    ):
        yield


@contextlib.contextmanager
def fake_graphs(faults):
    """Yields a list of what is done to CUDA graphs, which hold nothing.

    `faults` has the error that "begin", "end" or "replay" is to raise, and may be changed.
    """
    from arena.search.gpu import graphs

    events = []

    def note(event):
        with ThreadPoolExecutor(1) as other:  # no other thread may seed meanwhile
            assert not other.submit(gpu_guard.generators_lock.acquire, blocking=False).result()
        events.append(event)
        if event in faults:
            raise faults[event](f"{event} failed\nand so on")

    class Graph:
        def capture_begin(self, pool, capture_error_mode):
            note("share" if pool else "begin")

        def capture_end(self):
            note("end")

        def replay(self):
            note("replay")

        def pool(self):
            return 0, 1

        def __del__(self):
            events.append("free" if gpu_guard.generators_lock._is_owned() else "free unlocked")

    generator = SimpleNamespace(clone_state=lambda: "new generator", graphsafe_set_state=note)
    cuda = {"stream": contextlib.nullcontext, "default_generators": [generator] * 2}
    with (
        mock.patch.multiple(torch.cuda, CUDAGraph=Graph, **cuda),
        mock.patch.multiple(
            graphs, _get_side_stream=lambda device: None, _last={}, _given_up=set()
        ),
    ):
        yield events


if __name__ == "__main__":  # as the `arena` command
    from arena._cli.commands import main

    with pretending():
        main()
