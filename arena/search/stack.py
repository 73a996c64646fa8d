"""The weights of several residual networks of one shape, laid out for the kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

Layer = tuple[torch.Tensor, torch.Tensor]  # (outputs, inputs) weight and (outputs,) bias


def padded(n: int, multiple: int = 16) -> int:
    """Rounds `n` up to a multiple."""
    return -(-n // multiple) * multiple


@dataclass(frozen=True)
class Weights:
    """One network: h = intake(x), then h += α·block(h) for each block, then the two heads."""

    intake: Layer
    blocks: Sequence[Layer]
    alphas: Sequence[torch.Tensor]
    policy: Layer
    value: Layer
    relu_first: bool
    """Whether a block is W·relu(h) + b, rather than relu(W·h + b)."""

    @property
    def shape(self) -> tuple[int, int, int, bool]:
        """The inputs, width, depth and kind of block. Networks that share it can be stacked."""
        width, inputs = self.intake[0].shape
        return inputs, width, len(self.blocks), self.relu_first


@dataclass(frozen=True)
class Stack:
    """Several networks' weights, in one tensor for each kind of layer.

    Each layer is (inputs + 1, outputs), with the bias as its last row. Padding is zero.
    """

    intake: torch.Tensor  # (networks, inputs + 1, width)
    blocks: torch.Tensor  # (networks, depth, width + 1, width)
    alphas: torch.Tensor  # (networks, depth)
    heads: torch.Tensor  # (networks, width + 1, columns): the logits, then the value before tanh
    relu_first: bool

    def arrays(self) -> tuple[Any, ...]:
        """Returns the fields as the CPU's kernels take them."""
        tensors = (self.intake, self.blocks, self.alphas, self.heads)
        return (*(tensor.numpy() for tensor in tensors), self.relu_first)

    @classmethod
    @torch.no_grad()
    def of(cls, networks: Sequence[Weights], device: torch.device, multiple: int = 16) -> Stack:
        inputs, width, depth, relu_first = networks[0].shape
        n_actions, width, n = len(networks[0].policy[1]), padded(width, multiple), len(networks)
        shapes = [
            (n, inputs + 1, width),
            (n, depth, width + 1, width),
            (n, depth),
            (n, width + 1, padded(n_actions + 1, multiple)),
        ]
        intake, blocks, alphas, heads = (
            torch.zeros(shape, dtype=torch.float32, device=device) for shape in shapes
        )

        def put(target: torch.Tensor, layer: Layer) -> None:
            weight, bias = layer
            target[: weight.shape[1], : weight.shape[0]] = weight.T
            target[-1, : weight.shape[0]] = bias

        for i, network in enumerate(networks):
            put(intake[i], network.intake)
            for j, (block, alpha) in enumerate(zip(network.blocks, network.alphas, strict=True)):
                put(blocks[i, j], block)
                alphas[i, j] = alpha
            put(heads[i], network.policy)
            put(heads[i, :, n_actions:], network.value)
        return cls(intake, blocks, alphas, heads, relu_first)
