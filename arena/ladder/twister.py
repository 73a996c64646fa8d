"""The Mersenne Twister (Matsumoto and Nishimura 1998), and the draws that OpenSpiel makes from it.

A generator is SIZE uint32: its 624 words, and the place of the next.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._kernels.compiling import inlined

_WORDS, _MIDDLE, _LOW = 624, 397, 2**32 - 1
SIZE = _WORDS + 1


@inlined
def seed(rng: Any, value: int) -> None:
    for i in range(_WORDS):
        rng[i] = value
        value = (1812433253 * (value ^ value >> 30) + i + 1) & _LOW
    rng[_WORDS] = 0


@inlined
def _draw_word(rng: Any) -> Any:
    """Returns 32 bits. A word is renewed as it is used, which gives the same as all at once."""
    i = np.int64(rng[_WORDS])
    following = i + 1 - _WORDS * (i == _WORDS - 1)
    far = i + _MIDDLE - _WORDS * (i >= _WORDS - _MIDDLE)
    joined = np.int64(rng[i]) & 0x80000000 | np.int64(rng[following]) & 0x7FFFFFFF
    x = np.int64(rng[far]) ^ joined >> 1 ^ 0x9908B0DF * (joined & 1)
    rng[i], rng[_WORDS] = x, following
    x ^= x >> 11
    x ^= x << 7 & 0x9D2C5680
    x ^= x << 15 & 0xEFC60000
    return x ^ x >> 18


@inlined
def _draw_below(rng: Any, limit: int) -> int:
    """Returns a whole number under `limit`, from 32 bits, by the method of Lemire 2019."""
    product = _draw_word(rng) * limit
    while product & _LOW < (2**32 - limit) % limit:
        product = _draw_word(rng) * limit
    return product >> 32


@inlined
def shuffle(rng: Any, items: Any, count: int) -> None:
    """Shuffles as GNU's C++ library does, with one draw for each two swaps."""
    if count % 2 == 0:
        j = _draw_below(rng, 2)
        items[1], items[j] = items[j], items[1]
    for i in range(2 - count % 2, count, 2):
        j, k = divmod(_draw_below(rng, (i + 1) * (i + 2)), i + 2)
        items[i], items[j] = items[j], items[i]
        items[i + 1], items[k] = items[k], items[i + 1]


@inlined
def choose_index(rng: Any, count: int) -> int:
    """Returns a whole number under `count`, from 64 bits, as Abseil does.

    Abseil draws again less than once in 10¹⁴ times, and this does not.
    """
    high, low = _draw_word(rng), _draw_word(rng)
    return (
        low & (count - 1) if count & (count - 1) == 0 else high * count + (low * count >> 32) >> 32
    )
