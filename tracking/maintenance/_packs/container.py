"""Writes and reads the container of a pack: a gzipped tar that ends with its own checksum.

docs/packs.md describes the format. Nothing here holds more than a block of a file in memory.
"""

from __future__ import annotations

import gzip
import hashlib
import itertools
import json
import os
import struct
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Self

from ..._errors import DamagedError, TrackingError
from ..._store import layout
from ..._support import ratings

FORMAT = 1
MANIFEST, CHECKSUM = "eelo-pack.json", "sha256.txt"
MAX_JSON = 16 << 20  # of the manifest, and of a file that is read whole
_BLOCK = 1 << 20
_SAMPLE = 1 << 16
_LEVEL = 4
_MAX_PATH, _MAX_PART = 2048, 255
_HEADERS = 8192  # the most that a file adds to the tar, besides its contents
_FAULTS = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, RecursionError)


@dataclass(frozen=True, slots=True)
class Member:
    """A file to pack."""

    name: str
    source: str | bytes
    """Its path, or its contents."""
    size: int
    mtime_ns: int = 0
    sha256: str | None = None
    """The checksum that its snapshot's metadata gives, if it is a snapshot's state."""

    @classmethod
    def of_bytes(cls, name: str, data: bytes, mtime_ns: int = 0) -> Member:
        return cls(name, data, len(data), mtime_ns)

    def blocks(self) -> Iterator[bytes]:
        """Yields its contents, and raises if the file has changed since it was listed."""
        if isinstance(self.source, bytes):
            yield self.source
            return
        with open(self.source, "rb") as file:
            for start in range(0, self.size, _BLOCK):
                yield file.read(min(_BLOCK, self.size - start))
            now = os.fstat(file.fileno())
        if (now.st_size, now.st_mtime_ns) != (self.size, self.mtime_ns):
            raise TrackingError(f"{self.source} changed while it was being packed; try again.")


@dataclass(frozen=True)
class Entry:
    """A file in a pack. Its `blocks` must be read before the next entry is."""

    name: str
    size: int
    mtime_ns: int
    blocks: Iterator[bytes]


def is_path(name: str) -> bool:
    """Tells whether a file may have this name in a pack, and so can only land in the store."""
    if name in (layout.MARKER, ratings.LEDGER):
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


def _ending(digest: str) -> bytes:
    """Returns a pack's last bytes: a gzip member with the checksum's file and the tar's end."""
    header = tarfile.TarInfo(CHECKSUM)
    header.size = len(digest) + 1
    tar = header.tobuf(tarfile.USTAR_FORMAT) + f"{digest}\n".encode().ljust(3 * 512, b"\0")
    # One stored block, built here because two versions of zlib need not write the same bytes.
    start = b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01" + struct.pack("<HH", len(tar), len(tar) ^ 0xFFFF)
    return start + tar + struct.pack("<II", zlib.crc32(tar), len(tar))


_ENDING_SIZE = len(_ending("0" * 64))


