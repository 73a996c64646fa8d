"""The built-in network."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import nn

from .._errors import ArenaError, check_int
from .._kernels import hardware
from .stack import RESIDUAL_RELU_FIRST, RESIDUAL_RELU_LAST, Weights

RELU_LAST = "relu_last"
MAX_DEPTH = 10_000


def count_weight_bytes(obs_shape: Sequence[int], n_actions: int, width: int, depth: int) -> int:
    """Returns the size of an `FCModel`'s matrices, or raises if a size is out of range."""
    width = check_int("width", width, minimum=1)
    depth = check_int("depth", depth, minimum=0, maximum=MAX_DEPTH)
    return 4 * width * (math.prod(obs_shape) + depth * width + n_actions + 1)


class _Block(nn.Linear):
    """One residual block, scaled by a learnt α that starts at 0."""

    def __init__(self, width: int, relu_first: bool) -> None:
        super().__init__(width, width)
        self.relu_first = relu_first
        self.alpha = nn.Parameter(torch.zeros(()))
        nn.init.kaiming_normal_(self.weight, nonlinearity="relu")

    def forward(self, h: torch.Tensor) -> torch.Tensor:
        change = super().forward(h.relu()) if self.relu_first else super().forward(h).relu()
        return torch.addcmul(h, self.alpha, change)


class FCModel(nn.Module):
    """A fully connected residual network (ReZero: Bachlechner et al. 2020).

    After a linear intake come `depth` blocks h + α·(W·relu(h) + b), with α starting at 0, and then
    a linear policy head and a tanh value head. The search has its own kernels for it.

    Args:
        obs_shape: The shape of one game's observation, as `world.obs_shape` gives it.
        n_actions: The number of actions, legal or not.
        width: The size of the hidden state h.
        depth: The number of residual blocks, from 0 to 10,000.
        relu_first: False makes each block h + α·relu(W·h + b) instead.

    Raises:
        ArenaError: If a size is out of range, or the weights would not fit in memory.
    """

    def __init__(
        self,
        obs_shape: Sequence[int],
        n_actions: int,
        width: int = 64,
        depth: int = 2,
        *,
        relu_first: bool = True,
    ) -> None:
        super().__init__()
        self.obs_shape = tuple(obs_shape)
        self.n_actions = check_int("n_actions", n_actions, minimum=1)
        hardware.check_fits(
            f"A network of width {width} and depth {depth}",
            count_weight_bytes(self.obs_shape, self.n_actions, width, depth),
            torch.device("cpu"),
            "use a smaller width or depth",
        )
        self.width, self.depth = int(width), int(depth)
        self.relu_first = relu_first
        if not relu_first:  # so that its state cannot be taken for the usual network's
            self.register_buffer(RELU_LAST, torch.tensor(True))
        self.intake = nn.Linear(math.prod(self.obs_shape), self.width)
        self.blocks = nn.Sequential(*(_Block(self.width, relu_first) for _ in range(self.depth)))
        self.policy = nn.Linear(self.width, self.n_actions)
        self.value = nn.Linear(self.width, 1)

    def forward(self, obs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the policy's logits and the value of each position.

        Args:
            obs: (n, *obs_shape) observations.

        Returns:
            (n, n_actions) logits, for illegal actions too, and (n,) values from -1 to 1 for the
            mover.

        Raises:
            ArenaError: If the observations have another shape, as on another size of board.
        """
        self._check(tuple(obs.shape[1:]), self.n_actions)
        h = self.blocks(self.intake(obs.flatten(1)))
        return self.policy(h), self.value(h).tanh().squeeze(-1)

    def _check(self, obs_shape: tuple[int, ...], n_actions: int) -> None:
        if (obs_shape, n_actions) != (self.obs_shape, self.n_actions):
            raise ArenaError(
                f"The network is for observations of shape {self.obs_shape} and {self.n_actions} "
                f"actions, but the world's have shape {obs_shape}; "
                "play each board size on its own."
            )


def extract_weights(network: object) -> Weights | None:
    """Returns a network's weights if the kernels would compute just what it does, or else None."""
    if type(network) is not FCModel:
        return None
    blocks = [block for block in network.blocks if type(block) is _Block]
    layers = [network.intake, network.policy, network.value]
    if (
        len(blocks) != len(network.blocks)
        or any(type(layer) is not nn.Linear or layer.bias is None for layer in layers)
        or any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())
        or any("forward" in vars(m) for m in network.modules())
    ):
        return None
    intake, policy, value = ((layer.weight, layer.bias) for layer in layers)
    body = [(block.weight, block.bias) for block in blocks]
    kind = RESIDUAL_RELU_FIRST if network.relu_first else RESIDUAL_RELU_LAST
    return Weights(intake, body, [block.alpha for block in blocks], policy, value, kind)
