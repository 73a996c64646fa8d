"""Turns the bytes of a file that a user saved into text."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .._errors import TrackingError

# Latin-1 fits any bytes, so the library never goes on to guess with whatever detector is installed.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE, codecs.BOM_UTF32_LE)
_BLOCK_BYTES = 2**19
NUL_CAUSES = "as a crash leaves, or UTF-16 that is cut short or has no byte-order mark"


def decode(data: bytes, errors: str = "strict", name: str = "it", first_line: int = 1) -> str:
    """Reads UTF-8, Windows-1252, or UTF-16 or UTF-32 with a byte-order mark. Lines end in \\n.

    Data that is not all in one of those is read as UTF-8 with `errors`, and "strict" raises a
    TrackingError that has `name` and the line. NULs are kept, for the caller to judge.
    """
    from bs4 import UnicodeDammit

    if data in (b"", codecs.BOM_UTF8, *_WIDE_MARKS):  # the library logs no text as an error
        return ""
    found = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text, encoding = found.unicode_markup or "", found.original_encoding
    is_mixed = encoding == "windows-1252" and not found.markup.decode(errors="ignore").isascii()
    if is_mixed or encoding == "latin-1":
        try:
            text = found.markup.decode(errors=errors)
        except UnicodeDecodeError as error:
            line = first_line + found.markup.count(b"\n", 0, error.start)
            raise TrackingError(
                f"{name} is not a text file in one known encoding: line {line} is not UTF-8, and "
                "the whole is not Windows-1252. Save all of it as UTF-8."
            ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_blocks(file: IO[bytes], errors: str = "replace", name: str = "it") -> Iterator[str]:
    """Yields a file's text as `decode` reads it, in runs of whole lines that take little memory.

    UTF-16 and UTF-32 come as one run, since only their start tells the byte order.
    """
    line = 1
    while data := file.read(_BLOCK_BYTES):
        data += file.read() if data.startswith(_WIDE_MARKS) else file.readline()
        yield (text := decode(data, errors, name, line))
        line += text.count("\n")


def read(path: str | os.PathLike[str]) -> str:
    """Returns a text file's contents."""
    if "\0" in (text := decode(Path(path).read_bytes(), name=str(path))):
        raise TrackingError(
            f"{path} is not a text file, since it has NUL bytes, {NUL_CAUSES}; save it as UTF-8."
        )
    return text
