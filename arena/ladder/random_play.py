"""Random play as tensor operations. Each draw depends on its game's seed alone."""

from __future__ import annotations

import torch

from .._kernels.random_bits import GOLDEN, MIX_1, MIX_2
from ..worlds import World


def _to_signed(x: int) -> int:
    """Returns the int64 that has the same bits as an unsigned 64-bit number."""
    return (x + 2**63) % 2**64 - 2**63


def mix(x: torch.Tensor) -> torch.Tensor:
    """Hashes each int64 with SplitMix64's finaliser."""
    # torch has no unsigned shift, so the sign's copies are masked off.
    x = (x ^ (x >> 30) & (2**34 - 1)) * _to_signed(MIX_1)
    x = (x ^ (x >> 27) & (2**37 - 1)) * _to_signed(MIX_2)
    return x ^ (x >> 31) & (2**33 - 1)


def draw_actions(world: World, seeds: torch.Tensor) -> torch.Tensor:
    """Returns a uniformly random legal action for each game."""
    counts = world.valid.cumsum(1)
    rank = (mix(mix(seeds) + _to_signed(GOLDEN)) & (2**31 - 1)) * counts[:, -1] >> 31
    return (counts <= rank[:, None]).sum(1)
