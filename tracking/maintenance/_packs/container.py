"""Writes and reads the container of a pack: a gzipped tar that ends with its own checksum.

docs/format.md describes the format. Nothing here holds more than a block of a file in memory.
"""

from __future__ import annotations

import gzip
import hashlib
import io
import itertools
import json
import os
import struct
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

from ..._errors import DamagedError, TrackingError
from ..._extension.extensions import LEDGER
from ..._store import layout

FORMAT = 1
MANIFEST, CHECKSUM = "eelo-pack.json", "sha256.txt"
MAX_JSON = 16 << 20  # of the manifest, and of a file that is read whole
_BLOCK = 1 << 18  # a megabyte at a time is a third slower
_SAMPLE = 1 << 16
_LEVEL = 4
_MAX_PATH, _MAX_PART = 2048, 255
_HEADERS = 8192  # the most that a file adds to the tar, besides its contents
_FAULTS = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


@dataclass(frozen=True, slots=True)
class Member:
    """A file to pack."""

    name: str
    source: str | bytes  # its path, or its contents
    size: int
    mtime_ns: int = 0
    sha256: str | None = None  # of a snapshot's state, as its metadata gives it

    @classmethod
    def from_bytes(cls, name: str, data: bytes, mtime_ns: int = 0) -> Member:
        return cls(name, data, len(data), mtime_ns)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yields it to be read, and then raises if the file has changed since it was listed."""
        if isinstance(self.source, bytes):
            yield io.BytesIO(self.source)
            return
        with open(self.source, "rb") as file:
            try:
                yield file
            finally:  # tarfile raises an error of its own for a file that has shrunk
                now = os.fstat(file.fileno())
                if (now.st_size, now.st_mtime_ns) != (self.size, self.mtime_ns):
                    message = f"{self.source} changed while it was being packed; try again."
                    raise TrackingError(message)

    def read(self) -> bytes:
        with self.open() as file:
            return file.read()

    def digest(self, size: int) -> str:
        """Returns the SHA-256 of its first `size` bytes."""
        with self.open() as file:
            return _digest_start(file, size)


@dataclass(frozen=True)
class Entry:
    """A file in a pack. Its `blocks` must be read before the next entry is."""

    name: str
    size: int
    mtime_ns: int
    blocks: Iterator[bytes]


def _read_blocks(file: IO[bytes], size: int) -> Iterator[bytes]:
    return (file.read(min(_BLOCK, size - start)) for start in range(0, size, _BLOCK))


def _digest_start(file: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    for block in _read_blocks(file, size):
        digest.update(block)
    return digest.hexdigest()


def is_path(name: str) -> bool:
    """Tells whether a file may have this name in a pack, and so can only land in the store."""
    if name in (layout.MARKER, LEDGER):
        return True
    parts = os.fsencode(name).split(b"/")
    return (
        len(parts) > 2
        and parts[0] == b"runs"
        and layout.is_name(name.split("/")[1])
        and sum(map(len, parts)) + len(parts) <= _MAX_PATH
        and all(p not in (b"", b".", b"..") and b"\0" not in p for p in parts)
        and max(map(len, parts)) <= _MAX_PART
    )


def _make_ending(digest: str) -> bytes:
    """Returns a pack's last bytes: a gzip member with the checksum's file and the tar's end."""
    header = tarfile.TarInfo(CHECKSUM)
    header.size = len(digest) + 1
    tar = header.tobuf(tarfile.USTAR_FORMAT) + f"{digest}\n".encode().ljust(3 * 512, b"\0")
    # The format fixes these bytes, and two versions of zlib need not write the same ones.
    start = b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01" + struct.pack("<HH", len(tar), len(tar) ^ 0xFFFF)
    return start + tar + struct.pack("<II", zlib.crc32(tar), len(tar))


_ENDING_SIZE = len(_make_ending("0" * 64))
_MARKER = Member.from_bytes(layout.MARKER, json.dumps({"format": layout.FORMAT}).encode() + b"\n")


