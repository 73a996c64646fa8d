"""What the arena needs of an agent."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from .._errors import ArenaError
from ..worlds import World

RESIGNED = "resigned"


@dataclass(frozen=True)
class Decision:
    """An agent's move in each game, and whatever it knows besides.

    Attributes:
        actions: (n_envs,) int64, in the mover's frame.
        policy: (n_envs, n_actions) float32: the probability of each action. None if the agent
            gives none.
        value: (n_envs,) float32: the expected reward, for the mover. None if the agent gives none.
        forfeits: The games that the agent loses instead of moving: the reason for each, by its
            index in the world. Their actions are ignored.
        state: A recurrent `PolicyAgent`'s new state, for this seat's next turn in these games.
    """

    actions: torch.Tensor
    policy: torch.Tensor | None = None
    value: torch.Tensor | None = None
    forfeits: Mapping[int, str] = field(default_factory=dict)
    state: Any = field(default=None, repr=False)


class Agent(Protocol):
    """Anything that picks a move in each game of a world.

    An agent that also takes the keyword `seeds` is given one int64 for each game. If it draws from
    those alone, its games come out the same however they are batched.
    """

    def __call__(self, world: Any, /) -> Decision:
        """Picks a move in each game.

        Args:
            world: The games to move in.

        Returns:
            A decision with a legal action for each game that it does not forfeit.
        """


def split_outcomes(
    outcomes: Sequence[int | str], device: torch.device
) -> tuple[torch.Tensor, dict[int, str]]:
    """Splits each game's action or reason for a forfeit into `Decision`'s two fields."""
    actions = [-1 if isinstance(outcome, str) else outcome for outcome in outcomes]
    forfeits = {i: outcome for i, outcome in enumerate(outcomes) if isinstance(outcome, str)}
    return torch.tensor(actions, dtype=torch.int64, device=device), forfeits


def takes_seeds(agent: Any) -> bool:
    """Tells whether an agent has a parameter called `seeds`."""
    try:
        return "seeds" in inspect.signature(getattr(agent, "forward", agent)).parameters
    except (TypeError, ValueError):
        return False


def resolve_seeds(world: World, seeds: torch.Tensor | None) -> torch.Tensor:
    """Checks the caller's seeds, or draws some from torch's generator."""
    device = world.seats.device
    if seeds is None:
        return torch.randint(2**62, (world.n_envs,), device=device)
    seeds = torch.as_tensor(seeds, device=device)
    if seeds.shape != (world.n_envs,) or seeds.is_floating_point():
        raise ArenaError(f"seeds must be {world.n_envs} whole numbers, one per game.")
    return seeds.long()
