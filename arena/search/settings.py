"""What every version of the search takes and returns. docs/search.md gives the algorithm."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tracking._support.ratings import FULL_PRECISION

from .._errors import ArenaError, checked_int

# Raise this when the strength of the search could change, so that old results are not mixed in.
VERSION = 1
DEFAULT_C = 0.05  # by benchmarks/search_constant.py
MAX_NODES = 16384

# A legal action's logit counts as at most this far below the best, which keeps every prior, and
# every step of the root-finding, well inside fp32.
LOGIT_RANGE = 20.0
# The root-finding stops when the policy's total is this close to 1.
TOLERANCE = 1e-4
MAX_ITERATIONS = 24

# The constants of SplitMix64 (Steele et al. 2014). A draw is a hash of seed, simulation and depth.
GOLDEN, MIX_1, MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB

_PRECISIONS = (FULL_PRECISION, "bf16")

Network = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
# A network on the CPU: observations in, and (n, n_actions) logits and (n,) values out, all float32.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def checked_precision(precision: str) -> str:
    if precision not in _PRECISIONS:
        raise ArenaError(f"precision must be {' or '.join(_PRECISIONS)}, not {precision!r}.")
    return precision


@dataclass(frozen=True)
class Settings:
    """The search's checked settings. Making one raises ArenaError if any is out of range."""

    nodes: int = 64
    c: float = DEFAULT_C
    noise: float = 0.0
    """The share of the root's prior that is replaced by the noise that comes with the call."""

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "nodes", checked_int("nodes", self.nodes, minimum=1, maximum=MAX_NODES)
        )
        if not (isinstance(self.c, int | float) and math.isfinite(self.c) and self.c >= 1e-4):
            raise ArenaError(f"c must be a number of at least 0.0001, not {self.c!r}.")
        if not (isinstance(self.noise, int | float) and 0 <= self.noise < 1):
            raise ArenaError(f"noise must be at least 0 and under 1, not {self.noise!r}.")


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
