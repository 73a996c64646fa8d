"""Self-play and gradient steps. It knows nothing of runs."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import nn

from ..agents import RandomAgent, SearchAgent
from ..agents.baselines import draw_random_moves
from ..worlds import Transition, World
from ..worlds.moves import replaying

_NOISE = 0.25
# The defaults are tuned for this many games at once. With more, each so many get a gradient step.
USUAL_ENVS = 256
# The buffer holds _LONGEST_BUFFER steps. With many games it holds _BUFFER_SAMPLES positions, since
# old targets slow learning, but at least _SHORTEST_BUFFER steps, so that most get their result.
_LONGEST_BUFFER, _SHORTEST_BUFFER, _BUFFER_SAMPLES = 64, 16, 2**16
_BATCHES_OF_ENVS = 2  # so each position is learnt from about twice
# A value target is this much the game's result, and the rest the search's value, which is steadier.
_RESULT_SHARE = 0.5
_MAX_GRADIENT_NORM = 5.0
_SAMPLES_AT_FULL_RATE = 2**19


def decay_rate(first: float, final: float, samples: int) -> float:
    """Returns the learning rate after `samples`. It holds at `first`, then falls as 1/samples.

    A high rate learns quickly at first, but its noise later caps the agent's strength. The schedule
    does not depend on the budget, so a run's snapshots are those that a shorter run would give.
    """
    return max(final, first * min(1, _SAMPLES_AT_FULL_RATE / max(samples, 1)))


def _count_buffer_steps(n_envs: int) -> int:
    return min(max(_BUFFER_SAMPLES // n_envs, _SHORTEST_BUFFER), _LONGEST_BUFFER)


def count_buffer_bytes(world: World, n_envs: int) -> int:
    """Returns the memory that the buffer takes with that many games of this kind."""
    row = 4 * math.prod(world.obs_shape) + 5 * world.n_actions + 8
    return _count_buffer_steps(n_envs) * n_envs * row


def make_first_positions(worldfunc: Callable[[int], World], n_envs: int) -> World:
    """Returns the games that self-play starts with.

    Games that start together stay in step for a long time, and a short buffer would then hold only
    openings, or only endings. So many games start at every stage, after random moves.
    """
    world = worldfunc(n_envs)
    if n_envs > USUAL_ENVS:
        longest = 0.75 * replaying.measure_mean_length(worldfunc, draw_random_moves)
        lengths = torch.linspace(0, longest, n_envs, device=world.seats.device).long()
        for ply in range(int(longest)):
            some = world[lengths > ply]
            world[lengths > ply] = some.step(RandomAgent()(some).actions)[0]
    return world


class _Buffer:
    """The last few steps of every env. Rows are (step, env)."""

    def __init__(self, world: World) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
            size = (_count_buffer_steps(world.n_envs), world.n_envs, *shape)
            return torch.zeros(size, dtype=dtype, device=world.seats.device)

        self.obs = zeros(*world.obs_shape)
        self.valid = zeros(world.n_actions, dtype=torch.bool)
        self.policy = zeros(world.n_actions)
        self.value = zeros()
        self.unsettled = zeros()  # the mover's sign while the game goes on, and then 0
        self.steps = 0

    def add(self, world: World, policy: torch.Tensor, value: torch.Tensor) -> None:
        row = self.steps % len(self.value)
        self.obs[row], self.valid[row] = world.obs, world.valid
        self.policy[row], self.value[row] = policy, value
        self.unsettled[row] = 1 - 2 * world.seats
        self.steps += 1

    def settle(self, terminal: torch.Tensor, first_seat_reward: torch.Tensor) -> None:
        """Mixes the result of each game that has just ended into its positions' value targets."""
        signs = self.unsettled * terminal
        self.value.lerp_(signs * first_seat_reward, _RESULT_SHARE * signs.abs())
        self.unsettled -= signs

    def sample(self, count: int) -> list[torch.Tensor]:
        """Returns `obs`, `valid`, and the policy and value targets of random positions."""
        filled = min(self.steps, len(self.value)) * self.value.shape[1]
        rows = torch.randint(filled, (count,), device=self.value.device)
        fields = (self.obs, self.valid, self.policy, self.value)
        return [field.flatten(0, 1).index_select(0, rows) for field in fields]


class SelfPlayLearner:
    """Moves once in every game, then takes gradient steps towards the search's answers."""

    def __init__(self, world: World, network: nn.Module, nodes: int, c: float, lr: float) -> None:
        self.world, self.network = world, network
        self.agent = SearchAgent(network, nodes, c=c, noise=_NOISE)
        self._model = self.agent._model(world)
        self.optimizer = torch.optim.Adam(network.parameters(), lr, fused=True)
        self._buffer = _Buffer(world)

    def _fit_batch(self, batch: int) -> torch.Tensor:
        """Takes one gradient step, and returns the policy's loss and the value's."""
        obs, valid, policy, value = self._buffer.sample(batch)
        self.network.train()
        logits, guess = self._model(obs, self.world.n_actions)
        log_prior = logits.masked_fill(~valid, -1e9).log_softmax(1)
        policy_loss = -(policy * log_prior).sum(1).mean()
        value_loss = (guess - value).square().mean()
        self.optimizer.zero_grad()
        (policy_loss + value_loss).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        return torch.stack([policy_loss.detach(), value_loss.detach()])

    def step(self) -> tuple[dict[str, torch.Tensor], Transition]:
        """Returns the figures to log, still on the device, and what the moves led to."""
        decision = self.agent(self.world)
        assert decision.policy is not None and decision.value is not None
        self._buffer.add(self.world, decision.policy, decision.value)
        self.world, transition = self.world.step(decision.actions)
        self._buffer.settle(transition.terminal, transition.rewards[:, 0])

        steps = max(1, self.world.n_envs // USUAL_ENVS)
        batch = _BATCHES_OF_ENVS * self.world.n_envs // steps
        losses = torch.stack([self._fit_batch(batch) for _ in range(steps)]).mean(0)
        entropy = torch.special.entr(decision.policy).sum(1).mean()
        figures = {"loss.policy": losses[0], "loss.value": losses[1], "policy-entropy": entropy}
        return figures, transition
