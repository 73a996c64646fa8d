"""A network with a tree search."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import nn

from ..search import dispatch
from ..search.settings import DEFAULT_C, Network, Settings
from ..search.stack import Weights
from ..worlds import Hex, World
from .networks import FCModel, weights_of
from .protocol import Decision, seeds_for

# The Dirichlet noise's concentration, shared among the legal actions.
_CONCENTRATION = 10.0

# For each module that was in training mode, the number of searches that are using it. Threads may
# share a module, so only the last search to end puts it back in that mode.
_searches: dict[nn.Module, int] = {}
_switching = threading.Lock()


@contextmanager
def _evaluating(network: Network) -> Iterator[None]:
    """Turns off dropout and batch statistics, through which one game would affect another."""
    modules = network.modules() if isinstance(network, nn.Module) else ()
    with _switching:
        switched = [module for module in modules if module.training or module in _searches]
        for module in switched:
            module.training = False
            _searches[module] = _searches.get(module, 0) + 1
    try:
        yield
    finally:
        with _switching:
            for module in switched:
                _searches[module] -= 1
                if not _searches[module]:
                    del _searches[module]
                    module.training = True


def _dirichlet(valid: torch.Tensor) -> torch.Tensor:
    """Returns (n_envs, n_actions) Dirichlet noise over each game's legal actions."""
    concentration = (_CONCENTRATION / valid.sum(1, keepdim=True)).expand(valid.shape)
    draws = torch.distributions.Gamma(concentration, 1.0, validate_args=False).sample() * valid
    return draws / draws.sum(1, keepdim=True)


class SearchAgent:
    """A network that plays by the regularised-policy search of Grill et al. 2020.

    Each move gets a fresh tree, and the network runs in eval mode. docs/search.md gives the
    algorithm.

    Args:
        network: Takes (n, *obs_shape) observations, and returns (n, n_actions) logits and (n,)
            values from -1 to 1 for the mover. The search masks the illegal actions.
        nodes: Search nodes for each move, from 1 to 16,384. With 1 it plays the network's policy.
        c: The search constant, at least 0.0001. A higher one holds the search closer to the
            network's policy.
        noise: The share of Dirichlet noise in the root's prior, at least 0 and under 1. It is for
            self-play, and is drawn from torch's generator.
        greedy: Whether to play the likeliest move of the search's policy, and not draw from it.

    Raises:
        ArenaError: If `nodes`, `c` or `noise` is out of range.

    Example:
        ```python
        from arena.agents import FCModel, SearchAgent
        from arena.worlds import Hex

        world = Hex.initial(2, 3)
        agent = SearchAgent(FCModel(world.obs_shape, world.n_actions), nodes=16)
        decision = agent(world)
        print(world.move_names(decision.actions), decision.value)
        ```
    """

    def __init__(
        self,
        network: Network,
        nodes: int = 64,
        *,
        c: float = DEFAULT_C,
        noise: float = 0.0,
        greedy: bool = False,
    ) -> None:
        self.network = network
        self.nodes = nodes
        self.c = c
        self.noise = noise
        self.greedy = greedy
        self._settings()

    def _settings(self) -> Settings:
        return Settings(self.nodes, self.c, self.noise)

    def _weights(self, world: World) -> Weights | None:
        """Returns the weights if the fused kernels can search with them here, or else None."""
        if isinstance(self.network, FCModel):
            self.network._check(tuple(world.obs_shape), world.n_actions)
        return weights_of(self.network) if type(world) is Hex else None

    def _team_key(self, world: World) -> Hashable | None:
        """Returns a key that is equal for agents that can share an `AgentStack`, or None."""
        weights = self._weights(world)
        return weights and (weights.shape, self._settings(), self.greedy)

    def _gpu_bytes(self, world: World) -> int:
        return dispatch.gpu_bytes(world, self.nodes, getattr(self.network, "width", 0))

    def _decide(self, outcome: dispatch.Outcome) -> Decision:
        actions = outcome.policy.argmax(1) if self.greedy else outcome.actions
        return Decision(actions, outcome.policy, outcome.value)

    def _noise(self, world: World) -> torch.Tensor | None:
        return _dirichlet(world.valid) if self.noise else None

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        """Searches each game, and picks its move.

        Args:
            world: The games to move in.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.

        Returns:
            A decision that holds `actions`, the search's `policy`, and the root's mean `value`.

        Raises:
            NetworkError: If the network gives NaN or infinity.
            ArenaError: If the network does not fit the world's observations or actions.
        """
        seeds = seeds_for(world, seeds)
        if self._weights(world):
            return AgentStack([self], world)(world, torch.zeros_like(seeds), seeds)
        with _evaluating(self.network):
            settings, noise = self._settings(), self._noise(world)
            return self._decide(dispatch.search(world, self.network, settings, seeds, noise))

    def to(self, device: str | torch.device) -> Self:
        """Moves the network to a device, if it is a torch module.

        Args:
            device: A device, as torch takes it.

        Returns:
            This agent.
        """
        if isinstance(self.network, nn.Module):
            self.network.to(device)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Returns the network's state, as a snapshot holds it under "agent"."""
        return self.network.state_dict()  # type: ignore[attr-defined]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads weights into the network.

        Args:
            state: The network's state, as `state_dict` returns it.
        """
        self.network.load_state_dict(state)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"SearchAgent({type(self.network).__name__}, nodes={self.nodes}, c={self.c})"


class AgentStack:
    """Searches for several agents as one batch. They must all have the same `_team_key`.

    It stacks their weights as they are when it is made.
    """

    def __init__(self, agents: Sequence[SearchAgent], world: World) -> None:
        self._leader = agents[0]
        weights = [weights for agent in agents if (weights := agent._weights(world))]
        self._search = dispatch.stacked(weights, world)

    def __call__(self, world: World, which: torch.Tensor, seeds: torch.Tensor) -> Decision:
        """Moves in each game as agent `which[game]` would."""
        leader = self._leader
        outcome = self._search(world, which, leader._settings(), seeds, leader._noise(world))
        return leader._decide(outcome)
