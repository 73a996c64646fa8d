"""What a kind of world offers the search beyond the `World` protocol.

Extras go by the world's exact class, since a subclass may have other rules.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..worlds import Transition, World
from ..worlds.kit import CompiledWorld
from .calls import Outcome, StackedSearch
from .stack import Weights


@dataclass(frozen=True)
class Extras:
    """Each is optional. The first argument of each function is a world."""

    compiled: Callable[[Any], CompiledWorld] | None = None
    """Returns the same games with compiled rules."""
    fused: Callable[..., Outcome] | None = None
    """Searches with stacked residual networks on the CPU, as `cpu.compiled.fused` does."""
    reference: Callable[[Any, int, torch.Tensor], torch.Tensor] | None = None
    """Takes playouts and seeds, and returns the reference player's actions."""
    step: Callable[[Any, torch.Tensor], tuple[World, Transition]] | None = None
    """Steps as the world does, but takes the actions to be legal."""
    as_tensors: Callable[[Any], World | None] = lambda world: world
    """Returns the same games as a world that steps on its device, or None if there is none."""
    gpu_check: Callable[[Any], Callable[[torch.device], None]] | None = None
    """Returns the self-check that the next two must pass on each GPU."""
    gpu_fused: Callable[[Any, Sequence[Weights]], StackedSearch] | None = None
    """Returns a search with stacked residual networks on the GPU."""
    gpu_grow: Callable[..., Outcome] | None = None
    """Searches with any network on the GPU, as `gpu.general.grow` does."""


_NONE = Extras()
_by_class: dict[type, Extras] = {}


def register(kind: type, extras: Extras) -> None:
    _by_class[kind] = extras


def of(world: World) -> Extras:
    return _by_class.get(type(world), _NONE)
