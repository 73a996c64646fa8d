"""Turns a file into text, whatever saved it."""

from __future__ import annotations

import codecs
import gzip
import sys
import unicodedata
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._errors import ArenaError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\x1a"))


@dataclass
class Found:
    """One file's results."""

    rows: list[tuple[Any, ...]] = field(default_factory=list)  # in the order of results.COLUMNS
    unfinished: int = 0
    seats: bool = True  # whether it tells who moved first


def tidy(cell: str) -> str:
    """Returns a name as it looks, so that two that look alike are one."""
    return " ".join(cell.split())


def _line(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _decode(data: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding)
    start = data[:400]
    if start.count(0) > len(start) / 4:
        return data.decode(
            "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
        )
    try:
        return data.decode()
    except UnicodeDecodeError:  # by line, since files that were joined may differ
        return "".join(map(_line, data.splitlines(keepends=True)))


def load(name: str) -> str:
    try:
        data = sys.stdin.buffer.read() if name == "-" else Path(name).read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ArenaError(f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}.") from None
    try:
        content = _decode(data)
    except UnicodeDecodeError:
        content = "\0"
    if "\0" in content or data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ArenaError(f"{name} is not a text file; unpack it, or save the sheet as CSV.")
    if not content.isascii() or "\x1a" in content:
        content = unicodedata.normalize("NFC", content).translate(_INVISIBLE)
    if not content.strip():
        raise ArenaError(f"{name} is empty.")
    return content.replace("\r\n", "\n").replace("\r", "\n")
