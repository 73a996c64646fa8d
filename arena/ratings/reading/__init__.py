"""Reads the results that other tools wrote. docs/rating-files.md describes what is understood."""

from __future__ import annotations

import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import pandas as pd

from ..._errors import ArenaError
from ..diagnostics import RatingWarning
from ..results import COLUMNS, SEATLESS
from . import columns, pgn, sheets, text

_PGN = re.compile(r'^\s*\[\s*(Event|White|Black|Result)\s+"', re.MULTILINE | re.IGNORECASE)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{])')
Path = str | os.PathLike[str]


def _file(name: str, content: str, header: list[str] | None, named: dict[str, str]) -> text.Found:
    suffix = os.path.splitext(name.removesuffix(".gz"))[1].lower()
    if suffix == ".pgn" or (suffix not in (".csv", ".tsv") and _PGN.search(content[:10_000])):
        return pgn.read(name, content)
    if suffix in (".json", ".jsonl") or _JSON.match(content):
        return columns.read(sheets.from_json(name, content), named)
    return columns.read(sheets.from_csv(name, content, header, named), named)


def _point_out_twins(names: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if twin != name:
            message = f"{twin!r} and {name!r} are rated as two players; spell them alike if not."
            warnings.warn(message, RatingWarning, 3)


def read(
    files: Path | Iterable[Path],
    *,
    header: str | Sequence[str] | None = None,
    player1: str | None = None,
    player2: str | None = None,
    result: str | None = None,
    winner: str | None = None,
    wins1: str | None = None,
    wins2: str | None = None,
    draws: str | None = None,
    games: str | None = None,
    opening: str | None = None,
) -> pd.DataFrame:
    """Returns the results in PGN, CSV or JSON files, as `fit` takes them. `-` is standard input.

    `header` names the columns of a CSV file that does not: `"black,white,games,black_wins"`. Each
    other keyword names the column that holds that thing, where its name is not a usual one.
    Unfinished games are left out, with a warning, and counted in `attrs["unfinished"]`.
    """
    given = dict(locals())
    named = {role: str(given[role]) for role in columns.ROLES if given.get(role) is not None}
    titles = header.split(",") if isinstance(header, str) else list(header or ())
    if hasattr(files, "read"):
        raise ArenaError("Give a file's name, and not an open file.")
    rows, unfinished, seatless, seen = [], 0, [], dict[str, str]()
    for path in [files] if isinstance(files, str | os.PathLike) else files:
        name = os.fspath(path)
        content = text.load(name)
        if content in seen:
            message = f"{name} is the same as {seen[content]}, and counts only once."
            warnings.warn(message, RatingWarning, 2)
            continue
        seen[content] = name
        found = _file(name, content, titles or None, named)
        if not found.rows and not found.unfinished:
            raise ArenaError(f"{name} holds no games.")
        rows += found.rows
        unfinished += found.unfinished
        seatless += [] if found.seats else [name]
    if unfinished:
        plural = "" if unfinished == 1 else "s"
        warnings.warn(f"Left out {unfinished:,} unfinished game{plural}.", RatingWarning, 2)
    frame = pd.DataFrame(rows, columns=list(COLUMNS))
    _point_out_twins({*frame.player1, *frame.player2})
    frame.attrs = {"unfinished": unfinished, SEATLESS: seatless}
    return frame
