"""What training costs, in memory and in multiply-adds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from .._kernels import hardware
from .._params import DEFAULT_NETWORK
from ..networks.fc_model import FCModel, count_weight_bytes
from ..worlds import World

MAX_ENVS = 2**24
_COPIES_OF_WEIGHTS = 4  # the weights, their gradients and Adam's two moments


def check_memory(
    params: Mapping[str, Any], world: World, position_bytes: int, device: torch.device
) -> None:
    """Raises if the built-in network and the `position_bytes` that a learner keeps cannot fit."""
    network = 0
    if params["network"] == DEFAULT_NETWORK:
        sizes = world.obs_shape, world.n_actions, params["width"], params["depth"]
        network = _COPIES_OF_WEIGHTS * count_weight_bytes(*sizes)
    culprits = ["width", "depth"] if network > position_bytes else ["n_envs", "horizon"]
    culprits = [key for key in culprits if key in params]
    hardware.check_fits(
        "Training with " + " and ".join(f"{key}={params[key]}" for key in culprits),
        network + position_bytes,
        device,
        f"use a smaller {' or '.join(culprits)}",
    )


def count_multiply_adds(network: nn.Module, world: World) -> int:
    """Returns the cost of one forward pass."""
    if type(network) is FCModel:
        return sum(p.numel() for p in network.parameters() if p.ndim)
    from torch.utils.flop_counter import FlopCounterMode

    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network.eval()(world.obs[:1])
    return max(1, counter.get_total_flops() // 2)
