"""Random draws as tensor operations. Each depends on its game's seed alone."""

from __future__ import annotations

import torch

from .settings import MIX_1, MIX_2


def signed(x: int) -> int:
    """Returns the int64 that has the same bits as an unsigned 64-bit number."""
    return (x + 2**63) % 2**64 - 2**63


def mix(x: torch.Tensor) -> torch.Tensor:
    """Hashes each int64 with SplitMix64's finaliser."""
    # torch has no unsigned shift, so the sign's copies are masked off.
    x = (x ^ (x >> 30) & (2**34 - 1)) * signed(MIX_1)
    x = (x ^ (x >> 27) & (2**37 - 1)) * signed(MIX_2)
    return x ^ (x >> 31) & (2**33 - 1)
