"""Reads and checks the header of a safetensors file. It needs no torch, and reads no tensor."""

from __future__ import annotations

import io
import json
import math
import os
from typing import NamedTuple

KEY, METADATA = "eelo", "__metadata__"
MAX_BYTES = 100_000_000  # the format's own limit
# The format's name for each dtype and its bytes, in the order that a file holds its tensors.
DTYPES = {
    "uint64": ("U64", 8),
    "int64": ("I64", 8),
    "float64": ("F64", 8),
    "complex64": ("C64", 8),
    "float32": ("F32", 4),
    "uint32": ("U32", 4),
    "int32": ("I32", 4),
    "bfloat16": ("BF16", 2),
    "float16": ("F16", 2),
    "uint16": ("U16", 2),
    "int16": ("I16", 2),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", 1),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", 1),
    "float8_e8m0fnu": ("F8_E8M0", 1),
    "float8_e4m3fn": ("F8_E4M3", 1),
    "float8_e5m2": ("F8_E5M2", 1),
    "int8": ("I8", 1),
    "uint8": ("U8", 1),
    "bool": ("BOOL", 1),
}
_BY_CODE = {code: (name, width) for name, (code, width) in DTYPES.items()}


class Entry(NamedTuple):
    """Where a tensor starts in its file, with its dtype's name and its shape."""

    position: int
    dtype: str
    shape: list[int]


def _is_shape(shape: object) -> bool:
    return (
        isinstance(shape, list)
        and all(type(size) is int and size >= 0 for size in shape)
        and math.prod(filter(None, shape)) < 2**60  # even an empty tensor has strides
    )


def read(file: io.BufferedReader) -> tuple[str, dict[str, Entry]]:
    """Returns a file's structure and its tensors. The file must be open at its start.

    It raises ValueError unless the tensors fill the rest of the file exactly.
    """
    total, size = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
    if size > min(total - 8, MAX_BYTES):
        raise ValueError("its header is cut short")
    entries, end = {}, 0
    try:
        header = json.loads(file.read(size))
        structure = header.pop(METADATA)[KEY]
        for key, about in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            dtype, width = _BY_CODE[about["dtype"]]
            if not _is_shape(about["shape"]):
                raise ValueError("a tensor's shape is impossible")
            start, end = end, end + width * math.prod(about["shape"])
            if about["data_offsets"] != [start, end]:
                raise ValueError("its tensors overlap or leave gaps")
            entries[key] = Entry(8 + size + start, dtype, about["shape"])
    except (AttributeError, KeyError, TypeError, RecursionError):
        structure = None
    if not isinstance(structure, str):
        raise ValueError("its header does not describe a state")
    if 8 + size + end != total:
        raise ValueError("its length is wrong")
    return structure, entries
