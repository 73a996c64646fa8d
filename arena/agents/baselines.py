"""Agents that need no training: random play, and the reference player that ratings count from."""

from __future__ import annotations

import torch

from .._errors import ArenaError, check_int
from .._kernels.tensor_bits import draw_uniform
from ..ladder import choose_moves
from ..ladder.random_play import draw_actions
from ..worlds import World
from .protocol import Agent, Decision, resolve_seeds, takes_seeds

# Raise this when any move of a rung could change. It moves the zero point of every rating.
VERSION = 1
PLAYOUTS = 4096
RUNGS = (0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, PLAYOUTS)
_MOST_PLAYOUTS = 16383


class RandomAgent:
    """Plays each legal move with the same probability."""

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        """Picks a random legal move in each game.

        Args:
            world: The games to move in.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.

        Returns:
            A decision that holds only `actions`.
        """
        return Decision(draw_actions(world, resolve_seeds(world, seeds)))

    def __repr__(self) -> str:
        return "RandomAgent()"


def draw_random_moves(world: World, ply: int) -> torch.Tensor:
    """Returns a legal action for each game, which depends on `ply` and not on torch's generator."""
    games = torch.arange(world.n_envs, device=world.seats.device)
    return draw_actions(world, (games << 32) + ply)


class RandomMix:
    """Plays as another agent does, but makes a share of its moves at random.

    This makes a weaker rung out of any agent, as in an engine's ladder.

    Args:
        agent: The agent that makes the other moves.
        share: The probability that a move is random, from 0 to 1.

    Raises:
        ArenaError: If `share` is not a number from 0 to 1.
    """

    def __init__(self, agent: Agent, share: float) -> None:
        if not (isinstance(share, int | float) and 0 <= share <= 1):
            raise ArenaError(f"share must be from 0 to 1, not {share!r}.")
        self.agent, self.share = agent, share

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        """Picks a move in each game, and asks the inner agent only for those that are not random.

        Args:
            world: The games to move in.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.
                They are passed on to the inner agent if it takes `seeds`.

        Returns:
            A decision that holds `actions`, and any `forfeits` of the inner agent.
        """
        seeds = resolve_seeds(world, seeds)
        actions = draw_actions(world, seeds)
        if not len(rows := (draw_uniform(seeds, 1)[:, 0] >= self.share).nonzero()[:, 0]):
            return Decision(actions)
        theirs = self.agent(
            world[rows], **({"seeds": seeds[rows]} if takes_seeds(self.agent) else {})
        )
        actions[rows] = torch.as_tensor(theirs.actions).to(actions)
        return Decision(actions, forfeits={int(rows[i]): why for i, why in theirs.forfeits.items()})

    def __repr__(self) -> str:
        return f"RandomMix({self.agent!r}, {self.share})"


class ReferenceAgent:
    """A fixed search that judges positions by random playouts, and needs no network.

    With the default number of playouts it is the zero point of `elo-reference`. Hex has a strong
    version of its own. A `CompiledGame` and OpenSpiel's games have UCT with one playout a leaf. Any
    other world gets the general search with an even prior, which steps it from Python.

    Args:
        playouts: Random playouts for each move, from 0 to 16,383. With 0 it plays at random. On
            Hex, with 4,096 or more, it goes on up to eight times as long while it is in doubt.
    """

    def __init__(self, playouts: int = PLAYOUTS) -> None:
        self.playouts = check_int("playouts", playouts, minimum=0, maximum=_MOST_PLAYOUTS)

    @property
    def name(self) -> str:
        """Its name as a player: `reference`, `random`, or a rung's such as `reference-64`."""
        return {0: "random", PLAYOUTS: "reference"}.get(self.playouts, f"reference-{self.playouts}")

    @classmethod
    def ladder(cls) -> dict[str, ReferenceAgent]:
        """Returns the rungs of the reference ladder.

        Returns:
            The twelve agents by name, in order from `random` up to `reference`.
        """
        return {rung.name: rung for rung in map(cls, RUNGS)}

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        """Searches each game, and picks its move.

        Args:
            world: The games to move in.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.

        Returns:
            A decision that holds only `actions`.
        """
        return Decision(choose_moves(world, self.playouts, resolve_seeds(world, seeds)))

    def __repr__(self) -> str:
        return f"ReferenceAgent(playouts={self.playouts})"
