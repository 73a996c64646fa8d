"""Finds the header and the rows of a CSV or JSON file. Every cell stays text."""

from __future__ import annotations

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator

from ..._errors import ArenaError
from .columns import Sheet, key, known
from .text import tidy

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_Rows = Iterator[tuple[str, list[str]]]


def _rows(name: str, content: str, separator: str, strict: bool = True) -> _Rows:
    """Yields each row that is not blank, with its line. Unless `strict`, bad CSV just ends it."""
    reader = csv.reader(io.StringIO(content), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line + 20 and strict:
                raise csv.Error("a quote is never closed")
            if any(cells := [tidy(cell) for cell in cells]):
                yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ArenaError(f"{name}, line {line}: {error}.") from None


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def from_csv(name: str, content: str, header: list[str] | None, named: dict[str, str]) -> Sheet:
    """Reads CSV, with whichever separator and first row look most like a header."""

    def likeness(cells: list[str]) -> float:
        if header:  # the first row with room for two players and an outcome
            return _filled(cells) >= min(_filled(header), 3)
        return len({key(cell) for cell in cells if known(cell, named)}) + (len(cells) > 1) / 2

    candidates = [
        (likeness(cells), -i, len(cells), separator)
        for separator in _SEPARATORS
        for i, (_, cells) in enumerate(
            itertools.islice(_rows(name, content, separator, strict=False), _TITLE_ROWS)
        )
    ]
    _, start, _, separator = max(candidates, default=(0, 0, 0, ","))
    rows = itertools.islice(_rows(name, content, separator), -start, None)
    top, titles = ("--header", list(map(tidy, header))) if header else next(rows, ("line 1", []))
    keys = [key(title) for title in titles if title]

    def body() -> _Rows:
        for place, cells in rows:
            if _filled(cells) == 1 and cells[0].startswith("#"):
                continue
            # Files that were joined repeat their header.
            if cells[0].lower() == titles[0].lower() and [key(c) for c in cells if c] == keys:
                continue
            if any(cells[len(titles) :]):
                raise ArenaError(
                    f"{name}, {place}: there are {len(cells)} cells under {len(titles)} columns; "
                    f"put quotes around any that holds {separator!r}."
                )
            yield place, cells + [""] * (len(titles) - len(cells))

    return Sheet(name, top, titles, body(), commas_in_numbers=separator == ",")


def _cell(value: object) -> str:
    return "" if value is None or isinstance(value, dict | list) else tidy(str(value))


def from_json(name: str, content: str) -> Sheet:
    """Reads a list of objects, or one object to a line, with their keys as the titles."""
    decoder, values, at = json.JSONDecoder(parse_int=str, parse_float=str), [], 0
    try:
        while start := re.compile(r"\S").search(content, at):  # one value, or one to a line
            value, at = decoder.raw_decode(content, start.start())
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise ArenaError(f"{name}, line {error.lineno}: this is not JSON: {error.msg}.") from None
    if not values:
        raise ArenaError(f"{name} holds no games.")
    if not all(isinstance(value, dict) for value in values):
        raise ArenaError(f"{name} must be a list of objects, with one for each game or pair.")
    titles = list(dict.fromkeys(title for value in values for title in value))
    rows = (
        (f"entry {i}", [_cell(value.get(t)) for t in titles]) for i, value in enumerate(values, 1)
    )
    return Sheet(name, "entry 1", titles, rows, commas_in_numbers=True)
