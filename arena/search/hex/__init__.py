"""Hex's tuned extras: its own fused kernels for both devices, and its reference player.

The GPU's modules need Triton, so they are imported only when they are used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ...ladder import hex_rollouts
from ...worlds import Hex
from ...worlds.games.hex import compiled
from ..calls import Outcome, StackedSearch
from ..extras import Extras
from ..stack import Weights
from . import fused


@functools.cache
def _self_check(boardsize: int) -> Callable[[torch.device], None]:
    """Returns the GPU search's self-check for a board size. It is cached, so it runs only once."""

    def check(device: torch.device) -> None:
        from . import gpu_selfcheck

        gpu_selfcheck.run(device, boardsize)

    return check


def _gpu_fused(world: Hex, networks: Sequence[Weights]) -> StackedSearch:
    from . import gpu_driver

    return gpu_driver.Stacked(networks, world.device)


def _gpu_grow(*args: Any, **options: Any) -> Outcome:
    from . import gpu_driver

    return gpu_driver.grow(*args, **options)


EXTRAS = Extras(
    compiled=compiled.compiled,
    fused=fused.search,
    reference=hex_rollouts.search,
    gpu_check=lambda world: _self_check(world.boardsize),
    gpu_fused=_gpu_fused,
    gpu_grow=_gpu_grow,
)
