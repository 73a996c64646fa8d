"""Collects layers into a program, and gives each result its place in the working memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import numpy as np

from ....networks.outputs import Reading
from ....networks.stack import round_up
from .. import memory
from .running import ADJUST, CONVOLVE, GATHER, IDENTITY, LINEAR, MAXIMUM, MULTIPLY, SUM, Program
from .winograd import PANEL, count_tiles, lay_out, measure_scratch, transform_filters

# The tiles that go through the layers together. Few keep their results in cache, and many share
# the cost of fetching weights that are not there.
_FEW_TILES, _MANY_TILES, _CACHED_BYTES = 24, 96, 8 << 20


@dataclass(eq=False)
class Layer:
    """A step of a program, and its result of (height, width, channels) for each board."""

    kind: int
    shape: tuple[int, int, int]
    source: Layer | None = None  # None for the observations
    other: Layer | None = None
    tables: tuple[Any, ...] = field(default=(), repr=False)
    """GATHER's places, a product's weights and bias, or ADJUST's scale, shift and slope."""
    activation: int = IDENTITY

    @property
    def size(self) -> int:
        """The floats that a board's result takes."""
        height, width, channels = self.shape
        return height * width * (round_up(channels, PANEL) if self.source else channels)

    def list_places(self) -> np.ndarray:
        """Returns where each entry of a board's result is, as (channels, height, width)."""
        places = np.arange(self.size).reshape(*self.shape[:2], -1)
        return places[..., : self.shape[2]].transpose(2, 0, 1)


def _merge(first: Layer, then: Layer) -> Layer | None:
    """Returns one ADJUST that does the work of two, if there is one."""
    (scale, shift, _), (factor, offset, slope) = first.tables, then.tables
    if first.activation != IDENTITY or (first.other and (then.other or np.any(factor != 1))):
        return None
    tables = scale * factor, shift * factor + offset, slope
    return replace(then, source=first.source, other=first.other or then.other, tables=tables)


def _simplify(layers: list[Layer], heads: tuple[Layer, ...]) -> list[Layer]:
    """Drops the layers that no head needs, and merges each chain of ADJUSTs."""
    uses: Counter[Layer | None] = Counter(heads)
    for layer in reversed(layers):
        if uses[layer]:
            uses.update((layer.source, layer.other))
    for layer in layers:
        source = layer.source
        mergeable = source and layer.kind == source.kind == ADJUST and uses[source] == 1
        if source and mergeable and uses[layer] and (merged := _merge(source, layer)):
            vars(layer).update(vars(merged))
            uses[source] = 0
    return [layer for layer in layers if uses[layer]]


def _tabulate(layer: Layer) -> np.ndarray:
    """Returns a layer's weights as the kernel reads them."""
    if layer.kind == CONVOLVE:
        return transform_filters(layer.tables[0], *layer.shape[:2])
    if layer.kind == LINEAR:
        return lay_out(layer.tables[0].T, layer.tables[1])
    table = np.zeros((3 * (layer.kind == ADJUST), round_up(layer.shape[2], PANEL)), np.float32)
    for row, values in zip(table, layer.tables, strict=False):
        row[: layer.shape[2]] = values
    return table


def count_weights(layers: list[Layer]) -> int:
    """Returns about how many floats the layers' filters and matrices will take in a program."""
    return sum(
        layer.tables[0].size // 9 * count_tiles(*layer.shape[:2])[1]
        if layer.kind == CONVOLVE
        else layer.tables[0].size
        for layer in layers
        if layer.kind in (CONVOLVE, LINEAR)
    )


def _place_results(
    layers: list[Layer], heads: tuple[Layer, ...], boards: int, start: int
) -> tuple[dict[Layer, int], int]:
    """Returns each result's place, and the end of the last. A spent result's place is reused."""
    last = {used: layer for layer in layers for used in (layer.source, layer.other)}
    places, free = dict[Layer, int](), dict[int, list[int]]()

    def measure(layer: Layer) -> int:  # with the lines that a convolution may write past its end
        return round_up(boards * layer.size + 3 * layer.size // layer.shape[0], PANEL)

    def release(layer: Layer) -> None:
        for used in dict.fromkeys((layer.other, layer.source)):
            if used and last[used] is layer and used not in heads:
                free.setdefault(measure(used), []).append(places[used])

    for layer in layers:
        if overwrites := layer.kind in (ADJUST, MULTIPLY, CONVOLVE):
            release(layer)
        if spare := free.get(measure(layer)):
            places[layer] = spare.pop()
        else:
            places[layer], start = start, start + measure(layer)
        if not overwrites:
            release(layer)
    return places, start


def build_program(layers: list[Layer], policy: Layer, value: Layer, reading: Reading) -> Program:
    """Returns the program for layers in the order that they ran, after the observations'."""
    layers = _simplify(layers, (policy, value))
    convolutions = [layer for layer in layers if layer.kind == CONVOLVE]
    tiles = max((count_tiles(*c.shape[:2])[0] for c in convolutions), default=1)
    wanted = _FEW_TILES if 4 * count_weights(layers) < _CACHED_BYTES else _MANY_TILES
    boards = -(-wanted // tiles)
    scratch = max(
        (
            measure_scratch(boards, *end.shape[:2], round_up(end.shape[2], PANEL))
            for layer in convolutions
            for end in (layer, layer.source or layer)
        ),
        default=0,
    )
    places, floats = _place_results(layers, (policy, value), boards, 4 * scratch)
    steps, tables = [], [_tabulate(layer) for layer in layers[1:]]
    (weights,) = memory.allocate_arrays(((sum(table.size for table in tables),), np.float32))
    indices, filled = list[int](), 0
    for layer, table in zip(layers[1:], tables, strict=True):
        source = layer.source or layer
        height, width, _ = source.shape if layer.kind in (SUM, MAXIMUM) else layer.shape
        ends = places[source], places[layer.other] if layer.other else -1, places[layer]
        start = len(indices) if layer.kind == GATHER else filled
        sides = height, width, source.shape[2], layer.shape[2]
        steps.append((layer.kind, layer.activation, *ends, start, source.size, *sides))
        weights[filled : filled + table.size].reshape(table.shape)[:] = table
        filled += table.size
        if layer.kind == GATHER:
            indices += layer.tables[0].transpose(1, 2, 0).ravel().tolist()
    ends = places[layers[0]], places[policy], places[value]
    sizes = len(steps), boards, scratch, floats
    header = *sizes, *ends, policy.shape[2], value.shape[2], *astuple(reading)
    return Program(np.concatenate([header, *steps, indices], dtype=np.int64), weights)
