"""Loads a file of results or openings as text, and tidies the names in it."""

from __future__ import annotations

import contextlib
import gzip
import io
import re
import shutil
import sys
import tempfile
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import IO, Any

from tracking._shared import NUL_CAUSES
from tracking._shared import read_blocks as blocks

from ..._errors import ArenaError

_INVISIBLE = "\ufeff\u200b\u2060\x1a"
# A gzip may expand to so many times its size, or to so many bytes if that is more.
_GZIP_RATIO, _GZIP_BYTES = 100, 100_000_000
_WHOLE_CHARACTERS = 2_000_000_000
# A program in C may write each line with the NUL that ends its string.
_LINE_NUL = re.compile(r"(?<=[^\0])\0$|^\0(?!\0)", re.MULTILINE)


@dataclass
class Found:
    """One file's results."""

    rows: list[tuple[Any, ...]] = field(default_factory=list)  # in the order of results.COLUMNS
    # If "place" or "return", each row is instead a game, a seat, its player, the deal, and this.
    outcome: str = ""
    unfinished: int = 0
    seats: bool = True  # whether it tells who moved first
    totals: bool = False  # whether its rows count games, under titles that name no seat
    returns: int = 0  # its columns of returns. With any, rows have both players' in place of wins
    doubts: list[str] = field(default_factory=list)  # what was not used, or may have been misread
    # What the order of a row's players means: "seats", "views" if the first is whoever tells of the
    # game, "unknown", or "joined" once the rows that tell of one game have been made one.
    order: str = "seats"
    # By its title, whether a column is surely of games' ids, and its cell for each row.
    ids: dict[str, tuple[bool, list[str]]] = field(default_factory=dict)

    def doubt(self, problem: str, places: list[str]) -> None:
        """Notes a problem with the places that have it, such as `line 3`, if there are any."""
        if places:
            more = f" and {len(places) - 1:,} more" if places[1:] else ""
            self.doubts.append(f"{problem} ({places[0]}{more}).")


def tidy_cell(cell: str) -> str:
    """Collapses a name's white space and drops colour codes, so two that look alike are one."""
    if "\x1b" in cell:
        cell = re.sub(r"\x1b\[[0-9;]*m", "", cell)
    return " ".join(cell.split())


def _open_gzip(name: str, file: IO[bytes], stack: contextlib.ExitStack) -> gzip.GzipFile:
    """Opens a gzip, having first measured it, which is far quicker than parsing it."""
    if not file.seekable():
        pipe, file = file, stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(pipe, file)
    limit = max(_GZIP_BYTES, _GZIP_RATIO * file.seek(0, io.SEEK_END))
    file.seek(0)
    unpacked = gzip.GzipFile(fileobj=file, mode="rb")
    while unpacked.read(2**20):
        if unpacked.tell() > limit:
            raise ArenaError(
                f"{name} expands to over {_GZIP_BYTES // 10**6} MB and {_GZIP_RATIO} times its "
                "size; unpack it yourself if you trust it."
            )
    unpacked.rewind()
    return unpacked


def read_blocks(name: str) -> Iterator[str]:
    """Yields a file's text in runs of whole lines, gunzipped and decoded. `-` is standard input.

    Invisible characters are dropped, and so is one NUL at either end of a line.
    """
    empty, line = True, 1
    try:
        with contextlib.ExitStack() as stack:
            file: Any = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            if not hasattr(file, "peek"):  # a stand-in for standard input
                file = io.BufferedReader(io.BytesIO(file.read()))
            if file.peek(2).startswith(b"\x1f\x8b"):
                file = _open_gzip(name, file, stack)
            if file.peek(4).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise ArenaError(f"{name} is not a text file; unpack it, or save the sheet as CSV.")
            for block in blocks(file, "strict", name):
                if "\0" in block and "\0" in (block := _LINE_NUL.sub("", block)):
                    line += block.count("\n", 0, block.index("\0"))
                    raise ArenaError(
                        f"{name} is not a text file, since line {line} has a NUL byte, "
                        f"{NUL_CAUSES}; unpack it, remove the NULs, or save it as UTF-8."
                    )
                line += block.count("\n")
                block = unicodedata.normalize("NFC", block)
                for character in _INVISIBLE:
                    block = block.replace(character, "")
                empty = empty and not block.strip()
                yield block
    except ValueError as error:  # which is how `decoding` refuses a file
        raise ArenaError(str(error)) from None
    except (OSError, EOFError, zlib.error) as error:
        raise ArenaError(f"Cannot read {name}: {getattr(error, 'strerror', 0) or error}.") from None
    if empty:
        raise ArenaError(f"{name} is empty.")


def join_blocks(name: str, parts: Iterable[str]) -> str:
    """Returns a file's blocks as one text, for a format that is read whole."""
    kept, size = [], 0
    for part in parts:
        if (size := size + len(part)) > _WHOLE_CHARACTERS:
            raise ArenaError(
                f"{name} holds over {_WHOLE_CHARACTERS // 10**9} GB of text; split it."
            )
        kept.append(part)
    return "".join(kept)


def read_text(name: str) -> str:
    return join_blocks(name, read_blocks(name))
