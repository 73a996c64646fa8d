"""Reads the logs that are JSON: JSON Lines, W&B's history, and `trainer_state.json`."""

from __future__ import annotations

import datetime
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._support import decoding
from ..._support.params import is_too_deep
from . import metrics
from .keys import STANDARD, Entry, Keys, Options, choose_keys, find_zone
from .metrics import Metrics

MAX_BYTES = 1_000_000_000
MAX_LINE = 10_000_000  # characters
MAX_DEPTH = 128
_NO_OBJECT = "is no JSON object"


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
        # A character that a kill cut in two spoils only its own line.
        texts = decoding.decode(path.read_bytes(), "surrogateescape").split("\n")
        # Files that were joined have a byte-order mark at the start of each.
        stripped = (text.removeprefix("\ufeff").strip() for text in texts)
        self._lines = [(number, text) for number, text in enumerate(stripped, 1) if text]
        self._longest = longest
        self.waiting: str | None = None
        if self._lines and self._lines[-1][0] == len(texts):
            try:
                self._parse_line(self._lines[-1][1])
            except ValueError as error:
                fault = error if isinstance(error, TrackingError) else "is half written"
                self.waiting = f"line {self._lines.pop()[0]} {fault}, and waits for a later import"

    def __len__(self) -> int:
        return len(self._lines)

    def digest(self, count: int | None = None) -> str:
        """Returns the SHA-256 of the first `count` lines, or of all."""
        joined = "\n".join(text for _, text in self._lines[:count])
        return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()

    def _parse_line(self, text: str) -> Any:
        """Returns a line's value. Raises TrackingError past a limit, or else ValueError."""
        if len(text) > self._longest:
            raise TrackingError(f"is over {self._longest:,} characters long")
        if "\0" in text:
            raise TrackingError(f"has NUL bytes, {decoding.NUL_CAUSES}")
        if not text.isascii() and re.search("[\udc80-\udcff]", text):
            raise TrackingError("is not UTF-8, as JSON must be")
        try:
            value = json.loads(text)
            may_be_deep = isinstance(value, dict) and text.count("{") + text.count("[") > MAX_DEPTH
            if not (may_be_deep and is_too_deep(value, MAX_DEPTH)):
                return value
        except RecursionError:
            pass
        raise TrackingError(f"is nested over {MAX_DEPTH} deep")

    def parse(self, count: int | None = None) -> Iterator[Entry]:
        """Parses the first `count` lines, or all. Each call yields new objects."""
        for number, text in self._lines[:count]:
            try:
                value = self._parse_line(text)
            except ValueError as error:
                yield number, str(error) if isinstance(error, TrackingError) else _NO_OBJECT
            else:
                yield number, value if isinstance(value, dict) else _NO_OBJECT


def read_trainer_state(path: Path, options: Options) -> Metrics:
    """Reads the history that Hugging Face's Trainer saves with each checkpoint."""
    state = json.loads(decoding.read(path))
    if not isinstance(state, dict) or not isinstance(history := state.get("log_history"), list):
        raise ValueError("it has no log_history")
    entries = ((i, e if isinstance(e, dict) else "is no object") for i, e in enumerate(history, 1))
    return metrics.read(entries, Keys(("step",), (), ()), datetime.UTC, resumes=False)


def _keep_scalars(entry: Entry) -> Entry:
    """Drops W&B's images, tables and histograms, and its own keys but for the step and time."""
    number, values = entry
    if isinstance(values, str):
        return entry
    return number, {
        key: value
        for key, value in values.items()
        if (key in ("_step", "_timestamp") or not key.startswith("_"))
        and not (isinstance(value, dict) and "_type" in value)
    }


def read_wandb_history(path: Path, options: Options) -> Metrics:
    lines, keys = Lines(path), Keys(("_step",), ("_timestamp",), ())
    found = metrics.read(map(_keep_scalars, lines.parse()), keys, datetime.UTC, resumes=False)
    found.problems += filter(None, [lines.waiting])
    return found


def read_jsonl(path: Path, options: Options) -> Metrics:
    """Reads JSON Lines. Only a metrics.jsonl goes by the options that `migrate jsonl` takes."""
    if path.name.lower() != "metrics.jsonl":
        options = Options(options.step_columns)
    zone = find_zone(options.timezone)
    if options.named is None:
        lines, keys, resumes = Lines(path, MAX_BYTES), STANDARD, False
    else:
        lines, named = Lines(path), dict(options.named)
        resumes = named.pop("resumes", True)
        keys = choose_keys(lines.parse, named, options.step_columns)
    found = metrics.read(lines.parse(), keys, zone, resumes=resumes)
    found.problems += filter(None, [lines.waiting])
    found.extent = {"jsonl": str(path), "lines": len(lines), "sha256": lines.digest()}
    return found
