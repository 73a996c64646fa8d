"""Turns a world and an opponent into an environment for one learner."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import AgentError, ArenaError, check_int, refuse_exits
from ..agents import Agent, Decision
from ..evaluator.lineup import Lineup, apply_forfeits, validate_actions
from ..evaluator.scoring import measure_returns
from ..worlds import World
from ..worlds.declarations import draw_seeds
from ..worlds.moves import limits, replaying
from ..worlds.seat_view import hide_secrets
from ..worlds.traits import get_traits, why_unplayable

_OPPONENT = "opponent"
_MAX_OPENINGS = 1000
_NO_PLACES = "which leaves the other seats with no result."


class PolicySwitch:
    """Turns a world and an opponent into an environment for one learner.

    The learner is always the one to move, in every game. The opponent moves whenever it is its
    turn, whether to open or several times running. So the learner sees, and can learn from, only
    its own turns. In a game with chance or hidden information, each is given only what its seat may
    see. With more than two seats, the opponent takes all the others, and none may forfeit.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        opponent: The agent to play against. It plays with its weights as they are at each move.
        n_envs: The number of games played at once.
        seat: The learner's seat, from 0. With None it starts as many games in each seat, and takes
            the next seat whenever a game ends.
        seed: The seed of the opponent's random choices, and of the cards or dice.

    Attributes:
        seats: (n_envs,) int64: the learner's seat in each game.
        forfeits: A `Counter` of the games that the opponent has forfeited, by reason. They are the
            learner's wins.
        returns: The learner's return in each game that the last step ended, in no order. That
            counts rewards from before its first move, and games in which it had none.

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
        self._world = worldfunc(check_int("n_envs", n_envs, minimum=1))
        self._traits = get_traits(self._world)
        if fault := why_unplayable(self._traits):
            raise ArenaError(f"This game {fault}.")
        rows = torch.arange(n_envs, device=self._world.seats.device)
        self.seats = rows % (n_seats := self._traits.n_seats)
        if seat is not None:
            self.seats[:] = check_int("seat", seat, minimum=0, maximum=n_seats - 1)
        self.forfeits = Counter[str]()
        self._lineup = Lineup({_OPPONENT: opponent}, self._world, stacked=False)
        self._memory = torch.zeros((n_envs, n_seats, self._lineup.memory_size), device=rows.device)
        seed = check_int("seed", seed, minimum=0, maximum=2**63 - 1)
        self._rng = torch.Generator().manual_seed(seed)
        if self._traits.has_chance:
            self._world = self._start_games(n_envs)
        self._moves, self._earned = rows * 0, rows.new_zeros((n_envs, n_seats), dtype=torch.float64)
        self.returns = rows.new_zeros(0, dtype=torch.float32)
        self._play_replies(torch.zeros_like(rows, dtype=torch.float32), rows >= 0)

    @property
    def world(self) -> World:
        """The positions that the learner is to move in."""
        return hide_secrets(self._world)

    def _start_games(self, count: int) -> World:
        if self._traits.has_chance:
            return replaying.deal_games(self._world, draw_seeds(count, self._rng))
        return self._worldfunc(count)

    def _measure_gains(self, paid: Tensor, seats: Tensor) -> Tensor:
        """Returns what (games, seats) rewards are worth to these seats, as ratings count them."""
        own, traits = paid.gather(1, seats[:, None]), self._traits
        if traits.has_tables and not traits.has_scores:
            return (own - paid).sign().sum(1) / (traits.n_seats - 1)
        return own[:, 0] if traits.is_zero_sum else (own - paid).sum(1) / (traits.n_seats - 1)

    def _play_moves(
        self,
        rows: Tensor,
        actions: Tensor,
        forfeits: dict[int, str],
        rewards: Tensor,
        ended: Tensor,
    ) -> None:
        """Makes one move in the games `rows`, and updates `rewards` and `ended` in place."""
        before, seats = self._world[rows], self.seats[rows]
        after, own = before.step(actions)
        if not own.rewards.isfinite().all():
            raise ArenaError(
                "The world gave a reward of NaN or infinity; test it with check_world."
            )
        self._moves[rows] += 1
        transition = limits.cut_endless_games(own, self._moves[rows], self._traits)
        transition = apply_forfeits(transition, before.seats, forfeits)
        over, paid = transition.terminal, transition.rewards
        if (stale := over if self._traits.has_chance else over & ~own.terminal).any():
            after[stale.nonzero()[:, 0]] = self._start_games(int(stale.sum()))
        self._world[rows] = after
        # What a new game pays before the learner has moved in it is no reward for any of its moves.
        self._earned[rows] += paid
        if self._traits.has_tables and not self._traits.has_scores:  # a place comes at the end
            paid = self._earned[rows] * over[:, None]
        rewards[rows] += self._measure_gains(paid, seats).float() * ~ended[rows]
        if len(done := rows[over]):
            if self._traits.has_tables:
                returns = self._measure_gains(self._earned[done], seats[over])
            else:
                returns = measure_returns(self._earned[done], self._traits) * (1 - 2 * seats[over])
            self.returns = torch.cat([self.returns, returns.float()])
            ended[done], self._memory[done], self._moves[done], self._earned[done] = True, 0, 0, 0
            self.seats[done] = (seats[over] + self._swapping) % self._traits.n_seats

    def _play_replies(self, rewards: Tensor, ended: Tensor) -> None:
        """Lets the opponent move until it is the learner's turn in every game."""
        # A learner that is knocked out waits for the rest of the game.
        waits = self._traits.has_tables * (self._traits.max_moves or 10 * _MAX_OPENINGS)
        for _ in range(_MAX_OPENINGS + waits):
            if not len(rows := (self._world.seats != self.seats).nonzero()[:, 0]):
                return
            seeds = torch.randint(2**62, rows.shape, generator=self._rng).to(rows.device)
            memory = self._memory[turns := (rows, self._world.seats[rows])]
            actions, forfeits = self._lineup.actions(self._world[rows], rows * 0, seeds, memory)
            self._memory[turns] = memory
            if forfeits and self._traits.has_tables:
                raise AgentError(_OPPONENT, f"it gave a game up, {_NO_PLACES}")
            self.forfeits.update(forfeits.values())
            self._play_moves(rows, actions, forfeits, rewards, ended)
        raise ArenaError("The learner never gets a turn against this opponent; change its seat.")

    @refuse_exits()
    def step(self, move: Decision | Any) -> tuple[Tensor, Tensor]:
        """Plays the learner's move in each game, and then the opponent's replies.

        Args:
            move: The learner's `Decision`, which may forfeit games, or its (n_envs,) actions.

        Returns:
            The learner's (n_envs,) float32 rewards from these moves, less the other seats' mean if
            the game is not zero-sum, and an (n_envs,) bool mask of the games that ended. Those have
            started again. With more than two seats and no scores, a game's reward is the share of
            the other seats that the learner beat, less the share that beat it.

        Raises:
            IllegalMoveError: If one of the learner's actions is illegal.
            AgentError: If the opponent fails.
            ArenaError: If a reward is NaN, or the learner forfeits a game that has scores or more
                than two seats.
        """
        device = self.seats.device
        if not isinstance(move, Decision):
            move = Decision(torch.as_tensor(move, device=device))
        rows = torch.arange(len(self.seats), device=device)
        rewards, ended = torch.zeros(len(rows), device=device), rows < 0
        if move.forfeits and self._traits.has_scores:
            raise ArenaError("The learner gave a game up, and that has no score in this game.")
        if move.forfeits and self._traits.has_tables:
            raise ArenaError(f"The learner gave a game up, {_NO_PLACES}")
        # The caller may hold the old ones.
        self._world, self.seats = self._world[rows], self.seats.clone()
        actions, self.returns = validate_actions(move, self._world), rewards[:0]
        self._play_moves(rows, actions, dict(move.forfeits), rewards, ended)
        self._play_replies(rewards, ended)
        return rewards, ended
