"""A user's world with cards, a hidden hand and scores, whose values are known exactly.

Each seat is dealt a number from 0 to 3, and then stakes 1 or 2 in turn, unseen. The higher number
takes the sum of the stakes.
"""

import itertools
from dataclasses import dataclass

import torch

from arena.agents import Decision
from arena.worlds import TensorWorld, Transition


@dataclass
class HighCard(TensorWorld):
    seeds: torch.Tensor
    seats: torch.Tensor
    stake: torch.Tensor

    has_chance = hides_information = has_scores = True

    @classmethod
    def initial(cls, n_envs, boardsize=None, device="cpu"):
        return cls.deal(torch.arange(n_envs, device=device))

    @classmethod
    def deal(cls, seeds):
        return cls(seeds.clone(), torch.zeros_like(seeds), torch.zeros_like(seeds))

    @property
    def cards(self):
        return torch.stack([self.seeds % 4, self.seeds // 4 % 4], 1)

    @property
    def valid(self):
        return self.seats.new_ones((self.n_envs, 2), dtype=torch.bool)

    @property
    def obs(self):
        own = self.cards.gather(1, self.seats[:, None])[:, 0]
        return torch.nn.functional.one_hot(own, 4).float()

    def pay(self, stakes):
        first = (self.cards[:, 0] - self.cards[:, 1]).sign() * stakes
        return torch.stack([first, -first], 1).float()

    def step(self, actions):
        over = self.seats == 1
        rewards = self.pay(self.stake + actions + 1) * over[:, None]
        seeds = self.seeds.where(~over, (self.seeds * 48271 + 11) % (2**31 - 1)).abs()
        world = type(self)(seeds, 1 - self.seats, (actions + 1) * ~over)
        return world, Transition(over, rewards)


def stake_from(card):
    """Returns an agent that stakes 2 on this card or a higher one."""
    return lambda world: Decision((world.obs.argmax(1) >= card).long())


def find_exact_return(ours, theirs):
    """Returns the mean return of `stake_from(ours)` against `stake_from(theirs)`."""
    deals = itertools.product(range(4), repeat=2)
    return sum(((a > b) - (a < b)) * (2 + (a >= ours) + (b >= theirs)) for a, b in deals) / 16
