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

# The searches under way with each module that was training, since threads may share one.
_searches: dict[nn.Module, int] = {}
_switching = threading.Lock()


@contextmanager
def _evaluating(network: Network) -> Iterator[None]:
    """Turns off dropout and batch statistics, through which one game would affect another."""
    modules = network.modules() if isinstance(network, nn.Module) else ()
    with _switching:
        held = [module for module in modules if module.training or module in _searches]
        for module in held:
            module.training = False
            _searches[module] = _searches.get(module, 0) + 1
    try:
        yield
    finally:
        with _switching:
            for module in held:
                _searches[module] -= 1
                if not _searches[module]:
                    del _searches[module]
                    module.training = True


def _dirichlet(valid: torch.Tensor) -> torch.Tensor:
    concentration = (_CONCENTRATION / valid.sum(1, keepdim=True)).expand(valid.shape)
    draws = torch.distributions.Gamma(concentration, 1.0, validate_args=False).sample() * valid
    return draws / draws.sum(1, keepdim=True)


class SearchAgent:
    """Plays by the regularised-policy search of Grill et al. 2020, with `nodes` nodes a move.

    `network(obs)` returns (n, n_actions) logits and (n,) values from -1 to 1 for the mover. A
    higher `c` holds the search closer to the network's policy. The move is drawn from the search's
    policy, or with `greedy` is its likeliest. `noise` is the share of Dirichlet noise in the root's
    prior, for self-play; it is drawn from torch's generator.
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
        if isinstance(self.network, FCModel):
            self.network._check(tuple(world.obs_shape), world.n_actions)
        return weights_of(self.network) if type(world) is Hex else None

    def _team_key(self, world: World) -> Hashable | None:
        """Agents with the same key can be searched as one batch."""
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
        seeds = seeds_for(world, seeds)
        if self._weights(world):
            return AgentStack([self], world)(world, torch.zeros_like(seeds), seeds)
        with _evaluating(self.network):
            settings, noise = self._settings(), self._noise(world)
            return self._decide(dispatch.search(world, self.network, settings, seeds, noise))

    def to(self, device: str | torch.device) -> Self:
        """Moves the network to a device."""
        if isinstance(self.network, nn.Module):
            self.network.to(device)
        return self

    def state_dict(self) -> dict[str, Any]:
        """Returns the network's state, as a snapshot holds it under "agent"."""
        return self.network.state_dict()  # type: ignore[attr-defined]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.network.load_state_dict(state)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"SearchAgent({type(self.network).__name__}, nodes={self.nodes}, c={self.c})"


class AgentStack:
    """Search agents with one `_team_key`, and their weights as they are now, stacked."""

    def __init__(self, agents: Sequence[SearchAgent], world: World) -> None:
        self._leader = agents[0]
        weights = [weights for agent in agents if (weights := agent._weights(world))]
        self._search = dispatch.stacked(weights, world)

    def __call__(self, world: World, which: torch.Tensor, seeds: torch.Tensor) -> Decision:
        """Moves in each game as agent `which[game]` would."""
        leader = self._leader
        outcome = self._search(world, which, leader._settings(), seeds, leader._noise(world))
        return leader._decide(outcome)
