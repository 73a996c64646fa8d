"""What every backend of the search takes and returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .settings import Settings

Network = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
# A network on the CPU: observations in, and (n, n_actions) logits and (n,) values out, all float32.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Outcome:
    """What a search finds in each game."""

    actions: torch.Tensor
    """(n_envs,) int64: a draw from `policy`."""
    policy: torch.Tensor
    """(n_envs, n_actions) float32: the root's policy after the last simulation."""
    value: torch.Tensor
    """(n_envs,) float32: the root's mean value, for the mover."""


# Takes a world, which network moves in each game, the settings, the seeds and the root's noise.
StackedSearch = Callable[[Any, torch.Tensor, Settings, torch.Tensor, torch.Tensor | None], Outcome]
