"""Writes to a path that a user gave, and never over a file that eelo did not write.

A file is known as eelo's by a seal, which is a checksum of the rest in a place that readers of its
format skip. So it is known in any store and after any copy, and is the user's once it is edited.
"""

from __future__ import annotations

import gzip
import hashlib
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .._errors import TrackingError
from . import disk

_LABEL = b"Made by eelo: "
_SEAL = re.compile(_LABEL + rb"[0-9a-f]{64}")


def _wrap_seal(seal: bytes, suffix: str) -> tuple[bytes, bytes]:
    """Returns a seal as a comment in a format, and the last text that it goes before, if any."""
    if suffix == ".png":
        chunk = b"tEXtComment\0" + seal
        return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4), b"\0\0\0\0IEND"
    if suffix == ".pdf":
        return b"%% %b\n" % seal, b"startxref"
    if suffix == ".svgz":
        return gzip.compress(b"<!-- %b -->\n" % seal, 0, mtime=0), b""
    if suffix in (".svg", ".html", ".htm"):
        return b"<!-- %b -->\n" % seal, b""
    return b"\n%% %b\n" % seal, b""  # a comment in PostScript and TeX, and past a bitmap's end


@dataclass(frozen=True)
class Output:
    """A file to write. Make it before any long work, since that raises if it may not be written.

    Attributes:
        path: Where it goes.
        error: The kind of error to raise.
        recognize: Tells whether the contents of a file with no seal are as eelo writes them.
        sealed: Whether it gets a seal. Data that other programs parse goes without.
    """

    path: Path
    error: type[Exception] = TrackingError
    recognize: Callable[[bytes], object] = lambda data: False
    sealed: bool = True

    def __post_init__(self) -> None:
        self._refuse_foreign()

    def _is_replaceable(self, data: bytes) -> bool:
        if not (seals := _SEAL.findall(data)):
            return not data or bool(self.recognize(data))
        before, _, after = data.rpartition(_wrap_seal(seals[-1], self.path.suffix.lower())[0])
        return seals[-1] == _LABEL + hashlib.sha256(before + after).hexdigest().encode()

    def _refuse_foreign(self) -> None:
        path = self.path
        if path.is_dir():
            raise self.error(f"{path} is a folder; name a file to write.")
        if not path.exists() or (path.is_file() and self._is_replaceable(path.read_bytes())):
            return
        advice = "move or delete it, or name another file"
        raise self.error(f"{path} exists, and is not as eelo writes it; {advice}.")

    def write(self, data: bytes) -> Path:
        """Writes the file whole or not at all, and returns its path."""
        self._refuse_foreign()  # one may have come during the work
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.sealed:
            seal = _LABEL + hashlib.sha256(data).hexdigest().encode()
            comment, follower = _wrap_seal(seal, self.path.suffix.lower())
            place = data.rindex(follower)
            data = data[:place] + comment + data[place:]
        disk.write(self.path, data)
        return self.path
