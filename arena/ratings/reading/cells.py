"""Reads the outcome of a game, or the counts of a pair, from a row's cells."""

from __future__ import annotations

import re

from ..._errors import ArenaError

# The first player's wins, the second's, and draws. None is an unfinished game.
Outcome = tuple[float, float, float] | None
_FIRST, _SECOND, _DRAW = (1, 0, 0), (0, 1, 0), (0, 0, 1)

_UNFINISHED = {"*", "unfinished", "ongoing", "aborted", "void"}
_DRAWN = {"draw", "drawn", "drew", "tie", "tied", "tie(bothbad)", "d", "=", "jigo", "stalemate"}
_WON = dict.fromkeys(("win", "won", "w", "true"), _FIRST)
_LOST = dict.fromkeys(("loss", "lose", "lost", "l", "false"), _SECOND)


def _squeezed(cell: str) -> str:
    """Returns a cell in lower case, with no spaces and with plain hyphens for dashes."""
    return re.sub("[–—−]", "-", cell.casefold().replace(" ", ""))


def _number(text: str) -> float | None:
    """Reads a number, which may have a decimal comma or be a half. Anything else is None."""
    text = text.replace("½", ".5").replace("1/2", ".5").replace(",", ".")
    return float(text) if re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", text) else None


def _higher(first: float, second: float) -> Outcome:
    return _FIRST if first > second else _SECOND if first < second else _DRAW


def _count(role: str, cell: str, commas: bool) -> float:
    """Reads a count of games. `commas` tells whether 1,000 is surely a thousand."""
    text = _squeezed(cell)
    grouped = re.fullmatch(r"[1-9]\d{0,2}(([,.'’])\d{3})(\2\d{3})*", text)
    if grouped and (grouped[3] or grouped[2] in ("'’," if commas else "'’")):
        text = text.replace(grouped[2], "")
    elif grouped:
        raise ArenaError(
            f"{role} is {cell!r}, which may or may not be thousands; write it plainly."
        )
    number = _number(text)
    if number is None or not 0 <= number < 1e15 or number % 0.5:
        raise ArenaError(f"{role} is {cell!r}; it must be a count of 0 or more.")
    return number


def counts(row: dict[str, str], commas: bool) -> Outcome:
    """Reads a row of a pair's counts, and works out the one of wins or draws that it lacks."""
    given = {
        role: _count(role, row[role], commas) for role in ("wins1", "wins2", "games") if role in row
    }
    draws = _count("draws", row["draws"], commas) if row.get("draws") else 0
    known = given.get("wins1", 0) + given.get("wins2", 0) + draws
    rest = given.get("games", known) - known
    if rest < 0 or (rest and len(given) == 3 and row.get("draws")):
        raise ArenaError(f"the wins and draws add up to {known:g}, in {given['games']:g} games.")
    if len(given) == 3:
        draws += rest
    return given.get("wins1", rest), given.get("wins2", rest), draws


def decided(row: dict[str, str]) -> Outcome:
    """Reads a row that names a winner and a loser, unless another cell says that there was none."""
    result, drawn = (_squeezed(row.get(role, "")) for role in ("result", "draws"))
    if result in _UNFINISHED:
        return None
    if drawn not in ("", "0", "false", "no", "1", "true", "yes"):
        raise ArenaError(f"the draw {row['draws']!r} is not true or false.")
    halves = [_number(part) for part in re.split("[-:]", result)]
    level = (
        result in _DRAWN
        or halves == [0.5]
        or (len(halves) == 2 and halves[0] == halves[1] is not None)
    )
    return _DRAW if level or drawn in ("1", "true", "yes") else _FIRST


def scores(row: dict[str, str]) -> Outcome:
    """Reads a row that has both players' scores as one game, which the higher score wins."""
    texts = [_squeezed(row[role]) for role in ("score1", "score2")]
    if _UNFINISHED.issuperset(texts):
        return None
    first, second = map(_number, texts)
    if first is None or second is None:
        raise ArenaError(f"the scores {row['score1']!r} and {row['score2']!r} must be numbers.")
    return _higher(first, second)


