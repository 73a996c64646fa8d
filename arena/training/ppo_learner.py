"""Proximal policy optimisation (Schulman et al. 2017). It knows nothing of runs."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .._kernels.threads import share_cores
from .ppo_policies import Policy
from .switch import PolicySwitch

_CLIP = 0.2
_VALUE_WEIGHT = 0.5
_MAX_GRADIENT_NORM = 1.0


def estimate_advantages(
    rewards: torch.Tensor,
    values: torch.Tensor,
    ended: torch.Tensor,
    last_values: torch.Tensor,
    gamma: float,
    lam: float,
) -> torch.Tensor:
    """Returns generalised advantage estimates, for (steps, envs) rewards, values and endings.

    `last_values` are the values of the positions after the last step.
    """
    found, ahead, following = torch.empty_like(rewards), torch.zeros_like(last_values), last_values
    for t in reversed(range(len(rewards))):
        discount = gamma * ~ended[t]
        found[t] = ahead = rewards[t] + discount * following - values[t] + discount * lam * ahead
        following = values[t]
    return found


@dataclass(frozen=True)
class Rollout:
    """The learner's turns, flattened, with all that was worked out before any update."""

    turns: list[Any]
    logs: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor
    outcomes: torch.Tensor  # the reward of each game that ended
    forfeits: int
    flops: int


class PPOLearner:
    """Collects rollouts against the switch's opponent, and updates the policy from them."""

    def __init__(self, policy: Policy, switch: PolicySwitch, params: dict[str, Any]) -> None:
        self.policy, self.switch, self.params = policy, switch, params
        self.optimizer = torch.optim.Adam(policy.network.parameters(), params["lr"])

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Plays `horizon` moves in every game, and works out their advantages."""
        turns, steps, forfeits, flops = [], [], 0, 0
        for _ in range(self.params["horizon"]):
            decision, taken, logs, cost = self.policy.act(self.switch.world)
            steps.append((logs, decision.value, *self.switch.step(decision)))
            turns += taken
            forfeits, flops = forfeits + len(decision.forfeits), flops + cost
        logs, values, rewards, ended = map(torch.stack, zip(*steps, strict=True))
        last = self.policy.estimate_values(self.switch.world)
        gamma, lam = self.params["gamma"], self.params["lam"]
        gains = estimate_advantages(rewards, values, ended, last, gamma, lam)
        logs, gains, returns = (x.flatten() for x in (logs, gains, gains + values))
        return Rollout(turns, logs, gains, returns, rewards[ended], forfeits, flops)

    def _fit_batch(self, rollout: Rollout, gains: torch.Tensor, rows: list[int]) -> Counter[str]:
        """Takes one gradient step on these rows of a rollout, and returns each figure's sum."""
        figures, turns = Counter[Any](), [rollout.turns[i] for i in rows]
        share_cores()
        self.optimizer.zero_grad()
        for part in self.policy.split_turns(turns):
            logs, values, entropy = self.policy.score([turns[i] for i in part])
            at = [rows[i] for i in part]
            change = logs - rollout.logs[at]
            ratio = change.exp()
            clipped = ratio.clamp(1 - _CLIP, 1 + _CLIP)
            terms = {
                "loss.policy": -torch.minimum(ratio * gains[at], clipped * gains[at]),
                "loss.value": (values - rollout.returns[at]).square(),
                "policy-entropy": entropy,
                "kl": ratio - 1 - change,
                "clipped": (ratio != clipped).float(),
            }
            loss = terms["loss.policy"] + _VALUE_WEIGHT * terms["loss.value"]
            ((loss - self.params["entropy"] * entropy).sum() / len(rows)).backward()
            figures.update({name: term.detach().sum().item() for name, term in terms.items()})
        nn.utils.clip_grad_norm_(self.policy.network.parameters(), _MAX_GRADIENT_NORM)
        self.optimizer.step()
        return figures

    def learn(self, rollout: Rollout) -> dict[str, float]:
        """Takes epochs of minibatches, and returns the mean of each figure."""
        gains, count, totals = rollout.advantages, len(rollout.turns), Counter[str]()
        gains = (gains - gains.mean()) / (gains.std(correction=0) + 1e-6)
        for _ in range(self.params["epochs"]):
            for rows in torch.randperm(count).split(self.params["minibatch"]):
                totals.update(self._fit_batch(rollout, gains, rows.tolist()))
        return {name: total / (count * self.params["epochs"]) for name, total in totals.items()}
