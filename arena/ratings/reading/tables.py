"""Finds the header and the rows of a CSV or JSON file. Every cell stays text."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import math
import re
import sys
from collections.abc import Iterator

from ..._errors import ArenaError
from .columns import Sheet, key, known, usable
from .text import tidy

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_Rows = Iterator[tuple[int, list[str]]]


@contextlib.contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """Lifts the csv module's limit, which the whole process shares, for a while."""
    limit = csv.field_size_limit(sys.maxsize)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _rows(name: str, lines: list[str], separator: str, strict: bool = True) -> _Rows:
    """Yields each row that is not blank, with its line. If `strict`, a stray quote is refused."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if strict and reader.line_num > line:
            # A stray quote swallows the rows up to the next quote, which then does not end a cell.
            spanned = (re.sub('" +', '"', text) for text in lines[line - 1 : reader.line_num])
            try:
                list(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise ArenaError(f"{name}, line {line}: a quote is never closed.") from None
        if any(cells := [tidy(cell) for cell in cells]):
            yield line, cells
        line = reader.line_num + 1


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


@_cells_of_any_length()
def from_csv(name: str, content: str, header: list[str] | None, named: dict[str, str]) -> Sheet:
    """Reads CSV, with whichever separator and first row look most like a header."""

    def likeness(cells: list[str]) -> float:
        if header:  # the first row with room for two players and an outcome
            return _filled(cells) >= min(_filled(header), 3)
        usual = len({key(cell) for cell in cells if known(cell, named)})
        # The first row that will do is the header. A later one may be text in a long cell.
        return math.inf if usual > 1 and usable(cells, named) else usual + (len(cells) > 1) / 2

    lines = io.StringIO(content).readlines()
    candidates = [
        (likeness(cells), -line, len(cells), separator)
        for separator in _SEPARATORS
        for line, cells in itertools.islice(_rows(name, lines, separator, False), _TITLE_ROWS)
    ]
    _, start, _, separator = max(candidates, default=(0, 0, 0, ","))
    rows = list(_rows(name, lines, separator))
    skipped = [f"line {line}" for line, cells in rows if line < -start and _filled(cells) > 2]
    rest = (row for row in rows if row[0] >= -start)
    line, titles = (0, list(map(tidy, header))) if header else next(rest, (1, []))
    keys = [key(title) for title in titles if title]

    def body() -> Iterator[tuple[str, list[str]]]:
        for line, cells in rest:
            if _filled(cells) == 1 and cells[0].startswith("#"):
                continue
            # Files that were joined repeat their header.
            if cells[0].lower() == titles[0].lower() and [key(c) for c in cells if c] == keys:
                continue
            if any(cells[len(titles) :]):
                raise ArenaError(
                    f"{name}, line {line}: there are {len(cells)} cells under {len(titles)} "
                    f"columns; put quotes around any that holds {separator!r}."
                )
            yield f"line {line}", cells + [""] * (len(titles) - len(cells))

    top = "--header" if header else f"line {line}"
    return Sheet(name, top, titles, body(), commas_in_numbers=separator == ",", skipped=skipped)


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
        (f"entry {i}", [_cell(value.get(t)) for t in titles]) for i, value in enumerate(values, 1)
    )
    return Sheet(name, "entry 1", titles, rows, commas_in_numbers=True)
