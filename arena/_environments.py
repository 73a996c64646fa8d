"""Steps PettingZoo's environments in place. Worker processes run this, so it imports no torch."""

from __future__ import annotations

import abc
import contextlib
import itertools
import math
import os
import random
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracking._shared import get_user_errors, import_extra

from ._errors import ArenaError, RulesError, describe_failure

SEED = 0  # of every game, since none that is played has chance
_MOST_ACTIONS = 0x110000  # a game's moves are held as text, with a character for each
_SAMPLED_MOVES = 100
_POLL_SECONDS = 0.5


class Source(NamedTuple):
    """A function that makes environments, and how a message about them begins."""

    make: Callable[[], Any]
    title: str

    def refuse(self, problem: str) -> NoReturn:
        raise RulesError(f"{self.title} {problem}.")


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
    rewards: np.ndarray  # seat 0's: 1, 0 or -1
    valid: np.ndarray
    obs: np.ndarray

    @classmethod
    def allocate(cls, count: int, n_actions: int, obs_shape: tuple[int, ...]) -> Views:
        valid, obs = np.ones((count, n_actions), bool), np.zeros((count, *obs_shape), np.float32)
        return cls(np.zeros(count, np.int64), np.zeros(count, np.float32), valid, obs)


def make_registered(spec: Any) -> Any:
    """Makes an environment from its spec in PettingZoo's registry."""
    try:
        return spec.make()
    except ImportError as error:
        lacking, extra = error.name or "another package", f"'pettingzoo[{spec.namespace}]'"
        raise ArenaError(f"{spec.id} needs {lacking}; run: pip install {extra}") from None


class Environment(abc.ABC):
    """An environment as turns of two seats. Its `mover` is an agent, or None after a game."""

    mover: Any
    returns: dict[Any, float]  # by agent, with seat 0's first

    def __init__(self, env: Any, source: Source) -> None:
        from gymnasium import spaces

        self.env, self._source, self._flatten = env, source, spaces.flatten
        self._agents = list(env.possible_agents)
        if len(self._agents) != 2:
            source.refuse(f"has {len(self._agents)} agents; eelo plays games for two")
        first, second = map(env.action_space, self._agents)
        if not (isinstance(first, spaces.Discrete) and first == second and first.n < _MOST_ACTIONS):
            told = " ".join(f"{first!s:.60} and {second!s:.60}".split())
            source.refuse(f"has the actions {told}; eelo needs one Discrete space for both agents")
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
        if shapes[0] != shapes[1]:
            source.refuse(
                "has observations of shape {} and {}; give both agents one".format(*shapes)
            )
        self.obs_shape, self._no_mask = shapes[0], np.ones(self.n_actions, bool)

    @abc.abstractmethod
    def reset(self, seed: int) -> None: ...

    @abc.abstractmethod
    def play(self, action: int) -> None: ...

    @abc.abstractmethod
    def _observe(self) -> tuple[Any, Any]:
        """Returns the mover's observation and info."""

    def _begin(self, mover: Any) -> None:
        self.mover = self._first = mover
        self.returns = dict.fromkeys([mover, *self._agents], 0.0)

    def _add_rewards(self, rewards: Mapping[Any, float]) -> None:
        for agent, reward in rewards.items():
            if reward:
                if not math.isfinite(reward):
                    self._source.refuse(f"gave {agent} a reward of {reward}; it must be finite")
                self.returns[agent] += float(reward)

    def measure_margin(self) -> float:
        """Returns seat 0's summed reward less seat 1's, without the errors of rounding."""
        first, second = self.returns.values()
        return round(first - second, 6)

    def write_view(self, views: Views, row: int) -> None:
        if self.mover is None:
            views.seats[row], views.rewards[row] = -1, np.sign(self.measure_margin())
            return
        obs, info = self._observe()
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
        views.seats[row], views.valid[row], views.obs[row] = self.mover != self._first, mask, obs

    def check_views(self, views: Views) -> None:
        if not views.valid.any(1).all():
            self._source.refuse("left an agent no legal action; end the game there, or add a pass")
        if not np.isfinite(views.obs).all():
            self._source.refuse("gave an observation with NaN or infinity; it must be finite")

    def make_view(self) -> Views:
        """Returns what this game shows, as one row."""
        self.write_view(views := Views.allocate(1, self.n_actions, self.obs_shape), 0)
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
        games = (self.trace_game(SEED, number) for number in itertools.count())
        return itertools.islice(itertools.chain.from_iterable(games), _SAMPLED_MOVES)


