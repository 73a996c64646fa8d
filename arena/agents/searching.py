"""A network with a tree search, and what it shares with a policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import nn

from .._errors import NetworkError
from .._params import DEFAULT_NODES, FULL_PRECISION
from ..networks.examining import examine
from ..networks.fc_model import FCModel, extract_weights
from ..networks.models import Model, use_eval_mode
from ..networks.outputs import Network, Reading
from ..networks.positions import Positions, sample_positions
from ..networks.stack import Rack
from ..search.backends import STACKED_POLICIES, Searcher, choose_backend
from ..search.calls import Outcome, Request
from ..search.cpu.policies import Side
from ..search.settings import DEFAULT_C, Settings
from ..worlds import World
from .protocol import Decision, resolve_seeds

# The Dirichlet noise's concentration, shared among the legal actions.
_CONCENTRATION = 10.0


def _draw_noise(valid: torch.Tensor) -> torch.Tensor:
    """Returns (n_envs, n_actions) Dirichlet noise over each game's legal actions."""
    concentration = (_CONCENTRATION / valid.sum(1, keepdim=True)).expand(valid.shape)
    draws = torch.distributions.Gamma(concentration, 1.0, validate_args=False).sample() * valid
    return draws / draws.sum(1, keepdim=True)


class NetworkAgent:
    """What agents that play by a network share."""

    _policy_only = False
    precision = FULL_PRECISION

    def __init__(self, network: Any) -> None:
        self.network = network
        self._check_settings()
        # The network that was examined, the sizes of its game, and how its outputs are read.
        self._examined: tuple[Any, Any, Reading] | None = None

    def _check_settings(self) -> Settings:
        """Returns the settings as they now are, or raises if one is out of range."""
        raise NotImplementedError

    def _make_bare_model(self) -> Model:
        return Model(self.network, None, policy_only=self._policy_only)

    def _examine(self, positions: Positions) -> Reading:
        """Finds how the network's outputs are read, and raises if it cannot be played."""
        with use_eval_mode([model := self._make_bare_model()]):
            reading = examine(model, positions)
        if reading:
            sizes = tuple(positions.obs.shape[1:]), positions.valid.shape[1]
            self._examined = self.network, sizes, reading
        return reading or Reading()

    def _model(self, world: World) -> Model:
        sizes, known = (tuple(world.obs_shape), world.n_actions), self._examined
        model = replace(self._make_bare_model(), precision=self.precision)
        if isinstance(self.network, FCModel):
            self.network._check(*sizes)
        if (weights := extract_weights(self.network)) or not world.n_envs:
            return replace(model, weights=weights if self.precision == FULL_PRECISION else None)
        if known and known[0] is self.network and known[1] == sizes:
            return replace(model, reading=known[2])
        return replace(model, reading=self._examine(sample_positions(world)))

    def _choose_backend(self, world: World) -> Searcher:
        return choose_backend(self._model(world), world, self._check_settings())

    def _can_stack(self) -> bool:
        """Tells whether its backend plays just as it does, which a subclass's may not."""
        return False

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
        return self.network.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Loads weights into the network.

        Args:
            state: The network's state, as `state_dict` returns it.
        """
        self.network.load_state_dict(state)
        self._examined = None


class SearchAgent(NetworkAgent):
    """A network that plays by the regularised-policy search of Grill et al. 2020.

    Each move gets a fresh tree, and the network runs in eval mode. docs/training.md gives the
    algorithm.

    A legal action's logit counts as at most 20 below the best. A win, draw and loss head's value is
    P(win) − P(loss).

    Args:
        network: Takes (n, *obs_shape) observations, and returns a policy and a value for the mover.
            The policy is (n, n_actions) logits or probabilities, and the search masks the illegal
            actions. The value is (n,) numbers from -1 to 1, or (n, 3) logits or probabilities of a
            win, a draw and a loss. Which they are is found on real positions, at the first move.
        nodes: Search nodes for each move, from 1 to 16,384. With 1 it plays the network's policy.
        c: The search constant, at least 0.0001. A higher one holds the search closer to the
            network's policy.
        noise: The share of Dirichlet noise in the root's prior, at least 0 and under 1. It is for
            self-play, and is drawn from torch's generator.
        greedy: Whether to play the likeliest move of the search's policy, and not draw from it.
        precision: `fp32`, or `bf16` to run the network under torch's autocast. That is quicker only
            for a large network on hardware that has bf16, and it changes the moves a little.

    Raises:
        ArenaError: If `nodes`, `c`, `noise` or `precision` is out of range.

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
        nodes: int = DEFAULT_NODES,
        *,
        c: float = DEFAULT_C,
        noise: float = 0.0,
        greedy: bool = False,
        precision: str = FULL_PRECISION,
    ) -> None:
        self.nodes = nodes
        self.c = c
        self.noise = noise
        self.greedy = greedy
        self.precision = precision
        super().__init__(network)

    @classmethod
    def _from_settings(cls, network: Network, settings: Settings) -> Self:
        others: Any = {key: getattr(settings, key) for key in ("c", "noise", "greedy", "precision")}
        return cls(network, settings.nodes, **others)

    def _check_settings(self) -> Settings:
        return Settings(self.nodes, self.c, self.noise, self.greedy, self.precision)

    def _can_stack(self) -> bool:
        return type(self) is SearchAgent and not self.noise

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        """Searches each game, and picks its move.

        Args:
            world: The games to move in.
            seeds: (n_envs,) int64, one for each game. None draws them from torch's generator.

        Returns:
            A decision that holds `actions`, the search's `policy`, and the root's mean `value`.

        Raises:
            NetworkError: If the network gives NaN or infinity.
            ArenaError: If the network does not fit the world's observations or actions, its values
                go beyond ±1, or the rows of its batch affect each other.
        """
        return move_alone(self, world, seeds)

    def __repr__(self) -> str:
        return f"SearchAgent({type(self.network).__name__}, nodes={self.nodes}, c={self.c})"