def _choose_level(member: Member) -> int:
    """Returns 0 for a large file that would barely shrink, as most weights would not."""
    if isinstance(member.source, bytes) or member.size < 2 * _SAMPLE:
        return _LEVEL
    with open(member.source, "rb") as file:
        sample = os.pread(file.fileno(), _SAMPLE, member.size // 2)
    return _LEVEL if len(zlib.compress(sample, 1)) < 0.75 * len(sample) else 0


class _DigestingWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.digest = file, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self.digest.update(data)
        return self._file.write(data)


def _add_member(stream: gzip.GzipFile, member: Member) -> None:
    header = tarfile.TarInfo(member.name)
    header.size, header.mtime = member.size, max(member.mtime_ns, 0) // 10**9
    header.pax_headers = {"mtime": f"{Decimal(member.mtime_ns).scaleb(-9):f}"}
    # Closing this would write the tar's end, which comes only after the checksum.
    tar = tarfile.TarFile(mode="w", fileobj=stream, encoding="utf-8", copybufsize=_BLOCK)
    with member.open() as file:
        tar.addfile(header, file)


def add_up(members: Iterable[Member]) -> int:
    """Returns the size that a pack of these files unpacks to."""
    return _MARKER.size + sum(member.size for member in members)


def write(path: Path, runs: Sequence[str], members: Sequence[Member], mode: int = 0o666) -> None:
    """Writes a pack of these runs' files. The same files give the same bytes."""
    files = sorted([_MARKER, *members], key=lambda member: member.name.split("/"))
    about = {"format": FORMAT, "runs": sorted(runs), "files": len(files), "bytes": add_up(members)}
    manifest = Member.from_bytes(MANIFEST, json.dumps(about, indent=1).encode() + b"\n")
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        body: Any = _DigestingWriter(file)
        for level, some in itertools.groupby([manifest, *files], _choose_level):
            with gzip.GzipFile("", "wb", level, body, mtime=0) as stream:
                for member in some:
                    _add_member(stream, member)
        file.write(_make_ending(body.digest.hexdigest()))


class _BoundedStream(gzip.GzipFile):
    """A tar's bytes, which a header cannot make `tarfile` read too many of, at once or in all."""

    limit = MAX_JSON + _HEADERS

    def read(self, size: int | None = -1) -> bytes:
        if size is None or not 0 <= size <= _BLOCK or self.tell() + size > self.limit:
            raise tarfile.ReadError("it holds more than it says")
        return super().read(size)


def _read_entry(tar: tarfile.TarFile) -> Entry | None:
    """Returns the next entry, and raises TarError unless it is a plain file."""
    try:
        if not (header := tar.next()):
            return None
        tar.members.clear()  # type: ignore[attr-defined]  # it would keep them all
        if header.type != tarfile.REGTYPE or header.issparse() or header.size < 0:
            raise ValueError(f"{header.name!r:.200} is not a plain file")
        if abs(seconds := Decimal(header.pax_headers.get("mtime", header.mtime))) > 2**33:
            raise ValueError(f"{header.name!r:.200} has an impossible time")
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise tarfile.ReadError(error) from None
    file: Any = tar.extractfile(header)
    return Entry(header.name, header.size, int(seconds.scaleb(9)), _read_blocks(file, header.size))


def blame_pack(path: Path, why: object) -> DamagedError:
    return DamagedError(f"{path} is damaged ({why!s:.300}); copy it again, or pack again.")


class Pack:
    """An open pack, whose format and checksum have been checked."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self._file = path, file
        about = self._read_manifest()
        body = file.seek(0, os.SEEK_END) - _ENDING_SIZE
        file.seek(0)
        if _make_ending(_digest_start(file, body)) != file.read():
            raise blame_pack(path, "its checksum is wrong, so it was cut short or altered")
        runs, files, size = (about.get(key) for key in ("runs", "files", "bytes"))
        counts = all(type(count) is int and 0 <= count < 2**63 for count in (files, size))
        if not (counts and isinstance(runs, list) and all(map(layout.is_name, runs))):
            raise blame_pack(path, f"its {MANIFEST} is incomplete")
        self.runs: list[str] = about["runs"]
        self.files: int = about["files"]  # besides the manifest and the checksum
        self.size: int = about["bytes"]  # of those; reading stops at a file that would exceed it

    def _read_all(self, room: int = 0) -> Iterator[Entry]:
        """Yields every entry. `room` is the most that the tar may hold after the manifest."""
        self._file.seek(0)
        with (
            _BoundedStream(fileobj=self._file) as stream,
            tarfile.TarFile(fileobj=stream, encoding="utf-8") as tar,
        ):
            stream.limit += room
            while entry := _read_entry(tar):
                yield entry

    def _read_manifest(self) -> dict[str, Any]:
        about, entries = None, self._read_all()
        with suppress(*_FAULTS, ValueError, RecursionError):
            if (first := next(entries, None)) and first.name == MANIFEST and first.size <= MAX_JSON:
                about = json.loads(b"".join(first.blocks))
        if not isinstance(about, dict) or type(about.get("format")) is not int:
            raise DamagedError(
                f"{self.path} is not a store or a pack, or its start is damaged; "
                "give a file that `tracking pack` wrote."
            )
        if about["format"] > FORMAT:  # before the checksum, which a later one may keep elsewhere
            layout.check_format(about["format"], self.path, FORMAT)
        return about

    def read_entries(self) -> Iterator[Entry]:
        """Yields its files. Each is a plain one, whose path is safe and clashes with no other."""
        files, size, last = 0, 0, list[str]()
        entries = self._read_all(self.size + _HEADERS * (self.files + 1))
        for entry in itertools.islice(entries, 1, None):
            if entry.name == CHECKSUM:
                break
            if not is_path(entry.name):
                raise blame_pack(self.path, f"{entry.name!r:.200} is no path in a store")
            # In sorted order, a name that repeats or is used as a folder comes straight after.
            if (parts := entry.name.split("/")) < last or (last and parts[: len(last)] == last):
                raise blame_pack(self.path, f"{entry.name!r:.200} is repeated or out of order")
            files, size, last = files + 1, size + entry.size, parts
            if files > self.files or size > self.size:
                raise blame_pack(self.path, "it holds more than it says")
            yield entry
        if (files, size) != (self.files, self.size):
            raise blame_pack(self.path, "it holds less than it says")


@contextmanager
def open_pack(path: Path) -> Iterator[Pack]:
    """Yields a pack. Any fault in its gzip or its tar, within the block, is a DamagedError."""
    with open(path, "rb") as file:
        try:
            yield Pack(path, file)
        except _FAULTS as error:
            raise blame_pack(path, error) from None
