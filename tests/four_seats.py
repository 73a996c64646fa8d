"""Users' worlds of four seats with a die, whose values are known exactly.

Each seat in turn rolls a die, and adds its action to it: 0, 1 or 2. In `Rolls` the totals rank the
seats. In `ScoredRolls` each seat takes its total from the three others, a third from each, at once.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import torch

from arena._kernels.tensor_bits import mix
from arena.agents import Decision
from arena.worlds import TensorWorld, Transition


@dataclass
class Rolls(TensorWorld):
    seeds: torch.Tensor
    seats: torch.Tensor
    totals: torch.Tensor

    n_seats, has_chance = 4, True

    @classmethod
    def initial(cls, n_envs, boardsize=None, device="cpu"):
        return cls.deal(torch.arange(n_envs, device=device))

    @classmethod
    def deal(cls, seeds):
        return cls(seeds.clone(), torch.zeros_like(seeds), seeds.new_zeros(len(seeds), 4))

    @property
    def valid(self):
        return self.seats.new_ones((self.n_envs, 3), dtype=torch.bool)

    @property
    def obs(self):
        return torch.cat([self.totals / 8, torch.nn.functional.one_hot(self.seats, 4)], 1)

    def pay(self, totals, over):
        return (totals * over[:, None]).float()

    def step(self, actions):
        die, over = mix(mix(self.seeds) + self.seats + 1) % 6 + 1, self.seats == 3
        totals = self.totals.scatter(1, self.seats[:, None], (die + actions)[:, None])
        seeds = self.seeds.where(~over, mix(~self.seeds) & 2**63 - 1)
        world = type(self)(seeds, (self.seats + 1) % 4, totals * ~over[:, None])
        return world, Transition(over, self.pay(totals, over))


class ScoredRolls(Rolls):
    has_scores = True

    def pay(self, totals, over):
        gained = (totals - self.totals).float()
        return (4 * gained - gained.sum(1, keepdim=True)) / 3


def add(bonus):
    """Returns an agent that always adds this much. In `ScoredRolls` that is also its score."""
    return lambda world: Decision(torch.full_like(world.seats, bonus))


def list_totals(bonuses):
    """Returns the (1296, 4) equally likely totals of seats that add these."""
    return np.array(list(itertools.product(range(1, 7), repeat=4))) + bonuses
