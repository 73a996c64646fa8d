"""Reads a column that says which seat a row's player had, as in `player,opponent,color,result`."""

from __future__ import annotations

import re
from collections.abc import Callable

from ..._errors import ArenaError
from . import cells
from .layout import SEAT, Layout

_TITLE = r"colou?r|side|seat|play(?:ed|ing|s)?as|(?:is|as|plays|played)(white|black|first)"
_TITLE += r"|(?:moved|moves|went|plays|played)(first)"
_SEATS = {"w": "white", "b": "black"} | {s: s for s in ("white", "black", "first", "second")}
_OTHER = {"white": "black", "black": "white", "first": "second", "second": "first"}
_TRUTHS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)
_BY_SEAT = {"1-0": "white", "0-1": "black", "1:0": "white", "0:1": "black"}
_WINNER = re.compile(r"(white|black|first|second)[_.-]?(?:wins?|won)?|([wb])\+.*")


def _match_title(key: str, words: tuple[set[str], set[str]], owner: int) -> tuple[int, str] | None:
    """Returns whose seat a column gives, as 1 or 2, and the seat that a true in it stands for.

    `words` has what each player is called. A title that names neither is `owner`'s, which may be 0.
    """
    for whose, names in ((owner, {"", "my", "own"}), *enumerate(words, 1)):
        for name in names:
            rests = {key.removeprefix(name), key.removesuffix(name)}
            if found := next(filter(None, (re.fullmatch(_TITLE, rest) for rest in rests)), None):
                return whose, found[1] or found[2] or ""
    return None


def find_colours(layout: Layout, rows: list[list[str]], given: cells.Meanings) -> Colours | None:
    """Gives the role `colour` to the column that best tells a player's seat, if one does."""
    at = layout.at
    if "player1" not in at or SEAT.search(layout.keys[at["player1"]]):
        return None
    words = layout.list_words(1), layout.list_words(2) | {"opp"}
    owner, understood = int(layout.describe_order() == "views"), {}
    for i, key in enumerate(layout.keys):
        if i not in at.values() and (meaning := _match_title(key, words, owner)):
            whose, flag = meaning
            known = {*_SEATS, *(_TRUTHS if whose and flag else ())}
            count = sum(cells.normalise_cell(row[i]) in known for row in rows)
            if any(row[i] for row in rows) if whose else count:
                understood[i, whose, flag] = count if whose else -1
    if not understood:
        return None
    at["colour"], whose, flag = max(understood, key=understood.__getitem__)
    results = {row[at[role]] for role in ("result", "winner") if role in at for row in rows}
    seats = sorted({cells.normalise_cell(row[at["colour"]]) for row in rows})
    is_numbered = "return1" in at and not flag and seats in (["0", "1"], ["1", "2"])
    numbers = dict(zip(seats, ("first", "second"), strict=True)) if is_numbered else {}
    return Colours(layout.titles[at["colour"]], whose, flag, results, given, _SEATS | numbers)


class Colours:
    """Reads results in the light of the seat that each row's first name had.

    White moves first, as in chess, unless results are written as in Go, like `B+R`.
    """

    def __init__(
        self,
        title: str,
        owner: int,
        flag: str,
        results: set[str],
        given: cells.Meanings,
        seats: dict[str, str],
    ) -> None:
        self._seats = seats
        self._title, self._owner, self._flag, self._given = title, owner, flag, given
        spellings = set(map(cells.normalise_cell, results))
        self._initials = "b" in spellings  # a bare W is white beside a B, and a win beside an L
        self._second = "white" if any(s[:2] in ("b+", "w+") for s in spellings) else "black"

    def _read_seat(self, row: dict[str, str]) -> str | None:
        text = cells.normalise_cell(row["colour"])
        seat = self._seats.get(text) if self._owner else None
        if self._owner and self._flag and text in _TRUTHS:
            seat = self._flag if _TRUTHS[text] else _OTHER[self._flag]
        return _OTHER[seat] if seat and self._owner == 2 else seat

    def find_first_mover(self, row: dict[str, str]) -> str | None:
        """Returns the name of the player who moved first, or None if the row does not show it."""
        seat = self._read_seat(row)
        return seat and row["player2" if seat in (self._second, "second") else "player1"]

    def read(
        self, row: dict[str, str], judge: Callable[[dict[str, str]], cells.Outcome], is_own: bool
    ) -> cells.Outcome:
        """Returns the outcome for the row's first name. `is_own` says that a number is its own."""
        cell = row.get("result", row.get("winner", ""))
        text, seat = cells.normalise_cell(cell), self._read_seat(row)
        names = row["player1"].casefold(), row["player2"].casefold()
        if text in self._given or cell.casefold() in names:
            return judge(row)
        if named := _WINNER.fullmatch(text):
            winner = _SEATS[named[1] or named[2]]
        else:
            winner = _SEATS.get(text, "") if self._initials or "winner" in row else ""
        if seat in ("white", "black"):
            winner = winner or _BY_SEAT.get(text, "")
        if seat and winner in (seat, _OTHER[seat]):
            return cells.FIRST if winner == seat else cells.SECOND
        outcome = judge(row)
        numeric = re.search(r"\d", text) and not (is_own and re.fullmatch(r"-?[\d.]+", text))
        # For whoever is both named first and seated first, the two readings agree.
        if numeric and outcome not in (None, cells.DRAW) and seat not in ("white", "first"):
            raise ArenaError(
                f"beside the {self._title!r} {row['colour']!r}, {cell!r} could be from the side of "
                f"{row['player1']!r} or of a seat. If it is the player's, map each result, as in "
                "--outcomes 1=win,0=loss, or rename that column; if not, write the winner's name."
            )
        return outcome
