"""Reads the outcome of a game, or the counts of a pair, from a row's cells."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from ..._errors import ArenaError

# The first player's wins, the second's, and draws. None is an unfinished game.
Outcome = tuple[float, float, float] | None
FIRST, SECOND, DRAW = (1, 0, 0), (0, 1, 0), (0, 0, 1)
# What the user says that a file's words mean, by their `normalise_cell` spelling.
Meanings = dict[str, Outcome]

BLANKS = {"", "-", "na", "n/a", "nan", "none", "null"}
UNFINISHED = {"*", "?", "unfinished", "ongoing", "aborted", "void"}
DRAWN = {"draw", "drawn", "drew", "tie", "tied", "d", "=", "jigo", "stalemate"}
DRAWN |= {"tie(bothbad)", "both_bad", "bothbad"}
_MEANINGS: Meanings = {"win": FIRST, "draw": DRAW, "loss": SECOND, "unfinished": None}
_RETURNS = " To rate by mean return, name the column with --return1."
_WON = dict.fromkeys(("win", "won", "w", "true"), FIRST)
_LOST = dict.fromkeys(("loss", "lose", "lost", "l", "false"), SECOND)
# A number that may have marks between its thousands, and then perhaps a fraction.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(([,.'’])\d{3})((?:\2\d{3})*)((?!\2)[,.]\d+)?")


def _squeeze_cell(cell: str) -> str:
    """Returns a cell in lower case, with no spaces and with plain hyphens for dashes."""
    return re.sub("[–—−]", "-", cell.casefold().replace(" ", ""))


def _parse_number(text: str) -> float | None:
    """Reads a number, which may have a decimal comma or be a half. Anything else is None."""
    text = text.replace("½", ".5").replace("1/2", ".5").replace(",", ".")
    return float(text) if re.fullmatch(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d{1,2})?", text) else None


def _ungroup(text: str, point: str) -> str:
    """Removes the marks between a number's thousands, given the decimal mark."""
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped[2], "") if grouped and grouped[2] != point else text


def normalise_cell(cell: str) -> str:
    """Returns a cell in one spelling for comparing, in which 1.0 is 1."""
    number = _parse_number(text := _squeeze_cell(cell))
    return text if number is None else f"{number:z.15g}"


def parse_meanings(given: str | Mapping[object, str] | None) -> Meanings:
    """Checks the `outcomes` option, which is a mapping or is written as `H=win,A=loss`."""
    if isinstance(given, str):
        entries = [entry.rpartition("=") for entry in given.split(",")]
    elif given is None or isinstance(given, Mapping):
        entries = [(str(word), "=", str(meaning)) for word, meaning in (given or {}).items()]
    else:
        entries = [("", "", str(given))]
    found: Meanings = {}
    for word, sign, meaning in entries:
        if not sign or (key := _squeeze_cell(meaning)) not in _MEANINGS:
            raise ArenaError(
                f"--outcomes has {word + sign + meaning!r}; write WORD=win, draw, loss or "
                "unfinished, with commas between."
            )
        if found.setdefault(normalise_cell(word), _MEANINGS[key]) != _MEANINGS[key]:
            raise ArenaError(f"--outcomes gives {word!r} two meanings; keep one.")
    return found


def list_numbers(column: Iterable[str]) -> list[float | None]:
    """Returns each cell as a number, or None. Marks between thousands may be misread."""
    return [_parse_number(_squeeze_cell(cell)) for cell in column]


def make_unknown_error(role: str, cell: str, expected: str, more: str = "") -> ArenaError:
    cell = cell if len(cell) < 60 else cell[:50] + "…"
    return ArenaError(
        f"the {role} {cell!r} is not {expected}; say what it means for the first player, with one "
        f"of these three: --outcomes {cell + '=win|draw|loss'!r}.{more}"
    )


def _parse_points(text: str) -> list[float | None]:
    return [_parse_number(part) for part in re.split("[-:]", text)]


def _parse_count(role: str, cell: str, commas: bool) -> float:
    """Reads a count of games. `commas` tells whether 1,000 is surely a thousand."""
    text = _squeeze_cell(cell)
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped[3] or grouped[4] or grouped[2] in ("'’," if commas else "'’")):
        text = text.replace(grouped[2], "")
    elif grouped:
        raise ArenaError(
            f"{role} is {cell!r}, which may or may not be thousands; write it plainly."
        )
    number = _parse_number(text)
    if number is None or not 0 <= number < 1e15 or number % 0.5:
        raise ArenaError(f"{role} is {cell!r}; it must be a count of 0 or more.")
    return number


