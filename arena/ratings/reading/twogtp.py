"""Reads the table of a match that gogui-twogtp writes.

Its `Black` and `White` are the programs' roles on the command line, and so are the B and W of its
results. Where ALT is 1, the program called White had the black stones.
"""

from __future__ import annotations

import re

from ..._errors import ArenaError
from . import cells, sgf
from .text import Found, tidy_cell

_NEEDED = ("GAME", "RES_B", "RES_W", "RES_R", "ALT", "DUP", "ERR")


def _read_verdicts(row: dict[str, str], meanings: cells.Meanings) -> set[cells.Outcome]:
    """Returns the referee's verdict, or else those that the programs gave."""
    if not row.keys() >= set(_NEEDED) or not {row["ALT"], row["ERR"]} <= {"0", "1"}:
        raise ArenaError(f"this row needs {', '.join(_NEEDED)}, with 0 or 1 for ALT and ERR.")
    if row["ERR"] == "1":
        return set()
    referee = sgf.parse_result(row["RES_R"], meanings)
    if referee:
        return {referee}
    return {sgf.parse_result(row[column], meanings) for column in ("RES_B", "RES_W")} - {None}


def read(name: str, content: str, meanings: cells.Meanings) -> Found:
    """Returns the results of one table, or of several that were joined."""
    found, disputed, commented = Found(), [], []
    properties: dict[str, str] = {}
    titles: list[str] = []
    for number, line in enumerate(content.split("\n"), 1):
        parts = list(map(tidy_cell, line.split("\t"))) if "\t" in line.strip() else line.split()
        if re.match(r"\s*#\s*GAME\s+RES_B", line):
            titles, table = line.replace("#", "").split(), number
            players = [properties.get(f"{c}Label") or properties.get(c) for c in ("Black", "White")]
            properties = {}
            if not all(players):
                raise ArenaError(
                    f"{name}, line {number}: name the programs above this, as '# Black: NAME' "
                    "and '# White: NAME'."
                )
        elif line.lstrip().startswith("#"):
            if titles and len(parts) >= len(titles) - 1 and "\t" in line.strip():
                commented.append(f"line {number}")
            key, _, value = line.partition(":")
            properties[key.strip("# \t")] = tidy_cell(value)
        elif any(parts) and (titles or parts[0].isdigit()):
            row = dict(zip(titles, parts, strict=False))
            try:
                verdicts = _read_verdicts(row, meanings)
            except ArenaError as error:
                raise ArenaError(f"{name}, line {number}: {error}") from None
            if len(verdicts) > 1:
                disputed.append(f"line {number}")
            elif not (verdicts and (result := verdicts.pop())):
                found.unfinished += 1
            else:
                step = -1 if row["ALT"] == "1" else 1
                # DUP is the number of the game that this repeats, with a ? if it only nearly does.
                game = f"{name}:{table}, game {row['DUP'] if row['DUP'].isdigit() else row['GAME']}"
                found.rows.append((*players[::step], *result[:2][::step], result[2], None, game))
    found.doubt("left out a row that starts with #", commented)
    found.doubt("left out a game whose programs disagree on the winner, with no referee", disputed)
    return found
