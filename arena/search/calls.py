"""What every backend of the search takes and returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .settings import Settings


@dataclass(frozen=True)
class Request:
    """The games to search, each with a fresh tree."""

    world: Any
    which: torch.Tensor  # (n_envs,) int64: which of the search's networks moves in each game
    settings: Settings
    seeds: torch.Tensor  # (n_envs,) int64
    # (n_envs, n_actions): what replaces the share `settings.noise` of each root's prior.
    noise: torch.Tensor | None = None


@dataclass(frozen=True)
class Outcome:
    """What a search finds in each game."""

    actions: torch.Tensor  # (n_envs,) int64: a draw from `policy`, or -1 if a policy failed
    policy: torch.Tensor  # (n_envs, n_actions) float32: the root's, after the last simulation
    value: (
        torch.Tensor | None
    )  # (n_envs,) float32: the root's mean value, for the mover; none for a policy


Search = Callable[[Request], Outcome]
