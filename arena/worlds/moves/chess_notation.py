"""Reads chess positions in FEN and EPD, and moves in SAN and its looser spellings."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

from ..._errors import IllegalMoveError

START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq - 0 1"
_RANKS = r"\w+(?:/\w*){6}"  # loose, so that a position with a mistake in it is still known for one
_LINE = re.compile(
    rf'[\s",;]*({_RANKS}\S*(?:\s+[^\s",;]+){{,3}})(\s+\d+\s+\d+(?![\w.]))?(.*)', re.S
)
_FIELDS = re.compile(r"([pnbrqkPNBRQK1-8/]+) ([wb]) (-|K?Q?k?q?) (-|[a-h][36]) (\d{1,4}) (\d{1,4})")
# EPD's usual operations, less the comments c1 to c8, which are also moves.
OPCODE = r"(?:[abdps]m|id|ce|pv|ac[dns]|c[09]|eco|hmvc|fmvn)\b"
_EMPTY = str.maketrans({str(n): "." * n for n in range(1, 9)})
# For each castling right, the king and the rook that it needs. Squares count from a8 to h1.
_HOMES = {"K": (60, 63, "KR"), "Q": (60, 56, "KR"), "k": (4, 7, "kr"), "q": (4, 0, "kr")}
_SAN = re.compile(r"([KQRBN]?)([a-h]?)([1-8]?)[-x]?([a-h][1-8])=?([QRBNqrbn]?)")
_PIECES = {"K": "KING", "Q": "QUEEN", "R": "ROOK", "B": "BISHOP", "N": "KNIGHT", "": "PAWN"}
# The square that each player's action moves to, which is the same in every position.
_targets: tuple[dict[int, str], ...] = ({}, {})


def is_position(item: object) -> bool:
    """Tells whether an item of an opening is meant as a position, and not as a move."""
    return isinstance(item, str) and re.match(_RANKS, item) is not None


def split_position(text: str) -> tuple[str | None, str]:
    """Returns the FEN of the position that a line starts with, if any, and the moves after it.

    Of EPD's operations, only those that give the two counters are read.
    """
    if not (found := _LINE.match(text)):
        return None, text
    rest = re.sub(r"\s#.*", "", re.sub(r'"[^"]*"', " ", found[3])).replace('"', " ")
    operations = dict(re.findall(r"\b(hmvc|fmvn)\s+(\d+)", rest))
    counters = found[2] or f" {operations.get('hmvc', 0)} {operations.get('fmvn', 1)}"
    moves, marked = re.subn(r"^\s*moves\b", "", rest)
    # Operations end in semicolons. Numbered moves or a second position must not be taken for them.
    has_operations = ";" in rest or re.match(rf"\s*{OPCODE}", rest)
    is_epd = has_operations and not marked and not re.search(rf"^\s*\d+\.|{_RANKS}", rest)
    return " ".join((found[1] + counters).split()), "" if is_epd else moves


def _is_attacked(board: str, square: int) -> bool:
    """Tells whether a lower-case piece attacks a square."""
    row, column = divmod(square, 8)
    for down, right in itertools.product(range(-2, 3), repeat=2):
        if abs(down * right) == 2:
            near, far = "n", ""
        elif max(abs(down), abs(right)) == 1:
            far = "qb" if down and right else "qr"
            near = far + "k" + "p" * (down == -1 and right != 0)
        else:
            continue
        y, x, reaching = row + down, column + right, near
        while far and 0 <= y < 8 and 0 <= x < 8 and board[8 * y + x] == ".":
            y, x, reaching = y + down, x + right, far
        if 0 <= y < 8 and 0 <= x < 8 and board[8 * y + x] in reaching:
            return True
    return False


def _why_illegal(fen: str) -> str | None:
    """Returns what is wrong with a position, or None."""
    if not (fields := _FIELDS.fullmatch(fen)):
        return f"is not like {START}"
    ranks, castling, passed = fields[1].translate(_EMPTY).split("/"), fields[3], fields[4]
    if list(map(len, ranks)) != [8] * 8:
        return "does not have eight ranks of eight squares"
    board = "".join(ranks)
    if board.count("K") != 1 or board.count("k") != 1:
        return "does not have one king on each side"
    if board.count(".") < 32 or "p" in (ranks[0] + ranks[7]).lower():
        return "has over 32 pieces, or a pawn on a back rank"
    for right, (king, rook, pieces) in _HOMES.items():
        if right in castling and board[king] + board[rook] != pieces:
            return f"has the castling right {right} with no king or rook at home, as in Chess960"
    # From here on the mover's pieces are in lower case, and its pawns move down the board.
    if fields[2] == "w":
        board = "".join(reversed(ranks)).swapcase()
    if passed != "-":
        file = board[ord(passed[0]) - ord("a") :: 8]
        if passed[1] != {"w": "6", "b": "3"}[fields[2]] or file[4:7] != "P..":
            return f"has the en passant square {passed}, which no pawn has just passed"
    is_in_check = _is_attacked(board, board.index("K"))
    return "has the side that is not to move in check" if is_in_check else None


def validate_position(text: str) -> str:
    """Returns a legal position as a FEN. OpenSpiel and engines crash on many illegal ones."""
    fen, rest = split_position(text)
    if fault := _why_illegal(text if fen is None or rest.strip() else fen):
        raise IllegalMoveError(f"the position {text[:100]!r} {fault}.")
    assert fen
    return re.sub(" 0$", " 1", fen)  # moves count from 1, but some programs write 0


def find_action(state: Any, text: str, decode: Callable[[int, Any], Any]) -> int | None:
    """Returns the one legal action that is written like `Nf3`, `Ngf3`, `Ng1-f3` or `g1f3`, or None.

    `decode` is OpenSpiel's `action_to_move`. This is far quicker than naming every legal action.
    """
    if not (written := _SAN.fullmatch(text)):
        return None
    piece, file, rank, target, promotion = written.groups()
    board, targets, found = state.board(), _targets[state.current_player()], []
    for candidate in state.legal_actions():
        if candidate not in targets:
            targets[candidate] = decode(candidate, board).to_lan()[2:4]
        if targets[candidate] != target:
            continue
        name = (move := decode(candidate, board)).to_lan()
        if piece or not (file and rank):
            if move.piece.type.name != _PIECES[piece] or move.is_castling():
                continue
            file = file or ("" if piece else target[0])  # a pawn's capture names its file
        if file in ("", name[0]) and rank in ("", name[1]) and name[4:] == promotion.lower():
            found.append(candidate)
    return found[0] if len(found) == 1 else None
