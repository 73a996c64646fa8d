"""Plays an environment, AEC or parallel, as turns of its seats."""

from __future__ import annotations

import abc
import contextlib
import itertools
import math
import random
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracking._shared import get_user_errors

from .._errors import ArenaError, RulesError, describe_failure

SEED = 0  # of every game that has no chance
SEED_MODULUS = 2**31 - 1  # some generators take only 32 bits, and a prime heeds all of a seed's
_SAMPLED_MOVES = 100


class Source(NamedTuple):
    """A function that makes environments, and how a message about them begins."""

    make: Callable[[], Any]
    title: str

    def refuse(self, problem: str) -> NoReturn:
        raise RulesError(f"{self.title} {problem}.")

    def refuse_chance(self, is_declared: bool) -> NoReturn:
        """Raises because two games that had to be alike were not."""
        fix = "draw only from a generator of its own, which reset makes from its seed"
        self.refuse(
            f"ignores its seed, since one seed and the same moves gave different games; {fix}"
            if is_declared
            else "has chance, since the same moves gave different games; put "
            f'"has_chance": True in its metadata, and {fix}'
        )


@contextlib.contextmanager
def blame_errors(subject: str) -> Iterator[None]:
    """Turns an error in an environment's code into a RulesError with its line."""
    try:
        yield
    except (ArenaError, MemoryError):
        raise
    except get_user_errors() as error:
        raise RulesError(f"{subject} failed{describe_failure(error)}") from error


class Views(NamedTuple):
    """What some games show, with a row for each."""

    seats: np.ndarray  # -1 if the game is over, and then `valid` and `obs` hold nothing
    returns: np.ndarray  # (games, seats) float64: the rewards so far
    valid: np.ndarray
    obs: np.ndarray

    @classmethod
    def allocate(
        cls, count: int, n_seats: int, n_actions: int, obs_shape: tuple[int, ...]
    ) -> Views:
        valid, obs = np.ones((count, n_actions), bool), np.zeros((count, *obs_shape), np.float32)
        return cls(np.zeros(count, np.int64), np.zeros((count, n_seats)), valid, obs)


