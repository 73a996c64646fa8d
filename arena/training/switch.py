"""Turns a two-player world and an opponent into an environment for one learner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import ArenaError, check_int, refuse_exits
from ..agents import Agent, Decision
from ..evaluator.lineup import Lineup, apply_forfeits, validate_actions
from ..worlds import World

_OPPONENT = "opponent"
_MAX_OPENINGS = 1000


class PolicySwitch:
    """Turns a two-player world and an opponent into an environment for one learner.

    The learner is always the one to move, in every game. The opponent moves whenever it is its
    turn, whether to open or several times running. So the learner sees, and can learn from, only
    its own turns.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        opponent: The agent to play against. It plays with its weights as they are at each move.
        n_envs: The number of games played at once.
        seat: The learner's seat, 0 or 1. With None it starts half of the games in each seat, and
            changes seat whenever a game ends.
        seed: The seed of the opponent's random choices.

    Attributes:
        world: The positions that the learner is to move in.
        seats: (n_envs,) int64: the learner's seat in each game.
        forfeits: A `Counter` of the games that the opponent has forfeited, by reason. They are the
            learner's wins.

    Example:
        ```python
        import arena
        from arena.agents import RandomAgent
        from arena.worlds import Hex

        games = arena.PolicySwitch(lambda n: Hex.initial(n, 3), RandomAgent(), n_envs=4)
        learner = RandomAgent()
        for _ in range(5):
            rewards, ended = games.step(learner(games.world))
            print(rewards, ended)
        ```
    """

    @refuse_exits()
    def __init__(
        self,
        worldfunc: Callable[[int], World],
        opponent: Agent,
        n_envs: int,
        *,
        seat: int | None = None,
        seed: int = 0,
    ) -> None:
        self._worldfunc, self._swapping = worldfunc, seat is None
        self.world = worldfunc(check_int("n_envs", n_envs, minimum=1))
        rows = torch.arange(n_envs, device=self.world.seats.device)
        self.seats = rows % 2
        if seat is not None:
            self.seats[:] = check_int("seat", seat, minimum=0, maximum=1)
        self.forfeits = Counter[str]()
        self._lineup = Lineup({_OPPONENT: opponent}, self.world, stacked=False)
        self._memory = torch.zeros((n_envs, self._lineup.memory_size), device=rows.device)
        seed = check_int("seed", seed, minimum=0, maximum=2**63 - 1)
        self._rng = torch.Generator().manual_seed(seed)
        self._play_replies(torch.zeros_like(rows, dtype=torch.float32), rows >= 0)

    def _play_moves(
        self,
        rows: Tensor,
        actions: Tensor,
        forfeits: dict[int, str],
        rewards: Tensor,
        ended: Tensor,
    ) -> None:
        """Makes one move in the games `rows`, and updates `rewards` and `ended` in place."""
        before = self.world[rows]
        after, transition = before.step(actions)
        transition = apply_forfeits(transition, before.seats, forfeits)
        if forfeits:
            after[torch.tensor(list(forfeits), device=rows.device)] = self._worldfunc(len(forfeits))
        self.world[rows] = after
        # If the opponent ends a new game before the learner has moved in it, there is no reward.
        ours = transition.rewards.gather(1, self.seats[rows, None])[:, 0]
        rewards[rows] += ours * ~ended[rows]
        ended[rows] |= transition.terminal
        self._memory[rows[transition.terminal]] = 0
        if self._swapping:
            self.seats[rows] ^= transition.terminal

    def _play_replies(self, rewards: Tensor, ended: Tensor) -> None:
        """Lets the opponent move until it is the learner's turn in every game."""
        for _ in range(_MAX_OPENINGS):
            if not len(rows := (self.world.seats != self.seats).nonzero()[:, 0]):
                return
            seeds = torch.randint(2**62, rows.shape, generator=self._rng).to(rows.device)
            memory = self._memory[rows]
            actions, forfeits = self._lineup.actions(self.world[rows], rows * 0, seeds, memory)
            self._memory[rows] = memory
            self.forfeits.update(forfeits.values())
            self._play_moves(rows, actions, forfeits, rewards, ended)
        raise ArenaError("The learner never gets a turn against this opponent; change its seat.")

    @refuse_exits()
    def step(self, move: Decision | Any) -> tuple[Tensor, Tensor]:
        """Plays the learner's move in each game, and then the opponent's replies.

        Args:
            move: The learner's `Decision`, which may forfeit games, or its (n_envs,) actions.

        Returns:
            The learner's (n_envs,) float32 rewards, and an (n_envs,) bool mask of the games that
            ended. Those have started again.

        Raises:
            IllegalMoveError: If one of the learner's actions is illegal.
            AgentError: If the opponent fails.
        """
        device = self.seats.device
        if not isinstance(move, Decision):
            move = Decision(torch.as_tensor(move, device=device))
        rows = torch.arange(len(self.seats), device=device)
        rewards, ended = torch.zeros(len(rows), device=device), rows < 0
        self.world, self.seats = self.world[rows], self.seats.clone()  # the caller may hold the old
        actions = validate_actions(move, self.world)
        self._play_moves(rows, actions, dict(move.forfeits), rewards, ended)
        self._play_replies(rewards, ended)
        return rewards, ended
