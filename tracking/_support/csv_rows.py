"""Splits a CSV file that a user saved into rows, and finds its header and its separator."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Iterator

_TITLE_ROWS = 50
Row = tuple[int, list[str]]  # the number of its first line, and its cells


def split_rows(lines: list[str], separator: str, strict: bool = True) -> Iterator[Row]:
    """Yields each row that is not blank. If `strict`, a stray quote raises csv.Error."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if strict and reader.line_num > line:
            # A stray quote swallows the rows up to the next quote, which then does not end a cell.
            spanned = (re.sub('" +', '"', text) for text in lines[line - 1 : reader.line_num])
            try:
                list(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                raise csv.Error(f"line {line}: a quote is never closed") from None
        if any(cells := [cell.strip() for cell in cells]):
            yield line, cells
        line = reader.line_num + 1


def find_header(
    lines: list[str], separators: str, score: Callable[[list[str]], float]
) -> tuple[int, str]:
    """Returns the line and the separator that give the first row with the highest score.

    csv.Sniffer would not do: it goes by counts of characters, which title rows and text upset.
    """
    candidates = (
        (score(cells), -line, len(cells), separator)
        for separator in separators
        for line, cells in itertools.islice(split_rows(lines, separator, False), _TITLE_ROWS)
    )
    _, line, _, separator = max(candidates, key=lambda c: c[:3], default=(0, -1, 0, ","))
    return -line, separator
