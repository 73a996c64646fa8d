"""Finds the secrets in tables: in the cell after a secret's name, or in the column under one."""

from __future__ import annotations

import re
from collections.abc import Iterator

from .labels import find_endings
from .names import Kind, classify_key, is_credential, is_wordy

_NAME = re.compile(r"(?i:api )?[\w.-]+\Z")
_NEXT_CELL = re.compile(
    r"""["'`*]*(?P<gap>[ \t]*[|│┃║][ \t]*|[ ]?\.{2,}:?[ ]*|[,;\t]|[ ]{2,})["'`]?"""
    r"""(?P<text>(?<=")[^"\n]++(?=")|[^\s"'`,;|│┃║]++)["'`]?(?P<last>[ \t|│┃║]*\r?$)?""",
    re.MULTILINE,
)


def _is_secret_cell(name: str, value: str) -> bool:
    """Wants more evidence under a name such as `token`, which may head a vocabulary."""
    sure = classify_key(name) in (Kind.SURE, Kind.HOOK)
    likely = sure or re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[ -~]{12,}", value)
    return bool(likely) and is_credential(name, value)


def find_in_rows(text: str) -> Iterator[tuple[int, int]]:
    """Yields in order the span of each secret in a row like `api_key,V` or `| api_key | V |`."""
    position = 0
    for end in find_endings(text):
        if end <= position or not (cell := _NEXT_CELL.match(text, end)):
            continue
        name = _NAME.search(text, max(end - 64, position), end)
        if len(cell["text"]) > 200:  # read once, however many names are in it
            position = cell.end("text")
        if not name or not _is_secret_cell(name[0], cell["text"]):
            continue
        # Words may be the next title of a header, unless they are all that a password's row has.
        line = text.rfind("\n", 0, end) + 1
        alone = cell["last"] is not None and not text[line : name.start()].strip(' \t"|│┃║')
        header = not line and cell["gap"] in ",;\t"
        password = alone and not header and "pass" in name[0].lower()
        if password or not is_wordy(cell["text"]):
            yield cell.start("text"), (position := cell.end("text"))


class Columns:
    """The columns of a CSV or TSV file, given its start. `names` has those named like a secret."""

    def __init__(self, start: str) -> None:
        start = re.sub(r"\A\ufeff?(?:\s*#.*\n|\s*\n)*", "", start)
        mark = max(",\t;|", key=start.partition("\n")[0].count)
        self._cell = re.compile(
            rf"""[ ]*(?:"(?P<quoted>(?:[^"]|"")*+)"?)?(?P<bare>[^{mark}\r\n]*)(?P<end>\r\n|.|\Z)""",
            re.DOTALL,
        )
        self.names: dict[int, str] = {}
        for column, cell in self._list_cells(start):
            if classify_key(title := (cell["quoted"] or cell["bare"]).strip()):
                self.names[column] = title
            if cell["end"] != mark:
                break

    def _list_cells(self, rows: str) -> Iterator[tuple[int, re.Match[str]]]:
        column = 0
        for cell in self._cell.finditer(rows):
            yield column, cell
            column = 0 if cell["end"] in "\r\n" else column + 1

    def find_last_row(self, rows: str) -> int:
        """Returns where the last row starts, which may not be whole."""
        cells = self._list_cells(rows[:-1])  # a last \r may be half of a line's end
        return max((cell.start() for column, cell in cells if cell[0] and not column), default=0)

    def find_secrets(self, rows: str) -> Iterator[tuple[int, int]]:
        """Yields in order the span of each secret in some whole rows."""
        for column, cell in self._list_cells(rows) if self.names else ():
            part = "quoted" if cell["quoted"] else "bare"
            if column in self.names and _is_secret_cell(self.names[column], cell[part].strip()):
                yield cell.span(part)
