"""Users' worlds with a die and with a simultaneous move, and ways to vary a world."""

from dataclasses import dataclass, replace

import torch

from arena._kernels.tensor_bits import mix
from arena.worlds import TensorWorld, Transition


@dataclass
class Race(TensorWorld):
    """Each seat in turn rolls a die or gives up, and the first to 8 wins. Nothing is hidden."""

    seeds: torch.Tensor
    seats: torch.Tensor
    totals: torch.Tensor
    has_chance = True

    @classmethod
    def initial(cls, n, *_):
        return cls.deal(torch.arange(n))

    @classmethod
    def deal(cls, seeds):
        return cls(seeds.clone(), seeds * 0, seeds.new_zeros(len(seeds), 2))

    valid = property(lambda self: torch.ones(self.n_envs, 4, dtype=torch.bool))
    obs = property(lambda self: self.totals.float())

    def roll(self):
        return mix(self.seeds) % 6 + 1

    def step(self, actions):
        ours = self.totals[:, 0] + self.roll()
        over = (actions == 0) | (ours >= 8)
        first = over * (1.0 - 2 * self.seats) * (1 - 2 * (actions == 0))
        totals = torch.stack([self.totals[:, 1], ours], 1) * ~over[:, None]
        world = type(self)(mix(self.seeds + 1) & 2**63 - 1, (1 - self.seats) * ~over, totals)
        return world, Transition(over, torch.stack([first, -first], 1))


@dataclass
class Pennies(TensorWorld):
    """One simultaneous move, with an observation that never changes."""

    seats: torch.Tensor
    coin: torch.Tensor
    is_simultaneous = True

    @classmethod
    def initial(cls, n, *_):
        return cls(torch.zeros(n).long(), torch.zeros(n).long())

    valid = property(lambda self: torch.ones(self.n_envs, 2, dtype=torch.bool))
    obs = property(lambda self: torch.ones(self.n_envs, 1))

    def step(self, actions):
        first = self.seats * (2.0 * (actions == self.coin) - 1)
        world = type(self)(1 - self.seats, actions * (1 - self.seats))
        return world, Transition(self.seats == 1, torch.stack([first, -first], 1))


def vary(base, **members):
    return type("Variant", (base,), members)


def repay(base, change, **members):
    def step(self, actions):
        world, transition = base.step(self, actions)
        return world, replace(transition, rewards=change(self, transition.rewards))

    return vary(base, step=step, **members)


def tip(world, rewards):
    return rewards + torch.eye(2)[world.seats] * torch.tensor([1, 3])
