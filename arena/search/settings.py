"""How a search is asked to play, and the algorithm's constants. It needs no torch."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._errors import ArenaError, check_int
from .._params import DEFAULT_NODES, FULL_PRECISION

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

_PRECISIONS = (FULL_PRECISION, "bf16")


@dataclass(frozen=True)
class Settings:
    """How to search, from a command's options to a kernel. One out of range raises ArenaError."""

    nodes: int = DEFAULT_NODES
    c: float = DEFAULT_C
    noise: float = 0.0
    """The share of the root's prior that is replaced by the noise that comes with the call."""
    greedy: bool = False
    """Whether to play the likeliest move of the search's policy, and not draw from it."""
    precision: str = FULL_PRECISION
    searches: bool = True
    """False for a policy, which plays its network's own move."""
    epsilon: float = 0.0
    """The share of a policy's moves that are made at random."""
    own_nodes: bool = False
    """Whether no count was asked for, so that `for_run` is to put a run's own in `nodes`."""

    @classmethod
    def from_options(cls, nodes: int | None = None, **others: Any) -> Settings:
        return cls(own_nodes=True, **others) if nodes is None else cls(nodes, **others)

    @property
    def is_deterministic(self) -> bool:
        """Whether a position always gets the same move. A search draws the lines that it tries."""
        return self.greedy and self.nodes == 1 and not (self.epsilon or self.noise)

    def with_nodes(self, nodes: int) -> Settings:
        return replace(self, nodes=nodes, own_nodes=False)

    def for_run(self, params: Mapping[str, Any]) -> Settings:
        return self.with_nodes(params.get("nodes", DEFAULT_NODES)) if self.own_nodes else self

    def __post_init__(self) -> None:
        nodes = check_int("nodes", self.nodes, minimum=1, maximum=MAX_NODES)
        object.__setattr__(self, "nodes", nodes)
        if not (isinstance(self.c, int | float) and math.isfinite(self.c) and self.c >= 1e-4):
            raise ArenaError(f"c must be a number of at least 0.0001, not {self.c!r}.")
        if not (isinstance(self.noise, int | float) and 0 <= self.noise < 1):
            raise ArenaError(f"noise must be at least 0 and under 1, not {self.noise!r}.")
        if isinstance(self.epsilon, bool) or not (
            isinstance(self.epsilon, int | float) and 0 <= self.epsilon <= 1
        ):
            raise ArenaError(f"epsilon must be a number from 0 to 1, not {self.epsilon!r}.")
        if self.precision not in _PRECISIONS:
            raise ArenaError(f"precision must be fp32 or bf16, not {self.precision!r}.")


RUNS_OWN = Settings.from_options()
