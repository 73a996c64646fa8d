"""What PPO needs of a learner: to act, and to score again what it did."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import nn

from .._errors import NetworkError
from ..agents import Decision, LanguageAgent, SearchAgent
from ..worlds import World
from .costs import count_multiply_adds

Scored = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


class Policy(Protocol):
    """A learner as PPO sees it. A *turn* is whatever it needs to score one of its moves again."""

    network: Any

    def act(self, world: World) -> tuple[Decision, list[Any], torch.Tensor, int]:
        """Returns a decision with values, each game's turn, its log-probability, and FLOPs."""

    def estimate_values(self, world: World) -> torch.Tensor:
        """Returns the learner's value of each position."""

    def split_turns(self, turns: Sequence[Any]) -> list[list[int]]:
        """Splits turns into as many parts as memory needs."""

    def score(self, turns: Sequence[Any]) -> Scored:
        """Returns the log-probability of what was done in each turn, its value and its entropy."""


class NetworkPolicy:
    """A network that samples its move from its own policy, with no search."""

    def __init__(self, network: nn.Module, world: World) -> None:
        self._cost = count_multiply_adds(network, world)
        self.network = network.eval()  # with dropout, a move would score differently each time
        self._model = SearchAgent(network)._model(world)  # read as it will be when it is rated

    def _evaluate(
        self, obs: torch.Tensor, valid: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the log-probabilities of the actions, with illegal ones masked, and values."""
        logits, values = self._model(obs, valid.shape[1])
        return logits.masked_fill(~valid, -1e9).log_softmax(1), values

    @torch.no_grad()
    def act(self, world: World) -> tuple[Decision, list[Any], torch.Tensor, int]:
        obs, valid = world.obs, world.valid
        logs, values = self._evaluate(obs, valid)
        if not (logs.sum() + values.sum()).isfinite():
            raise NetworkError(0)
        actions = torch.multinomial(logs.exp(), 1)
        turns = list(zip(obs, valid, actions, strict=True))
        decision = Decision(actions[:, 0], logs.exp(), values)
        return decision, turns, logs.gather(1, actions)[:, 0], len(turns) * self._cost

    def estimate_values(self, world: World) -> torch.Tensor:
        return self._evaluate(world.obs, world.valid)[1]

    def split_turns(self, turns: Sequence[Any]) -> list[list[int]]:
        return [list(range(len(turns)))]

    def score(self, turns: Sequence[Any]) -> Scored:
        obs, valid, actions = map(torch.stack, zip(*turns, strict=True))
        logs, values = self._evaluate(obs, valid)
        return logs.gather(1, actions)[:, 0], values, -(logs.exp() * logs).sum(1)


class LanguagePolicy:
    """A language agent as a policy. Its turns hold tokens, so none is generated twice."""

    def __init__(self, agent: LanguageAgent) -> None:
        self._agent, self.network = agent, agent.network
        self._size = sum(p.numel() for p in self.network.parameters())

    def act(self, world: World) -> tuple[Decision, list[Any], torch.Tensor, int]:
        decision, turns, logs = self._agent._take_turns(world, None)
        reader, written = self.network.reader, self._agent.free_text
        tokens = sum(reader.count_tokens(turn.prompt, turn.answers, written) for turn in turns)
        return decision, turns, logs, tokens * self._size

    def estimate_values(self, world: World) -> torch.Tensor:
        return self.network.estimate_values(
            [turn.prompt for turn in self._agent._prepare_turns(world)[0]]
        )

    def split_turns(self, turns: Sequence[Any]) -> list[list[int]]:
        return self._agent._split_turns(turns)

    def score(self, turns: Sequence[Any]) -> Scored:
        scores, values = self._agent._score_turns(turns)
        logs = torch.stack([score[turn.chosen] for score, turn in zip(scores, turns, strict=True)])
        if self._agent.free_text:  # one answer tells little of the spread over all of them
            return logs, values, torch.zeros_like(logs)
        return logs, values, torch.stack([-(score.exp() * score).sum() for score in scores])
