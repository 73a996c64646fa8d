"""Reads Go's files: SGF games, one or many in any layout, and gogui-twogtp's table of a match."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._errors import ArenaError
from . import cells
from .text import Found, tidy_cell

_START = re.compile(r"\(\s*;|P[BW]\[")  # the latter finds a game whose start is missing
_VALUE = r"\[[^\\\]]*+(?:\\.[^\\\]]*+)*\]"
_TOKEN = re.compile(rf"[\s;]*+(?:([A-Za-z]++)((?:\s*+{_VALUE})+)|(.?))", re.DOTALL)
_ABOUT = ("PB", "PW", "RE")
_PLAY = {"B", "W", "AB", "AW", "SZ", "KM"}
_READABLE = re.compile(r"utf.*|.*ascii|.*8859-1|latin.*|.*1252|", re.IGNORECASE)
_NEEDED = ("GAME", "RES_B", "RES_W", "RES_R", "ALT", "DUP", "ERR")


@dataclass
class _Game:
    line: int
    properties: dict[str, str] = field(default_factory=dict)  # as written, in their brackets
    play: list[str] = field(default_factory=list)  # the main line's moves, and how it was set up

    def text(self, name: str) -> str:
        return tidy_cell(re.sub(r"\\\n|\\(.)", r"\1", self.properties.get(name, "").strip()[1:-1]))


def _split_games(name: str, content: str) -> Iterator[_Game]:
    """Yields each game tree's main line, which takes the first variation at each fork."""

    def fault(offset: int, cause: str) -> ArenaError:
        return ArenaError(f"{name}, line {content.count(chr(10), 0, offset) + 1}: {cause}")

    at, counted, line = 0, 0, 1
    while start := _START.search(content, at):
        line, counted = line + content.count("\n", counted, start.start()), start.start()
        if start[0][0] != "(":
            raise fault(counted, "this game does not start with '(;'.")
        game, depth, main = _Game(line), 1, True
        for token in _TOKEN.finditer(content, start.end()):
            key, values, mark = token.groups()
            if key:
                # Old files pad a property's name with small letters, as in PlayerBlack.
                key = key if key.isupper() else re.sub("[a-z]", "", key) or key.upper()
                if key in _ABOUT and (not main or game.properties.get(key, values) != values):
                    raise fault(
                        token.end(), f"the game from line {line} has a second {key}; end it with )."
                    )
                if main and key in _PLAY:
                    game.play.append(key + values)
                elif main:
                    game.properties.setdefault(key, values)
            elif mark == "(":
                depth += 1
            elif mark == ")":
                depth, main, at = depth - 1, False, token.end()
                if not depth:
                    break
            else:
                raise fault(
                    token.end() if mark else counted,
                    "this game is cut short, or has a ] in its text with no \\ before it.",
                )
        yield game


def _parse_result(result: str, meanings: cells.Meanings) -> cells.Outcome:
    """Reads a result such as B+R, as Black's wins, White's and draws. None is no result."""
    key = cells.normalise_cell(result)
    if key in meanings:
        return meanings[key]
    if won := re.fullmatch(r"(b|w|black|white)(\+.*)?", key):
        return cells.FIRST if won[1][0] == "b" else cells.SECOND
    if key == "0" or key in cells.DRAWN:
        return cells.DRAW
    if key and key not in cells.UNFINISHED:
        raise cells.make_unknown_error("result", result, "B+, W+, 0 for a draw, or ?")
    return None


def read(name: str, content: str, meanings: cells.Meanings) -> Found:
    """Returns a file's results, with Black as the first player."""
    found, handicapped, foreign = Found(), [], []
    for game in _split_games(name, content):
        place, players = f"line {game.line}", (game.text("PB"), game.text("PW"))
        try:
            result = _parse_result(game.text("RE"), meanings)
            if result and not {"", "?"}.isdisjoint(players):
                raise ArenaError("this game does not name both its players, in PB and PW.")
        except ArenaError as error:
            raise ArenaError(f"{name}, {place}: {error}") from None
        if result is None:
            found.unfinished += 1
            continue
        if game.text("HA") not in ("", "0", "1"):
            handicapped.append(place)
        if not "".join(players).isascii() and not _READABLE.fullmatch(game.text("CA")):
            foreign.append(place)
        moves = sum(step.startswith(("B", "W")) for step in game.play)
        line = "".join(f"{''.join(game.play)} {result}".split()).encode()
        identity = hashlib.blake2b(line, digest_size=8).hexdigest() if moves > 1 else None
        found.rows.append((*players, *result, None, identity))
    found.doubt("a game with a handicap counts as an even one", handicapped)
    found.doubt("CA names an encoding that is not read; if names are garbled, use UTF-8", foreign)
    return found


def _read_verdicts(row: dict[str, str], meanings: cells.Meanings) -> set[cells.Outcome]:
    """Returns the referee's verdict, or else those that the programs gave."""
    if not row.keys() >= set(_NEEDED) or not {row["ALT"], row["ERR"]} <= {"0", "1"}:
        raise ArenaError(f"this row needs {', '.join(_NEEDED)}, with 0 or 1 for ALT and ERR.")
    if row["ERR"] == "1":
        return set()
    if referee := _parse_result(row["RES_R"], meanings):
        return {referee}
    return {_parse_result(row[column], meanings) for column in ("RES_B", "RES_W")} - {None}


def read_twogtp(name: str, content: str, meanings: cells.Meanings) -> Found:
    """Returns the results of one table, or of several that were joined.

    Its `Black` and `White` are the programs' roles on the command line, and so are the B and W of
    its results. Where ALT is 1, the program called White had the black stones.
    """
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
