"""Reads a checkpoint, and finds its weights and numbers. A ValueError has the cause and the fix."""

from __future__ import annotations

import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from ...._support.exits import get_user_errors
from ..._reports import raise_if_out_of_room
from .. import torch_files
from . import names, sb3

# A file's contents, and any numbers that are stored beside them.
Loaded = tuple[Any, dict[str, Any]]

_TORN = "it is half written or damaged; a later import will try it again"
_PICKLED = "{}, so reading it would run its code; if you trust the file, add --allow-pickle"
_State = dict[str, Any]
TOP = "."  # the key of weights that are under no key
_MAX_DEPTH = 4
_MAX_TUPLE = 8  # as in torch.save((model, optimizer)); a longer one is data
_BOOKKEEPING = ("callbacks", "loops", "hyper_parameters", "param_groups")  # Lightning's, torch's
_PARAMETER = re.compile(r"weight|bias|embed|kernel|^[wb](\d|_|$)", re.IGNORECASE)
_EXAMPLE = re.compile(r"obs|(observation|state|board|action|reward|input|label)s?", re.IGNORECASE)


def _load_torch(path: Path, allow_pickle: bool) -> Any:
    try:
        with torch.serialization.safe_globals(torch_files.list_plain_types()):
            return torch_files.load_safely(path)
    except torch_files.NeedsCodeError as cause:
        if not allow_pickle:
            raise ValueError(_PICKLED.format(cause)) from None
    except ValueError:
        raise ValueError(_TORN) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"unpickling it needs your code ({error!s:.200}); put its module on PYTHONPATH, or "
            "call tracking.migrations.folders from the script that defines it"
        ) from None
    except get_user_errors() as error:  # the file's own code may raise anything
        raise ValueError(f"unpickling it failed with {error!r:.200}") from None


def _parse_numbers(texts: Mapping[str, str]) -> dict[str, Any]:
    """Parses the metadata of safetensors and ONNX, which can only be text."""
    found = {}
    for key, text in texts.items():
        with suppress(ValueError, RecursionError):
            found[key] = json.loads(text)
    return found


def _load_safetensors(path: Path) -> Loaded:
    data = path.read_bytes()  # the library's other calls map the file, which may yet be cut short
    tensors = safetensors.torch.load(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, _parse_numbers(header.get("__metadata__") or {})


def _load_onnx(path: Path) -> Loaded:
    """Returns a model as one array of bytes, with any tensors that it keeps in other files."""
    import onnx

    model = onnx.load_model_from_string(data := path.read_bytes())
    if not (model.graph.output and model.opset_import):  # protobuf reads some cut files as whole
        raise ValueError(_TORN)
    size = model.ByteSize()
    entries = ((t, entry) for t in model.graph.initializer for entry in t.external_data)
    lengths = [(tensor, int(entry.value)) for tensor, entry in entries if entry.key == "length"]
    try:
        onnx.load_external_data_for_model(model, str(path.resolve().parent))
        if any(len(tensor.raw_data) != length for tensor, length in lengths):
            raise ValueError("it is cut short")
        data = data if model.ByteSize() == size else model.SerializeToString()
    except Exception as error:  # the kinds differ between versions of onnx and protobuf
        raise ValueError(
            f"its external data is missing, half written or over 2 GB ({error!s:.300})"
        ) from None
    numbers = _parse_numbers({entry.key: entry.value for entry in model.metadata_props})
    return np.frombuffer(data, np.uint8), numbers


def _load_file(path: Path, allow_pickle: bool) -> Loaded:
    with open(path, "rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise ValueError("it is only a Git LFS pointer; run `git lfs pull`")
    if (suffix := path.suffix.lower()) not in (".safetensors", ".onnx", ".zip"):
        return _load_torch(path, allow_pickle), {}
    try:
        if suffix != ".zip":
            return _load_onnx(path) if suffix == ".onnx" else _load_safetensors(path)
        with zipfile.ZipFile(path) as archive, archive.open(sb3.WEIGHTS) as policy:
            steps = json.loads(archive.read("data")).get("num_timesteps")
            return torch.load(policy, map_location="cpu", weights_only=True), {"step": steps}
    except Exception as error:  # each library has kinds of its own for a torn file
        raise_if_out_of_room(error)
        if type(error) is ValueError:
            raise
        raise ValueError(_TORN) from None


def load(paths: Sequence[Path], allow_pickle: bool) -> Loaded:
    """Reads one file, or all the shards of one state dict."""
    if paths[0].suffix == ".distcp" or (len(paths) > 1 and names.RANK.search(paths[0].name)):
        raise ValueError(
            "it is one rank's part of a distributed checkpoint; join the parts with the library "
            "that wrote them, or if each is whole, choose one rank with --checkpoints"
        )
    if not (shard := names.SHARD.search(paths[0].name)):
        return _load_file(paths[0], allow_pickle)
    if len(paths) != int(shard[2]):
        raise ValueError(
            f"only {len(paths)} of its {int(shard[2])} shards are here; "
            "a later import will try it again"
        )
    state, numbers = {}, {}
    for path in paths:
        try:
            part, more = _load_file(path, allow_pickle)
        except ValueError as error:
            raise ValueError(f"in its shard {path.name}, {error}") from None
        state.update(part)
        numbers.update(more)
    return state, numbers


def _pick_tensors(node: Mapping[Any, Any]) -> dict[str, Any]:
    named = ((key, value) for key, value in node.items() if isinstance(key, str))
    return {k: v for k, v in named if isinstance(v, torch.Tensor) or k.endswith("_extra_state")}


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


def _find_state_dicts(node: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, _State]]:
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
    return bool(_list_networks(dict(_find_state_dicts(contents))))


def choose_weights(contents: Any, keys: Sequence[str]) -> tuple[str, dict[str, Any]] | None:
    """Returns the key and state dict of the first of `keys`, or else of the only candidate.

    It returns None for an optimizer or examples. It raises ValueError if there are none or several.
    """
    found = dict(_find_state_dicts(contents))
    for wanted in keys:
        inside = [key for key in found if key.startswith(f"{wanted}.")]
        if wanted in found or len(inside) == 1:
            key = wanted if wanted in found else inside[0]
            return key, found[key]
    networks = _list_networks(found)
    if len(networks) == 1:
        return networks[0], found[networks[0]]
    if networks:
        listed = ", ".join(f"{key!r:.60}" for key in networks[:10])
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
