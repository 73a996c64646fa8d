"""Small PettingZoo environments, sound and faulty. Workers import this, so it needs no torch."""

import os
import random
import sys

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Stones(AECEnv):
    """A move takes one to three stones, and the last stone wins. The agent `b` moves first."""

    metadata, possible_agents, made, steps = {}, ["a", "b"], 0, 0

    def __init__(self, stones=10, winnings=(1, -1), render_mode=None):
        self.stones, self.winnings = stones, winnings
        Stones.made += 1

    def __deepcopy__(self, memo):
        raise AssertionError("it was copied")

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def observation_space(self, agent):
        return spaces.Discrete(self.stones + 1)

    def reset(self, seed=None, options=None):
        self.agents, self.agent_selection, self.left = ["a", "b"], "b", self.deal(seed)
        self.rewards, self._cumulative_rewards = {"a": 0, "b": 0}, {"a": 0, "b": 0}
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.tell()

    def deal(self, seed):
        return self.stones

    def tell(self):
        self.infos = {agent: {"action_mask": np.arange(3) < self.left} for agent in self.agents}

    def observe(self, agent):
        return self.left

    def step(self, action):
        Stones.steps += 1
        mover, other = self.agent_selection, "ab"[self.agent_selection == "a"]
        self.left, self.agent_selection = self.left - action, other
        self.tell()
        if not self.left:
            self.rewards[mover], self.rewards[other] = self.winnings
            self.terminations = {"a": True, "b": True}


def vary(**members):
    return type("Varied", (Stones,), members)


class Shared(Stones):
    pile = [0]
    left = property(lambda self: self.pile[0], lambda self, left: self.pile.__setitem__(0, left))


class Tiring(Stones):
    def deal(self, seed):
        self.stones_dealt = getattr(self, "stones_dealt", 11) - 1
        return max(self.stones_dealt, 5)


class Cooperative(Stones):
    def step(self, action):
        self.winnings = action, action
        super().step(action)


class Leaving(Stones):
    """The first mover leaves after one move, with 1. The other then gets 2 if it ends with a 3."""

    def step(self, action):
        if action is None:
            return self._was_dead_step(action)
        if self.agent_selection == "b":
            self.rewards["b"], self.terminations["b"], self.agent_selection = 1, True, "a"
            return self._deads_step_first()
        self.left = max(self.left - action, 0)
        self.rewards["a"], self.terminations["a"] = (
            2 * (action == 3 and not self.left),
            not self.left,
        )


class Located(Stones):
    """Notes each process that steps it. A worker gets the signal that the file `fault` holds."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def step(self, action):
        (self.folder / f"{os.getpid()}.{'torch' in sys.modules}").touch()
        if "torch" not in sys.modules and (self.folder / "fault").exists():
            fault = (self.folder / "fault").read_text()
            os.kill(os.getpid(), int(fault))
        super().step(action)


class Pennies(ParallelEnv):
    """Three rounds of matching pennies. The majority wins, and each sees the other's last coin."""

    metadata, possible_agents = {}, ["even", "odd"]

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1, 1))

    def reset(self, seed=None, options=None):
        self.agents, self.matches = ["even", "odd"], []
        return dict.fromkeys(self.agents, [[-1]]), {}

    def step(self, actions):
        self.matches.append(actions["even"] == actions["odd"])
        over, won = len(self.matches) == 3, sum(self.matches) >= 2
        obs = {"even": [[actions["odd"]]], "odd": [[actions["even"]]]}
        self.agents = [] if over else self.agents
        rewards = {"even": over and won, "odd": over and not won}
        return obs, rewards, dict.fromkeys(obs, over), dict.fromkeys(obs, False), {}


SETTINGS = {"winnings": (1, -1)}


def make_by_settings():
    return Stones(**SETTINGS)


def deal_by_seed(self, seed):
    return 10 - seed % 2


def deal_unseeded(self, seed, rng=random.Random(0)):  # noqa: B008
    return rng.choice([8, 9, 10])


def declare(kind, **metadata):
    return type(kind.__name__, (kind,), {"metadata": metadata})


class Dice(Stones):
    """A die picks who moves first. Each move pays its mover the stones taken times a new roll."""

    metadata = {"has_chance": True, "has_scores": True}

    def make_generator(self, seed):
        return np.random.RandomState(seed)  # which takes only 32 bits

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.rng = self.make_generator(seed)
        self.agent_selection = "ab"[self.rng.randint(2)]

    def step(self, action):
        mover, paid = self.agent_selection, action * self.rng.randint(1, 7)
        super().step(action)
        self.rewards = {agent: paid if agent == mover else -paid for agent in self.agents}


class Unseeded(Dice):
    def make_generator(self, seed, rng=np.random.RandomState(0)):  # noqa: B008
        return rng


class OneDeal(Dice):
    def make_generator(self, seed):
        return super().make_generator(0)


class Uncleared(Dice):
    """`last()` tells each reward again on every later turn."""

    def step(self, action):
        super().step(action)
        self._accumulate_rewards()


class Rare(Stones):
    """Something happens only if every move took one stone, which random games never do."""

    def __init__(self):
        super().__init__(20)

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.moves, self.rng = 0, random.Random(seed)

    def step(self, action):
        self.moves += 1
        self.winnings = self.find_jackpot() if self.moves == 20 else (1, -1)
        super().step(action)


class RareScore(Rare):
    def find_jackpot(self):
        return 5, -5


class RareDie(Rare):
    def find_jackpot(self):
        return self.rng.choice([(1, -1), (-1, 1)])


class RareCooperation(Rare):
    def step(self, action):
        super().step(action)
        self.rewards = dict.fromkeys(self.agents, self.moves == 20)

    find_jackpot = RareScore.find_jackpot


class Dilemma(Pennies):
    """Three rounds of the prisoner's dilemma, in which 1 defects."""

    metadata = {"is_zero_sum": False}

    def step(self, actions):
        obs, _, *rest = super().step(actions)
        both = sum(actions.values())
        return obs, {agent: 3 + 5 * own - 3 * both for agent, own in actions.items()}, *rest
