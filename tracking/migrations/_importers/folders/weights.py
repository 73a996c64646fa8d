"""Finds the network's weights, and the plain numbers, in whatever a checkpoint holds."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from . import names

TOP = "."  # the key of weights that are under no key
_MAX_DEPTH = 4
_MAX_TUPLE = 8  # as in torch.save((model, optimizer)); a longer one is data
_BOOKKEEPING = ("callbacks", "loops", "hyper_parameters", "param_groups")  # Lightning's, torch's
_PARAMETER = re.compile(r"weight|bias|embed|kernel|^[wb](\d|_|$)", re.IGNORECASE)
_EXAMPLE = re.compile(r"obs|(observation|state|board|action|reward|input|label)s?", re.IGNORECASE)


def _pick_tensors(node: Mapping[Any, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in node.items()
        if isinstance(key, str)
        and (isinstance(value, torch.Tensor) or key.endswith("_extra_state"))
    }


def _is_state_dict(node: Mapping[Any, Any]) -> bool:
    """Tells a state dict from a wrapper that holds a few tensors, such as a loss or an RNG's."""
    tensors = _pick_tensors(node)
    arrays = [key for key, value in tensors.items() if getattr(value, "ndim", 0)]
    layers = any("." in key or key == "weight" for key in arrays)
    return layers or (bool(arrays) and len(tensors) == len(node))


def _is_data(state: dict[str, Any]) -> bool:
    """Tells training examples, such as `{obs, pi, z}`, from a network's parameters."""
    if any("." in key for key in state):
        return False
    lengths = [value.shape[0] for value in state.values() if getattr(value, "ndim", 0)]
    rows = len(lengths) > 1 and len(set(lengths)) == 1
    return any(map(_EXAMPLE.fullmatch, state)) or (rows and not any(map(_PARAMETER.search, state)))


def _find_state_dicts(
    node: Any, path: tuple[str, ...] = ()
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each state dict, with the keys that lead to it joined by dots."""
    if isinstance(node, torch.nn.Module):
        node = node.state_dict()
    elif isinstance(node, list | tuple) and len(node) <= _MAX_TUPLE:
        node = dict(enumerate(node))
    if not isinstance(node, Mapping) or "param_groups" in node:
        return
    if _is_state_dict(node):
        yield ".".join(path) or TOP, _pick_tensors(node)
    for key, value in node.items() if len(path) < _MAX_DEPTH else ():
        if key not in _BOOKKEEPING and not str(key).endswith("_extra_state"):
            yield from _find_state_dicts(value, (*path, str(key)))


def _list_networks(found: dict[str, dict[str, Any]]) -> list[str]:
    return [key for key in found if not (names.is_not_weights(key) or _is_data(found[key]))]


def has_weights(contents: Any) -> bool:
    """Tells whether a file holds any network's weights."""
    return bool(_list_networks(dict(_find_state_dicts(contents))))


def choose(contents: Any, preferred: Sequence[str]) -> tuple[str, dict[str, Any]] | None:
    """Returns the key and state dict of the first of `preferred`, or else of the only candidate.

    It returns None for an optimizer or examples. It raises ValueError if there are none or several.
    """
    found = dict(_find_state_dicts(contents))
    for wanted in preferred:
        inside = [key for key in found if key.startswith(f"{wanted}.")]
        if wanted in found or len(inside) == 1:
            key = wanted if wanted in found else inside[0]
            return key, found[key]
    keys = _list_networks(found)
    if len(keys) == 1:
        return keys[0], found[keys[0]]
    if keys:
        listed = ", ".join(f"{key!r:.60}" for key in keys[:10])
        raise ValueError(f"it holds several sets of weights ({listed}); choose with --weights KEY")
    if found or (isinstance(contents, Mapping) and "param_groups" in contents):
        return None
    raise ValueError("it holds no state dict; if it is no checkpoint, set --checkpoints to skip it")


def _unwrap_names(state: dict[str, Any]) -> dict[str, Any]:
    """Undoes what `torch.compile` and `DataParallel` do to the names of tensors."""
    state = {f".{key}".replace("._orig_mod.", ".")[1:]: value for key, value in state.items()}
    while all(key.startswith("module.") for key in state):
        state = {key.removeprefix("module."): value for key, value in state.items()}
    return state


def strip_names(state: dict[str, Any], prefix: str) -> tuple[dict[str, Any], str]:
    """Returns a state dict with plain names, and a remark if `prefix` did not fit all of them.

    If some names start with `prefix`, the others are left out. The names are sorted, so that the
    same weights make the same snapshot whatever file they came from.
    """
    state, remark = _unwrap_names(state), ""
    if prefix:
        prefix = prefix.removesuffix(".") + "."
        inside = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
        if not inside:
            remark = f"no tensor's name starts with {prefix!r}"
        elif others := [key for key in state if not key.startswith(prefix)]:
            remark = f"left out the tensors outside {prefix!r}, such as {others[0]!r:.60}"
        state = _unwrap_names(inside) if inside else state
    return dict(sorted(state.items())), remark


def digest_shapes(state: Mapping[str, Any]) -> str:
    """Returns a digest of the shapes of a network's layers, whatever they are called."""
    shapes = sorted(tuple(x.shape) for x in state.values() if getattr(x, "ndim", 0) > 1)
    return hashlib.sha256(str(shapes).encode()).hexdigest()[:8]


def find_numbers(contents: Any, state: Mapping[str, Any]) -> dict[str, int | float]:
    """Returns the plain numbers at a checkpoint's top or under `meta`, other than its weights."""
    if not isinstance(contents, Mapping):
        return {}
    found: dict[str, int | float] = {}
    for part in (contents.get("metadata"), contents.get("meta"), contents):
        for key, value in part.items() if isinstance(part, Mapping) else ():
            if not isinstance(key, str) or (key in state and state[key] is value):
                continue
            scalar = isinstance(value, torch.Tensor | np.ndarray | np.generic) and not value.ndim
            number = value.item() if scalar else value
            if isinstance(number, int | float) and not isinstance(number, bool):
                found[key] = number
    return found
