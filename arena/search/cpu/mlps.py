"""Recognises a user's plain MLP from a trace of its forward pass, so that kernels can run it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._params import FULL_PRECISION
from ...networks import stack
from ...networks.models import Model, use_eval_mode
from ...networks.outputs import agree
from ...networks.stack import Weights
from .convnets import running
from .convnets.building import Layer
from .convnets.running import ADJUST, GATHER, IDENTITY, LINEAR, LOG_SOFTMAX, SOFTMAX
from .convnets.tracing import trace_layers

_KINDS = {
    running.RELU: stack.PLAIN_RELU,
    running.TANH: stack.PLAIN_TANH,
    running.SILU: stack.PLAIN_SILU,
}


class _Dense(NamedTuple):
    """activation(weight · x + bias)."""

    weight: np.ndarray
    bias: np.ndarray
    activation: int = IDENTITY


class _NoMlpError(Exception):
    pass


def _fold_layers(last: Layer) -> list[_Dense]:
    """Returns the dense layers that compute a traced one, with all that is linear folded in."""
    is_simple = last.shape[:2] == (1, 1) and last.kind in (GATHER, LINEAR, ADJUST)
    if not is_simple or last.other or last.source is None:
        raise _NoMlpError
    if last.kind == LINEAR:
        source, weight = last.source, last.tables[0]
        bias = np.broadcast_to(last.tables[1], len(weight))
        if source.kind == GATHER and source.source and not source.source.source:
            # It reads the observation, in some order.
            spread = np.zeros((len(weight), source.source.shape[2]), np.float32)
            np.add.at(spread.T, source.tables[0].ravel(), weight.T)
            return [_Dense(spread, bias)]
        *earlier, before = _fold_layers(source)
        if before.activation != IDENTITY:
            return [*earlier, before, _Dense(weight, bias)]
        return [*earlier, _Dense(weight @ before.weight, weight @ before.bias + bias)]
    *earlier, (weight, bias, activation) = _fold_layers(last.source)
    if last.kind == GATHER:
        rows = last.tables[0].ravel()
        return [*earlier, _Dense(weight[rows], bias[rows], activation)]
    if activation != IDENTITY:
        raise _NoMlpError
    scale, shift, _ = last.tables
    scaled = weight * np.reshape(scale, (-1, 1))
    return [*earlier, _Dense(scaled, bias * scale + shift, last.activation)]


def _are_equal(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    parts = (itertools.chain(*layers) for layers in (ours, theirs))
    return len(ours) == len(theirs) and all(map(np.array_equal, *parts))


def _convert_layer(layer: _Dense) -> stack.Layer:
    weight, bias = (torch.from_numpy(np.array(x, np.float32)) for x in layer[:2])
    return weight, bias


def _assemble_weights(heads: Sequence[Layer], n_actions: int) -> Weights:
    logits = heads[0].source if heads[0].kind in (SOFTMAX, LOG_SOFTMAX) else heads[0]
    assert logits
    *hidden, policy = _fold_layers(logits)
    shared, value = hidden, _Dense(np.zeros((1, 1)), np.zeros(1), running.TANH)
    if heads[1:]:
        *shared, value = _fold_layers(heads[1])
    activations = {layer.activation for layer in hidden}
    if (
        len(activations) != 1
        or not activations <= _KINDS.keys()
        or (len(policy.bias), policy.activation) != (n_actions, IDENTITY)
        or (len(value.bias), value.activation) != (1, running.TANH)
        or not (shared is hidden or _are_equal(shared, hidden))
    ):
        raise _NoMlpError
    intake, *blocks, logits_layer, value_layer = map(_convert_layer, [*hidden, policy, value])
    alphas = [torch.zeros(())] * len(blocks)
    return Weights(intake, blocks, alphas, logits_layer, value_layer, _KINDS[activations.pop()])


def find_mlp(model: Model, obs_shape: Sequence[int], n_actions: int) -> Weights | None:
    """Returns a module's weights if it is a plain MLP in fp32 on the CPU, and otherwise None.

    That is linear layers with one of ReLU, tanh and SiLU between them, and for a search a value
    head with a tanh on the last of them. The trace sees every call, so nothing else gets by.
    """
    module, n_heads = model.module, 1 if model.policy_only else 2
    is_rounded = model.precision != FULL_PRECISION or torch.is_autocast_enabled("cpu")
    if module is None or is_rounded or not model.is_on_cpu():
        return None
    if any(isinstance(part, torch.nn.modules.conv._ConvNd) for part in module.modules()):
        return None
    with use_eval_mode([model]):
        before = model.describe_architecture()
        heads = trace_layers(module, obs := torch.ones(2, *obs_shape), n_heads)[1]
        if len(heads) != n_heads:
            return None
        # The trace would freeze a module's own random draws, and any state that a call changes.
        first, second = (model.run_heads(obs.clone(), n_actions) for _ in range(2))
        if not agree(first, second, 0) or model.describe_architecture() != before:
            return None
    try:
        return _assemble_weights(heads, n_actions)
    except _NoMlpError:
        return None
