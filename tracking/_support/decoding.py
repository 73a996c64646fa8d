"""Turns the bytes of a file that a user saved into text."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .._errors import TrackingError

_NARROW = ["utf_8", "cp1252"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# A byte-order mark, or NULs between characters. A crash leaves its NULs in one long run instead.
_WIDE_START = re.compile(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|.{0,400}?[^\0]\0{1,3}[^\0]\0", re.DOTALL)
_BLOCK_BYTES = 2**19


def decode(data: bytes) -> str:
    """Reads UTF-8, UTF-16, UTF-32 or Windows-1252. Lines end in \\n, with no byte-order mark.

    A byte that fits none of them becomes U+FFFD. Data that is not text keeps its NULs.
    """
    import charset_normalizer

    # Left alone, the library takes some short lines for UTF-16, and some UTF-8 for Windows-1252.
    wide = bool(_WIDE_START.match(data))
    matches = charset_normalizer.from_bytes(
        data[: len(data) // 2 * 2] if wide else data,  # the last character may be half written
        cp_isolation=_WIDE if wide else _NARROW,
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    # Every format that we read is mostly ASCII, which tells the two byte orders apart.
    found = [match.encoding for match in matches if match.encoding != "cp1252"] or ["cp1252"]
    encoding = max(
        found, key=lambda name: len(data[:400].decode(name, "ignore").encode("ascii", "ignore"))
    )
    if encoding == "cp1252" and not wide and len(lines := data.splitlines(keepends=True)) > 1:
        # Files that were joined may differ from line to line.
        text = "".join(line.decode() if line.isascii() else decode(line) for line in lines)
    else:
        text = data.decode(encoding, errors="replace")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def blocks(file: IO[bytes]) -> Iterator[str]:
    """Yields a file's text as `decode` reads it, in runs of whole lines that take little memory.

    UTF-16 and UTF-32 come as one run, since only their start tells the byte order.
    """
    while data := file.read(_BLOCK_BYTES):
        yield decode(data + (file.read() if _WIDE_START.match(data) else file.readline()))


def read(path: str | os.PathLike[str]) -> str:
    """Returns a text file's contents."""
    if "\0" in (text := decode(Path(path).read_bytes())):
        raise TrackingError(f"{path} is not a text file; save it as UTF-8.")
    return text
