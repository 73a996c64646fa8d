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
_NO_OBJECT, _TOO_DEEP = "is no JSON object", f"is nested over {MAX_DEPTH} deep"


class Lines:
    """A file's complete lines that are not blank. `longest` is the most characters to parse."""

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
        self.waiting = list[str]()  # why a last line with no end, if it will not parse, is left out
        if self._lines and self._lines[-1][0] == len(texts):
            fault = self._parse_line(self._lines[-1][1], invalid="is half written")
            if isinstance(fault, str) and fault != _NO_OBJECT:
                self._lines.pop()
                self.waiting = [f"line {len(texts)} {fault}, and waits for a later import"]

    def __len__(self) -> int:
        return len(self._lines)

    def digest(self, count: int | None = None) -> str:
        """Returns the SHA-256 of the first `count` lines, or of all."""
        joined = "\n".join(text for _, text in self._lines[:count])
        return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()

    def _parse_line(self, text: str, invalid: str = _NO_OBJECT) -> dict[str, Any] | str:
        """Returns a line's object, or else why it has none: `invalid`, if it is not JSON."""
        if len(text) > self._longest:
            return f"is over {self._longest:,} characters long"
        if "\0" in text:
            return f"has NUL bytes, {decoding.NUL_CAUSES}"
        if not text.isascii() and re.search("[\udc80-\udcff]", text):
            return "is not UTF-8, as JSON must be"
        try:
            if not isinstance(value := json.loads(text), dict):
                return _NO_OBJECT
            may_be_deep = text.count("{") + text.count("[") > MAX_DEPTH
            return _TOO_DEEP if may_be_deep and is_too_deep(value, MAX_DEPTH) else value
        except (ValueError, RecursionError) as error:
            return _TOO_DEEP if isinstance(error, RecursionError) else invalid

    def parse(self, count: int | None = None) -> Iterator[Entry]:
        """Parses the first `count` lines, or all. Each call yields new objects."""
        return ((number, self._parse_line(text)) for number, text in self._lines[:count])


def read_trainer_state(path: Path, options: Options) -> Metrics:
    """Reads the history that Hugging Face's Trainer saves with each checkpoint."""
    state = json.loads(decoding.read(path))
    if not isinstance(state, dict) or not isinstance(history := state.get("log_history"), list):
        raise ValueError("it has no log_history")
    entries = ((i, e if isinstance(e, dict) else "is no object") for i, e in enumerate(history, 1))
    return metrics.read(entries, Keys(("step",), (), ()), datetime.UTC, resumes=False)


def _keep_scalars(values: dict[str, Any]) -> dict[str, Any]:
    """Drops W&B's images, tables and histograms, and its own keys but for the step and time."""
    plain = {k: v for k, v in values.items() if not (isinstance(v, dict) and "_type" in v)}
    return {k: v for k, v in plain.items() if k in ("_step", "_timestamp") or k[:1] != "_"}


def read_wandb_history(path: Path, options: Options) -> Metrics:
    lines, keys = Lines(path), Keys(("_step",), ("_timestamp",), ())
    entries = ((n, e if isinstance(e, str) else _keep_scalars(e)) for n, e in lines.parse())
    found = metrics.read(entries, keys, datetime.UTC, resumes=False)
    found.problems += lines.waiting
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
    found.problems += lines.waiting
    found.extent = {"jsonl": str(path), "lines": len(lines), "sha256": lines.digest()}
    return found
