"""Proximal policy optimisation (Schulman et al. 2017). It knows nothing of runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .._errors import NetworkError
from .._kernels.threads import share_cores
from ..agents import Decision, LanguageAgent
from ..networks.examining import examine
from ..networks.fc_model import extract_weights
from ..networks.models import Model, use_eval_mode
from ..networks.outputs import Reading
from ..networks.positions import sample_positions
from ..worlds import World
from ..worlds.traits import get_traits
from .starting import count_multiply_adds
from .switch import PolicySwitch

_CLIP = 0.2
_VALUE_WEIGHT = 0.5
_MAX_GRADIENT_NORM = 1.0


class NetworkPolicy:
    """A network that samples its move from its own policy, with no search.

    A *turn* is whatever a policy needs to score one of its moves again. A network that may later
    be searched with must keep its values within ±1.
    """

    def __init__(self, network: nn.Module, world: World, *, searches: bool = True) -> None:
        self._cost = count_multiply_adds(network, world)
        self.network = network.eval()  # with dropout, a move would score differently each time
        self._model = model = Model(network, None)
        if not extract_weights(network):  # so that it is read as it will be when it is rated
            with use_eval_mode([model]):
                reading = examine(model, sample_positions(world), searches=searches)
            self._model = replace(model, reading=reading or Reading())

    def _evaluate(self, obs: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the log-probabilities of the actions, with illegal ones masked, and values."""
        logits, values = self._model(obs, valid.shape[1])
        return logits.masked_fill(~valid, -1e9).log_softmax(1), values

    @torch.no_grad()
    def act(self, world: World) -> tuple[Decision, list[Any], Tensor, int]:
        """Returns a decision with values, each game's turn, its log-probability, and FLOPs."""
        obs, valid = world.obs, world.valid
        logs, values = self._evaluate(obs, valid)
        if not (logs.sum() + values.sum()).isfinite():
            raise NetworkError(0)
        actions = torch.multinomial(logs.exp(), 1)
        turns = list(zip(obs, valid, actions, strict=True))
        decision = Decision(actions[:, 0], logs.exp(), values)
        return decision, turns, logs.gather(1, actions)[:, 0], len(turns) * self._cost

    def estimate_values(self, world: World) -> Tensor:
        return self._evaluate(world.obs, world.valid)[1]

    def split_turns(self, turns: Sequence[Any]) -> list[list[int]]:
        return [list(range(len(turns)))]

    def score(self, turns: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the log-probability of what was done in each turn, its value and entropy."""
        obs, valid, actions = map(torch.stack, zip(*turns, strict=True))
        logs, values = self._evaluate(obs, valid)
        return logs.gather(1, actions)[:, 0], values, -(logs.exp() * logs).sum(1)


class LanguagePolicy:
    """A language agent as a policy. Its turns hold tokens, so none is generated twice."""

    def __init__(self, agent: LanguageAgent) -> None:
        self._agent, self.network = agent, agent.network
        self.split_turns = agent._split_turns  # into as many parts as memory needs
        self._size = sum(p.numel() for p in self.network.parameters())

    def act(self, world: World) -> tuple[Decision, list[Any], Tensor, int]:
        decision, turns, logs = self._agent._take_turns(world, None)
        reader, written = self.network.reader, self._agent.free_text
        tokens = sum(reader.count_tokens(turn.prompt, turn.answers, written) for turn in turns)
        return decision, turns, logs, tokens * self._size

    def estimate_values(self, world: World) -> Tensor:
        turns, _ = self._agent._prepare_turns(world)
        return self.network.estimate_values([turn.prompt for turn in turns])

    def score(self, turns: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor]:
        scores, values = self._agent._score_turns(turns)
        logs = torch.stack([score[turn.chosen] for score, turn in zip(scores, turns, strict=True)])
        if self._agent.free_text:  # one answer tells little of the spread over all of them
            return logs, values, torch.zeros_like(logs)
        return logs, values, torch.stack([-(score.exp() * score).sum() for score in scores])


Policy = NetworkPolicy | LanguagePolicy


def estimate_advantages(
    rewards: Tensor, values: Tensor, ended: Tensor, last_values: Tensor, gamma: float, lam: float
) -> Tensor:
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
    logs: Tensor
    advantages: Tensor
    returns: Tensor
    outcomes: Tensor  # the learner's return in each game that ended
    forfeits: int
    flops: int


class PPOLearner:
    """Collects rollouts against the switch's opponent, and updates the policy from them.

    Scores are learnt in units of `scale`, the largest discounted sum of rewards so far. So any game
    suits the same settings, and a value head that ends in tanh.
    """

    def __init__(self, policy: Policy, switch: PolicySwitch, params: dict[str, Any]) -> None:
        self.policy, self.switch, self.params = policy, switch, params
        self.optimizer = torch.optim.Adam(policy.network.parameters(), params["lr"])
        self.has_scores = get_traits(switch.world).has_scores
        self.scale, self._sums = 0.0, torch.zeros_like(switch.seats, dtype=torch.float64)

    def _scale_rewards(self, rewards: Tensor, ended: Tensor) -> Tensor:
        """Updates `scale` by (steps, envs) rewards, and returns them in its units."""
        for paid, over in zip(rewards, ended, strict=True):
            sums = self.params["gamma"] * self._sums + paid
            self.scale, self._sums = max(self.scale, float(sums.abs().max())), sums * ~over
        return rewards / (self.scale or 1.0)

    @torch.no_grad()
    def collect(self) -> Rollout:
        """Plays `horizon` moves in every game, and works out their advantages."""
        turns, steps, finished, forfeits, flops = [], [], [], 0, 0
        for _ in range(self.params["horizon"]):
            decision, taken, logs, cost = self.policy.act(self.switch.world)
            steps.append((logs, decision.value, *self.switch.step(decision)))
            turns += taken
            finished.append(self.switch.returns)
            forfeits, flops = forfeits + len(decision.forfeits), flops + cost
        logs, values, rewards, ended = map(torch.stack, zip(*steps, strict=True))
        outcomes = torch.cat(finished) if self.has_scores else rewards[ended]
        rewards = self._scale_rewards(rewards, ended) if self.has_scores else rewards
        last = self.policy.estimate_values(self.switch.world)
        gamma, lam = self.params["gamma"], self.params["lam"]
        gains = estimate_advantages(rewards, values, ended, last, gamma, lam)
        logs, gains, returns = (x.flatten() for x in (logs, gains, gains + values))
        return Rollout(turns, logs, gains, returns, outcomes, forfeits, flops)

    def _fit_batch(self, rollout: Rollout, gains: Tensor, rows: list[int]) -> Counter[str]:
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
