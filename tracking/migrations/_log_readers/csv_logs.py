"""Reads the logs that are text: CSV, JSON Lines and `trainer_state.json`."""

from __future__ import annotations

import csv
import datetime
import functools
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._support import decoding
from .._importers.folders import names
from .._importers.folders.finding import File
from . import json_lines, metrics
from . import keys as _keys
from .json_lines import Entry
from .keys import Keys
from .metrics import Metrics

_MAX_TITLE_LINES = 10
_TOTALS = ("time/total_timesteps", "timesteps_total")  # Stable-Baselines3's step, and Ray's
_COUNTING = re.compile(
    r"steps?(?![a-z])|(?<![a-z])(iter(ation)?|itr|epoch|episode|update|frame|gen(eration)?)s?(?![a-z])"
)
_DAYS = (40_179, 54_789)  # the years 2010 and 2050, as a spreadsheet counts them
_JSONL_OPTIONS = " (an option of `tracking migrate jsonl`)"
# A number in groups of thousands, by the mark between the groups.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{point}]\d*)?")
    for mark, point in (".,", ",.")
}
_Row = tuple[int, list[str]]  # a line's number, and its cells


def _parse_number(text: str, point: str) -> int | float | None:
    """Returns the number that a cell is, where `point` is the decimal mark."""
    mark = "," if point == "." else "."
    if mark in text and not _GROUPED[mark].fullmatch(text):
        return None
    plain = text.replace(mark, "").replace(point, ".").replace("\u2212", "-")
    for kind in (int, float):
        try:
            return kind(plain)
        except ValueError:
            continue
    return None


def _read_both_ways(text: str) -> dict[str, int | float]:
    """Returns a cell's number by each decimal mark under which it is one."""
    points = ".," if "." in text or "," in text else "."
    return {point: x for point in points if (x := _parse_number(text, point)) is not None}


def _find_point(rows: Iterator[_Row], delimiter: str) -> str | None:
    """Returns the decimal mark that a table's numbers show, or None if they show none or both."""
    marked = [cell for _, row in rows for cell in row if "." in cell or "," in cell]
    if delimiter != ";" and not any("," in cell and _read_both_ways(cell) for cell in marked):
        return "."
    shown = {point for cell in marked if len(ways := _read_both_ways(cell)) == 1 for point in ways}
    return shown.pop() if len(shown) == 1 else None


def _read_cell(text: str, point: str | None, line: int) -> Any:
    """Returns a cell's number, or else its text. Raises if it could be either of two numbers."""
    if point and (number := _parse_number(text, point)) is not None:
        return number
    if len(ways := _read_both_ways(text)) < 2:
        return next(iter(ways.values()), {"true": 1, "false": 0}.get(text.lower(), text))
    raise ValueError(
        f"{text!r} on line {line} could be {min(ways.values())} or {max(ways.values())}; save the "
        "file with no marks between thousands, and with commas between its cells"
    )


def _without_title(text: str, step_columns: Sequence[str]) -> str:
    """Blanks the lines above the first that names a step, or else any comments at the top."""
    keys = {key.lower() for key in (*_keys._COUNTERS, *_TOTALS, *step_columns) if key}
    for i, line in enumerate(lines := text.split("\n", _MAX_TITLE_LINES)):
        cells = {cell.strip(' "#').lower() for cell in re.split("[,;\t]", line[:10_000])}
        if i < _MAX_TITLE_LINES and not cells.isdisjoint(keys):
            return "\n" * i + "\n".join([line.lstrip("# "), *lines[i + 1 :]])
    comments = re.match(r"(?:\s*#.*\n)*", text)
    assert comments
    return "\n" * comments[0].count("\n") + text[comments.end() :]


def _split_rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip().removeprefix("\ufeff") for cell in row]):
            yield reader.line_num, cells


def _read_rows(text: str, delimiter: str, point: str | None) -> Iterator[Entry]:
    """Yields each row by the header above it. There is another where two files were joined."""
    header = list[str]()
    for line, row in _split_rows(text, delimiter):
        cells = [_read_cell(cell, point, line) if cell else cell for cell in row]
        if not header or (cells == row and not set(filter(None, header)).isdisjoint(row)):
            header, named = row, list(filter(None, row))
            if cells != row or len(set(named)) < len(named):
                which = f"line {line}" if cells == row else "its first row"
                raise ValueError(f"{which} must give each column a name of its own")
        elif len(row) != len(header):
            yield line, f"has {len(row)} cells, where the header has {len(header)}"
        elif cells == row and all(row) and len(row) > 1:
            raise ValueError(
                f"line {line} has no number, and may head other columns; remove it, or give what "
                "follows a file of its own"
            )
        else:
            yield line, {k: v for k, v in zip(header, cells, strict=True) if k and v != ""}