class _AecEnvironment(Environment):
    def reset(self, seed: int) -> None:
        self.env.reset(seed=seed)
        self._begin(self.env.agent_selection)

    def _is_done(self, agent: Any) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]

    def play(self, action: int) -> None:
        env = self.env
        for given in (action + self._lowest, None):  # an agent that is done early leaves by None
            env.step(given)
            self._add_rewards(env.rewards)
            if all(map(self._is_done, env.agents)):
                self.mover = None
                return
            self.mover = env.agent_selection
            if not self._is_done(self.mover):
                return
        self._source.refuse(f"still selects {self.mover}, who is done; call _was_dead_step in step")

    def _observe(self) -> tuple[Any, Any]:
        return self.env.observe(self.mover), self.env.infos.get(self.mover)


class _ParallelEnvironment(Environment):
    """The agents choose in turn from the same step's observations, and then the step is made."""

    def reset(self, seed: int) -> None:
        self._obs, self._infos = self.env.reset(seed=seed)
        self._waiting = [agent for agent in self._agents if agent in self.env.agents]
        self._actions: dict[Any, int] = {}
        self._begin(self._waiting.pop(0))

    def play(self, action: int) -> None:
        self._actions[self.mover] = action + self._lowest
        if not self._waiting:
            self._obs, rewards, ended, cut, self._infos = self.env.step(self._actions)
            self._add_rewards(rewards)
            left = (agent for agent in self._agents if agent in self.env.agents)
            self._waiting = [agent for agent in left if not (ended.get(agent) or cut.get(agent))]
            self._actions = {}
        self.mover = self._waiting.pop(0) if self._waiting else None

    def _observe(self) -> tuple[Any, Any]:
        return self._obs[self.mover], self._infos.get(self.mover)


def open_environment(source: Source) -> Environment:
    env = source.make()
    library = import_extra("pettingzoo", "pettingzoo", source.title, ArenaError)
    from pettingzoo.utils import wrappers as w

    # These only check the moves, which the world has done, and cost more than many a game does.
    checks = w.OrderEnforcingWrapper, w.AssertOutOfBoundsWrapper, w.TerminateIllegalWrapper
    while type(env) in checks:
        env = env.env
    if isinstance(env, library.AECEnv):
        return _AecEnvironment(env, source)
    if isinstance(env, library.ParallelEnv):
        return _ParallelEnvironment(env, source)
    source.refuse(f"is a {type(env).__name__}; it must be a PettingZoo AECEnv or ParallelEnv")


class Stepper:
    """The environments of one process, by their tickets."""

    def __init__(self, source: Source) -> None:
        self._source, self._envs = source, dict[int, Environment]()

    def _replay(self, ticket: int, line: str) -> None:
        if ticket not in self._envs:
            self._envs[ticket] = open_environment(self._source)
        env = self._envs[ticket]
        env.reset(SEED)
        for move in line:
            env._observe()  # a step may rely on it, as chess_v6's does
            env.play(ord(move))
        env._observe()

    def step(self, tickets: np.ndarray, actions: np.ndarray, lines: dict[int, str]) -> Views:
        """Plays an action in each environment. Those in `lines` first start again and play that."""
        with blame_errors(self._source.title):
            for ticket, line in lines.items():
                self._replay(ticket, line)
            envs = list(map(self._envs.__getitem__, tickets.tolist()))
            views = Views.allocate(len(envs), envs[0].n_actions, envs[0].obs_shape)
            for row, (env, action) in enumerate(zip(envs, actions.tolist(), strict=True)):
                env.play(action)
                env.write_view(views, row)
        envs[0].check_views(views)
        return views


def serve(parent: Connection, parent_id: int) -> None:
    """Runs in a worker. It answers a `Source` with its sample, and each step with its views."""

    def follow_parent() -> None:  # the pipe's closing would not end a step that never returns
        while os.getppid() == parent_id:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            with blame_errors("Loading it"):
                source = parent.recv()
                sample = list(open_environment(source).sample_games())
            parent.send(sample)
            stepper = Stepper(source)
            while True:
                parent.send(stepper.step(*parent.recv()))
        except (ArenaError, MemoryError) as error:
            parent.send(error)