def _level(member: Member) -> int:
    """Returns 0 for a large file that would barely shrink, as most weights would not."""
    if isinstance(member.source, bytes) or member.size < 2 * _SAMPLE:
        return _LEVEL
    with open(member.source, "rb") as file:
        sample = os.pread(file.fileno(), _SAMPLE, member.size // 2)
    return _LEVEL if len(zlib.compress(sample, 1)) < 0.75 * len(sample) else 0


def _tarred(member: Member) -> Iterator[bytes]:
    header = tarfile.TarInfo(member.name)
    header.size, header.mtime = member.size, max(member.mtime_ns, 0) // 10**9
    header.pax_headers = {"mtime": f"{Decimal(member.mtime_ns).scaleb(-9):f}"}
    yield header.tobuf(tarfile.PAX_FORMAT, "utf-8")
    yield from member.blocks()
    yield bytes(-member.size % 512)


def _gzipped(members: Iterable[Member]) -> Iterator[bytes]:
    """Yields a tar without its end, in a gzip member for each stretch of one level."""
    for level, some in itertools.groupby(members, _level):
        compressor = zlib.compressobj(level, wbits=31)
        for member in some:
            yield from map(compressor.compress, _tarred(member))
        yield compressor.flush()


_MARKER = Member.of_bytes(layout.MARKER, json.dumps({"format": layout.FORMAT}).encode() + b"\n")


def add_up(members: Iterable[Member]) -> int:
    """Returns the size that a pack of these files unpacks to."""
    return _MARKER.size + sum(member.size for member in members)


def write(path: Path, runs: Sequence[str], members: Sequence[Member], mode: int = 0o666) -> None:
    """Writes a pack of these runs' files. The same files give the same bytes."""
    files = sorted([_MARKER, *members], key=lambda member: member.name.split("/"))
    size = add_up(members)
    about = {"format": FORMAT, "runs": sorted(runs), "files": len(files), "bytes": size}
    manifest = Member.of_bytes(MANIFEST, json.dumps(about, indent=1).encode() + b"\n")
    digest = hashlib.sha256()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        for data in _gzipped([manifest, *files]):
            digest.update(data)
            file.write(data)
        file.write(_ending(digest.hexdigest()))


class _Bounded:
    """A tar's bytes, which `tarfile` cannot make us read too many of, at once or in all."""

    def __init__(self, stream: gzip.GzipFile) -> None:
        self._stream, self.tell = stream, stream.tell
        self.limit = MAX_JSON + _HEADERS

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _BLOCK or self.tell() + size > self.limit:
            raise tarfile.ReadError("it holds more than it says")
        return self._stream.read(size)

    def seek(self, place: int) -> int:
        if not self.tell() - 1 <= place <= self.limit:
            raise tarfile.ReadError("it holds more than it says")
        return self._stream.seek(place)


class Reader:
    """An open pack, whose format and checksum have been checked.

    Attributes:
        runs: The names of its runs.
        files: How many files it holds, besides the manifest and the checksum.
        size: What those add up to, in bytes. Reading stops at any file that would exceed it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = open(path, "rb")  # noqa: SIM115
        try:
            about = self._manifest()
            self._verify()
            runs, files, size = (about.get(key) for key in ("runs", "files", "bytes"))
            counts = all(type(count) is int and 0 <= count < 2**63 for count in (files, size))
            if not (counts and isinstance(runs, list) and all(map(layout.is_name, runs))):
                raise self.damaged(f"its {MANIFEST} is incomplete")
        except BaseException:
            self._file.close()
            raise
        self.runs: list[str] = about["runs"]
        self.files: int = about["files"]
        self.size: int = about["bytes"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def damaged(self, why: object) -> DamagedError:
        return DamagedError(f"{self.path} is damaged ({why!s:.300}); copy it again, or pack again.")

    @contextmanager
    def _tar(self) -> Iterator[tuple[tarfile.TarFile, _Bounded]]:
        self._file.seek(0)
        with gzip.GzipFile(fileobj=self._file) as stream:
            bounded: Any = _Bounded(stream)
            with tarfile.TarFile(fileobj=bounded, encoding="utf-8") as tar:
                yield tar, bounded

    def _blocks(self, stream: _Bounded, size: int) -> Iterator[bytes]:
        try:
            for start in range(0, size, _BLOCK):
                if len(block := stream.read(wanted := min(_BLOCK, size - start))) < wanted:
                    raise EOFError("a file in it is cut short")
                yield block
        except _FAULTS as error:
            raise self.damaged(error) from None

    def _manifest(self) -> dict[str, Any]:
        about = None
        try:
            with self._tar() as (tar, stream):
                if (first := tar.next()) and first.name == MANIFEST and first.size <= MAX_JSON:
                    about = json.loads(b"".join(self._blocks(stream, first.size)))
        except (*_FAULTS, ValueError):
            pass
        if not isinstance(about, dict) or type(version := about.get("format")) is not int:
            raise DamagedError(
                f"{self.path} is not a store or a pack, or its start is damaged; "
                "give a file that `tracking pack` wrote."
            )
        if version > FORMAT:  # before the checksum, which a later format may keep in another way
            raise TrackingError(
                f"{self.path} has format {version}, and this eelo reads up to {FORMAT}; "
                "upgrade eelo."
            )
        return about

    def _verify(self) -> None:
        body, digest = self._file.seek(0, os.SEEK_END) - _ENDING_SIZE, hashlib.sha256()
        self._file.seek(0)
        for start in range(0, body, _BLOCK):
            digest.update(self._file.read(min(_BLOCK, body - start)))
        if self._file.read() != _ending(digest.hexdigest()):
            raise self.damaged("its checksum is wrong, so it was cut short or altered")

    def _headers(self) -> Iterator[tuple[tarfile.TarInfo, int, _Bounded]]:
        """Yields the header and the time of each entry after the manifest."""
        try:
            with self._tar() as (tar, stream):
                tar.next()
                stream.limit += self.size + _HEADERS * (self.files + 1)
                while header := tar.next():
                    tar.members.clear()  # type: ignore[attr-defined]  # it would keep them all
                    seconds = Decimal(header.pax_headers.get("mtime", header.mtime))
                    if abs(seconds) > 2**33:
                        raise ValueError(f"{header.name!r:.200} has an impossible time")
                    yield header, int(seconds.scaleb(9)), stream
        except (*_FAULTS, ValueError, ArithmeticError) as error:
            raise self.damaged(error) from None

    def entries(self) -> Iterator[Entry]:
        """Yields its files. Each is a plain one, whose path is safe and clashes with no other."""
        files, size, last = 0, 0, list[str]()
        with closing(self._headers()) as headers:  # type: ignore[type-var]
            for header, mtime_ns, stream in headers:
                if header.name == CHECKSUM:
                    break
                if header.type != tarfile.REGTYPE or header.issparse() or header.size < 0:
                    raise self.damaged(f"{header.name!r:.200} is not a plain file")
                if not is_path(header.name):
                    raise self.damaged(f"{header.name!r:.200} is no path in a store")
                # In sorted order, a name that repeats or is used as a folder comes straight after.
                if (parts := header.name.split("/")) < last or (
                    last and parts[: len(last)] == last
                ):
                    raise self.damaged(f"{header.name!r:.200} is repeated or out of order")
                files, size, last = files + 1, size + header.size, parts
                if files > self.files or size > self.size:
                    raise self.damaged("it holds more than it says")
                yield Entry(header.name, header.size, mtime_ns, self._blocks(stream, header.size))
        if (files, size) != (self.files, self.size):
            raise self.damaged("it holds less than it says")
