"""Reads the players, results and openings of PGN games. Moves are compared, and never played."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..._errors import ArenaError
from .text import Found, tidy

_TOKEN = re.compile(
    r"""\[[ \t]*(?P<tag>\w+)[ \t]*"(?P<value>(?:[^"\\\n]|\\.|"(?![ \t]*\]))*)"[ \t]*\]
    | \{(?P<comment>[^}]*)\} | (?:;|^%)[^\n]*
    | (?P<broken>\[[^\n]*|\{)
    | (?P<open>\() | (?P<close>\))
    | (?P<moves>[^\[{;()\n]+)""",
    re.VERBOSE | re.MULTILINE,
)
_NOT_MOVES = re.compile(r"\b\d+\.+|\$\d+|[!?+#]")
_OUTCOMES = {"1-0": (1, 0, 0), "0-1": (0, 1, 0), "1/2-1/2": (0, 0, 1), "*": None}
_SPELLINGS = {"½-½": "1/2-1/2", "1/2": "1/2-1/2", "0.5-0.5": "1/2-1/2"}
_START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -"


@dataclass
class _Game:
    offset: int
    tags: dict[str, str] = field(default_factory=dict)
    moves: list[str] = field(default_factory=list)
    book: int = 0  # how many of the moves came from an opening book
    ending: str | None = None


def _spelt(result: str) -> str:
    """Returns a result in PGN's standard spelling."""
    result = result.replace(" ", "").replace("–", "-")
    return _SPELLINGS.get(result, result)


def _fault(name: str, content: str, offset: int, cause: str) -> ArenaError:
    """Returns an error that names the file, and the line that `offset` is in."""
    return ArenaError(f"{name}, line {content.count(chr(10), 0, offset) + 1}: {cause}")


def _games(name: str, content: str) -> Iterator[_Game]:
    """Yields each game's tags and main line, without variations, comments or move numbers."""
    game, depth = None, 0
    for token in _TOKEN.finditer(content):
        kind = token.lastgroup
        if kind == "value":
            tag = token["tag"].lower()
            if game is None or game.moves or game.ending or tag in game.tags:
                yield from [game] if game else []
                game, depth = _Game(token.start()), 0
            game.tags[tag] = tidy(re.sub(r'\\([\\"])', r"\1", token["value"]))
        elif kind == "broken" and re.match(r'\[\s*\w+\s*"', token[0]):
            raise _fault(name, content, token.start(), 'this tag is not like [White "name"].')
        elif game is None or game.ending:  # a title, or a note between games
            continue
        elif kind == "comment":
            # An unclosed comment runs on to the } of a later game's, and would hide that game.
            if re.search(r'^\[White\s+"', token["comment"], re.MULTILINE):
                raise _fault(name, content, token.start(), "this comment has no closing }.")
            if not depth and token["comment"].strip().startswith("book"):
                game.book = len(game.moves)
        elif kind in ("open", "close"):
            depth = max(0, depth + (1 if kind == "open" else -1))
        elif kind == "moves" and not depth:
            game.moves += _NOT_MOVES.sub(" ", token[0]).split()
            if game.moves and _spelt(game.moves[-1]) in _OUTCOMES:
                game.ending = _spelt(game.moves.pop())
    yield from [game] if game else []


def _outcome(game: _Game) -> tuple[int, int, int] | None:
    """Returns White's wins, Black's wins and draws, or None for an unfinished game."""
    for tag in ("white", "black"):
        if game.tags.get(tag, "?") in ("", "?"):
            raise ArenaError(f"this game does not name its {tag.title()} player.")
    stated = _spelt(game.tags.get("result") or game.ending or "*")
    if stated not in _OUTCOMES:
        raise ArenaError(f"the result {stated!r} is not one of {', '.join(_OUTCOMES)}.")
    if game.ending not in (None, "*", stated):
        raise ArenaError(f"this game's Result is {stated}, but its moves end in {game.ending}.")
    return _OUTCOMES[stated]


def read(name: str, content: str) -> Found:
    found, rounds = Found(), []
    for game in _games(name, content):
        try:
            outcome = _outcome(game)
        except ArenaError as error:
            raise _fault(name, content, game.offset, str(error)) from None
        if outcome is None:
            found.unfinished += 1
            continue
        tags = game.tags
        position = " ".join(tags.get("fen", "").split()[:4]).replace(_START, "")
        opening = " ".join([position, *game.moves[: game.book]]).strip()
        line = f"{position} {game.moves} {outcome}".encode()
        identity = hashlib.blake2b(line, digest_size=8).hexdigest() if game.moves[1:] else None
        found.rows.append((tags["white"], tags["black"], *outcome, opening or None, identity))
        known = tags.get("round", "?") not in ("", "?", "-")
        rounds.append(f"{name}: {tags.get('event', '')}, round {tags['round']}" if known else None)

    # With no opening given, two players' only games in a round, one from each seat, are a pair.
    seats = Counter((*row[:2], label) for row, label in zip(found.rows, rounds, strict=True))
    for i, (row, label) in enumerate(zip(found.rows, rounds, strict=True)):
        if not row[5] and seats[row[0], row[1], label] == seats[row[1], row[0], label] == 1:
            found.rows[i] = (*row[:5], label, row[6])
    return found