class Environment(abc.ABC):
    """An environment as turns of its seats. Its `mover` is an agent, or None after a game.

    Seat 0 is a game's first mover, and the others follow it round `possible_agents`.

    Each position is observed once, whether it is played or replayed, since observing may draw
    chance, and a step may rely on it, as chess_v6's does.
    """

    mover: Any
    returns: dict[Any, float]  # by agent, in the order of their seats

    def __init__(self, env: Any, source: Source, declared: Mapping[str, Any]) -> None:
        from gymnasium import spaces

        self.declared, self.has_chance = declared, bool(declared.get("has_chance"))
        self.env, self._source, self._flatten = env, source, spaces.flatten
        self._agents = list(env.possible_agents)
        self.n_seats = n = len(self._agents)
        if n < 2:
            source.refuse(f"has {n} agent{'s' * (n != 1)}; eelo plays games for two or more")
        self._seatings = {  # by first mover: each agent's seat
            first: {self._agents[(i + seat) % n]: seat for seat in range(n)}
            for i, first in enumerate(self._agents)
        }
        first, *others = map(env.action_space, self._agents)
        second = next((space for space in others if space != first), first)
        if not (isinstance(first, spaces.Discrete) and first == second):
            told = " ".join(f"{first!s:.60} and {second!s:.60}".split())
            source.refuse(f"has the actions {told}; eelo needs one Discrete space for all agents")
        self.n_actions, self._lowest = int(first.n), int(first.start)
        self._flattened, shapes = {}, []  # the spaces that are no Box, by agent
        for agent in self._agents:
            space = env.observation_space(agent)
            if isinstance(space, spaces.Dict) and "action_mask" in space.spaces:
                rest = [item for item in space.spaces.items() if item[0] != "action_mask"]
                space = space.spaces.get("observation", spaces.Dict(rest))
            if isinstance(space, spaces.Box) and space.shape:
                shapes.append(space.shape)
            else:
                self._flattened[agent] = space
                shapes.append((int(spaces.flatdim(space)),))
        if odd := next((shape for shape in shapes if shape != shapes[0]), None):
            source.refuse(f"has observations of shape {shapes[0]} and {odd}; give all agents one")
        self.obs_shape, self._no_mask = shapes[0], np.ones(self.n_actions, bool)

    @abc.abstractmethod
    def _start(self, seed: int) -> Any:
        """Starts a game, and returns its first mover, or None if it is over."""

    @abc.abstractmethod
    def play(self, action: int) -> None: ...

    @abc.abstractmethod
    def observe(self) -> tuple[Any, Any]:
        """Returns the mover's observation and info."""

    def reset(self, seed: int) -> None:
        self.mover = self._start(seed % SEED_MODULUS)
        if self.mover is None:
            self._source.refuse("ended a game in reset; end it after a move, which may be forced")
        self._seats = self._seatings[self.mover]
        self.returns, self._is_paid = dict.fromkeys(self._seats, 0.0), False

    def _add_rewards(self, rewards: Mapping[Any, float]) -> None:
        for agent, reward in rewards.items():
            if reward:
                if not math.isfinite(reward):
                    self._source.refuse(f"gave {agent} a reward of {reward}; it must be finite")
                self.returns[agent] += float(reward)
                self._is_paid = True

    def write_view(self, views: Views, row: int) -> None:
        if self._is_paid:
            views.returns[row] = list(self.returns.values())
        if self.mover is None:
            views.seats[row] = -1
            return
        obs, info = self.observe()
        if isinstance(obs, dict) and "action_mask" in obs:
            obs, mask = obs.get("observation", obs), obs["action_mask"]
        else:
            mask = info.get("action_mask", self._no_mask) if info else self._no_mask
        if self.mover in self._flattened:
            obs = self._flatten(self._flattened[self.mover], obs)
        obs, mask = np.asarray(obs), np.asarray(mask)
        if obs.shape != self.obs_shape or mask.shape != (self.n_actions,):
            self._source.refuse(
                f"gave an observation of shape {obs.shape} and a mask of {mask.shape}; by its "
                f"spaces they must be {self.obs_shape} and {(self.n_actions,)}"
            )
        views.seats[row], views.valid[row], views.obs[row] = self._seats[self.mover], mask, obs

    def check_views(self, views: Views) -> None:
        if not views.valid.any(1).all():
            self._source.refuse("left an agent no legal action; end the game there, or add a pass")
        if not np.isfinite(views.obs).all():
            self._source.refuse("gave an observation with NaN or infinity; it must be finite")

    def make_view(self) -> Views:
        """Returns what this game shows, as one row."""
        self.write_view(views := Views.allocate(1, self.n_seats, self.n_actions, self.obs_shape), 0)
        self.check_views(views)
        return views

    def trace_game(self, seed: int, number: int) -> Iterator[tuple[Any, ...]]:
        """Plays the random game of this number, and yields a digest of each of its positions."""
        rng = random.Random(number)
        self.reset(seed)
        while True:
            _, _, valid, obs = self.make_view()
            digests = zlib.crc32(valid.data), zlib.crc32((obs + 0).data)  # -0.0 becomes 0.0
            yield str(self.mover), *digests, *self.returns.values()
            if self.mover is None:
                return
            self.play(rng.choice(np.flatnonzero(valid).tolist()))

    def sample_games(self) -> Iterator[tuple[Any, ...]]:
        """Yields the first positions of the random games, one game after another."""
        games = (self.trace_game(n if self.has_chance else SEED, n) for n in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(games), _SAMPLED_MOVES)


class AecEnvironment(Environment):
    def _start(self, seed: int) -> Any:
        self.env.reset(seed=seed)
        return None if self._is_done(mover := self.env.agent_selection) else mover

    def _is_done(self, agent: Any) -> bool:
        env = self.env
        return agent not in env.agents or env.terminations[agent] or env.truncations[agent]

    def play(self, action: int) -> None:
        env = self.env
        for step in range(self.n_seats):
            env.step(None if step else action + self._lowest)  # one that is out leaves by None
            if any(env.rewards.values()):
                self._add_rewards(env.rewards)
            self.mover = mover = env.agent_selection
            if mover in env.agents and not (env.terminations[mover] or env.truncations[mover]):
                return
            if all(map(self._is_done, env.agents)):
                self.mover = None
                return
        self._source.refuse(f"still selects {self.mover}, who is done; call _was_dead_step in step")

    def observe(self) -> tuple[Any, Any]:
        return self.env.observe(self.mover), self.env.infos.get(self.mover)


class ParallelEnvironment(Environment):
    """The agents choose in turn from the same step's observations, and then the step is made."""

    def _start(self, seed: int) -> Any:
        self._obs, self._infos = self.env.reset(seed=seed)
        self._waiting = [agent for agent in self._agents if agent in self.env.agents]
        self._actions: dict[Any, int] = {}
        return self._waiting.pop(0) if self._waiting else None

    def play(self, action: int) -> None:
        self._actions[self.mover] = action + self._lowest
        if not self._waiting:
            self._obs, rewards, ended, cut, self._infos = self.env.step(self._actions)
            self._add_rewards(rewards)
            left = (agent for agent in self._agents if agent in self.env.agents)
            self._waiting = [agent for agent in left if not (ended.get(agent) or cut.get(agent))]
            self._actions = {}
        self.mover = self._waiting.pop(0) if self._waiting else None

    def observe(self) -> tuple[Any, Any]:
        return self._obs[self.mover], self._infos.get(self.mover)
