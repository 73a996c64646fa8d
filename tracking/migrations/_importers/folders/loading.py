"""Reads a checkpoint's files. Each function raises ValueError with the cause and the fix."""

from __future__ import annotations

import argparse
import json
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch

from ...._support.exits import get_user_errors
from ..._reports import out_of_room
from .. import pavlov_files
from . import names
from .finding import SB3_WEIGHTS

# A file's contents, and any numbers that are stored beside them.
Loaded = tuple[Any, dict[str, Any]]

_COMMON = ("builtins.", "collections.", "typing.")
_TORN = "it is half written or damaged; a later import will try it again"
_PICKLED = "{}, so reading it would run its code; if you trust the file, add --allow-pickle"


def _plain_data() -> list[Any]:
    """Returns what torch may rebuild besides tensors: arrays of numbers, paths and arguments."""
    makers = [np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]]
    by_name = [
        (maker, f"numpy.{core}.multiarray.{maker.__name__}")  # type: ignore[union-attr]
        for maker in makers
        for core in ("core", "_core")  # NumPy 1 and 2
    ]
    paths = [  # as pure ones, so that any system can make them
        (pure, f"{module}.{prefix}{system}Path")
        for pure, system in ((PurePosixPath, "Posix"), (PureWindowsPath, "Windows"))
        for module in ("pathlib", "pathlib._local")  # the second is Python 3.13's
        for prefix in ("", "Pure")
    ]
    dtypes = {type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + "efd"}
    allowed = torch.serialization.get_safe_globals()  # leaving the block would withdraw these
    wanted = [*by_name, *paths, *dtypes, np.dtype, np.ndarray, argparse.Namespace]
    return [each for each in wanted if each not in allowed]


def _code_in(path: Path, refusal: ValueError) -> str | None:
    """Says why torch refused a file, if the file is whole and holds more than plain data."""
    if not zipfile.is_zipfile(path):
        with open(path, "rb") as file:
            pickled = file.read(1) == b"\x80" and "more than tensors" in str(refusal)
        return "it holds more than tensors" if pickled else None
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):
            return "it is a TorchScript program"
    with suppress(Exception):  # torch cannot list those of a newer pickle protocol
        if classes := torch.serialization.get_unsafe_globals_in_checkpoint(path):
            telling = min(classes, key=lambda name: (name.startswith(_COMMON), name))
            return f"it holds a pickled {telling:.100}"
    return "it holds more than tensors" if "UnpicklingError" in str(refusal) else None


def _torch(path: Path, allow_pickle: bool) -> Any:
    with torch.serialization.safe_globals(_plain_data()):
        try:
            return pavlov_files.checkpoint(path)
        except ValueError as refusal:
            code = _code_in(path, refusal)
    if not (code and allow_pickle):
        raise ValueError(_PICKLED.format(code) if code else _TORN)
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


def _numbers(texts: Mapping[str, str]) -> dict[str, Any]:
    """Parses the metadata of safetensors and ONNX, which can only be text."""
    found = {}
    for key, text in texts.items():
        with suppress(ValueError, RecursionError):
            found[key] = json.loads(text)
    return found


def _safetensors(path: Path) -> Loaded:
    data = path.read_bytes()  # the library's other calls map the file, which may yet be cut short
    tensors = safetensors.torch.load(data)
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    return tensors, _numbers(header.get("__metadata__") or {})


def _stable_baselines(path: Path) -> Loaded:
    with zipfile.ZipFile(path) as archive, archive.open(SB3_WEIGHTS) as file:
        steps = json.loads(archive.read("data")).get("num_timesteps")
        return torch.load(file, map_location="cpu", weights_only=True), {"step": steps}


def _onnx(path: Path) -> Loaded:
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
    numbers = _numbers({entry.key: entry.value for entry in model.metadata_props})
    return np.frombuffer(data, np.uint8), numbers


def _file(path: Path, allow_pickle: bool) -> Loaded:
    with open(path, "rb") as file:
        if file.read(40).startswith(b"version https://git-lfs"):
            raise ValueError("it is only a Git LFS pointer; run `git lfs pull`")
    readers = {".safetensors": _safetensors, ".onnx": _onnx, ".zip": _stable_baselines}
    if path.suffix.lower() not in readers:
        return _torch(path, allow_pickle), {}
    try:
        return readers[path.suffix.lower()](path)
    except Exception as error:  # each library has kinds of its own for a torn file
        if type(error) is ValueError or out_of_room(error):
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
        return _file(paths[0], allow_pickle)
    if len(paths) != int(shard[2]):
        raise ValueError(
            f"only {len(paths)} of its {int(shard[2])} shards are here; "
            "a later import will try it again"
        )
    state, numbers = {}, {}
    for path in paths:
        try:
            part, more = _file(path, allow_pickle)
        except ValueError as error:
            raise ValueError(f"in its shard {path.name}, {error}") from None
        state.update(part)
        numbers.update(more)
    return state, numbers
