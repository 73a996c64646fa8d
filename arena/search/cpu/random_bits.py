"""Random numbers that depend only on a seed and a count, so that no game affects another."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._kernels.compiling import inlined
from ..settings import GOLDEN, MIX_1, MIX_2

_GOLDEN, _MIX_1, _MIX_2 = np.uint64(GOLDEN), np.uint64(MIX_1), np.uint64(MIX_2)


@inlined
def mix(seed: Any) -> Any:
    x = np.uint64(seed)
    x = (x ^ (x >> np.uint64(30))) * _MIX_1
    x = (x ^ (x >> np.uint64(27))) * _MIX_2
    return x ^ (x >> np.uint64(31))


@inlined
def bits(key: Any, count: int) -> Any:
    """Returns the 64 random bits that come `count` places into the stream of `key = mix(seed)`."""
    return mix(key + np.uint64(count) * _GOLDEN)


@inlined
def below(key: Any, count: int, limit: int) -> Any:
    """Returns a whole number from 0 to limit - 1."""
    return (np.int64(bits(key, count) >> np.uint64(33)) * limit) >> 31


@inlined
def draws(key: Any, simulation: int, depth: int) -> tuple[Any, Any]:
    x = bits(key, simulation * 65536 + depth)
    high, low = np.int32(x >> np.uint64(40)), np.int32(x & np.uint64(0xFFFFFF))
    return np.float32(high) * np.float32(2**-24), np.float32(low) * np.float32(2**-24)