def read_counts(row: dict[str, str], commas: bool) -> Outcome:
    """Reads a row of a pair's counts, and works out the one of wins or draws that it lacks."""
    roles = [role for role in ("wins1", "wins2", "games") if role in row]
    given = {role: _parse_count(role, row[role], commas) for role in roles}
    draws = _parse_count("draws", row["draws"], commas) if row.get("draws") else 0
    known = given.get("wins1", 0) + given.get("wins2", 0) + draws
    rest = given.get("games", known) - known
    if rest < 0 or (rest and len(given) == 3 and row.get("draws")):
        raise ArenaError(f"the wins and draws add up to {known:g}, in {given['games']:g} games.")
    if len(given) == 3:
        draws += rest
    return given.get("wins1", rest), given.get("wins2", rest), draws


def repeat_outcome(outcome: Outcome, row: dict[str, str], commas: bool) -> Outcome:
    """Returns one game's outcome as many times as the row's `games` says."""
    if outcome is None:
        return None
    points = _parse_points(_squeeze_cell(row.get("result", "")))
    if len(points) == 2 and None not in points and sum(filter(None, points)) > 1:
        raise ArenaError(
            f"the result {row['result']!r} may be a match's score, so --games cannot repeat it; "
            "give the counts as --wins1, --wins2 and --draws."
        )
    games = _parse_count("games", row["games"], commas)
    return outcome[0] * games, outcome[1] * games, outcome[2] * games


def is_marked_drawn(row: dict[str, str]) -> bool:
    drawn = normalise_cell(row.get("draws", ""))
    if drawn not in ("", "0", "false", "no", "1", "true", "yes"):
        raise ArenaError(f"the draw {row['draws']!r} is not true or false.")
    return drawn in ("1", "true", "yes") and normalise_cell(row.get("result", "")) not in UNFINISHED


def read_decided_game(row: dict[str, str], given: Meanings) -> Outcome:
    """Reads a row that names a winner and a loser, unless its result says that there was none."""
    result = normalise_cell(row.get("result", ""))
    if "result" in row and result in given:
        return given[result]
    if result in UNFINISHED:
        return None
    points = _parse_points(result)
    is_level = len(points) == 2 and points[0] == points[1] is not None
    return DRAW if is_level or result in DRAWN or points == [0.5] else FIRST


class Scores:
    """Compares two players' scores. Whether 1.000 is a thousand depends on the file's other scores.

    `commas` tells whether the file is of a kind whose numbers are written in the English way.
    """

    def __init__(self, column: Iterable[str], commas: bool) -> None:
        shown = set()
        for text in map(_squeeze_cell, column):
            grouped = _GROUPED.fullmatch(text)
            if not grouped and _parse_number(text) is not None:
                shown.update(re.findall(r"([.,])\d+$", text))
            elif grouped and (grouped[3] or grouped[4]):  # as in 1.000.000 or 1.000,5
                shown |= {".", ","} - {grouped[2]}
        self._points = sorted(shown) or (["."] if commas else [".", ","])  # possible decimal marks

    def compare(self, texts: Sequence[str]) -> Outcome:
        """Returns the outcome in which the higher score wins, or None if one is no number."""
        outcomes = set()
        for point in self._points:
            first, second = (_parse_number(_ungroup(text, point)) for text in texts)
            if first is not None and second is not None:
                outcomes.add(FIRST if first > second else SECOND if first < second else DRAW)
        if len(outcomes) > 1:
            doubtful = next(text for text in texts if _GROUPED.fullmatch(text))
            raise ArenaError(
                f"the score {doubtful!r} may or may not be thousands; write it plainly."
            )
        return outcomes.pop() if outcomes else None

    def parse_number(self, cell: str, noun: str = "return") -> float:
        text = _squeeze_cell(cell)
        numbers = {_parse_number(_ungroup(text, point)) for point in self._points}
        if len(numbers) > 1:
            raise ArenaError(f"the {noun} {cell!r} may or may not be thousands; write it plainly.")
        if (number := numbers.pop()) is None or not abs(number) < 1e100:
            raise ArenaError(f"the {noun} {cell!r} must be a number, or * for an unfinished game.")
        return number

    def read_returns(self, row: dict[str, str]) -> Outcome:
        """Gives both players' returns in place of their wins. A lone one is the other's loss."""
        given = [row[role] for role in ("return1", "return2") if role in row]
        if UNFINISHED.issuperset(map(_squeeze_cell, given)) or not any(given):
            return None
        first, *second = map(self.parse_number, given)
        return first, second[0] if second else -first, 0

    def read(self, row: dict[str, str]) -> Outcome:
        texts = [_squeeze_cell(row[role]) for role in ("score1", "score2")]
        if UNFINISHED.issuperset(texts) or not any(texts):
            return None
        if (outcome := self.compare(texts)) is None:
            raise ArenaError(f"the scores {row['score1']!r} and {row['score2']!r} must be numbers.")
        return outcome


