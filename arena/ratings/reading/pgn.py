"""Reads the players, results and openings of PGN games. Moves are compared, and never played.

The file is read a block at a time, and comments are dropped as they come. A game's moves and
comments are one token, since a step of Python for each would take most of the time.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..._errors import ArenaError
from . import cells
from .text import Found, tidy_cell

_TOKEN = re.compile(
    r"""\[[ \t]*(?P<tag>\w+)[ \t]*"(?P<value>(?:[^"\\\n]++|\\.|"(?![ \t]*\]))*)"[ \t]*\][ \t\n]*
      (?:\[(?!(?i:white|black|result|fen|event|round)[ ])\w++[ ]"[^"\\\n]*+"\]\n)*  # unused tags
    | (?P<unclosed>\{[^}]*+\Z)
    | (?P<moves>(?=[^\[%])[^\[{;%]*+ (?:(?:\{[^}]*+\} | ;.* | (?<=.)%) [^\[{;%]*+)*)
    | %.* | (?P<broken>\[.*)""",
    re.VERBOSE,
)
_BRACES = re.compile(r"\{[^}]*+\}[ \n]*+(?:[0-9]++\.++|)")  # and the move number after them
_COMMENT = re.compile(_BRACES.pattern + "|;.*")
_BOOK = re.compile(r"\{(?=\s*book)")
_BOOK_MARK = "\0"  # stands for a {book} comment. No text file holds it
# An unclosed comment runs on to the } of a later game's, and would hide that game.
_HIDDEN_GAME = re.compile(r'\n\[White\s+"')
# Each of these starts with a fixed character, which makes it several times quicker to find.
_MOVE_NUMBER, _GLYPH = re.compile(r" [0-9]++\.+"), re.compile(r"\$[0-9]+")
_PLAIN = str.maketrans("\n\t\xa0–" + _BOOK_MARK, "   - ", "!?+#")
_OUTCOMES = {"1-0": cells.FIRST, "0-1": cells.SECOND, "1/2-1/2": cells.DRAW, "*": None}
_SPELLINGS = {"½-½": "1/2-1/2", "1/2": "1/2-1/2", "0.5-0.5": "1/2-1/2", "?": "*"}
_ENDING = re.compile(f" ({'|'.join(map(re.escape, _OUTCOMES | _SPELLINGS))})(?= )")
_START = "rnbqkbnr/pppppppp/8/8/8/8/PPPPPPPP/RNBQKBNR w KQkq -"


@dataclass
class _Game:
    line: int
    tags: dict[str, str] = field(default_factory=dict)  # as written, by their names in lower case
    text: str = ""  # all that follows the tags, without comments

    def tag(self, name: str) -> str:
        value = self.tags.get(name, "")
        return tidy_cell(re.sub(r'\\([\\"])', r"\1", value) if "\\" in value else value)


def _respell_result(result: str) -> str:
    result = result.replace(" ", "").replace("–", "-")
    return _SPELLINGS.get(result, result)


def _split_games(name: str, blocks: Iterable[str]) -> Iterator[_Game]:
    """Yields the games, after one with no tags that holds whatever comes before the first."""
    game, line, comment = _Game(1), 1, ""
    for block in blocks:
        block, comment, counted = comment + block, "", 0
        for token in _TOKEN.finditer(block):
            kind = token.lastgroup
            if kind == "value":
                tag = token["tag"].lower()
                if not game.tags or game.text or tag in game.tags:
                    yield game
                    line += block.count("\n", counted, token.start())
                    game, counted = _Game(line), token.start()
                game.tags[tag] = token["value"]
            elif kind == "broken" and re.match(r'\[\s*\w+\s*"', token[0]):
                line += block.count("\n", counted, token.start())
                raise ArenaError(f'{name}, line {line}: this tag is not like [White "name"].')
            elif "[" in (text := token[0]) and (hidden := _HIDDEN_GAME.search(text)):
                line += block.count("\n", counted, token.start() + hidden.start()) + 1
                raise ArenaError(f"{name}, line {line}: a comment above this has no closing }}.")
            elif kind == "moves":
                if cut := text.rfind("book") + 1:  # book moves come first, so the rest is spared
                    text = _BOOK.sub(_BOOK_MARK + "{", text[: cut + 3]) + text[cut + 3 :]
                text = (_COMMENT if ";" in text else _BRACES).sub(" ", text).strip()
                game.text += text and text + "\n"
            elif kind == "unclosed":  # it goes on in the next block, which needs only its start
                comment = "{" + tidy_cell(text[1:200]) + "\n"
        line += block.count("\n", counted) - bool(comment)
    yield game


def _strip_annotations(text: str) -> str:
    """Returns moves and results between spaces, without move numbers and annotations."""
    return _MOVE_NUMBER.sub(" ", f" {_GLYPH.sub(' ', text).translate(_PLAIN)} ")


def _read_main_line(text: str) -> tuple[list[str], int, list[str]]:
    """Returns the moves, how many are from a book, and the results that follow."""
    if "(" in text or ")" in text:
        depth, kept = 0, []
        for part in re.split("([()])", text):
            if part in ("(", ")"):
                depth = max(0, depth + (1 if part == "(" else -1))
            elif not depth:
                kept.append(part)
        text = " ".join(kept)
    opening, _, rest = text.rpartition(_BOOK_MARK)
    book, rest = _strip_annotations(opening), _strip_annotations(rest)
    moves, *after = _ENDING.split(book + rest)
    return moves.split(), len(book.split()), list(map(_respell_result, after[::2]))


def _read_outcome(game: _Game, ending: str | None, meanings: cells.Meanings) -> cells.Outcome:
    """Returns White's wins, Black's wins and draws, or None for an unfinished game."""
    written = game.tag("result") or ending or "*"
    if meanings and (key := cells.normalise_cell(written)) in meanings:
        return meanings[key]
    if (stated := _respell_result(written)) not in _OUTCOMES:
        raise cells.make_unknown_error("result", stated, ", ".join(_OUTCOMES))
    if ending not in (None, "*", stated):
        raise ArenaError(f"this game's Result is {written}, but its moves end in {ending}.")
    return _OUTCOMES[stated]


def read(name: str, blocks: Iterable[str], meanings: cells.Meanings) -> Found:
    """Returns the results in a file's blocks of whole lines."""
    found, rounds, tagless = Found(), [], []
    for game in _split_games(name, blocks):
        moves, book, endings = _read_main_line(game.text)
        if any(map(_OUTCOMES.get, endings[1:] if game.tags else endings)):
            tagless.append(f"after line {game.line}")
        if not game.tags:
            continue
        players = game.tag("white"), game.tag("black")
        try:
            outcome = _read_outcome(game, endings[0] if endings else None, meanings)
            for colour, player in zip(("White", "Black"), players, strict=True):
                if outcome and player in ("", "?"):
                    raise ArenaError(f"this game does not name its {colour} player.")
        except ArenaError as error:
            raise ArenaError(f"{name}, line {game.line}: {error}") from None
        if outcome is None:
            found.unfinished += 1
            continue
        position = " ".join(game.tag("fen").split()[:4]).replace(_START, "")
        opening = " ".join([position, *moves[:book]]).strip()
        line = f"{position}; {' '.join(moves)}; {outcome}".encode()
        identity = hashlib.blake2b(line, digest_size=8).hexdigest() if moves[1:] else None
        found.rows.append((*players, *outcome, opening or None, identity))
        known = (number := game.tag("round")) not in ("", "?", "-")
        rounds.append(f"{name}: {game.tag('event')}, round {number}" if known else None)
    found.doubt("left out a result that has no tags to name its players", tagless)

    # With no opening given, two players' only games in a round, one from each seat, are a pair.
    seats = Counter((*row[:2], label) for row, label in zip(found.rows, rounds, strict=True))
    for i, (row, label) in enumerate(zip(found.rows, rounds, strict=True)):
        if not row[5] and seats[row[0], row[1], label] == seats[row[1], row[0], label] == 1:
            found.rows[i] = (*row[:5], label, row[6])
    return found
