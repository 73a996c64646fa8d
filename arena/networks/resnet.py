"""The built-in convolutional network."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import nn

from .._errors import ArenaError, check_int
from .._kernels import hardware
from .boards import has_planes_last
from .fc_model import MAX_DEPTH

_POLICY_PLANES, _VALUE_PLANES = 2, 1


def _make_convolution(inputs: int, outputs: int, side: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def _make_head(width: int, planes: int, cells: int, outputs: int) -> nn.Sequential:
    layers = *_make_convolution(width, planes, 1), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(planes * cells, outputs))


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _make_convolution(width, width, 3)
        self.second = _make_convolution(width, width, 3)

    def forward(self, h: torch.Tensor) -> torch.Tensor:
        return (h + self.second(self.first(h).relu())).relu()


class ResNet(nn.Module):
    """The convolutional residual network of AlphaGo Zero (Silver et al. 2017), as `resnet`.

    A 3×3 convolution is followed by `depth` blocks of two more, each with batch normalisation. The
    policy head is a 1×1 convolution and a linear layer. The value head is a 1×1 convolution, a
    hidden layer of `width` units and tanh.

    Args:
        obs_shape: The shape of one game's observation. Of three sides, the board is two equal ones
            at either end, or else the planes are the shorter end. Two sides are a single plane, and
            one side is as many planes of one cell.
        n_actions: The number of actions, legal or not.
        width: The number of channels.
        depth: The number of residual blocks, from 0 to 10,000.

    Raises:
        ArenaError: If a size is out of range, or the weights would not fit in memory.

    Example:
        ```python
        from arena.agents import ResNet
        from arena.worlds import Hex

        world = Hex.initial(2, 5)
        logits, values = ResNet(world.obs_shape, world.n_actions, 32, 4)(world.obs)
        print(logits.shape, values.shape)
        ```
    """

    def __init__(
        self, obs_shape: Sequence[int], n_actions: int, width: int = 64, depth: int = 2
    ) -> None:
        super().__init__()
        self.obs_shape = shape = tuple(obs_shape)
        if not 1 <= len(shape) <= 3:
            raise ArenaError(f"A ResNet takes observations of up to three sides, not {shape}.")
        self.n_actions = check_int("n_actions", n_actions, minimum=1)
        self.width = width = check_int("width", width, minimum=1)
        self.depth = depth = check_int("depth", depth, minimum=0, maximum=MAX_DEPTH)
        hardware.check_fits(
            f"A ResNet of width {width} and depth {depth}",
            4 * width**2 * 18 * depth + 4 * width * 10 * math.prod(shape),
            torch.device("cpu"),
            "use a smaller width or depth",
        )
        self._last = len(shape) == 3 and has_planes_last(shape)
        self._planes = {1: (*shape, 1, 1), 2: (1, *shape), 3: shape}[len(shape)]
        planes = shape[2] if self._last else self._planes[0]
        cells = math.prod(shape) // planes
        # With few cells, so few planes would leave the heads too little to tell moves apart by.
        policy = max(_POLICY_PLANES, -(-min(n_actions, 32 * cells) // cells), -(-width // cells))
        value = max(_VALUE_PLANES, -(-width // cells))
        self.intake = _make_convolution(planes, width, 3)
        self.blocks = nn.Sequential(*(_Block(width) for _ in range(depth)))
        self.policy = _make_head(width, policy, cells, n_actions)
        self.value = _make_head(width, value, cells, width).extend([nn.ReLU(), nn.Linear(width, 1)])

    def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the policy's logits and the value of each position.

        Args:
            obs: (n, *obs_shape) observations.

        Returns:
            (n, n_actions) logits, for illegal actions too, and (n,) values from -1 to 1 for the
            mover.
        """
        planes = obs.permute(0, 3, 1, 2) if self._last else obs.reshape(-1, *self._planes)
        h = self.blocks(self.intake(planes).relu())
        return self.policy(h), self.value(h).tanh().squeeze(-1)