class Verdict:
    """Reads a column of results or of winners. What 0 means depends on the column's other cells."""

    def __init__(
        self,
        role: str,
        words: tuple[set[str], set[str]],
        column: set[str],
        black_first: bool,
        given: Meanings,
        commas: bool,
    ) -> None:
        self._role, self._black_first = role, black_first
        self._numbers = set(list_numbers(column))
        self._scores = Scores({part for cell in column for part in re.split("[-–:]", cell)}, commas)
        self._seats = {
            word + ending: outcome
            for seat, outcome in zip(words, (FIRST, SECOND), strict=True)
            for word in seat
            for ending in ("", "wins", "win", "won")
            if not (word + ending).isdigit()
        }
        spellings = set(map(normalise_cell, column))
        # H, D and A go before names, since a team may be called A.
        letters = {side[0]: self._seats[side] for side in ("home", "away") if side in self._seats}
        lettered = spellings <= {*letters, *given, "d", "", *UNFINISHED}
        has_letters = lettered and (role == "result" or "h" in spellings)
        self._given = letters | given if has_letters else given
        # Whether 0 is read as a loss, though nothing shows that it is not a draw.
        self.zero_in_doubt = "0" in spellings - given.keys() and not (
            role == "winner" or spellings & {"-1", "0.5", "2", *DRAWN} or DRAW in given.values()
        )
        self._initials = {c[0]: self._seats[c] for c in ("black", "white") if c in self._seats}
        # A bare W is white beside a B, and a win beside an L.
        self._bare_initials = role == "winner" or "b" in map(_squeeze_cell, column)
        # Among goals 0-0 is a draw, but in chess it is a double forfeit.
        whole = (_squeeze_cell(cell) for cell in column if "/" not in cell)
        self._goals = any(re.search(r"^[2-9]\d*[-:]|[-:][2-9]", text) for text in whole)
        self._seat_numbers = {1: FIRST, 2: SECOND} if "1" in words[0] else {1: SECOND, 2: FIRST}

    def _read_number(self, cell: str, number: float) -> Outcome:
        """Reads a number as a seat or as the first player's score, going by the whole column."""
        numbers = self._numbers
        if self._role == "winner" and number in (1, 2) and (2 in numbers or 0 not in numbers):
            return self._seat_numbers[int(number)]
        if self._role == "winner" and number == 0 and 2 in numbers:
            return DRAW
        if self._role == "winner" or 2 in numbers:
            raise ArenaError(
                f"{cell!r} could be a seat or a score; use names, or give the first player's "
                "score (1, 0.5 or 0) as --result, or map each, as in --outcomes 1=win,2=loss."
                + _RETURNS
                * (self._role == "result")
            )
        draw, loss = (0, -1) if -1 in numbers else (0.5, 0)
        scale: dict[float, Outcome] = {1: FIRST, draw: DRAW, loss: SECOND}
        if number not in scale:
            raise make_unknown_error(
                "score", cell, f"one of {', '.join(map(str, scale))}", _RETURNS
            )
        return scale[number]

    def read(self, row: dict[str, str]) -> Outcome:
        cell = row[self._role]
        names = row["player1"], row["player2"]
        text = _squeeze_cell(cell)
        number = _parse_number(text)
        if self._given and (key := normalise_cell(cell)) in self._given:
            return self._given[key]
        if not text and self._role == "result":  # a blank winner may be a draw, and is refused
            return None
        if self._role == "winner" or (number is None and text not in DRAWN | {*_WON, *_LOST}):
            for spell in (str, str.casefold):
                for name, win in zip(names, (FIRST, SECOND), strict=True):
                    if spell(name) == spell(cell):
                        return win
        if text in UNFINISHED:
            return None
        if text in DRAWN:
            return DRAW
        if (word := re.sub("[_.-]", "", text)) in self._seats:
            return self._seats[word]
        is_initial = text[1:2] == "+" or (not text[1:] and self._bare_initials)
        if is_initial and text[:1] in self._initials:
            return self._initials[text[0]]
        parts = re.split("[-:]", text)
        outcome: Outcome = None
        if number is not None:
            outcome = self._read_number(cell, number)
        elif len(parts) == 2 and (higher := self._scores.compare(parts)):
            outcome = higher if self._goals or _parse_points(text) != [0, 0] else None
        elif self._role == "result":
            outcome = (_WON | _LOST).get(text)
        if outcome is None:
            expected = "either player" if self._role == "winner" else "1-0, 0-1, 1/2-1/2"
            raise make_unknown_error(self._role, cell, f"{expected}, draw, or * for unfinished")
        if self._black_first and outcome != DRAW:
            raise ArenaError(
                f"{cell!r} could be from black's side or from white's; say whose with --player1 "
                "and --player2."
            )
        return outcome
