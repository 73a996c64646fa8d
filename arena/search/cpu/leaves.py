"""Gives a new leaf what a network said of it.

A leaf's prior holds a mask beforehand: 0 for a legal action, and otherwise ILLEGAL. Both functions
return the leaf's value for seat 0, or NaN if the network failed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._kernels.compiling import inlined
from . import simd
from .simd import LANES, load, splat, store
from .tree import ILLEGAL, PRIOR, SIGN

_FLOOR = np.float32(-3e38)  # a network may give a legal action a logit of -inf


@inlined
def from_heads(leaf: Any, columns: int, out: Any, n_actions: int) -> Any:
    """Takes a row of `network.forward`'s result."""
    poison = splat(out[n_actions]) * 0
    for i in range(0, columns, LANES):
        store(leaf, PRIOR + i, load(leaf, PRIOR + i) + load(out, i))
        poison = poison + load(out, i) * 0
    return leaf[SIGN] * simd.tanh(out[n_actions]) + simd.total(poison)


@inlined
def from_outputs(leaf: Any, logits: Any, value: Any, n_actions: int) -> Any:
    """Takes any network's logits and value."""
    broken = not np.isfinite(value)
    for action in range(n_actions):
        legal = leaf[PRIOR + action] == 0
        leaf[PRIOR + action] = max(logits[action], _FLOOR) if legal else ILLEGAL
        broken |= legal & (not logits[action] < np.inf)
    bounded = min(max(value, np.float32(-1)), np.float32(1))
    return np.float32(np.nan) if broken else leaf[SIGN] * bounded
