"""Splits a JSON Lines file into its lines, and parses them within limits."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._support import decoding, nesting

MAX_BYTES = 1_000_000_000
MAX_LINE = 10_000_000  # characters
MAX_DEPTH = 128
_NO_OBJECT = "is no JSON object"

# A line's number, and its object, or else the reason why it has none.
Entry = tuple[int, dict[str, Any] | str]


class Lines:
    """A file's complete lines that are not blank. `longest` is the most characters to parse.

    Attributes:
        waiting: Why the file's last line is not among them, if it has no line end and will not
            parse. Otherwise None.
    """

    def __init__(self, path: Path, longest: int = MAX_LINE) -> None:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise TrackingError(
                f"{path} has {size:,} bytes, and the limit is {MAX_BYTES:,}; split or thin it"
            )
        # Files that were joined have a byte-order mark at the start of each.
        texts = decoding.decode(path.read_bytes()).split("\n")
        stripped = (text.removeprefix("\ufeff").strip() for text in texts)
        self._lines = [(number, text) for number, text in enumerate(stripped, 1) if text]
        self._longest = longest
        self.waiting: str | None = None
        if self._lines and self._lines[-1][0] == len(texts):
            try:
                self._parse(self._lines[-1][1])
            except ValueError as error:
                fault = error if isinstance(error, TrackingError) else "is half written"
                self.waiting = f"line {self._lines.pop()[0]} {fault}, and waits for a later import"

    def __len__(self) -> int:
        return len(self._lines)

    def digest(self, count: int | None = None) -> str:
        """Returns the SHA-256 of the first `count` lines, or of all."""
        joined = "\n".join(text for _, text in self._lines[:count])
        return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()

    def _parse(self, text: str) -> Any:
        """Returns a line's value. Raises TrackingError past a limit, or else ValueError."""
        if len(text) > self._longest:
            raise TrackingError(f"is over {self._longest:,} characters long")
        try:
            value = json.loads(text)
            may_be_deep = isinstance(value, dict) and text.count("{") + text.count("[") > MAX_DEPTH
            if not (may_be_deep and nesting.too_deep(value, MAX_DEPTH)):
                return value
        except RecursionError:
            pass
        raise TrackingError(f"is nested over {MAX_DEPTH} deep")

    def entries(self, count: int | None = None) -> Iterator[Entry]:
        """Parses the first `count` lines, or all. Each call yields new objects."""
        for number, text in self._lines[:count]:
            try:
                value = self._parse(text)
            except ValueError as error:
                yield number, str(error) if isinstance(error, TrackingError) else _NO_OBJECT
            else:
                yield number, value if isinstance(value, dict) else _NO_OBJECT
