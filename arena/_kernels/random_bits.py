"""SplitMix64 (Steele et al. 2014): random numbers that depend only on a seed and a count.

The reference players draw from these, so they must never change.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .compiling import inlined

GOLDEN, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_GOLDEN, _MIX_1, _MIX_2 = np.uint64(GOLDEN), np.uint64(MIX_1), np.uint64(MIX_2)


@inlined
def mix(seed: Any) -> Any:
    x = np.uint64(seed)
    x = (x ^ (x >> np.uint64(30))) * _MIX_1
    x = (x ^ (x >> np.uint64(27))) * _MIX_2
    return x ^ (x >> np.uint64(31))


@inlined
def draw_bits(key: Any, count: int) -> Any:
    """Returns the 64 random bits that come `count` places into the stream of `key = mix(seed)`."""
    return mix(key + np.uint64(count) * _GOLDEN)


@inlined
def draw_below(key: Any, count: int, limit: int) -> Any:
    """Returns a whole number from 0 to limit - 1."""
    return (np.int64(draw_bits(key, count) >> np.uint64(33)) * limit) >> 31
