"""Reads a file of solved positions: a JSON object, or EPD with `bm`, on each line."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..._errors import ArenaError
from ...ratings.reading import text
from ...worlds.moves import chess_notation, replaying

_EXAMPLE = '{"size": 5, "moves": ["c3", "b4"], "winning": ["c4"]}'
_KEYS = ("game", "size", "fen", "moves", "winning", "id", "comment")
_CHESS = "chess"
_EPD_POSITION = re.compile(r"\W*\S+(?:\s+[^\s;]+){3}(?:\s+\d+\s+\d+\b)?")


@dataclass(frozen=True)
class SolvedPosition:
    """One line of a file, not yet checked against a game.

    `moves` reach the position, and may start with a FEN. `winning` is None if every move wins but
    those in `losing`. A `game` or a `size` of None suits any.
    """

    number: int
    moves: tuple[Any, ...]
    winning: tuple[Any, ...] | None
    losing: tuple[Any, ...] = ()
    game: str | None = None
    size: int | None = None

    @property
    def numbered(self) -> bool:
        """Whether its moves are actions' numbers, and not names."""
        return any(isinstance(move, int) for move in (*self.moves, *(self.winning or ())))


def _normalise_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Returns a JSON object with its keys in lower case, and `size` for `boardsize`."""
    fields = {re.sub("^board_?size$", "size", key.strip().lower()): value for key, value in pairs}
    if len(fields) < len(pairs):
        raise ArenaError("a key is given twice; keep one.")
    return fields


def _parse_moves(fields: dict[str, Any], key: str) -> tuple[Any, ...]:
    if (moves := fields.get(key)) is None:
        raise ArenaError(f'this has no "{key}"; write it like {_EXAMPLE}, with [] for none.')
    listed = isinstance(moves, list) and all(type(move) in (str, int) for move in moves)
    if not (listed or isinstance(moves, str)):
        raise ArenaError(f'"{key}" is {json.dumps(moves):.60}; give a list of names or actions.')
    return replaying.parse_openings([moves])[0]


def _parse_json(number: int, row: str, ignored: dict[str, int]) -> SolvedPosition:
    """Reads a JSON object, and notes in `ignored` the first line of each unknown key."""
    try:
        fields = json.loads(row, object_pairs_hook=_normalise_keys)
    except ArenaError:
        raise
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large").removesuffix(" at")
        raise ArenaError(f"this is not JSON ({cause}); write each line like {_EXAMPLE}.") from None
    for key in fields.keys() - _KEYS:
        ignored.setdefault(key, number)
    game, size, fen = (fields.get(key) for key in ("game", "size", "fen"))
    if size is not None and not re.fullmatch(r"[1-9]\d{0,8}(\.0)?", str(size)):
        raise ArenaError(f'"size" is {json.dumps(size):.60}; give the side of the board, as 5.')
    if game is not None and not isinstance(game, str):
        raise ArenaError(f'"game" is {json.dumps(game):.60}; give its name, such as "hex".')
    if fen is not None and not chess_notation.is_position(fen):
        raise ArenaError(f'"fen" is {json.dumps(fen):.60}; give a chess position, or leave it out.')
    if fen is None:
        moves = _parse_moves(fields, "moves")
    else:
        moves = (fen, *_parse_moves({"moves": []} | fields, "moves"))
    winning, (start, played) = _parse_moves(fields, "winning"), replaying.split_position(moves)
    if len({type(move) for move in (*played, *winning)}) > 1:
        raise ArenaError("this mixes moves' names with actions' numbers; use one or the other.")
    game = game or (_CHESS if start else None)
    return SolvedPosition(number, moves, winning, game=game, size=size and int(float(size)))


def _split_operations(text: str) -> Iterator[list[str]]:
    """Yields the words of each operation. Published suites are looser than the standard."""
    for operation in text.replace(",", " ").split(";"):
        parts = [operation]
        if re.match(r"\s*[abd]m\b", operation, re.IGNORECASE):  # as in bm Rb5 dm 14
            parts = re.split(rf"\s(?={chess_notation.OPCODE})", operation)
        for part in parts:  # as in bm e8 = Q + !
            joined = re.sub(r"\s*=\s*", "=", part)
            if words := re.sub(r"\s+(?:[+#!?]+|e\.p\.)(?!\S)", "", joined).split():
                yield words


def _parse_epd(number: int, row: str, fen: str) -> SolvedPosition:
    """Reads a position's best moves, `bm`, and its moves to avoid, `am`."""
    if row.startswith('"') and row.endswith('"'):  # as a spreadsheet saves a cell
        row = row[1:-1].replace('""', '"')
    rest = re.sub(r'"[^"]*"', " ", _EPD_POSITION.sub("", row, count=1))
    if '"' in rest:
        raise ArenaError('a quotation is still open; close it with ".')
    if re.search(r"\w+(?:/\w+){7}\s+[wb]\s", rest):
        raise ArenaError("this has two positions; give each its own line.")
    found: dict[str, tuple[str, ...]] = {}
    for code, *moves in _split_operations(re.sub(r"\s#.*", "", rest)):
        if (code := code.lower()) == "moves":
            raise ArenaError("EPD has no moves after its position; give the FEN that they reach.")
        if code in ("bm", "am"):
            if code in found or not moves:
                raise ArenaError(f"give {code} once, with all of its moves, as in {code} Nf3 e4;")
            found[code] = tuple(moves)
    if not found:
        raise ArenaError("this position has no best move; add one, as in bm Nf3;")
    return SolvedPosition(number, (fen,), found.get("bm"), found.get("am", ()), _CHESS)


def read_positions(name: str) -> list[SolvedPosition]:
    """Returns a file's positions. Blank lines, and those that start with #, are skipped."""
    found, ignored = list[SolvedPosition](), dict[str, int]()
    for number, row in enumerate(map(str.strip, text.read_text(name).split("\n")), 1):
        try:
            if row.startswith("{"):
                found.append(_parse_json(number, row, ignored))
            elif fen := chess_notation.split_position(row)[0]:
                found.append(_parse_epd(number, row, fen))
            elif row and not row.startswith("#"):
                fix = f"write each line like {_EXAMPLE}, or as EPD"
                raise ArenaError(f"{row!r:.40} is no position; {fix}.")
        except ArenaError as error:
            raise ArenaError(f"{name}, line {number}: {error}") from None
    if not found:
        raise ArenaError(f"{name} holds no positions; write each line like {_EXAMPLE}.")
    if ignored:
        keys = ", ".join(f"{key!r:.40} (line {ignored[key]})" for key in sorted(ignored)[:5])
        warnings.warn(f"Ignored {keys} in {name}; the keys are {', '.join(_KEYS)}.", stacklevel=3)
    return found
