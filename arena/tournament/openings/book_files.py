"""Reads a file of openings: PGN games, or else moves or an EPD position on each line."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator

from ..._errors import ArenaError
from ...ratings.reading import text
from ...worlds.moves import chess_notation
from ...worlds.moves.replaying import Line

_RESULT = r"(?:1-0|0-1|1/2-1/2|½-½|\*)(?!\S)"
_TOKEN = re.compile(
    rf"""\[[ \t]*(?P<tag>\w+)[ \t]*"(?P<value>[^\n]*?)"[ \t]*\]
    | \{{[^{{}}]*\}} | (?:;|^[%\#])[^\n]* | \$\d+ | [!?]+ | e\.p\.
    | (?P<open>\() | (?P<close>\)) | (?P<result>{_RESULT})
    | (?P<number>\d+)(?P<dots>(?:[ ]?[.…])+)
    | (?P<move>[^\s\[\]{{}}();$*]+) | (?P<stray>\S)""",
    re.VERBOSE | re.MULTILINE,
)


class _Game:
    """The part of a PGN game that has been read. `line` is where it starts in its file."""

    def __init__(self, line: int) -> None:
        self.line, self.number = line, -1
        self.tags: dict[str, str] = {}
        self.moves: list[str] = []
        self.ended = False


def _read_games(name: str, content: str) -> Iterator[_Game]:
    """Yields each PGN game with its main line, and warns if there are variations."""
    game, line, offset, depth, variations = None, 1, 0, 0, 0

    def fault(cause: str) -> ArenaError:
        return ArenaError(f"{name}, line {line}: {cause}")

    for token in _TOKEN.finditer(content):
        line, offset = line + content.count("\n", offset, token.start()), token.start()
        kind, tag = token.lastgroup, (token["tag"] or "").lower()
        if kind is None and re.search(r'^\[\w+ "', token[0], re.MULTILINE):
            raise fault("this comment runs into the next game; close it with }.")
        if kind == "stray" or (kind == "close" and not depth):
            raise fault(f'this {token[0]} has no partner, or is in a tag unlike [FEN "..."].')
        if depth and tag:
            raise fault("a variation before this tag is still open; close it with ).")
        if kind in ("open", "close"):
            variations += not depth
            depth += 1 if kind == "open" else -1
        if depth or kind in (None, "close"):
            continue
        if game is None or game.ended or (tag and (game.moves or tag in game.tags)):
            yield from [game] if game else []
            game = _Game(line)
        if tag:
            game.tags[tag] = token["value"].strip()
        elif kind == "move":
            game.moves.append(token[0])
        elif kind == "result":
            game.ended = True
        elif token["dots"].strip() == ".":
            if int(token["number"][:9]) <= game.number:
                raise fault("the moves' numbers go back; end the game before this one with *.")
            game.number = int(token["number"][:9])
    if depth:
        raise fault("the last variation is still open; close it with ).")
    yield from [game] if game else []
    if variations:
        count = f"{variations:,} variation{'s' * (variations > 1)}"
        message = f"Left out {count} in {name}; an opening is a game's main line."
        warnings.warn(message, stacklevel=2)


def _read_pgn(name: str, content: str) -> Iterator[tuple[int, Line]]:
    for game in _read_games(name, content):
        fen = game.tags.get("fen")
        if fen and not chess_notation.is_position(fen):
            raise ArenaError(f"{name}, line {game.line}: this game's FEN is not a chess position.")
        if not fen and (game.tags.get("setup") == "1" or not (game.moves or game.ended)):
            raise ArenaError(f"{name}, line {game.line}: this game lacks its moves or its FEN.")
        yield game.line, [fen, *game.moves] if fen else game.moves


def _read_rows(content: str) -> Iterator[tuple[int, Line]]:
    for number, row in enumerate(content.split("\n"), 1):
        if chess_notation.split_position(row)[0]:  # EPD's operations may hold quotes and #
            yield number, row
        elif (moves := row.partition("#")[0]).strip(' \t,;"'):
            yield number, moves.replace('"', " ")


def read_openings(name: str) -> tuple[list[int], list[Line]]:
    """Returns the number of the line that each of a file's openings starts on, and the openings."""
    content = text.read_text(name)
    # With no tags, only the name tells a result from a move that is called 0-1.
    is_pgn = re.search(r'^\s?[ \t]*\[[ \t]*\w+[ \t]*"', content, re.MULTILINE) or (
        name.lower().removesuffix(".gz").endswith(".pgn") and re.search(_RESULT, content)
    )
    if not (found := list(_read_pgn(name, content) if is_pgn else _read_rows(content))):
        raise ArenaError(f"{name} holds no openings; write one to a line: c3 b4.")
    return [number for number, _ in found], [opening for _, opening in found]
