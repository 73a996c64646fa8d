"""Reads and checks the header of a safetensors file. It needs no torch, and reads no tensor."""

from __future__ import annotations

import io
import json
import math
import os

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


def read(file: io.BufferedReader) -> tuple[str, dict[str, tuple[int, str, list[int]]]]:
    """Returns the structure, and each tensor's position, dtype and shape, of a file at its start.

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
            shape = about["shape"]
            sound = isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)
            if not sound or math.prod(filter(None, shape)) >= 2**60:  # an empty one has strides too
                raise ValueError("a tensor's shape is impossible")
            start, end = end, end + width * math.prod(shape)
            if about["data_offsets"] != [start, end]:
                raise ValueError("its tensors overlap or leave gaps")
            entries[key] = 8 + size + start, dtype, shape
    except (AttributeError, KeyError, TypeError, RecursionError):
        structure = None
    if not isinstance(structure, str):
        raise ValueError("its header does not describe a state")
    if 8 + size + end != total:
        raise ValueError("its length is wrong")
    return structure, entries
