"""Counts values into a histogram's record, whose fields are `_channel.FIELDS["histogram"]`.

Tensors are counted on their device and arrays by NumPy. Anything else needs only Python.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from . import _values
from ._channel import BINS

_CHUNK = 2**22  # values of a tensor that are widened to float64 at a time


def compute_edge(low: Any, high: Any, i: Any) -> Any:
    """Returns the lower edge of bin `i`, as `numpy.linspace(low, high, BINS + 1)` gives it.

    It takes floats, arrays or tensors. Halving first keeps the widest range from overflowing.
    """
    return 2 * (low / 2 + i * ((high / 2 - low / 2) / BINS))


def _count_nonfinite(count: int) -> list[float]:
    return [*[math.nan] * 4, float(count), *[0.0] * BINS]


def _flatten_numbers(name: str, values: Any, depth: int = 0) -> Iterator[float]:
    """Yields the numbers in any nesting of lists, arrays and tensors."""
    values = values.tolist() if hasattr(values, "tolist") else values
    single = isinstance(values, str | bytes | bytearray | Mapping) or depth > 32
    if single or not isinstance(values, Iterable):
        yield _values.check_number(name, values)
        return
    for value in values:
        if type(value) is float:
            yield value
        else:
            yield from _flatten_numbers(name, value, depth + 1)


def _count_list(values: list[float]) -> list[float]:
    finite = sorted(filter(math.isfinite, values))
    if not finite:
        return _count_nonfinite(len(values))
    low, high, count = finite[0], finite[-1], len(finite)
    mean = min(max(sum(x / count for x in finite), low), high)
    std = math.sqrt(sum((x - mean) * (x - mean) for x in finite) / count)
    below = [bisect.bisect_left(finite, compute_edge(low, high, i)) for i in range(1, BINS)]
    counts = [float(b - a) for a, b in itertools.pairwise([0, *below, count])]
    return [low, high, mean, std, float(len(values) - count), *counts]


def _count_array(values: Any) -> list[float]:
    import numpy as np

    finite = values[np.isfinite(values)].astype(float, copy=False)
    if not (count := finite.size):
        return _count_nonfinite(values.size)
    finite.sort()
    low, high = finite[0], finite[-1]
    with np.errstate(all="ignore"):
        mean = np.clip((finite / count).sum(), low, high)
        std = np.sqrt(np.square(finite - mean).mean())
        below = finite.searchsorted(compute_edge(low, high, np.arange(1, BINS)))
    counts = np.diff(below, prepend=0, append=count)
    return [float(x) for x in (low, high, mean, std, values.size - count, *counts)]


def _count_tensors(tensors: list[Any]) -> Any:
    """Returns the record as a tensor. No step depends on a value, so none waits for a GPU."""
    import torch

    device = tensors[0].device
    device = torch.device("cpu") if device.type == "mps" else device  # which has no float64
    flat = [tensor.detach().to_dense().reshape(-1) for tensor in tensors if tensor.numel()]
    if not flat:
        return _count_nonfinite(0)

    def chunks() -> Iterator[tuple[Any, Any]]:
        for chunk in (chunk for tensor in flat for chunk in tensor.split(_CHUNK)):
            yield (x := chunk.to(device).double()), x.isfinite()

    ends = [
        (x.where(ok, math.inf).min(), x.where(ok, -math.inf).max(), ok.sum()) for x, ok in chunks()
    ]
    lows, highs, sizes = map(torch.stack, zip(*ends, strict=True))
    low, high, count = lows.min(), highs.max(), sizes.sum().double()
    mean = torch.stack([(x.where(ok, 0) / count).sum() for x, ok in chunks()]).sum()
    mean = mean.maximum(low).minimum(high)
    inner = compute_edge(low, high, torch.arange(1, BINS, dtype=torch.float64, device=device))
    counts, squares = inner.new_zeros(BINS), inner.new_zeros(())
    for x, ok in chunks():
        counts.scatter_add_(0, torch.bucketize(x, inner, right=True), ok.double())
        squares += (x - mean).where(ok, 0).square().sum()
    summary = torch.stack([low, high, mean, (squares / count).sqrt()]).where(count > 0, math.nan)
    return torch.cat([summary, (sum(map(torch.numel, flat)) - count)[None], counts])


def count_values(name: str, values: Any) -> Any:
    """Returns the record of some values: a list of floats, or for tensors a tensor."""
    parts = list(values) if isinstance(values, list | tuple | Iterator) else [values]
    if parts and all(_values.is_tensor(part) and not part.is_complex() for part in parts):
        return _count_tensors(parts)
    if hasattr(values, "__array__") and not _values.is_tensor(values):
        import numpy as np

        array = values.compressed() if hasattr(values, "compressed") else np.asarray(values)
        if array.dtype.kind in "biuf":
            return _count_array(array.reshape(-1))
        if array.dtype.kind != "O":
            raise _values.NotNumericError(f"Channel {name!r} takes numbers, not {array.dtype}.")
        parts = [array]
    return _count_list(list(_flatten_numbers(name, parts)))
