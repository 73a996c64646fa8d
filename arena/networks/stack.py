"""The weights of several fully connected networks of one shape, laid out for the kernels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

Layer = tuple[torch.Tensor, torch.Tensor]  # (outputs, inputs) weight and (outputs,) bias
# The kinds of block: h += α·relu(W·h + b), h += α·(W·relu(h) + b), and an MLP's h = f(W·h + b).
RESIDUAL_RELU_LAST, RESIDUAL_RELU_FIRST, PLAIN_RELU, PLAIN_TANH, PLAIN_SILU = range(5)


def round_up(n: int, multiple: int = 16) -> int:
    """Rounds `n` up to a multiple."""
    return -(-n // multiple) * multiple


@dataclass(frozen=True)
class Weights:
    """One network: h = intake(x), then each block, then the two heads.

    A plain MLP applies its activation after the intake too, and its layers may differ in width.
    """

    intake: Layer
    blocks: Sequence[Layer]
    alphas: Sequence[torch.Tensor]
    policy: Layer
    value: Layer
    kind: int

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """The inputs, width, depth and kind of block. Networks that share it can be stacked."""
        width = max(len(bias) for _, bias in (self.intake, *self.blocks))
        return self.intake[0].shape[1], width, len(self.blocks), self.kind


@dataclass(frozen=True)
class Stack:
    """Several networks' weights, in one tensor for each kind of layer.

    Each layer is (inputs + 1, outputs), with the bias as its last row. Padding is zero.
    """

    intake: torch.Tensor  # (networks, inputs + 1, width)
    blocks: torch.Tensor  # (networks, depth, width + 1, width)
    alphas: torch.Tensor  # (networks, depth)
    heads: torch.Tensor  # (networks, width + 1, columns): the logits, then the value before tanh
    shape: tuple[int, int, int, int]  # as `Weights` has it

    @functools.cached_property
    def addresses(self) -> np.ndarray:
        """(networks, 4): where each one's intake, blocks, alphas and heads start in memory."""
        tensors = (self.intake, self.blocks, self.alphas, self.heads)
        return np.array([[t[i].data_ptr() for t in tensors] for i in range(len(self.intake))])

    @classmethod
    @torch.no_grad()
    def from_weights(
        cls, networks: Sequence[Weights], device: torch.device, multiple: int = 16
    ) -> Stack:
        inputs, width, depth, _ = networks[0].shape
        n_actions, width, n = len(networks[0].policy[1]), round_up(width, multiple), len(networks)
        zeros = functools.partial(torch.zeros, dtype=torch.float32, device=device)
        intake, blocks = zeros(n, inputs + 1, width), zeros(n, depth, width + 1, width)
        alphas, heads = zeros(n, depth), zeros(n, width + 1, round_up(n_actions + 1, multiple))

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
        return cls(intake, blocks, alphas, heads, networks[0].shape)


class Rack:
    """Stacks of one shape on the CPU, which its kernels take as one with no copy being made.

    The kernels find each network by its addresses, so the rack must outlive their call.
    """

    def __init__(self, stacks: Sequence[Stack]) -> None:
        self._stacks, first = stacks, stacks[0]
        self.intake, self.blocks, self.heads = first.intake, first.blocks, first.heads
        addresses = np.concatenate([stack.addresses for stack in stacks])
        # What the kernels take. They read only the shapes of the first stack's arrays.
        intake, blocks, heads = (t.numpy() for t in (self.intake, self.blocks, self.heads))
        self.arrays = intake, blocks, addresses, heads, first.shape[3]
