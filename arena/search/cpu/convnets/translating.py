"""Turns calls of torch's functions into the kernel's layers."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from . import running
from .building import Layer
from .running import ADJUST, CONVOLVE, GATHER, LINEAR, MULTIPLY

ACTIVATIONS = {
    "relu": running.RELU,
    "leaky_relu": running.LEAKY_RELU,
    "sigmoid": running.SIGMOID,
    "silu": running.SILU,
    "tanh": running.TANH,
}


class UnknownError(Exception):
    """The kernel cannot do what the module does."""


def require(condition: object) -> None:
    if not condition:
        raise UnknownError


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
        return self._adjust(x, slope=negative_slope, activation=ACTIVATIONS[name])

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

    def _pool(self, kind: int, x: View, keepdim: bool) -> View:
        require(x.places.ndim == 3)
        layer = Layer(kind, (1, 1, len(x.places)), self.arrange(x))
        return self._add(layer, (-1, 1, 1) if keepdim else (-1,))

    def _normalise(
        self, kind: int, x: View, dim: int, _stacklevel: int = 0, dtype: Any = None
    ) -> View:
        require(x.places.ndim == 1 and dim in (1, -1))
        source = self.arrange(x)
        return self._add(Layer(kind, source.shape, source), (-1,))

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
        kind, tables = (
            (LINEAR, (filters[..., 0, 0], shift)) if side == 1 else (CONVOLVE, (filters,))
        )
        result = self._add(Layer(kind, (*source.shape[:2], outputs), source, tables=tables), shape)
        return result if side == 1 or bias is None else self._adjust(result, shift=shift)

    def linear(self, x: View, weight: Any, bias: Any = None) -> View:
        require(x.places.ndim == 1 and weight.ndim == 2)
        tables = _read_constant(weight), _read_constant(bias)
        return self._add(Layer(LINEAR, (1, 1, len(weight)), self.arrange(x), tables=tables), (-1,))

    def batch_norm(
        self,
        x: View,
        mean: Any,
        variance: Any,
        weight: Any = None,
        bias: Any = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> View:
        require(not training)
        scale = _read_constant(weight, 1) / np.sqrt(_read_constant(variance) + eps)
        return self._adjust(x, scale, _read_constant(bias) - _read_constant(mean) * scale)

    def dropout(
        self, x: View, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> View:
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
        require(sorted(side % 4 for side in dim) == [2, 3])
        return self.div(self._pool(running.SUM, x, keepdim), x.places[0].size)

    def amax(self, x: View, dim: Any, keepdim: bool = False) -> View:
        require(sorted(side % 4 for side in dim) == [2, 3])
        return self._pool(running.MAXIMUM, x, keepdim)

    def adaptive_avg_pool2d(self, x: View, output_size: Any) -> View:
        require(np.all(np.equal(output_size, 1)))
        return self.mean(x, (2, 3), keepdim=True)
