"""Runs of a user's game and network, whose strength a test chooses and whose code it edits."""

from dataclasses import dataclass

import numpy as np
import torch
from toys import Pile, pile_values

from arena import common
from arena._ledger import Ledger
from arena.agents import Decision, RandomAgent
from arena.worlds import Transition
from tracking import runs, storage

SIZE = 14
OPTIONS = {"anchor": "random", "games": 16, "progress": False, "device": "cpu", "skip_trial": True}


@dataclass
class Inverted(Pile):
    def step(self, actions):
        world, transition = super().step(actions)
        return world, Transition(transition.terminal, -transition.rewards)


class Table(torch.nn.Module):
    """Looks up its policy, which `add_snapshot` makes as good as it likes."""

    def __init__(self):
        super().__init__()
        self.rows = torch.nn.Parameter(torch.zeros(SIZE + 1, 4))

    def forward(self, obs):
        out = obs @ self.rows
        return out[:, :3], out[:, 3].tanh()


class Backwards(Table):
    def forward(self, obs):
        logits, value = super().forward(obs)
        return -logits, -value


class Refactored(Table):
    def forward(self, obs):
        out = (obs.double() * 3 @ self.rows.double() / 3).float() * (1 + 1e-4)
        return out[:, :3].log_softmax(1), 2 * torch.sigmoid(2 * out[:, 3]) - 1


def perfect(world):
    return Decision(torch.tensor([np.argmax(pile_values(min(n, 9))) for n in world.left.tolist()]))


def register(network=Table, game=Pile, agent=None):
    common.register_game("pile", lambda n_envs, size, device: game.initial(n_envs, SIZE, device))
    common.register_network("table", network, params=())
    common.register_agent("mine", lambda state, params, device: agent or RandomAgent())


VALUES = torch.tensor([(pile_values(n) + [-1] * 3)[:3] for n in range(SIZE + 1)]).float()


def add_snapshot(run, skill):
    rows = torch.cat([VALUES * skill, VALUES.amax(1, keepdim=True) * skill / 4], 1)
    step = len(storage.snapshots(run)) + 1
    storage.save_snapshot(run, {"agent": {"rows": rows}}, step=step, n_flops=10**step)


def make_run(*skills, **params):
    params = {"game": "pile", "network": "table", "nodes": 1} | params
    run = runs.new_run(description="main/pile", params=params)
    for skill in skills:
        add_snapshot(run, skill)
    return run


def count_games():
    return sum(Ledger().results(rules).games.sum() for rules in Ledger().rules())
