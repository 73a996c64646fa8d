"""Loads a file of results or openings as text, and tidies the names in it."""

from __future__ import annotations

import gzip
import sys
import unicodedata
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tracking._support import decoding

from ..._errors import ArenaError

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\x1a"))


@dataclass
class Found:
    """One file's results."""

    rows: list[tuple[Any, ...]] = field(default_factory=list)  # in the order of results.COLUMNS
    unfinished: int = 0
    seats: bool = True  # whether it tells who moved first


def tidy(cell: str) -> str:
    """Collapses a name's white space, so that two names that look alike are one."""
    return " ".join(cell.split())


def load(name: str) -> str:
    """Returns a file's text, gunzipped and decoded, without invisible characters. `-` is stdin."""
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ArenaError(f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}.") from None
    content = decoding.decode(data)
    if "\0" in content or data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ArenaError(f"{name} is not a text file; unpack it, or save the sheet as CSV.")
    if not content.isascii() or "\x1a" in content:
        content = unicodedata.normalize("NFC", content).translate(_INVISIBLE)
    if not content.strip():
        raise ArenaError(f"{name} is empty.")
    return content
