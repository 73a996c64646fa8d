"""Reads a checkpoint's files. Each function raises ValueError with the cause and the fix."""

from __future__ import annotations

import json
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from ...._support.exits import get_user_errors
from ..._reports import is_out_of_room
from .. import torch_files
from . import names
from .finding import SB3_WEIGHTS

# A file's contents, and any numbers that are stored beside them.
Loaded = tuple[Any, dict[str, Any]]

_TORN = "it is half written or damaged; a later import will try it again"
_PICKLED = "{}, so reading it would run its code; if you trust the file, add --allow-pickle"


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


def _load_stable_baselines(path: Path) -> Loaded:
    with zipfile.ZipFile(path) as archive, archive.open(SB3_WEIGHTS) as file:
        steps = json.loads(archive.read("data")).get("num_timesteps")
        return torch.load(file, map_location="cpu", weights_only=True), {"step": steps}


def _load_onnx(path: Path) -> Loaded:
    """Returns a model as one array of bytes, with any tensors that it keeps in other files."""
    import onnx

    model = onnx.load_model_from_string(data := path.read_bytes())
    if not (model.graph.output and model.opset_import):  # protobuf reads some cut files as whole
        raise ValueError(_TORN)
    size = model.ByteSize()
    lengths = [
        (tensor, int(entry.value))
        for tensor in model.graph.initializer
        for entry in tensor.external_data
        if entry.key == "length"
    ]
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
    readers = {
        ".safetensors": _load_safetensors,
        ".onnx": _load_onnx,
        ".zip": _load_stable_baselines,
    }
    if path.suffix.lower() not in readers:
        return _load_torch(path, allow_pickle), {}
    try:
        return readers[path.suffix.lower()](path)
    except Exception as error:  # each library has kinds of its own for a torn file
        if type(error) is ValueError or is_out_of_room(error):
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
