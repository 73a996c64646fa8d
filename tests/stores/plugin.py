"""The user's code with which the store and the pack of 2652a13 were played."""

from dataclasses import dataclass

import torch

from arena import common
from arena.agents import Decision, SearchAgent
from arena.worlds import TensorWorld, Transition


@dataclass
class Nim(TensorWorld):
    left: torch.Tensor
    seats: torch.Tensor

    @property
    def valid(self):
        return torch.arange(3, device=self.device) < self.left[:, None]

    @property
    def obs(self):
        return torch.nn.functional.one_hot(self.left, 14).float()

    def step(self, actions):
        left = self.left - actions - 1
        over = left == 0
        first = over * (1.0 - 2 * self.seats)
        world = Nim(torch.where(over, 13, left), (1 - self.seats) * ~over)
        return world, Transition(over, torch.stack([first, -first], 1))


def nim(n_envs, boardsize, device):
    left = torch.full((n_envs,), 13, device=device)
    return Nim(left, torch.zeros_like(left))


class Linear(torch.nn.Module):
    def __init__(self, obs_shape, n_actions):
        super().__init__()
        self.layer = torch.nn.Linear(torch.Size(obs_shape).numel(), n_actions + 1)

    def forward(self, obs):
        out = self.layer(obs.flatten(1))
        return out[:, :-1], out[:, -1].tanh()


class Softmax(Linear):
    def forward(self, obs):
        logits, value = super().forward(obs)
        return logits.softmax(1), value


def searcher(state, params, device):
    network = Linear((14,), 3)
    network.load_state_dict(state["agent"])
    return SearchAgent(network, params["nodes"], c=1.0)


def first_move(state, params, device):
    return lambda world: Decision(world.valid.byte().argmax(1))


common.register_game("nim", nim)
common.register_network("linear", Linear, params=())
common.register_network("softmax", Softmax, params=())
common.register_agent("searcher", searcher)
common.register_agent("first", first_move)
