"""Searches a file that is about to leave the store for secrets, a block at a time."""

from __future__ import annotations

import bz2
import codecs
import enum
import gzip
import io
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

from ..secrets import digests, hide_in_log, hide_in_text, names, tables, text, values
from ..snapshots import tensor_headers
from . import file_kinds

_BLOCK, _OVERLAP = 1 << 18, 4096
_MAX_NESTING = 3  # of archives in archives
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_FAULTS = (OSError, EOFError, RuntimeError, ValueError, zlib.error, lzma.LZMAError)
_BOMS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_PRINTABLE = re.compile(rb"[ -~\n]*")
# What stands between a dict's key and its text in a pickle. The group is the text's length.
_PICKLED = re.compile(rb"(?:\x94\x8c|q.X|r.{4}X)(.)(?:\0\0\0)?", re.DOTALL)
_NAME_END = re.compile(rb"[\w.-]{1,64}\Z")


class Finding(enum.Enum):
    """What keeps a file from leaving as it is. Only text can have a secret hidden in it."""

    TEXT = "holds a secret"
    BINARY = "holds a secret, and is not text"
    NAME = "is named like a file of secrets"


def _detect_encoding(file: IO[bytes]) -> tuple[str, str] | None:
    """Returns a codec and an error handler that give back a text file's bytes. None if no text."""
    file.seek(0)
    start = file.read(8192)
    file.seek(0)
    if wide := _BOMS.get(start[:2]):
        return None if file.seek(0, io.SEEK_END) % 2 else (wide, "surrogatepass")
    # A crash may leave a long run of NULs in a log.
    binary = b"\0" in re.sub(rb"(?<=\n)\0{16,}", b"", start)
    if binary or start.startswith((b"\x80", *_OPENERS)):
        return None
    return "utf-8", "surrogateescape"


