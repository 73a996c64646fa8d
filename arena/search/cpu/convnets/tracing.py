"""Watches a module's forward pass, and writes down its layers if the kernel has them all.

It sees each call of torch that the pass's Python code makes. Any other use of a tensor that came
from the observations, such as reading its values, ends the attempt. Each network is watched afresh,
which takes milliseconds, so there is nothing to go stale.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ...._kernels import hardware
from ....networks.outputs import Reading
from .building import Layer, build_program, count_weights
from .running import CONVOLVE, GATHER, Program
from .translating import ACTIVATIONS, Translator, UnknownError, View, require, view_whole

# Transformed filters take three or four times the memory, which is too much to ask of the largest.
_MOST_WEIGHTS = 25_000_000
_ROWS = 3  # in the batch that is watched
# Calls that tell nothing of a tensor's values, and those that only rearrange them.
_BLIND = {"shape", "size", "dim", "ndim", "numel", "__len__", "dtype", "device", "is_cuda"}
_VIEWS = {
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"),
    *("permute", "transpose", "movedim", "flip", "expand", "expand_as", "contiguous", "clone"),
    *("detach", "__getitem__", "select", "narrow", "chunk", "split", "unbind"),
}
_SYNONYMS = {"float": "to", "type_as": "to", "dropout2d": "dropout"}


def _list_tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _list_tensors(item)


class _Watcher(TorchFunctionMode):
    def __init__(self, obs: torch.Tensor) -> None:
        super().__init__()
        observations = Layer(GATHER, (1, 1, math.prod(obs.shape[1:])))
        self.translator, self.failed = Translator(observations), False
        # By a tensor's id: the tensor, which keeps that id taken; its count of writes; its view.
        self._known = {id(obs): (obs, obs._version, view_whole(observations, obs.shape[1:]))}

    def _is_constant(self, *values: Any) -> bool:
        return not any(id(tensor) in self._known for tensor in _list_tensors(values))

    def find_view(self, value: Any) -> Any:
        """Returns the view of a tensor that came from the observations, and else the value."""
        if id(value) not in self._known:
            require(self._is_constant(value))
            return value
        _, version, view = self._known[id(value)]
        require(value._version == version)  # or it was written through another view of it
        return view

    def _rearrange(self, function: Any, x: View, args: Any, kwargs: Any) -> Iterator[View]:
        """Follows a call that only moves entries about, by making it on their places."""
        starts = x.layer.size * np.arange(_ROWS).reshape(-1, *[1] * x.places.ndim)
        given = torch.from_numpy(np.ascontiguousarray(starts + x.places))
        for moved in _list_tensors(function(given, *args, **kwargs)):
            rows, places = np.divmod(moved.numpy(), x.layer.size)
            require(moved.shape[:1] == (_ROWS,) and (places == places[0]).all())
            require(np.all(np.equal(rows.T, range(_ROWS))))
            yield View(x.layer, np.array(places[0]))

    def _translate(self, name: str, function: Any, args: Any, kwargs: Any) -> list[View]:
        """Returns the view of each tensor that a call gives."""
        if name in _VIEWS:
            require(name.endswith("_as") or self._is_constant(*args[1:], *kwargs.values()))
            return list(self._rearrange(function, self.find_view(args[0]), args[1:], kwargs))
        # Writing into a constant would change its other views, which are not followed.
        require(not (name.endswith("_") and self._is_constant(args[0])))
        name = _SYNONYMS.get(name, name).removesuffix("_")
        activate = functools.partial(self.translator.activate, name)
        method = activate if name in ACTIVATIONS else getattr(self.translator, name)
        keywords = {key: self.find_view(value) for key, value in kwargs.items()}
        require(isinstance(view := method(*map(self.find_view, args), **keywords), View))
        return [view]

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if name == "__get__":
            name = function.__self__.__name__
        if self.failed or name in _BLIND or self._is_constant(*args, *kwargs.values()):
            return function(*args, **kwargs)
        try:
            views = self._translate(name, function, args, kwargs)
        except (UnknownError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            self.failed = True  # and not raised, since the module's own code might catch it
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        for tensor, view in zip(_list_tensors(result), views, strict=True):
            self.failed |= tensor.dtype != torch.float32 or not tensor.is_cpu
            self.failed |= tensor.shape != (_ROWS, *view.places.shape)
            self._known[id(tensor)] = tensor, tensor._version, view
        return result


def _watch_pass(network: nn.Module, obs: torch.Tensor) -> tuple[list[Layer], Layer, Layer]:
    """Returns a module's layers, and those of its policy and its value."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # which would not count writes
        stack.enter_context(torch.no_grad())
        if "torch._dynamo" in sys.modules:  # or `torch.compile` would compile the watcher
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        obs = obs[torch.arange(_ROWS) % len(obs)].float()
        with _Watcher(obs) as watcher:
            outputs = network(obs)
    require(not watcher.failed)
    views, translator = map(watcher.find_view, outputs), watcher.translator
    policy, value = (translator.arrange(View(view.layer, view.places.ravel())) for view in views)
    return translator.layers, policy, value


def trace_program(network: nn.Module, obs: torch.Tensor, reading: Reading) -> Program | None:
    """Returns a program that does what a module does to observations like these, or None.

    It is None too if there is no 3×3 convolution, which is what the kernel is quick at.
    """
    try:
        layers, policy, value = _watch_pass(network, obs)
    except Exception as error:
        if hardware.is_out_of_memory(error):
            raise
        return None
    if count_weights(layers) > _MOST_WEIGHTS or all(layer.kind != CONVOLVE for layer in layers):
        return None
    return build_program(layers, policy, value, reading)
