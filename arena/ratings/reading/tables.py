"""Finds the header and the rows of a CSV or JSON file. Every cell stays text."""

from __future__ import annotations

import contextlib
import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterator

from tracking._shared import find_header, split_rows

from ..._errors import ArenaError
from .columns import CsvTable
from .layout import is_known, is_usable, make_key
from .text import tidy_cell


@contextlib.contextmanager
def _allow_long_cells() -> Iterator[None]:
    """Lifts the csv module's limit, which the whole process shares, for a while."""
    limit = csv.field_size_limit(sys.maxsize)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


@_allow_long_cells()
def read_csv(name: str, content: str, header: list[str] | None, named: dict[str, str]) -> CsvTable:
    """Reads CSV, with whichever separator and first row look most like a header."""

    def score(cells: list[str]) -> float:
        cells = list(map(tidy_cell, cells))
        if header:  # the first row with room for two players and an outcome
            return _count_filled(cells) >= min(_count_filled(header), 3)
        usual = len({make_key(cell) for cell in cells if is_known(cell, named)})
        # The first row that will do is the header. A later one may be text in a long cell.
        return math.inf if usual > 1 and is_usable(cells, named) else usual + (len(cells) > 1) / 2

    lines = io.StringIO(content).readlines()
    start, separator = find_header(lines, ",;\t|", score)
    try:
        split = split_rows(lines, separator)
        rows = [
            (line, tidied) for line, cells in split if any(tidied := list(map(tidy_cell, cells)))
        ]
    except csv.Error as error:
        raise ArenaError(f"{name}, {error}.") from None
    skipped = [f"line {line}" for line, cells in rows if line < start and _count_filled(cells) > 2]
    rest = (row for row in rows if row[0] >= start)
    line, titles = (0, list(map(tidy_cell, header))) if header else next(rest, (1, []))
    keys = [make_key(title) for title in titles if title]

    def list_body() -> Iterator[tuple[str, list[str]]]:
        for line, cells in rest:
            if _count_filled(cells) == 1 and cells[0].startswith("#"):
                continue
            # Files that were joined repeat their header.
            if cells[0].lower() == titles[0].lower() and [make_key(c) for c in cells if c] == keys:
                continue
            if any(cells[len(titles) :]):
                raise ArenaError(
                    f"{name}, line {line}: there are {len(cells)} cells under {len(titles)} "
                    f"columns; put quotes around any that holds {separator!r}."
                )
            yield f"line {line}", cells + [""] * (len(titles) - len(cells))

    top = "--header" if header else f"line {line}"
    return CsvTable(
        name, top, titles, list_body(), commas_in_numbers=separator == ",", skipped=skipped
    )


def _format_cell(value: object) -> str:
    return "" if value is None or isinstance(value, dict | list) else tidy_cell(str(value))


def read_json(name: str, content: str) -> CsvTable:
    """Reads a list of objects, or one object to a line, with their keys as the titles."""
    decoder, values, at = json.JSONDecoder(parse_int=str, parse_float=str), [], 0
    try:
        while start := re.compile(r"\S").search(content, at):  # one value, or one to a line
            value, at = decoder.raw_decode(content, start.start())
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise ArenaError(f"{name}, line {error.lineno}: this is not JSON: {error.msg}.") from None
    except RecursionError:
        raise ArenaError(
            f"{name} is nested too deeply; it must be a list of objects, of under 500 levels."
        ) from None
    if not values:
        raise ArenaError(f"{name} holds no games.")
    if not all(isinstance(value, dict) for value in values):
        raise ArenaError(f"{name} must be a list of objects, with one for each game or pair.")
    titles = list(dict.fromkeys(title for value in values for title in value))
    rows = (
        (f"entry {i}", [_format_cell(value.get(t)) for t in titles])
        for i, value in enumerate(values, 1)
    )
    return CsvTable(name, "entry 1", titles, rows, commas_in_numbers=True)
