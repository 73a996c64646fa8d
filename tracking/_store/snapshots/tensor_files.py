"""Nested state as one safetensors file: the tensors, and the structure as JSON in its header.

The file is the header's length in 8 bytes, the header as JSON, and then each tensor's bytes. It is
written and read here a tensor at a time, since the safetensors package copies the whole state or
maps the file, which breaks on cluster file systems. A snapshot's checksum identifies it as a
player, so the bytes must stay exactly those that the package would write.
"""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ..._errors import DamagedError, TrackingError
from ..._support.params import is_instance
from .. import codec
from . import tensor_headers

if TYPE_CHECKING:  # a state with no tensor is saved without importing torch
    import torch

_CODES = {name: code for name, (code, _) in tensor_headers.DTYPES.items()}
_RANKS = {code: rank for rank, code in enumerate(_CODES.values())}

_Array: TypeAlias = "torch.Tensor | np.ndarray"


def _describe_refusal(cause: object) -> TrackingError:
    return TrackingError(
        f"Cannot store one of these tensors ({cause}); make it dense and of a usual dtype."
    )


def _find_dtype_code(value: _Array) -> str:
    if isinstance(value, np.ndarray):
        name = value.dtype.name
    elif str(value.layout) != "torch.strided" or value.is_nested:
        raise _describe_refusal("it is sparse or nested")
    else:
        name = str(value.dtype).removeprefix("torch.")
    if name not in _CODES:
        raise _describe_refusal(f"it is {name}")
    return _CODES[name]


def _view_bytes(value: _Array) -> memoryview:
    """Returns a value's bytes in row-major order. They are copied only if they do not lie so."""
    if isinstance(value, np.ndarray):
        return np.asarray(value, value.dtype.newbyteorder("<"), "C").reshape(-1).view(np.uint8).data
    import torch

    dense = value.detach().to("cpu", memory_format=torch.contiguous_format).contiguous()
    dense = dense.resolve_conj().resolve_neg()
    # Not `reshape`, which leaves a single element with any stride that it had.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8).numpy().data


def _encode(state: Any, write: Callable[[bytes | memoryview], object]) -> None:
    """Passes a state's file to `write` in parts. At most one of its tensors is copied at a time."""
    arrays: dict[str, _Array] = {}

    def set_aside(value: Any) -> Any:
        numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
        if not numeric and not is_instance(value, "torch", "Tensor"):
            return NotImplemented
        key = str(len(arrays))
        arrays[key] = value
        return {"$array" if numeric else "$tensor": key}

    structure = codec.dumps(state, "state", array=set_aside)
    header: dict[str, Any] = {tensor_headers.METADATA: {tensor_headers.KEY: structure}}
    codes, end = {key: _find_dtype_code(value) for key, value in arrays.items()}, 0
    order = sorted(arrays, key=lambda key: (_RANKS[codes[key]], key))
    for key in order:
        start, end = end, end + arrays[key].nbytes
        shape = list(arrays[key].shape)
        header[key] = {"dtype": codes[key], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > tensor_headers.MAX_BYTES:
        raise TrackingError(
            f"The state's plain values take over {tensor_headers.MAX_BYTES:,} bytes; "
            "hold the large ones in tensors or arrays."
        )
    write(len(text).to_bytes(8, "little"))
    write(text)
    try:
        for key in order:
            write(_view_bytes(arrays[key]))
    except RuntimeError as error:  # such as a tensor on the meta device, which has no data
        raise _describe_refusal(str(error).partition("\n")[0]) from None


def save(path: Path, state: Any) -> None:
    with open(path, "wb") as file:
        _encode(state, file.write)


def compute_checksum(state: Any) -> str:
    """Returns the SHA-256 of the file that `save` would write."""
    digest = hashlib.sha256()
    _encode(state, digest.update)
    return digest.hexdigest()


def load(file: io.BufferedReader, device: str | torch.device) -> Any:
    """Reads a state from a file that is open at its start. Each tensor is read into its place."""

    def tensor(key: str) -> torch.Tensor:
        import torch

        position, dtype, shape = entries[key]
        value = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        file.seek(position)
        if file.readinto(_view_bytes(value)) != value.nbytes:
            raise ValueError("it is cut short")
        return value

    try:
        structure, entries = tensor_headers.read(file)
        extra = {"$tensor": lambda k: tensor(k).to(device), "$array": lambda k: tensor(k).numpy()}
        return codec.loads(structure, extra)
    except ValueError as error:
        raise DamagedError(f"{file.name} is damaged ({error}); restore it from a backup.") from None
