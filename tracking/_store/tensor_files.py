"""Nested state as one safetensors file: the tensors, and the structure as JSON in its header."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from .._errors import DamagedError, TrackingError
from . import codec

_KEY = "eelo"


def save(path: Path, state: Any) -> None:
    tensors: dict[str, torch.Tensor] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
            native = np.array(value, dtype=value.dtype.newbyteorder("="), order="C")
            tag, tensor = "$array", torch.from_numpy(native)
        elif isinstance(value, torch.Tensor):
            # Always a copy, since safetensors refuses tied weights and views.
            tensor = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
            tag = "$tensor"
        else:
            return NotImplemented
        key = str(len(tensors))
        tensors[key] = tensor
        return {tag: key}

    try:
        structure = codec.dumps(state, "state", array=set_aside)
        data = safetensors.torch.save(tensors, {_KEY: structure})
    except (KeyError, RuntimeError, safetensors.SafetensorError) as error:
        raise TrackingError(
            f"Cannot store one of these tensors ({error}); make it dense and of a usual dtype."
        ) from None
    path.write_bytes(data)


def load(path: Path, data: bytes, device: str | torch.device) -> Any:
    """Decodes `data`, which was read from `path`. Reading it whole avoids safetensors' mmap."""
    try:
        tensors = safetensors.torch.load(data)
        size = int.from_bytes(data[:8], "little")
        structure = codec.loads(data[8 : 8 + size])["__metadata__"][_KEY]
        return codec.loads(
            structure,
            {"$tensor": lambda k: tensors[k].to(device), "$array": lambda k: tensors[k].numpy()},
        )
    except (ValueError, KeyError, safetensors.SafetensorError) as error:
        raise DamagedError(f"{path} is damaged ({error}); restore it from a backup.") from None
