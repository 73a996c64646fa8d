"""Turns a table's rows into results."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from ..._errors import ArenaError
from ..diagnostics import abridge_names
from . import cells, colours
from .layout import SEAT, TIES, TITLES, Layout
from .sides import GAME_IDS, POSSIBLE_IDS
from .text import Found

# Columns of whole numbers that are not used are named in a warning. Beside a game's result, only
# the first of these are. Beside counts, all are but the second.
_MAY_COUNT = {"weight", "frequency", "freq", "isdraw", "istie", *TIES, *TITLES["draws"]}
_MAY_COUNT |= TITLES["games"]
_NEVER_COUNT = {"", "id", "index", "round", "seed", "step", "year", "boardsize", "moves", "times"}
_NEVER_COUNT |= GAME_IDS
_BLANKS = {"", "-", "na", "n/a", "nan", "none", "null"}

# Ways to number seats, each with the numbers that a game of two does not use.
_NUMBERINGS = (
    (r"\d+", r"\d+"),
    ("[ab]", "c"),
    ("one|two", "zero|three"),
    ("first|second", "third"),
)


@dataclass(frozen=True)
class CsvTable:
    """A CSV or JSON file as titles and rows of text, before its columns are understood."""

    name: str
    header: str  # where the titles are
    titles: list[str]
    rows: Iterable[tuple[str, list[str]]]  # where each is in the file, and a cell for each title
    commas_in_numbers: bool  # whether 1,000 is surely a thousand
    skipped: list[str] = field(default_factory=list)  # where rows above the titles could be games


def _list_unused_counts(layout: Layout, rows: list[list[str]]) -> list[str]:
    """Returns the titles of the columns that were not used, but may count games or mark draws."""
    unused = []
    for i, k in enumerate(layout.keys):
        suspect = k not in _NEVER_COUNT if layout.counted else k in _MAY_COUNT
        if suspect and i not in layout.at.values():
            values = {cells.normalise_cell(cell) for cell in {row[i] for row in rows}}
            values -= {"0", "false", "no", *_BLANKS}
            if values and all(v.isdigit() or v in ("true", "yes") for v in values):
                unused.append(layout.titles[i])
    return unused


def _choose_judge(
    table: CsvTable, layout: Layout, rows: list[list[str]], meanings: cells.Meanings, found: Found
) -> Callable[[dict[str, str]], cells.Outcome]:
    """Returns the function that reads the outcome from a row, given as a dict by role."""
    at = layout.at
    if "loser" in at:
        return lambda row: cells.read_decided_game(row, meanings)
    if "score1" in at:
        scores = {row[at[role]] for row in rows for role in ("score1", "score2")}
        return cells.Scores(scores, table.commas_in_numbers).read
    if layout.counted:
        return lambda row: cells.read_counts(row, table.commas_in_numbers)
    role = "result" if "result" in at else "winner"
    words = layout.list_words(1), layout.list_words(2)
    black_first = "black" in words[0] and "player1" not in layout.named
    column = {row[at[role]] for row in rows}
    verdict = cells.Verdict(role, words, column, black_first, meanings, table.commas_in_numbers)
    if verdict.zero_in_doubt and "draws" not in at:
        found.doubts.append(
            f"0 in {table.titles[at[role]]!r} is read as the first player's loss; give --outcomes "
            "0=draw if it is a draw, or 0=loss to confirm."
        )
    return verdict.read


def _find_colours(
    layout: Layout, rows: list[list[str]], meanings: cells.Meanings
) -> colours.Colours | None:
    """Gives the role `colour` to a column that tells a player's seat, and returns its reader."""
    at = layout.at
    if "player1" not in at or SEAT.search(layout.keys[at["player1"]]):
        return None
    words, owner = (
        (layout.list_words(1), layout.list_words(2) | {"opp"}),
        layout.describe_order() == "views",
    )
    found = [
        (i, *meaning)
        for i, k in enumerate(layout.keys)
        if i not in at.values() and (meaning := colours.match_title(k, words, int(owner)))
        if any(row[i] if meaning[0] else colours.is_seat(row[i]) for row in rows)
    ]
    if not found:
        return None
    at["colour"], whose, flag = colours.choose_column(found, rows)
    results = {row[at[role]] for role in ("result", "winner") if role in at for row in rows}
    return colours.Colours(layout.titles[at["colour"]], whose, flag, results, meanings)