class Verdict:
    """Reads a column of results or of winners. What 0 means depends on the column's other cells."""

    def __init__(
        self, role: str, words: tuple[set[str], set[str]], column: set[str], black_first: bool
    ) -> None:
        self._role, self._black_first = role, black_first
        self._numbers = {_number(_squeezed(cell)) for cell in column}
        self._seats = {
            word + ending: outcome
            for seat, outcome in zip(words, (_FIRST, _SECOND), strict=True)
            for word in seat
            for ending in ("", "wins", "win", "won")
            if not (word + ending).isdigit()
        }
        self._initials = {c[0]: self._seats[c] for c in ("black", "white") if c in self._seats}
        # A bare W is white beside a B, and a win beside an L.
        self._bare_initials = role == "winner" or "b" in map(_squeezed, column)
        # Among goals 0-0 is a draw, but in chess it is a double forfeit.
        self._goals = any(
            re.search(r"^[2-9]\d*[-:]|[-:][2-9]", _squeezed(cell)) and "/" not in cell
            for cell in column
        )
        self._seat_numbers = {1: _FIRST, 2: _SECOND} if "1" in words[0] else {1: _SECOND, 2: _FIRST}

    def _numeric(self, cell: str, number: float) -> Outcome:
        """Reads a number as a seat or as the first player's score, going by the whole column."""
        if self._role == "winner" or 2 in self._numbers:
            if (
                self._role == "winner"
                and number in (1, 2)
                and (2 in self._numbers or 0 not in self._numbers)
            ):
                return self._seat_numbers[int(number)]
            if self._role == "winner" and number == 0 and 2 in self._numbers:
                return _DRAW
            raise ArenaError(
                f"{cell!r} could be a seat or a score; use names, or give the first player's "
                "score (1, 0.5 or 0) as --result."
            )
        meanings: dict[float, Outcome] = {1: _FIRST, 0: _DRAW, -1: _SECOND}
        scale: dict[float, Outcome] = (
            meanings if -1 in self._numbers else {1: _FIRST, 0.5: _DRAW, 0: _SECOND}
        )
        if number not in scale:
            raise ArenaError(f"the score {cell!r} is not one of {', '.join(map(str, scale))}.")
        return scale[number]

    def read(self, row: dict[str, str]) -> Outcome:
        cell = row[self._role]
        names = row["player1"], row["player2"]
        text = _squeezed(cell)
        number = _number(text)
        if self._role == "winner" or (number is None and text not in _DRAWN | {*_WON, *_LOST}):
            for spelt in (names, [name.casefold() for name in names]):
                for name, win in zip(spelt, (_FIRST, _SECOND), strict=True):
                    if name == (cell if spelt is names else cell.casefold()):
                        return win
        if text in _UNFINISHED:
            return None
        if text in _DRAWN:
            return _DRAW
        if (word := re.sub("[_.-]", "", text)) in self._seats:
            return self._seats[word]
        if text[:1] in self._initials and (
            text[1:2] == "+" or not text[1:] and self._bare_initials
        ):
            return self._initials[text[0]]
        parts = [_number(part) for part in re.split("[-:]", text)]
        outcome: Outcome = None
        if number is not None:
            outcome = self._numeric(cell, number)
        elif len(parts) == 2 and parts[0] is not None and parts[1] is not None:
            outcome = _higher(parts[0], parts[1]) if any(parts) or self._goals else None
        elif self._role == "result":
            outcome = (_WON | _LOST).get(text)
        if outcome is None:
            expected = "either player" if self._role == "winner" else "1-0, 0-1, 1/2-1/2"
            raise ArenaError(
                f"the {self._role} {cell!r} is not {expected}, draw, or * for unfinished."
            )
        if self._black_first and outcome != _DRAW:
            raise ArenaError(
                f"{cell!r} could be from black's side or from white's; say whose with --player1 "
                "and --player2."
            )
        return outcome
