"""Rebuilds a network from the tensors of an imported boardlaw checkpoint."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from .networks.fc_model import RELU_LAST

# boardlaw changed its residual block on this day, and the tensors do not show which was used.
_NEW_BLOCK_SINCE = "2021-02-04"
_HEADS = {"body.0": "intake", "policy.core": "policy", "value.core": "value"}


def _rename_tensor(key: str) -> str:
    """Returns `FCModel`'s name for one of boardlaw's tensors."""
    layer, _, part = key.partition(".")[2].rpartition(".")
    if layer in _HEADS:
        return f"{_HEADS[layer]}.{part}"
    block = re.fullmatch(r"body\.(\d+)", layer)
    return f"blocks.{int(block[1]) - 1}.{part.replace('α', 'alpha')}" if block else key


def translate_checkpoint(state: Any, created: str) -> Any:
    """Returns a boardlaw checkpoint with `FCModel`'s names, and any other state as it is."""
    agent = state.get("agent") if isinstance(state, Mapping) else None
    intakes = ("network.body.0.weight", "evaluator.body.0.weight")
    if not isinstance(agent, Mapping) or not any(key in agent for key in intakes):
        return state
    weights = {
        _rename_tensor(key): value for key, value in agent.items() if not key.startswith("kwargs.")
    }
    if created < _NEW_BLOCK_SINCE:
        weights[RELU_LAST] = torch.tensor(True)
    return {**state, "agent": weights}
