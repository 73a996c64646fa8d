"""Reads a small file that a user wrote in an editor."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from .._errors import TrackingError


def read(path: str | os.PathLike[str]) -> str:
    data = Path(path).read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise TrackingError(f"Cannot read {path}; save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)