class PackedAgent(NetworkAgent):
    """An agent for one game, whose `network` is only what its backend needs of it.

    It does not hold the module, so once the agent that it was made from is gone, there is one copy
    of the weights.
    """

    def __init__(self, searcher: Searcher) -> None:
        self._searcher = searcher
        super().__init__(searcher.network)

    def _check_settings(self) -> Settings:
        return self._searcher.settings

    def _choose_backend(self, world: World) -> Searcher:
        return self._searcher

    def _can_stack(self) -> bool:
        return True

    def __call__(self, world: World, *, seeds: torch.Tensor | None = None) -> Decision:
        return move_alone(self, world, seeds)


def move_alone(agent: NetworkAgent, world: World, seeds: torch.Tensor | None) -> Decision:
    seeds = resolve_seeds(world, seeds)
    return AgentStack([agent._choose_backend(world)], world)(world, torch.zeros_like(seeds), seeds)


def prepare_for_stack(agent: Any, world: World) -> Searcher | None:
    """Returns what an `AgentStack` takes in an agent's place, or None if it must be called."""
    can_stack = isinstance(agent, NetworkAgent) and agent._can_stack()
    return agent._choose_backend(world) if can_stack else None


def make_decision(outcome: Outcome, settings: Settings) -> Decision:
    if not settings.searches:
        for game in (outcome.actions < 0).nonzero()[:1]:
            raise NetworkError(int(game))
    is_best = settings.searches and settings.greedy
    actions = outcome.policy.argmax(1) if is_best else outcome.actions
    return Decision(actions, outcome.policy, outcome.value)


class AgentStack:
    """Searches for one agent, or as one batch for several that have the same `batch_key`.

    It may copy their weights, and then misses any later change to them.
    """

    def __init__(self, searchers: Sequence[Searcher], world: World) -> None:
        self._settings, backend = searchers[0].settings, searchers[0].backend
        networks = [searcher.network for searcher in searchers]
        self._search = backend.build(networks, world)
        # Policies that a kernel can play for whole games.
        self.side = (
            Side(Rack(networks), self._settings) if backend.name == STACKED_POLICIES else None
        )

    def __call__(self, world: World, which: torch.Tensor, seeds: torch.Tensor) -> Decision:
        """Moves in each game as agent `which[game]` would."""
        noise = _draw_noise(world.valid) if self._settings.noise else None
        outcome = self._search(Request(world, which, self._settings, seeds, noise))
        return make_decision(outcome, self._settings)
