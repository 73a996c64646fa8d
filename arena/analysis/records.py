"""The games whose moves a tournament kept."""

from __future__ import annotations

import re
from dataclasses import dataclass
from html import escape

import pandas as pd

from .. import _drawing
from .._errors import ArenaError, whole
from .._ledger import Ledger
from . import standings, tables

# Inline, so that it needs no ids and works in a notebook and in a page alike.
_STEP = (
    "this.parentNode.querySelectorAll('.stone').forEach("
    "(stone, i) => stone.style.display = i < this.value ? '' : 'none');"
    "this.nextElementSibling.textContent = this.value"
)


def _sgf_text(text: str) -> str:
    return re.sub(r"([\\\]])", r"\\\1", text)


@dataclass(frozen=True, repr=False)
class Game:
    """One game. In Jupyter it shows as a board, with a slider that steps through it."""

    rules: str
    players: tuple[str, str]
    """By seat: the first moves first."""
    moves: tuple[str | int, ...]
    """Names such as `c3`, or actions if the world has no names."""
    winner: int | None
    """A seat, or None for a draw."""

    def _hex_size(self) -> int | None:
        named = re.match(r"hex-(\d+)/", self.rules)
        return int(named[1]) if named else None

    def _size(self, job: str) -> int:
        if (size := self._hex_size()) is None:
            raise ArenaError(f"Cannot {job} a game of {self.rules}; see its .moves.")
        return size

    def svg(self, moves: int | None = None) -> str:
        """Returns a picture of the board after that many moves, by default all."""
        size, length = self._size("draw"), len(self.moves)
        shown = map(
            str, self.moves[: length if moves is None else whole("moves", moves, 0, length)]
        )
        stones = ((int(m[1:]) - 1, ord(m[0]) - 97, i % 2, i + 1) for i, m in enumerate(shown))
        return _drawing.hex_board(size, stones)

    def sgf(self) -> str:
        """Returns the game as SGF. Hex is game 11 there, and its moves keep their names."""
        size, (black, white) = self._size("write SGF for"), map(_sgf_text, self.players)
        result = "0" if self.winner is None else "BW"[self.winner] + "+"
        moves = "".join(f";{'BW'[i % 2]}[{move}]" for i, move in enumerate(self.moves))
        return f"(;FF[4]GM[11]CA[UTF-8]SZ[{size}]PB[{black}]PW[{white}]RE[{result}]\n{moves})\n"

    def __repr__(self) -> str:
        verb = {0: "beat", 1: "lost to", None: "drew with"}[self.winner]
        return f"{self.players[0]} {verb} {self.players[1]} in {len(self.moves)} moves"

    def _repr_html_(self) -> str:
        count, caption = len(self.moves), f"<div>{escape(repr(self))}</div>"
        if self._hex_size() is None:
            body = f"<pre>{escape(' '.join(map(str, self.moves)))}</pre>"
        else:
            slider = f'min="0" max="{count}" value="{count}" oninput="{escape(_STEP)}"'
            body = (
                f'{self.svg()}<br><input type="range" aria-label="move" {slider}> '
                f"<span>{count}</span>"
            )
        return f'<div class="eelo-game tex2jax_ignore mathjax_ignore">{caption}{body}</div>'


def kept(board: standings.Board) -> pd.DataFrame:
    ledger = Ledger()
    ids, names = ledger.ids(), ledger.names(board.preferred)
    ours = {ids.get(name) for name in board.snapshots.index}
    found = [
        Game(board.rules, (names[first], names[second]), tuple(moves), winner)
        for first, second, winner, moves in ledger.kept(board.rules)
        if first in ours or second in ours
    ]
    rows = [
        (*game.players, "" if game.winner is None else game.players[game.winner], len(game.moves))
        for game in found
    ]
    frame = pd.DataFrame(rows, columns=["player1", "player2", "winner", "moves"])
    return frame.assign(game=pd.Series(found, dtype=object))


def games(selection: tables.Selection = "*", **filters: object) -> pd.DataFrame:
    """Returns a row for each kept game of the selected runs' snapshots, with a `Game` in `game`.

    `filters`, such as `boardsize=7`, must leave one game and board size.
    """
    frame = kept(board := standings.one(selection, filters))
    if frame.empty:
        raise ArenaError(
            f"The ledger holds no moves for these snapshots in {board.rules}; "
            "`arena play` keeps those of each new pair's first game."
        )
    return frame
