"""One game, move by move: drawn, and written as SGF or PGN."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from .. import _drawing
from .._errors import ArenaError, check_int
from .conditions import BOOK_MARK
from .tables import Ledger

_GO_COLUMNS = "abcdefghjklmnopqrstuvwxyz"
_NOTE = re.compile(r"\[(deal|chance|score): (.*)\]")  # among a kept game's moves
# The slider's script. It is inline, so it needs no ids and works in a notebook and a page alike.
_STEP = (
    "this.parentNode.querySelectorAll('.stone').forEach("
    "(stone, i) => stone.style.display = i < this.value ? '' : 'none');"
    "this.nextElementSibling.textContent = this.value"
)
# A browser would put the slider back after Back or a reload, and tell no script. This stops that.
_FORGET = 'autocomplete="off"'
# A notebook has its own uses for the keys that move a slider. It still gets all the others.
_KEEP_KEYS = "/^(Arrow|Page|Home|End)/.test(event.key) && event.stopPropagation()"
_FOCUS = "this.parentNode.querySelector('input').focus({preventScroll: true})"

# PGN's `Termination` for each way that a forfeit's reason starts. Any other is a rules infraction.
_TERMINATIONS = {"resigned": "normal", "gave no answer": "time forfeit", "crashed": "abandoned"}


def _escape_sgf(text: str) -> str:
    return re.sub(r"([\\\]])", r"\\\1", text)


def _escape_pgn(text: str) -> str:
    return re.sub(r'([\\"])', r"\\\1", " ".join(text.split()))


def _write_comment(text: str) -> str:
    return "{" + " ".join(re.sub(r"[{}\[\]%]", "_", text).split()) + "}"


def _go_point(move: object, size: int) -> str:
    """Returns a GTP move as an SGF point. SGF counts rows from the top, and has the letter i."""
    if (name := str(move)) == "pass":
        return ""
    return chr(97 + _GO_COLUMNS.index(name[0])) + chr(97 + size - int(name[1:]))


@dataclass(frozen=True, repr=False)
class Game:
    """One game, move by move, as `games` returns it.

    In Jupyter a built-in game shows as a board, with a slider that steps through it. After a click
    on either, so do the arrow keys.

    Attributes:
        rules: The ledger's name for the game and its settings, such as `hex-7/v1`.
        players: The players' names, by seat: the first moves first, or in chess is White.
        moves: Names such as `c3`, or actions if the world has no names.
        winner: The winner's seat, or None for a draw.
        forfeit: Why the loser gave the game up, or None if it did not.
        opening: How many of the moves came from an opening book.
        fen: The chess position that the moves start from, or None for the game's usual start.
        deal: The seed of its chance, or None. `world.deal` of it, and then `moves`, replay it.
        score: The first player's return, or its lead if the game is not zero-sum. None in a game
            that has no scores.
        chance: What chance did before the last move, as pairs of the number of moves so far and
            text such as a card's name.
    """

    rules: str
    players: tuple[str, str]
    moves: tuple[str | int, ...]
    winner: int | None
    forfeit: str | None = None
    opening: int = 0
    fen: str | None = None
    deal: int | None = None
    score: float | None = None
    chance: tuple[tuple[int, str], ...] = ()

    def text(self) -> str:
        """Returns the moves on one line, with what chance did in brackets: `[K] [J] bet fold`."""
        words = list(map(str, self.moves))
        for place, outcome in reversed(self.chance):
            words.insert(place, f"[{outcome}]")
        return " ".join(words)

    def svg(self, moves: int | None = None) -> str:
        """Draws the board of a game of Hex, Connect Four, Othello, tic-tac-toe or Gomoku.

        Args:
            moves: How many of the moves to show. None shows them all.

        Returns:
            An SVG picture as text, with each stone numbered by its move. Othello's has each side's
            count of discs.

        Raises:
            ArenaError: If it is any other game, or is shorter than `moves`.
        """
        if not _drawing.can_draw(self.rules):
            raise ArenaError(f"Cannot draw a game of {self.rules}; see its .moves.")
        if moves is not None:
            moves = check_int("moves", moves, minimum=0, maximum=len(self.moves))
        return _drawing.draw_svg(self.rules, list(map(str, self.moves[:moves])))

    def sgf(self) -> str:
        """Returns a game of Hex or Go as SGF text, in which Black moves first.

        Raises:
            ArenaError: If it is any other game.
        """
        if go := re.match(r"openspiel/go\(board_size=(\d+),komi=([^,)]+)", self.rules):
            head = f"GM[1]SZ[{go[1]}]KM[{go[2]}]"
            moves = [_go_point(move, int(go[1])) for move in self.moves]
        elif size := re.match(r"hex-(\d+)/", self.rules):
            head, moves = f"GM[11]SZ[{size[1]}]", list(map(str, self.moves))
        else:
            raise ArenaError(f"SGF is for Hex and Go, and this is {self.rules}; use PGN.")
        how = "" if self.forfeit is None else "R" if self.forfeit == "resigned" else "F"
        result = "0" if self.winner is None else f"{'BW'[self.winner]}+{how}"
        black, white = map(_escape_sgf, self.players)
        body = "".join(f";{'BW'[i % 2]}[{move}]" for i, move in enumerate(moves))
        note = f"GC[{_escape_sgf(self.forfeit)}]" if self.forfeit else ""
        return f"(;FF[4]{head}CA[UTF-8]PB[{black}]PW[{white}]RE[{result}]{note}\n{body})\n"

    def _write_movetext(self) -> Iterator[str]:
        """Yields PGN's numbered moves and comments."""
        fields = (self.fen or "").split()
        number = int(fields[5]) if fields[5:] else 1
        first = 2 * number + (fields[1:2] == ["b"])
        for i, move in enumerate(self.moves):
            number, black = divmod(first + i, 2)
            yield from (_write_comment(f"chance: {text}") for at, text in self.chance if at == i)
            # Black's move is numbered only if it is the first, or follows a comment.
            if not black or i <= self.opening:
                yield f"{number}{'...' if black else '.'}"
            yield re.sub(r"[(){}\[\];]", "_", str(move)) + " {book}" * (i < self.opening)
        if self.forfeit:
            yield _write_comment(f"the loser {self.forfeit}")

    def pgn(self) -> str:
        """Returns the game as PGN text, in which the first player is White.

        A game other than chess has a `Variant` tag, and one from a position has `SetUp` and `FEN`.
        An opening's moves are commented `{book}`. A forfeit has a standard `Termination`, and its
        reason is the last comment. `deal` and `score` are tags too, and `chance` is in comments.
        """
        result = {0: "1-0", 1: "0-1", None: "1/2-1/2"}[self.winner]
        tags = {"Event": self.rules, "Site": "?", "Date": "????.??.??", "Round": "-"}
        tags |= {"White": self.players[0], "Black": self.players[1], "Result": result}
        if not (is_chess := self.rules.startswith("openspiel/chess(")):
            tags["Variant"] = self.rules.partition(BOOK_MARK)[0]
        if self.fen:
            tags |= {"SetUp": "1", "FEN": self.fen}
        if self.deal is not None:
            tags["Deal"] = str(self.deal)
        if self.score is not None:
            tags["Score"] = f"{self.score:.9g}"
        if self.forfeit:
            known = (word for how, word in _TERMINATIONS.items() if self.forfeit.startswith(how))
            tags["Termination"] = next(known, "rules infraction")
        elif is_chess and self.winner is None and f"/max-{len(self.moves)}/" in self.rules:
            tags["Termination"] = "adjudication"
        words = " ".join([*self._write_movetext(), result])
        text = textwrap.fill(words, 79, break_long_words=False, break_on_hyphens=False)
        head = "".join(f'[{tag} "{_escape_pgn(value)}"]\n' for tag, value in tags.items())
        return f"{head}\n{text}\n"

    def __repr__(self) -> str:
        discs = _drawing.count_discs(self.rules, list(map(str, self.moves)))
        why = ", with discs {} to {}".format(*discs) if discs else ""
        why += f", when the loser {self.forfeit}" if self.forfeit else ""
        verb = {0: "beat", 1: "lost to", None: "drew with"}[self.winner]
        why += f", by {abs(self.score):g}" if self.score else ""
        return f"{self.players[0]} {verb} {self.players[1]} in {len(self.moves)} moves{why}"

    def _repr_html_(self) -> str:
        count, caption = len(self.moves), f"<div>{escape(repr(self))}</div>"
        if not _drawing.can_draw(self.rules):
            start = f"From {self.fen}\n" if self.fen else ""
            body = f"<pre>{escape(start + self.text())}</pre>"
        else:
            body = (
                f'<div onclick="{escape(_FOCUS)}">{self.svg()}</div>'
                f'<input type="range" aria-label="move" min="0" max="{count}" value="{count}" '
                f'{_FORGET} oninput="{escape(_STEP)}" onkeydown="{escape(_KEEP_KEYS)}"> '
                f"<span>{count}</span>"
            )
        return f'<div class="eelo-game tex2jax_ignore mathjax_ignore">{caption}{body}</div>'


