"""Reads the logs that are text: CSV, JSON Lines and `trainer_state.json`."""

from __future__ import annotations

import csv
import datetime
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..._support import decoding
from .. import _keys, _lines, _metrics
from .._keys import Keys
from .._lines import Entry
from .._metrics import Metrics

_MAX_TITLE_LINES = 10
_SB3_STEP = "time/total_timesteps"
_JSONL_OPTIONS = " (an option of `tracking migrate jsonl`)"


def _cell(text: str, delimiter: str) -> Any:
    """Returns a cell's number, or else its text. A file with semicolons has decimal commas."""
    number = text.replace(",", ".") if delimiter == ";" else text
    for kind in (int, float):
        try:
            return kind(number)
        except ValueError:
            continue
    return {"true": 1, "false": 0}.get(text.lower(), text)


def _without_title(text: str) -> str:
    """Blanks the lines above the first that names a step. Each line keeps its number."""
    for i, line in enumerate(lines := text.split("\n", _MAX_TITLE_LINES)):
        cells = {cell.strip(' "').lower() for cell in re.split("[,;\t]", line[:10_000])}
        if i < _MAX_TITLE_LINES and not cells.isdisjoint((*_keys._COUNTERS, _SB3_STEP)):
            return "\n" * i + "\n".join(lines[i:])
    return text


def _rows(text: str) -> Iterator[Entry]:
    delimiter = max(",;\t", key=text.lstrip()[:10_000].partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = (cells for row in reader if any(cells := [cell.strip() for cell in row]))
    header = next(rows, [])
    named = [name for name in header if name]
    if len(set(named)) < len(named) or any(_cell(name, delimiter) != name for name in named):
        raise ValueError("its first row must give each column a name of its own")
    for row in rows:
        if row == header:  # as where two files were joined
            continue
        if len(row) != len(header):
            yield reader.line_num, f"has {len(row)} cells, where the header has {len(header)}"
        else:
            pairs = zip(header, row, strict=True)
            yield reader.line_num, {k: _cell(v, delimiter) for k, v in pairs if k and v}


def read_csv(path: Path) -> Metrics:
    """Reads Lightning's `metrics.csv` or Stable-Baselines3's `progress.csv`."""
    text = _without_title(decoding.read(path))
    try:
        named = {"step": _SB3_STEP} if _SB3_STEP in text.lstrip().partition("\n")[0] else {}
        keys = _keys.choose(_rows(text), named)
        return _metrics.read(_rows(text), keys, datetime.UTC, resumes=False)
    except csv.Error as error:
        raise ValueError(f"it is no CSV file ({error})") from None


def read_trainer_state(path: Path) -> Metrics:
    """Reads the history that Hugging Face's Trainer saves with each checkpoint."""
    state = json.loads(decoding.read(path))
    if not isinstance(state, dict) or not isinstance(history := state.get("log_history"), list):
        raise ValueError("it has no log_history")
    entries = ((i, e if isinstance(e, dict) else "is no object") for i, e in enumerate(history, 1))
    return _metrics.read(entries, Keys(("step",), (), ()), datetime.UTC, resumes=False)


def _scalars(entry: Entry) -> Entry:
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


def read_wandb(path: Path) -> Metrics:
    lines, keys = _lines.Lines(path), Keys(("_step",), ("_timestamp",), ())
    found = _metrics.read(map(_scalars, lines.entries()), keys, datetime.UTC, resumes=False)
    found.problems += filter(None, [lines.waiting])
    return found


def read_jsonl(path: Path) -> Metrics:
    """Reads a `metrics.jsonl` as `tracking migrate jsonl` does with no options."""
    lines = _lines.Lines(path)
    found = _metrics.read(lines.entries(), _keys.choose(lines.entries(), {}), datetime.UTC)
    found.problems += filter(None, [lines.waiting])
    return found


def advised(problem: str) -> str:
    """Says whose option a message of the JSON Lines reader names."""
    return problem + _JSONL_OPTIONS * problem.endswith(("-key", "--no-resumes"))
