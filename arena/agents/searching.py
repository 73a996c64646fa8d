"""A network with a tree search."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Self

import torch
from torch import nn

from .._params import FULL_PRECISION
from ..networks.fc_model import FCModel, weights_of
from ..networks.outputs import Reading
from ..networks.positions import Positions, sample_positions
from ..search import dispatch
from ..search.calls import Network, Outcome
from ..search.models import Model
from ..search.settings import DEFAULT_C, Settings, checked_precision
from ..search.stack import Stack
from ..worlds import World
from .protocol import Decision, seeds_for

# The Dirichlet noise's concentration, shared among the legal actions.
_CONCENTRATION = 10.0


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

    precision = FULL_PRECISION  # for an agent that an older release pickled
    # The network that was examined, the sizes of its game, and how its outputs are read.
    _examined: tuple[Any, Any, Reading] | None = None

    def __init__(
        self,
        network: Network,
        nodes: int = 64,
        *,
        c: float = DEFAULT_C,
        noise: float = 0.0,
        greedy: bool = False,
        precision: str = FULL_PRECISION,
    ) -> None:
        self.network = network
        self.nodes = nodes
        self.c = c
        self.noise = noise
        self.greedy = greedy
        self.precision = checked_precision(precision)
        self._settings()

    def _settings(self) -> Settings:
        return Settings(self.nodes, self.c, self.noise)

    def _examine(self, positions: Positions) -> Reading:
        """Finds how the network's outputs are read, and raises if it cannot be searched with."""
        if reading := Model(self.network, None).examine(positions):
            sizes = tuple(positions.obs.shape[1:]), positions.valid.shape[1]
            self._examined = self.network, sizes, reading
        return reading or Reading()

    def _model(self, world: World) -> Model:
        sizes, known = (tuple(world.obs_shape), world.n_actions), self._examined
        if isinstance(self.network, FCModel):
            self.network._check(*sizes)
        if (weights := weights_of(self.network)) or not world.n_envs:
            full = self.precision == FULL_PRECISION
            return Model(self.network, weights if full else None, self.precision)
        if known and known[0] is self.network and known[1] == sizes:
            return Model(self.network, None, self.precision, known[2])
        return Model(self.network, None, self.precision, self._examine(sample_positions(world)))

    def _team_key(self, world: World) -> Hashable | None:
        """Returns a key that is equal for agents that can share an `AgentStack`, or None."""
        key = dispatch.team_key(self._model(world), world)
        return key and (key, self._settings(), self.greedy)

    def _gpu_bytes(self, world: World) -> int:
        return dispatch.gpu_bytes(world, self.nodes, getattr(self.network, "width", 0))

    def _decide(self, outcome: Outcome) -> Decision:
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
            ArenaError: If the network does not fit the world's observations or actions, its values
                go beyond ±1, or the rows of its batch affect each other.
        """
        seeds = seeds_for(world, seeds)
        return AgentStack([self], world)(world, torch.zeros_like(seeds), seeds)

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
        self._examined = None

    def __repr__(self) -> str:
        return f"SearchAgent({type(self.network).__name__}, nodes={self.nodes}, c={self.c})"


class PackedAgent(SearchAgent):
    """A search agent for one game, whose `network` is only what the CPU's search needs of it.

    It does not hold the module, so once the agent that it was made from is gone, there is one copy
    of the weights.
    """

    _key: tuple[Any, ...]

    @classmethod
    def pack(cls, agent: Any, world: World) -> Self | None:
        """Returns an agent that plays as this one now does, or None if it cannot be packed."""
        if type(agent) is not SearchAgent or agent.noise:
            return None
        network: Any = dispatch.pack(model := agent._model(world), world)
        if network is None:
            return None
        packed = cls(network, agent.nodes, c=agent.c, greedy=agent.greedy)
        shape = model.weights.shape if model.weights and isinstance(network, Stack) else None
        packed._key = cls, shape, agent._settings(), agent.greedy
        return packed

    def _team_key(self, world: World) -> Hashable:
        return self._key


class AgentStack:
    """Searches for one agent, or as one batch for several that have the same `_team_key`.

    It may copy their weights, and then misses any later change to them.
    """

    def __init__(self, agents: Sequence[SearchAgent], world: World) -> None:
        self._leader = agents[0]
        if isinstance(self._leader, PackedAgent):
            self._search = dispatch.join_packed([agent.network for agent in agents], world)
        else:
            self._search = dispatch.stacked([agent._model(world) for agent in agents], world)

    def __call__(self, world: World, which: torch.Tensor, seeds: torch.Tensor) -> Decision:
        """Moves in each game as agent `which[game]` would."""
        leader = self._leader
        outcome = self._search(world, which, leader._settings(), seeds, leader._noise(world))
        return leader._decide(outcome)
