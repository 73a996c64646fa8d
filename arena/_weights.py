"""Loads a checkpoint's weights into a network, and says how they differ if they do not fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from ._errors import ArenaError

_SHOWN = 4


def _list_some(label: str, items: Sequence[str]) -> list[str]:
    more = f" and {len(items) - _SHOWN} more" * (len(items) > _SHOWN)
    return [f"{label} {', '.join(items[:_SHOWN])}{more}"] if items else []


def _find_prefixes(weights: Mapping[Any, Any], expected: Mapping[str, Any]) -> list[str]:
    """Returns the prefixes, such as `model.`, under which the weights have every expected key."""
    first = next(iter(expected), "")
    found = (key.removesuffix(first) for key in map(str, weights) if key.endswith(f".{first}"))
    return [prefix for prefix in found if all(prefix + key in weights for key in expected)]


def _describe_differences(weights: Mapping[Any, Any], expected: Mapping[str, Any]) -> str:
    shapes = {
        key: [tuple(getattr(held[key], "shape", ())) for held in (weights, expected)]
        for key in expected
        if key in weights
    }
    resized = [f"{key} ({old}, not {new})" for key, (old, new) in shapes.items() if old != new]
    return "; ".join(
        _list_some("missing keys", [key for key in expected if key not in weights])
        + _list_some("unexpected keys", [str(key) for key in weights if key not in expected])
        + _list_some("size mismatch in", resized)
    )


def load_weights(network: nn.Module, state: Any, where: str, advice: str = "") -> None:
    """Loads a checkpoint's weights into `network`.

    `where` names the checkpoint in errors, and `advice` ends the error for weights that do not fit.
    """
    if not isinstance(state, Mapping) or not isinstance(state.get("agent"), Mapping):
        raise ArenaError(f'{where} holds no agent; save {{"agent": network.state_dict()}}.')
    weights, expected = state["agent"], network.state_dict()
    prefixes = _find_prefixes(weights, expected)
    if prefixes and len(weights) == len(expected):  # a trainer's wrapper held the network alone
        weights = {key: weights[prefixes[0] + key] for key in expected}
    elif prefixes:
        advice = (
            f" Its keys are there after the prefix {' or '.join(prefixes)}, among others; register "
            f"the module that holds them all, or import the run again with --strip {prefixes[0]}"
        )
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        cause = _describe_differences(weights, expected)
        cause = cause or " ".join(str(error).split()[:40]).rstrip(".")
        problem = f"{where} does not fit the network that its params give"
        raise ArenaError(f"{problem}: {cause}.{advice}") from None
