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
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ...._kernels import hardware
from ....networks.outputs import Reading
from . import running
from .building import Layer, build_program, count_weights
from .running import ADJUST, CONVOLVE, GATHER, LINEAR, MULTIPLY, Program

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
_ACTIVATIONS = {
    "relu": running.RELU,
    "leaky_relu": running.LEAKY_RELU,
    "sigmoid": running.SIGMOID,
    "silu": running.SILU,
    "tanh": running.TANH,
}


def require(condition: object) -> None:
    if not condition:
        raise ValueError("The kernel cannot do what the module does.")


@dataclass(frozen=True)
class View:
    """A tensor that came from the observations, as each entry's place in a layer's result."""

    layer: Layer
    places: np.ndarray


def view_whole(layer: Layer, shape: tuple[int, ...]) -> View:
    return View(layer, layer.list_places().reshape(shape))


def _read_constant(value: Any, default: float = 0) -> np.ndarray:
    """Returns a number or a tensor that does not depend on the observations."""
    require(not isinstance(value, View))
    if isinstance(value, torch.Tensor):
        return value.detach().numpy()
    return np.array(default if value is None else value, np.float64)


class Translator:
    """Adds a layer for each call. Most methods have the name and the parameters of torch's."""

    def __init__(self, observations: Layer) -> None:
        self.layers = [observations]

    def _add(self, layer: Layer, shape: tuple[int, ...]) -> View:
        self.layers.append(layer)
        return view_whole(layer, shape)

    def arrange(self, x: View, shape: tuple[int, ...] | None = None) -> Layer:
        """Returns a layer whose channels are the view's first side, once it is broadcast."""
        places = x.places if shape is None else np.broadcast_to(x.places, shape)
        require(places.ndim <= 3)
        places = places.reshape(*places.shape, *[1] * (3 - places.ndim))
        if x.layer.source and np.array_equal(places, x.layer.list_places()):
            return x.layer
        channels, height, width = places.shape
        layer = Layer(GATHER, (height, width, channels), x.layer, tables=(places,))
        return self._add(layer, places.shape).layer

    def _adjust(
        self, x: View, scale: Any = 1, shift: Any = 0, slope: float = 0, **rest: Any
    ) -> View:
        source = self.arrange(x)
        layer = Layer(ADJUST, source.shape, source, tables=(scale, shift, slope), **rest)
        return self._add(layer, x.places.shape)

    def activate(
        self, name: str, x: View, negative_slope: float = 0.01, inplace: bool = False
    ) -> View:
        require(0 <= negative_slope <= 1)
        return self._adjust(x, slope=negative_slope, activation=_ACTIVATIONS[name])

    def _read_by_channel(self, value: Any, x: View) -> np.ndarray:
        """Returns a constant's number for each channel, if it is the same in every cell and row."""
        whole = np.broadcast_to(_read_constant(value), (1, *x.places.shape))
        whole = whole.reshape(len(np.atleast_1d(x.places)), -1)
        require((whole == whole[:, :1]).all())
        return whole[:, 0]

    def _pair_up(self, x: View, y: View) -> tuple[Layer, Layer, tuple[int, ...]]:
        require(x.places.ndim == y.places.ndim)
        shape = np.broadcast_shapes(x.places.shape, y.places.shape)
        return self.arrange(x, shape), self.arrange(y, shape), shape

    def _pool(self, kind: int, x: View, dim: Any, keepdim: bool = False) -> View:
        require(x.places.ndim == 3 and sorted(side % 4 for side in dim) == [2, 3])
        layer = Layer(kind, (1, 1, len(x.places)), self.arrange(x))
        return self._add(layer, (-1, 1, 1) if keepdim else (-1,))

    def _normalise(self, kind: int, x: View, dim: int, **_: Any) -> View:
        require(x.places.ndim == 1 and dim in (1, -1))
        source = self.arrange(x)
        return self._add(Layer(kind, source.shape, source), (-1,))

    amax = functools.partialmethod(_pool, running.MAXIMUM)
    softmax = functools.partialmethod(_normalise, running.SOFTMAX)
    log_softmax = functools.partialmethod(_normalise, running.LOG_SOFTMAX)

    def conv2d(
        self,
        x: View,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> View:
        filters, source = _read_constant(weight), self.arrange(x)
        outputs, _, side, other_side = filters.shape
        margins = {"same": side // 2, "valid": 0}[padding] if isinstance(padding, str) else padding
        require(side == other_side and side in (1, 3) and np.all(np.equal(margins, side // 2)))
        require(side == 1 or min(source.shape[:2]) >= 3)  # or most of a tile would be wasted
        require(x.places.ndim == 3 and np.all(np.hstack([stride, dilation, groups]) == 1))
        shape, shift = (outputs, *x.places.shape[1:]), _read_constant(bias)
        sizes = *source.shape[:2], outputs
        if side == 1:
            tables = filters[..., 0, 0], shift
            return self._add(Layer(LINEAR, sizes, source, tables=tables), shape)
        result = self._add(Layer(CONVOLVE, sizes, source, tables=(filters,)), shape)
        return result if bias is None else self._adjust(result, shift=shift)

    def linear(self, x: View, weight: Any, bias: Any = None) -> View:
        require(x.places.ndim == 1 and weight.ndim == 2)
        tables = _read_constant(weight), _read_constant(bias)
        return self._add(Layer(LINEAR, (1, 1, len(weight)), self.arrange(x), tables=tables), (-1,))

    def batch_norm(self, x: View, mean: Any, variance: Any, **named: Any) -> View:
        require(not named["training"])  # `functional.batch_norm` passes on all the rest by name
        weight, bias = _read_constant(named["weight"], 1), _read_constant(named["bias"])
        scale = weight / np.sqrt(_read_constant(variance) + named["eps"])
        return self._adjust(x, scale, bias - _read_constant(mean) * scale)

    def dropout(self, x: View, p: float = 0.5, training: bool = True, **_: Any) -> View:
        require(not training)
        return x

    def to(self, x: View, *_: Any, **__: Any) -> View:
        return x  # every result is checked to be fp32, on the CPU

    def add(self, x: Any, y: Any) -> View:
        x, y = (x, y) if isinstance(x, View) else (y, x)
        if not isinstance(y, View):
            return self._adjust(x, shift=self._read_by_channel(y, x))
        *pair, shape = self._pair_up(x, y)
        other, source = sorted(pair, key=self.layers.index)  # the newer is the likelier to merge
        return self._adjust(view_whole(source, shape), other=other)

    def mul(self, x: Any, y: Any) -> View:
        x, y = (x, y) if isinstance(x, View) else (y, x)
        if not isinstance(y, View):
            return self._adjust(x, scale=self._read_by_channel(y, x))
        source, other, shape = self._pair_up(x, y)
        return self._add(Layer(MULTIPLY, source.shape, source, other), shape)

    def sub(self, x: Any, y: Any) -> View:
        return self.add(x, self.mul(y, -1) if isinstance(y, View) else -_read_constant(y))

    def neg(self, x: View) -> View:
        return self.mul(x, -1)

    def div(self, x: View, y: Any) -> View:
        return self.mul(x, 1 / _read_constant(y))

    def mean(self, x: View, dim: Any, keepdim: bool = False) -> View:
        return self.div(self._pool(running.SUM, x, dim, keepdim), x.places[0].size)

    def adaptive_avg_pool2d(self, x: View, output_size: Any) -> View:
        require(np.all(np.equal(output_size, 1)))
        return self.mean(x, (2, 3), keepdim=True)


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
        method = activate if name in _ACTIVATIONS else getattr(self.translator, name)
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
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError):
            self.failed = True  # and not raised, since the module's own code might catch it
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        for tensor, view in zip(_list_tensors(result), views, strict=True):
            self.failed |= tensor.dtype != torch.float32 or not tensor.is_cpu
            self.failed |= tensor.shape != (_ROWS, *view.places.shape)
            self._known[id(tensor)] = tensor, tensor._version, view
        return result


def _watch_pass(network: nn.Module, obs: torch.Tensor, n_heads: int) -> tuple[list[Layer], ...]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))  # which would not count writes
        stack.enter_context(torch.no_grad())
        if "torch._dynamo" in sys.modules:  # or `torch.compile` would compile the watcher
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        obs = obs[torch.arange(_ROWS) % len(obs)].float()
        with _Watcher(obs) as watcher:
            outputs = network(obs)
    require(not watcher.failed)
    heads = outputs[:n_heads] if isinstance(outputs, tuple | list) else [outputs]
    views, translator = map(watcher.find_view, heads), watcher.translator
    return translator.layers, [translator.arrange(View(v.layer, v.places.ravel())) for v in views]


def trace_layers(network: nn.Module, obs: torch.Tensor, n_heads: int) -> tuple[list[Layer], ...]:
    """Returns a module's layers and those of its first outputs, or none if it cannot be traced."""
    try:
        return _watch_pass(network, obs, n_heads)
    except Exception as error:
        if hardware.is_out_of_memory(error):
            raise
        return [], []


def trace_program(network: nn.Module, obs: torch.Tensor, reading: Reading) -> Program | None:
    """Returns a program that does what a module does to observations like these, or None.

    It is None too if there is no 3×3 convolution, which is what the kernel is quick at.
    """
    layers, heads = trace_layers(network, obs, 2)
    if count_weights(layers) > _MOST_WEIGHTS or all(layer.kind != CONVOLVE for layer in layers):
        return None
    policy, value = heads
    return build_program(layers, policy, value, reading)