def _split_notes(items: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns a kept game's moves, and the fields of `Game` that its notes give."""
    moves, fields = list[Any](), dict[str, Any](chance=())
    for item in items:
        if not (note := _NOTE.fullmatch(str(item))):
            moves.append(item)
        elif note[1] == "chance":
            fields["chance"] += ((len(moves), note[2]),)
        else:
            fields[note[1]] = int(note[2]) if note[1] == "deal" else float(note[2])
    return tuple(moves), fields


def load_kept_games(
    ledger: Ledger,
    rules: str,
    preferred: Mapping[str, str] | None = None,
    among: Sequence[str] = (),
) -> list[Game]:
    """Returns the games whose moves were kept: all, or those between the player ids `among`."""
    with ledger.explain_damage():
        names, book = ledger.names(preferred), {tuple(line) for line in ledger.openings(rules)}
        lengths, games = sorted({0, *map(len, book)}, reverse=True), []
        for first, second, winner, forfeit, moves in ledger.list_kept_games(rules, among):
            if winner not in (None, 0, 1) or not isinstance(moves, list):
                raise ValueError("a kept game has no winner or no moves")
            opening = next(n for n in lengths if not n or tuple(moves[:n]) in book)
            players, fen = (names[first], names[second]), None
            # A chess position has a space, which no move's name has.
            if moves and isinstance(moves[0], str) and moves[0].count("/") == 7 and " " in moves[0]:
                fen, moves, opening = moves[0], moves[1:], max(opening - 1, 0)
            moves, notes = _split_notes(moves)
            games.append(Game(rules, players, moves, winner, forfeit, opening, fen, **notes))
    return games
