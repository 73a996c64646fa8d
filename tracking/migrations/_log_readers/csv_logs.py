"""Reads a log in CSV, as a program wrote it or as a spreadsheet saved it again."""

from __future__ import annotations

import csv
import datetime
import functools
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ..._support import csv_rows, decoding
from . import json_logs, metrics
from .keys import COUNTERS, TOTALS, Entry, Keys, Options, choose_keys, is_blank
from .metrics import Metrics

_DAYS = (40_179, 54_789)  # the years 2010 and 2050, as a spreadsheet counts them
# A number in groups of thousands, by the mark between the groups.
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{point}]\d*)?")
    for mark, point in (".,", ",.")
}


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


def _find_point(rows: Iterator[csv_rows.Row], separator: str) -> str | None:
    """Returns the decimal mark that a table's numbers show, or None if they show none or both."""
    marked = [cell for _, row in rows for cell in row if "." in cell or "," in cell]
    if separator != ";" and not any("," in cell and _read_both_ways(cell) for cell in marked):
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


def _blank_title(lines: list[str], step_columns: Sequence[str]) -> str:
    """Blanks the lines above the header, and returns the separator.

    The header is the first row that names a step, or else the first that is no comment.
    """
    steps = {key.lower() for key in (*COUNTERS, *TOTALS, *step_columns) if key}

    def score(cells: list[str]) -> int:
        names_step = any(cell.strip(' "#').lower() in steps for cell in cells)
        is_header = names_step and not any(map(_read_both_ways, cells))
        return 2 if is_header else not cells[0].startswith("#")

    line, separator = csv_rows.find_header(lines, ",;\t", score)
    lines[:line] = ["\n"] * (line - 1) + [top.lstrip("# ") for top in lines[line - 1 : line]]
    return separator


def _read_rows(lines: list[str], separator: str, point: str | None) -> Iterator[Entry]:
    """Yields each row by the header above it. There is another where two files were joined."""
    header = list[str]()
    for line, row in csv_rows.split_rows(lines, separator):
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


def _check_columns(entries: Iterator[Entry], keys: Keys) -> tuple[Keys, list[str]]:
    """Returns `keys` less a time that a spreadsheet may have made into days, and any doubts."""
    stepless, are_days, doubts = list[int](), list[bool](), []
    for line, row in entries:
        if isinstance(row, dict):
            stepless += [line] * all(is_blank(row.get(key)) for key in keys.step)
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


def read(path: Path, options: Options) -> Metrics:
    """Reads a table, or JSON Lines if that is what it holds."""
    if (text := decoding.read(path)).lstrip().startswith("{"):
        return json_logs.read_jsonl(path, options)
    # Files that were joined have a byte-order mark at the start of each.
    lines = io.StringIO(text.replace("\ufeff", "")).readlines()
    try:
        separator = _blank_title(lines, options.step_columns)
        point = _find_point(csv_rows.split_rows(lines, separator), separator)
        entries = functools.partial(_read_rows, lines, separator, point)
        keys, doubts = _check_columns(entries(), choose_keys(entries, {}, options.step_columns))
        found = metrics.read(entries(), keys, datetime.UTC, resumes=False)
    except csv.Error as error:
        raise ValueError(f"it is no CSV file ({error})") from None
    found.problems += doubts
    return found
