"""`random_bits` in tensor operations. The reference players draw from these too."""

from __future__ import annotations

import torch

from .random_bits import MIX_1, MIX_2


def to_signed(x: int) -> int:
    """Returns the int64 that has the same bits as an unsigned 64-bit number."""
    return (x + 2**63) % 2**64 - 2**63


def mix(x: torch.Tensor) -> torch.Tensor:
    """Hashes each int64 with SplitMix64's finaliser."""
    # torch has no unsigned shift, so the sign's copies are masked off.
    x = (x ^ (x >> 30) & (2**34 - 1)) * to_signed(MIX_1)
    x = (x ^ (x >> 27) & (2**37 - 1)) * to_signed(MIX_2)
    return x ^ (x >> 31) & (2**33 - 1)


def draw_uniform(seeds: torch.Tensor, count: int) -> torch.Tensor:
    """Returns (games, count) draws from 0 up to 1, which depend on each game's seed alone."""
    streams = mix(seeds)[:, None] + torch.arange(1, count + 1, device=seeds.device)
    return (mix(streams) & (2**53 - 1)).double() / 2**53