def _find_cut(block: str) -> int:
    """Returns a place near a block's end at which no secret is parted from its name or its rest."""
    key = block.rfind("-----BEGIN", -2 * _OVERLAP)
    end = key if key > 0 else len(block)
    for boundary in (r".*\n(?=[^\s-])", r".*\n", r""".*[,;]""", r".*\s"):
        if found := re.compile(boundary, re.DOTALL).match(block, len(block) // 2, end):
            return found.end()
    return len(block) - _OVERLAP


def _hide_in_blocks(
    name: str, file: IO[bytes], secrets: Sequence[str], syntax: file_kinds.Syntax
) -> Iterator[tuple[str, str]]:
    """Yields each block of a text file, as it is and with its secrets hidden."""
    encoding, errors = _detect_encoding(file) or ("latin-1", "strict")
    decoder, block = codecs.getincrementaldecoder(encoding)(errors), ""
    code = syntax is file_kinds.Syntax.CODE
    hide = hide_in_log if syntax is file_kinds.Syntax.LOG else partial(hide_in_text, code=code)
    file.seek(0)
    data = file.read(_BLOCK)
    if name.endswith(".json") and len(data) < _BLOCK:  # a config may have copied its password
        with suppress(ValueError, RecursionError):
            secrets = values.find_named(json.loads(data), secrets)
    columns = None
    if syntax is file_kinds.Syntax.TABLE:
        columns = tables.Columns(data.decode(encoding, "replace"))
    while data:
        following = file.read(_BLOCK)
        block += decoder.decode(data, final=not following)
        cut = _find_cut(block) if following else len(block)
        if following and columns and columns.names and len(block) < 16 * _BLOCK:
            cut = columns.find_last_row(block)
        whole = block[:cut]
        hidden = text.hide_spans(whole, columns.find_secrets(whole) if columns else ())
        yield whole, hide(hidden, secrets)
        block, data = block[cut:], following


def hide_in_file(
    name: str, file: IO[bytes], secrets: Sequence[str], syntax: file_kinds.Syntax
) -> Iterator[bytes]:
    """Yields a text file's bytes, with its secrets hidden and nothing else changed."""
    encoding = _detect_encoding(file) or ("latin-1", "strict")
    for _, hidden in _hide_in_blocks(name, file, secrets, syntax):
        yield hidden.encode(*encoding)


def _bytes_hold_secret(file: IO[bytes], secrets: Sequence[str]) -> bool:
    """Searches for known secrets and services' tokens, and at its start for a pickled config."""
    file.seek(0)
    starts = [start.encode() for start in (*text.TOKENS, "://", "-----BEGIN")]
    block = file.read(_BLOCK)
    for gap in _PICKLED.finditer(block):
        name = _NAME_END.search(block, max(gap.start() - 64, 0), gap.start())
        value = block[gap.end() : gap.end() + gap[1][0]].decode("latin-1")
        if name and value.isprintable() and names.is_credential(name[0].decode(), value):
            return True
    while len(block):
        known = digests.resolve_digests(block.decode("latin-1"), secrets)
        if any(secret.encode(errors="backslashreplace") in block for secret in known):
            return True
        for start in starts:
            place = -1
            while (place := block.find(start, place + 1)) >= 0:
                begin = place - 5 if start == b"://" and place >= 5 else place
                run = _PRINTABLE.match(block, begin, begin + 300)[0].decode()  # type: ignore[index]
                if len(run) > 19 and hide_in_text(run, (), code=True) != run:
                    return True
        following = file.read(_BLOCK)
        block = following and block[-_OVERLAP:] + following
    return False


def _open_members(name: str, file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yields the files in a zip, a tar or a compressed file. Any other file has none."""
    file.seek(0)
    start = file.read(512)
    file.seek(0)
    if start.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(file) as zipped:
            for entry in zipped.infolist():
                with zipped.open(entry) as member:
                    yield entry.filename, member
    elif start[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r|") as tar:
            for header in tar:
                if header.isfile():  # held in memory, since a compressed stream cannot go back
                    stream: Any = tar.extractfile(header)
                    for data in iter(partial(stream.read, 16 * _BLOCK), b""):
                        yield header.name, io.BytesIO(data)
    else:
        for magic, decompress in _OPENERS.items():
            if start.startswith(magic):
                with decompress(file) as inner:
                    yield name.rpartition(".")[0], inner


def state_holds_secret(file: IO[bytes], secrets: Sequence[str]) -> bool:
    """Tells whether there is a secret among the plain values of a state. No tensor is read."""
    file.seek(0)
    size = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(size if size <= tensor_headers.MAX_BYTES else 0))
        structure = header[tensor_headers.METADATA][tensor_headers.KEY]
        if not text.may_hold_secret(structure, secrets):
            return False
        # Strictly, since a tokenizer's vocabulary has every word beside every other.
        (cleaner := values.Cleaner(secrets, strict=True)).clean(json.loads(structure))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return _bytes_hold_secret(file, secrets)
    return bool(cleaner.hidden)


def search_file(
    name: str, file: IO[bytes], secrets: Sequence[str], syntax: file_kinds.Syntax, depth: int = 0
) -> Finding | None:
    """Returns what keeps a file from leaving the store as it is, if anything does."""
    if file_kinds.is_for_secrets(name) or hide_in_text(name, secrets, code=True) != name:
        return Finding.NAME
    if _detect_encoding(file):
        blocks = _hide_in_blocks(name, file, secrets, syntax)
        return Finding.TEXT if any(whole != hidden for whole, hidden in blocks) else None
    opened = False
    try:
        for inner, member in _open_members(name, file) if depth < _MAX_NESTING else ():
            opened = True
            if search_file(inner, member, secrets, file_kinds.guess_syntax(inner), depth + 1):
                return Finding.BINARY
    except (*_FAULTS, tarfile.TarError, zipfile.BadZipFile):
        opened = False
    return Finding.BINARY if not opened and _bytes_hold_secret(file, secrets) else None
