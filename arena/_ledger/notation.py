"""One game, move by move: drawn, and written as SGF or PGN."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

from .. import _drawing
from .._errors import ArenaError, checked_int
from .tables import BOOK_MARK, Ledger

_GO_COLUMNS = "abcdefghjklmnopqrstuvwxyz"
# The slider's script. It is inline, so it needs no ids and works in a notebook and a page alike.
_STEP = (
    "this.parentNode.querySelectorAll('.stone').forEach("
    "(stone, i) => stone.style.display = i < this.value ? '' : 'none');"
    "this.nextElementSibling.textContent = this.value"
)


def _sgf_text(text: str) -> str:
    return re.sub(r"([\\\]])", r"\\\1", text)


def _pgn_text(text: str) -> str:
    return re.sub(r'([\\"])', r"\\\1", " ".join(text.split()))


def _go_point(move: object, size: int) -> str:
    """Returns a GTP move as an SGF point. SGF counts rows from the top, and has the letter i."""
    if (name := str(move)) == "pass":
        return ""
    return chr(97 + _GO_COLUMNS.index(name[0])) + chr(97 + size - int(name[1:]))


@dataclass(frozen=True, repr=False)
class Game:
    """One game, move by move, as `games` returns it.

    In Jupyter a built-in game shows as a board, with a slider that steps through it.

    Attributes:
        rules: The ledger's name for the game and its settings, such as `hex-7/v1`.
        players: The players' names, by seat: the first moves first.
        moves: Names such as `c3`, or actions if the world has no names.
        winner: The winner's seat, or None for a draw.
        forfeit: Why the loser gave the game up, or None if it did not.
        opening: How many of the moves came from an opening book.
    """

    rules: str
    players: tuple[str, str]
    moves: tuple[str | int, ...]
    winner: int | None
    forfeit: str | None = None
    opening: int = 0

    def _hex_size(self) -> int | None:
        """Returns the side of the board, or None if the game is not Hex."""
        named = re.match(r"hex-(\d+)/", self.rules)
        return int(named[1]) if named else None

    def svg(self, moves: int | None = None) -> str:
        """Draws the board of a game of Hex, Connect Four, Othello, tic-tac-toe or Gomoku.

        Args:
            moves: How many of the moves to show. None shows them all.

        Returns:
            An SVG picture as text, with each stone numbered by its move.

        Raises:
            ArenaError: If it is any other game, or is shorter than `moves`.
        """
        if not _drawing.can_draw(self.rules):
            raise ArenaError(f"Cannot draw a game of {self.rules}; see its .moves.")
        if moves is not None:
            moves = checked_int("moves", moves, minimum=0, maximum=len(self.moves))
        return _drawing.as_svg(self.rules, list(map(str, self.moves[:moves])))

    def sgf(self) -> str:
        """Returns a game of Hex or Go as SGF text, in which Black moves first.

        Raises:
            ArenaError: If it is any other game.
        """
        if go := re.match(r"openspiel/go\(board_size=(\d+),komi=([^,)]+)", self.rules):
            head, moves = (
                f"GM[1]SZ[{go[1]}]KM[{go[2]}]",
                [_go_point(m, int(go[1])) for m in self.moves],
            )
        elif size := self._hex_size():
            head, moves = f"GM[11]SZ[{size}]", list(map(str, self.moves))
        else:
            raise ArenaError(f"SGF is for Hex and Go, and this is {self.rules}; use PGN.")
        how = "" if self.forfeit is None else "R" if self.forfeit == "resigned" else "F"
        result = "0" if self.winner is None else f"{'BW'[self.winner]}+{how}"
        black, white = map(_sgf_text, self.players)
        body = "".join(f";{'BW'[i % 2]}[{move}]" for i, move in enumerate(moves))
        note = f"GC[{_sgf_text(self.forfeit)}]" if self.forfeit else ""
        return f"(;FF[4]{head}CA[UTF-8]PB[{black}]PW[{white}]RE[{result}]{note}\n{body})\n"

    def pgn(self) -> str:
        """Returns the game as PGN text, in which White moves first.

        A game other than chess has a `Variant` tag. An opening's moves are commented `{book}`.
        """
        result = {0: "1-0", 1: "0-1", None: "1/2-1/2"}[self.winner]
        tags = {"Event": self.rules, "Site": "?", "Date": "????.??.??", "Round": "-"}
        tags |= {"White": self.players[0], "Black": self.players[1], "Result": result}
        if not self.rules.startswith("openspiel/chess("):
            tags["Variant"] = self.rules.partition(BOOK_MARK)[0]
        if self.forfeit:
            tags["Termination"] = f"the loser {self.forfeit}"
        words = (
            f"{i // 2 + 1}. " * (i % 2 == 0)
            + re.sub(r"[(){}\[\];]", "_", str(move))
            + " {book}" * (i < self.opening)
            for i, move in enumerate(self.moves)
        )
        text = textwrap.fill(" ".join([*words, result]), 79, break_on_hyphens=False)
        return (
            "".join(f'[{tag} "{_pgn_text(value)}"]\n' for tag, value in tags.items())
            + f"\n{text}\n"
        )

    def __repr__(self) -> str:
        why = f", when the loser {self.forfeit}" if self.forfeit else ""
        verb = {0: "beat", 1: "lost to", None: "drew with"}[self.winner]
        return f"{self.players[0]} {verb} {self.players[1]} in {len(self.moves)} moves{why}"

    def _repr_html_(self) -> str:
        count, caption = len(self.moves), f"<div>{escape(repr(self))}</div>"
        if not _drawing.can_draw(self.rules):
            body = f"<pre>{escape(' '.join(map(str, self.moves)))}</pre>"
        else:
            slider = f'min="0" max="{count}" value="{count}" oninput="{escape(_STEP)}"'
            body = (
                f'{self.svg()}<br><input type="range" aria-label="move" {slider}> '
                f"<span>{count}</span>"
            )
        return f'<div class="eelo-game tex2jax_ignore mathjax_ignore">{caption}{body}</div>'


def kept(
    ledger: Ledger,
    rules: str,
    preferred: Mapping[str, str] | None = None,
    among: Sequence[str] = (),
) -> list[Game]:
    """Returns the games whose moves were kept: all, or those between the player ids `among`."""
    names, book = ledger.names(preferred), {tuple(line) for line in ledger.openings(rules)}
    lengths, games = sorted({0, *map(len, book)}, reverse=True), []
    for first, second, winner, forfeit, moves in ledger.kept(rules, among):
        opening = next(n for n in lengths if not n or tuple(moves[:n]) in book)
        players = names[first], names[second]
        games.append(Game(rules, players, tuple(moves), winner, forfeit, opening))
    return games
