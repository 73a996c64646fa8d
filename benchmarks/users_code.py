"""A network and two games, written as users write theirs, with no thought for speed."""

import functools
import math
import re
from pathlib import Path

import numpy as np
from torch import nn

from arena.worlds import CompiledGame


class Conv(nn.Module):
    def __init__(self, inputs, outputs, size):
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x):
        return self.norm(self.conv(x))


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = Conv(channels, channels, 3), Conv(channels, channels, 3)

    def forward(self, x):
        return (x + self.second(self.first(x).relu())).relu()


class Mlp(nn.Module):
    def __init__(self, obs_shape, n_actions, width):
        super().__init__()
        layers = nn.Linear(math.prod(obs_shape), width), nn.Linear(width, width)
        self.trunk = nn.Sequential(nn.Flatten(), layers[0], nn.Tanh(), layers[1], nn.Tanh())
        self.policy, self.value = nn.Linear(width, n_actions), nn.Linear(width, 1)

    def forward(self, obs):
        h = self.trunk(obs)
        return self.policy(h), self.value(h).tanh()


class ResNet(nn.Module):
    def __init__(self, obs_shape, n_actions, channels, blocks):
        super().__init__()
        planes, rows, columns = obs_shape
        self.stem = Conv(planes, channels, 3)
        self.blocks = nn.Sequential(*(Block(channels) for _ in range(blocks)))
        self.policy_planes, self.value_planes = Conv(channels, 2, 1), Conv(channels, 2, 1)
        self.policy = nn.Linear(2 * rows * columns, n_actions)
        self.value = nn.Linear(2 * rows * columns, 1)

    def forward(self, obs):
        h = self.blocks(self.stem(obs).relu())
        logits = self.policy(self.policy_planes(h).relu().flatten(1))
        return logits, self.value(self.value_planes(h).relu().flatten(1)).tanh()[:, 0]


def start():
    return np.zeros((6, 7), np.int8)


def legal(board, seat, mask):
    mask[:] = board[0] == 0


def play(board, seat, action):
    row = 5
    while board[row, action]:
        row -= 1
    board[row, action] = seat + 1
    return 1 - seat


def result(board, seat, action):
    for row in range(6):
        for column in range(7):
            for down, right in ((0, 1), (1, 0), (1, 1), (1, -1)):
                if row + 3 * down < 6 and 0 <= column + 3 * right < 7:
                    count = 0
                    for i in range(4):
                        count += board[row + i * down, column + i * right] == seat + 1
                    if count == 4:
                        return 1
    return 0 if board[0].all() else None


def observe(board, seat, obs):
    obs[0] = board == seat + 1
    obs[1] = board == 2 - seat


connect_four = CompiledGame(
    "four", start, legal, play, result, observe, n_actions=7, obs_shape=(2, 6, 7)
)


@functools.cache
def kalah():
    """Returns the game that the docs build."""
    page, scope = (Path(__file__).parent.parent / "docs/games.md").read_text(), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], scope)
    return scope["kalah"]