def _find_other_players(keys: Sequence[str], first: str, second: str) -> list[int]:
    """Returns the columns that carry on from the two players', as `player0` and `player3` do.

    All three arguments are titles as `make_key` spells them.
    """
    start = os.path.commonprefix([first, second])
    end = os.path.commonprefix([first[len(start) :][::-1], second[len(start) :][::-1]])[::-1]
    before, after = re.escape(start), re.escape(end)
    for usual, further in _NUMBERINGS:
        if all(re.fullmatch(f"{before}(?:{usual}){after}", own) for own in (first, second)):
            pattern = re.compile(f"{before}(?:{further}){after}")
            return [
                i for i, k in enumerate(keys) if k not in (first, second) and pattern.fullmatch(k)
            ]
    # Such as `player,opponent,opponent2`, or `white,black,player3`.
    pattern = re.compile(f"(?:{re.escape(second)}|opponent)[2-9]|(?:player|agent|bot|team)[3-9]")
    return [i for i, k in enumerate(keys) if k not in (first, second) and pattern.fullmatch(k)]


def _refuse_more_seats(table: CsvTable, layout: Layout, body: list[tuple[str, list[str]]]) -> None:
    """Raises if a row names a third player, since two seats' results would misrate them all."""
    if "player1" not in layout.at:
        return
    own = (layout.keys[layout.at[role]] for role in ("player1", "player2"))
    others = set(_find_other_players(layout.keys, *own)) - set(layout.at.values())
    for (place, row), i in itertools.product(body, sorted(others)):
        if cells.normalise_cell(row[i]) not in _BLANKS:
            raise ArenaError(
                f"{table.name}, {place}: {table.titles[i]!r} holds a third player, and only games "
                "of two can be rated; leave out such games, or rename a column that is no player."
            )


def read(table: CsvTable, named: dict[str, str], meanings: cells.Meanings) -> Found:
    """Returns a table's results. `named` has the titles that the user gave, by role."""
    try:
        layout = Layout(table.titles, named)
    except ArenaError as error:
        raise ArenaError(f"{table.name}, {table.header}: {error}") from None
    body, found, gameless = list(table.rows), Found(seats="loser" not in layout.at), []
    rows = [row for _, row in body]
    _refuse_more_seats(table, layout, body)
    judge, finished = _choose_judge(table, layout, rows, meanings, found), []
    if seating := _find_colours(layout, rows, meanings):
        is_own = "result" in layout.at and layout.keys[layout.at["result"]] in ("score", "reward")
        judge = partial(seating.read, judge=judge, is_own=is_own)
    seats = ("player1", "player2") if found.seats else ("winner", "loser")
    marks_draws = "draws" in layout.at and not layout.counted
    for place, texts in body:
        row = {role: texts[i] for role, i in layout.at.items()}
        try:
            outcome = cells.DRAW if marks_draws and cells.is_marked_drawn(row) else judge(row)
            if "games" in row and not layout.counted:
                outcome = cells.repeat_outcome(outcome, row, table.commas_in_numbers)
            for seat in seats:
                if outcome and not row[seat]:
                    raise ArenaError(f"{table.titles[layout.at[seat]]!r} holds no player's name.")
        except ArenaError as error:
            raise ArenaError(f"{table.name}, {place}: {error}") from None
        if outcome is None:
            found.unfinished += 1
            continue
        if not any(outcome):
            gameless.append(place)
        names = [row[seat] for seat in seats]
        if not found.seats and names[0] > names[1]:  # so that the order says nothing
            names, outcome = names[::-1], (outcome[1], outcome[0], outcome[2])
        mover = [seating.find_first_mover(row)] if seating else []
        found.rows.append((*names, *outcome, row.get("opening") or None, None, *mover))
        finished.append(texts)
    found.order = layout.describe_order()
    found.ids = {
        table.titles[i]: (k in GAME_IDS, [texts[i] for texts in finished])
        for i, k in enumerate(layout.keys)
        if k in GAME_IDS | POSSIBLE_IDS and i not in layout.at.values()
    }
    if layout.counted and not (layout.names_seats() or seating):
        found.totals = any(sum(row[2:5]) > 1 for row in found.rows)
    found.doubt("skipped a row above the header", table.skipped)
    found.doubt("a row counts no games", gameless)
    if unused := _list_unused_counts(layout, rows):
        advice = "" if "draws" in layout.at else "; if a column holds draws, name it with --draws"
        if not layout.counted and "games" not in layout.at:
            advice += "; if one says how many games had the row's result, name it with --games"
        found.doubts.append(f"the counts in {abridge_names(unused)} were not used{advice}.")
    return found