def _is_rising(counts: list[int]) -> bool:
    """Tells a counter, which falls only at a restart, from a metric such as an episode's length."""
    moves = [after > before for before, after in itertools.pairwise(counts) if after != before]
    return moves.count(True) > 3 * moves.count(False)


def _choose_keys(entries: Callable[[], Iterator[Entry]], step_columns: Sequence[str]) -> Keys:
    """Returns the keys to read a table by. Raises if its step may be a column of a strange name."""
    keys = _keys.choose(entries(), {}, preferred=[*step_columns, *_TOTALS])
    if not keys.step and "" not in step_columns:
        counts = defaultdict[str, list[int]](list)
        for _, row in entries():
            for key, value in row.items() if isinstance(row, dict) else ():
                if _COUNTING.search(key.lower()) and (count := _keys.step(value)) is not None:
                    counts[key].append(count)
        if likely := [key for key in counts if _is_rising(counts[key])]:
            raise ValueError(
                f"it was not read, as its step may be {' or '.join(map(repr, likely[:5]))}; name "
                "it with --step-column, or give --step-column '' if it has none"
            )
    return keys


def _check_columns(entries: Iterator[Entry], keys: Keys) -> tuple[Keys, list[str]]:
    """Returns `keys` less a time that a spreadsheet may have made into days, and any doubts."""
    stepless, are_days, doubts = list[int](), list[bool](), []
    for line, row in entries:
        if isinstance(row, dict):
            stepless += [line] * all(_keys.is_blank(row.get(key)) for key in keys.step)
            times = (row[key] for key in keys.time if key in row)
            are_days += [not isinstance(time, str) and _DAYS[0] < time < _DAYS[1] for time in times]
    if are_days and all(are_days):
        doubts.append(
            f"{keys.time[0]!r:.40} was not read as the time, as it may count a spreadsheet's days; "
            "write it as 2024-05-01T10:00:30"
        )
        keys = keys._replace(time=())
    if keys.step and stepless and not keys.time:
        doubts.append(f"line {stepless[0]} has no step, so it was given the one before, or 0")
    return keys, doubts


def _read_csv(text: str, step_columns: Sequence[str]) -> Metrics:
    text = _without_title(text, step_columns)
    delimiter = max(",;\t", key=text.lstrip()[:10_000].partition("\n")[0].count)
    try:
        point = _find_point(_split_rows(text, delimiter), delimiter)
        entries = functools.partial(_read_rows, text, delimiter, point)
        keys, doubts = _check_columns(entries(), _choose_keys(entries, step_columns))
        found = metrics.read(entries(), keys, datetime.UTC, resumes=False)
        found.problems += doubts
        return found
    except csv.Error as error:
        raise ValueError(f"it is no CSV file ({error})") from None


def _read_trainer_state(path: Path) -> Metrics:
    """Reads the history that Hugging Face's Trainer saves with each checkpoint."""
    state = json.loads(decoding.read(path))
    if not isinstance(state, dict) or not isinstance(history := state.get("log_history"), list):
        raise ValueError("it has no log_history")
    entries = ((i, e if isinstance(e, dict) else "is no object") for i, e in enumerate(history, 1))
    return metrics.read(entries, Keys(("step",), (), ()), datetime.UTC, resumes=False)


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


def _read_wandb(path: Path) -> Metrics:
    lines, keys = json_lines.Lines(path), Keys(("_step",), ("_timestamp",), ())
    found = metrics.read(map(_scalars, lines.entries()), keys, datetime.UTC, resumes=False)
    found.problems += filter(None, [lines.waiting])
    return found


def _read_jsonl(path: Path, step_columns: Sequence[str]) -> Metrics:
    """Reads JSON Lines as `tracking migrate jsonl` does."""
    lines = json_lines.Lines(path)
    found = metrics.read(lines.entries(), _choose_keys(lines.entries, step_columns), datetime.UTC)
    found.problems += filter(None, [lines.waiting])
    return found


def read(file: File, step_columns: Sequence[str]) -> Metrics:
    """Reads a log. Its step is the first of `step_columns` that it has, or else a usual one."""
    if file.kind == names.TRAINER:
        return _read_trainer_state(file.path)
    if file.kind == names.WANDB:
        return _read_wandb(file.path)
    is_json = file.path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    if is_json or (text := decoding.read(file.path)).lstrip().startswith("{"):
        found = _read_jsonl(file.path, step_columns)
    else:
        found = _read_csv(text, step_columns)
    if file.kind == names.NAMED and found.problems and not found.points:
        raise ValueError("it was not read, as it is neither CSV nor JSON Lines with any numbers")
    return found


def advised(problem: str) -> str:
    """Says whose option a message of the JSON Lines reader names."""
    return problem + _JSONL_OPTIONS * problem.endswith(("time-key", "type-key", "--no-resumes"))
