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
    """Reads one file as PGN, JSON or CSV, going by its name and its content."""
    suffix = os.path.splitext(name.removesuffix(".gz"))[1].lower()
    if suffix == ".pgn" or (suffix not in (".csv", ".tsv") and _PGN.search(content[:10_000])):
        return pgn.read(name, content)
    if suffix in (".json", ".jsonl") or _JSON.match(content):
        return columns.read(sheets.from_json(name, content), named)
    return columns.read(sheets.from_csv(name, content, header, named), named)


def _warn_of_similar_names(names: set[str]) -> None:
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
    """Reads other tools' results from PGN, CSV or JSON files.

    Columns are recognised by their usual names, which docs/rating-files.md lists. Each keyword from
    `player1` on names a column whose name is not a usual one, and None leaves it to be recognised.

    Args:
        files: A path, or several. A file may be gzipped, and `-` is standard input. Files with the
            same content count once, with a warning.
        header: The columns of a CSV file that has no header, as a list or with commas between:
            `"black,white,games,black_wins"`. With None, the file has its own.
        player1: The column of the player who moves first.
        player2: The column of the other player. Give both players' columns or neither.
        result: The column of results such as `1-0`, or of the first player's score.
        winner: The column of the winner's name or seat.
        wins1: The column of the first player's wins.
        wins2: The column of the second player's wins.
        draws: The column of draws.
        games: The column of games played.
        opening: The column of openings. A pair's games that share one are one sample.

    Returns:
        A table that `fit` takes, with the columns `player1`, `player2`, `wins1`, `wins2`, `draws`,
        `opening` and `game`. Unfinished games are left out, with a warning, and counted in
        `attrs["unfinished"]`.

    Raises:
        ArenaError: If a file cannot be read, holds no games, has a negative count or an unknown
            result, or has columns that could be read two ways. It names the file and the cause.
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
    _warn_of_similar_names({*frame.player1, *frame.player2})
    frame.attrs = {"unfinished": unfinished, SEATLESS: seatless}
    return frame
