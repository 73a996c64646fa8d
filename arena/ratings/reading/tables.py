"""Finds the header and rows of a CSV or JSON file as text, and turns them into results."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import json
import math
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tracking._shared import find_header, split_rows

from ..._errors import ArenaError
from ..diagnostics import abridge_names
from ..results import RETURN
from . import cells, colours, seat_tables
from .layout import TIES, TITLES, Layout, is_known, is_usable, make_key
from .seat_layout import OPTIONS, SeatLayout, find_seat_layout
from .sides import GAME_IDS, POSSIBLE_IDS
from .text import Found, tidy_cell

# Columns of whole numbers that are not used are named in a warning. Beside a game's result, only
# the first of these are. Beside counts, all are but the second.
_MAY_COUNT = {"weight", "frequency", "freq", "isdraw", "istie", *TIES, *TITLES["draws"]}
_MAY_COUNT |= TITLES["games"]
_NEVER_COUNT = {"", "id", "index", "round", "seed", "step", "year", "boardsize", "moves", "times"}
_NEVER_COUNT |= GAME_IDS

# Ways to number seats, each with the numbers that a game of two does not use.
_NUMBERINGS = {r"\d+": r"\d+", "[ab]": "c", "one|two": "zero|three", "first|second": "third"}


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
            values -= {"0", "false", "no", *cells.BLANKS}
            if values and all(v.isdigit() or v in ("true", "yes") for v in values):
                unused.append(layout.titles[i])
    return unused


def _find_plain_returns(layout: Layout, rows: list[list[str]]) -> int | None:
    """Returns a column of returns that only the cells show to be the outcome, if there is one."""
    at, keys = layout.at, layout.keys
    if layout.named.keys() - {"player1", "player2", "opening"} or "player1" not in at:
        return None
    if "result" in at and keys[at["result"]] in ("score", "reward"):
        # No scale of results has both losses and wins of other sizes.
        numbers = set(cells.list_numbers({row[at["result"]] for row in rows}))
        wins = {x for x in numbers if x and x > 0} - {0.5, 1}
        return at["result"] if wins and any(x and x < 0 for x in numbers) else None
    counts = [at[role] for role in ("wins1", "wins2", "draws") if role in at]
    if RETURN in keys and len(counts) == 3:  # as a scored league is exported, with a row a game
        tallies = map(cells.list_numbers, {tuple(row[i] for i in counts) for row in rows})
        if all(sum(filter(None, tally)) == 1 for tally in tallies):
            return keys.index(RETURN)
    return None


def _doubt_unused_returns(layout: Layout, rows: list[list[str]], found: Found) -> None:
    """Notes returns that a table of results has too, since the two may rank players otherwise."""
    at, titles = layout.at, layout.titles
    if found.returns or layout.named.keys() & {"result", "winner", "wins1", "wins2"}:
        return
    unused = layout.list_returns()
    if "score1" in at and not unused:
        scores = {(row[at["score1"]], row[at["score2"]]) for row in rows}
        numbers = [(a, b) for a, b in map(cells.list_numbers, scores) if a and b]
        if len({abs(a) for a, _ in numbers}) > 1 and all(a == -b for a, b in numbers):
            unused = [at["score1"]]
    for i in unused[:1]:
        advice = f"to rate by mean return, give --return1 {titles[i]!r}"
        found.doubts.append(f"only who won each game is rated; {advice}.")


def _choose_judge(
    table: CsvTable, layout: Layout, rows: list[list[str]], meanings: cells.Meanings, found: Found
) -> Callable[[dict[str, str]], cells.Outcome]:
    """Returns the function that reads the outcome from a row, given as a dict by role."""
    at = layout.at
    if "loser" in at:
        return lambda row: cells.read_decided_game(row, meanings)
    if found.returns:
        returns = {row[at[role]] for row in rows for role in ("return1", "return2") if role in at}
        return cells.Scores(returns, table.commas_in_numbers).read_returns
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


def _find_other_players(keys: Sequence[str], first: str, second: str) -> list[int]:
    """Returns the columns that carry on from the two players', as `player0` and `player3` do.

    All three arguments are titles as `make_key` spells them.
    """
    start = os.path.commonprefix([first, second])
    end = os.path.commonprefix([first[len(start) :][::-1], second[len(start) :][::-1]])[::-1]
    before, after = re.escape(start), re.escape(end)
    # Such as `player,opponent,opponent2`, or `white,black,player3`.
    pattern = f"(?:{re.escape(second)}|opponent)[2-9]|(?:player|agent|bot|team)[3-9]"
    for usual, further in _NUMBERINGS.items():
        if all(re.fullmatch(f"{before}(?:{usual}){after}", own) for own in (first, second)):
            pattern = f"{before}(?:{further}){after}"
            break
    return [i for i, k in enumerate(keys) if k not in (first, second) and re.fullmatch(pattern, k)]


def _find_third_player(layout: Layout, body: seat_tables.Body) -> str | None:
    """Returns where a row names a third player, whom two seats' results would leave out."""
    if "player1" not in layout.at:
        return None
    own = (layout.keys[layout.at[role]] for role in ("player1", "player2"))
    others = set(_find_other_players(layout.keys, *own)) - set(layout.at.values())
    for (place, row), i in itertools.product(body, sorted(others)):
        if cells.normalise_cell(row[i]) not in cells.BLANKS:
            return f"{place}: {layout.titles[i]!r} holds a third player"
    return None


def _choose_seat_layout(
    table: CsvTable, body: seat_tables.Body, named: dict[str, str]
) -> SeatLayout | None:
    """Returns the columns of games of any size, unless the table is one of two players' games."""
    third, options = None, [role for role in OPTIONS if role in named]
    is_of_two = not options and is_usable(table.titles, named)
    if is_of_two and not (third := _find_third_player(Layout(table.titles, named), body)):
        return None
    try:
        if (layout := find_seat_layout(table.titles, named)) is None and options:
            raise ArenaError(
                f"--{options[0].replace('_', '-')} needs a column of players and one of outcomes, "
                "for each seat or beside --game-id; name them with --player1, and --places, "
                f"--points or --return1. The columns are {abridge_names(table.titles)}."
            )
    except ArenaError as error:
        raise ArenaError(f"{table.name}, {table.header}: {error}") from None
    if third and not (layout and layout.labels):
        raise ArenaError(
            f"{table.name}, {third}; give each seat an outcome, as in player3 and place3, or give "
            "a column winner; or rename a column that is no player."
        )
    return layout


def _has_seat_layout(titles: list[str], named: dict[str, str], in_doubt: bool) -> bool:
    try:
        return find_seat_layout(titles, named) is not None
    except ArenaError:
        return in_doubt


def _make_layout(table: CsvTable, named: dict[str, str]) -> Layout:
    try:
        return Layout(table.titles, named)
    except ArenaError as error:
        raise ArenaError(f"{table.name}, {table.header}: {error}") from None


def read(table: CsvTable, named: dict[str, str], meanings: cells.Meanings) -> Found:
    """Returns a table's results. `named` has the titles that the user gave, by role."""
    if not (named.keys() & set(OPTIONS) or _has_seat_layout(table.titles, named, in_doubt=True)):
        _make_layout(table, named)  # a fault in the titles comes before any in the rows
    if seated := _choose_seat_layout(table, body := list(table.rows), named):
        if meanings:
            raise ArenaError(f"{table.name} has an outcome for each player; leave out --outcomes.")
        commas = table.commas_in_numbers
        found = seat_tables.read(table.name, table.titles, body, commas, seated, named)
        found.doubt("skipped a row above the header", table.skipped)
        return found
    layout, rows = _make_layout(table, named), [row for _, row in body]
    if not meanings and (i := _find_plain_returns(layout, rows)) is not None:
        layout = _make_layout(table, named | {"return1": table.titles[i]})
    found, gameless = Found(seats="loser" not in layout.at), []
    found.returns = len(layout.at.keys() & {"return1", "return2"})
    if found.returns and meanings:
        raise ArenaError(f"{table.name} has returns, which need no --outcomes; leave that out.")
    judge, finished = _choose_judge(table, layout, rows, meanings, found), []
    if (seating := colours.find_colours(layout, rows, meanings)) and not found.returns:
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
        if not (any(outcome) or found.returns):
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
    _doubt_unused_returns(layout, rows, found)
    if found.returns and found.order != "seats" and not seating:
        # Where every deal comes twice, with the players in one order, that is not their seats'.
        deals = Counter((*row[:2], row[5]) for row in found.rows)
        found.seats = not all(deal[2] and times == 2 for deal, times in deals.items())
    if not found.returns and (unused := _list_unused_counts(layout, rows)):
        advice = "" if "draws" in layout.at else "; if a column holds draws, name it with --draws"
        if not layout.counted and "games" not in layout.at:
            advice += "; if one says how many games had the row's result, name it with --games"
        found.doubts.append(f"the counts in {abridge_names(unused)} were not used{advice}.")
    return found


@contextlib.contextmanager
def _allow_long_cells() -> Iterator[None]:
    """Lifts the csv module's limit, which the whole process shares, for a while."""
    limit = csv.field_size_limit(sys.maxsize)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _count_filled(texts: list[str]) -> int:
    return sum(map(bool, texts))


@_allow_long_cells()
def split_csv(name: str, content: str, header: list[str], named: dict[str, str]) -> CsvTable:
    """Reads CSV, with whichever separator and first row look most like a header."""

    def score(texts: list[str]) -> float:
        texts = list(map(tidy_cell, texts))
        if header:  # the first row with room for two players and an outcome
            return _count_filled(texts) >= min(_count_filled(header), 3)
        usual = len({make_key(cell) for cell in texts if is_known(cell, named)})
        # The first row that will do is the header. A later one may be text in a long cell.
        if usual > 1 and is_usable(texts, named):
            return math.inf
        return usual + (len(texts) > 1) / 2 + 100 * _has_seat_layout(texts, named, in_doubt=False)

    lines = io.StringIO(content).readlines()
    start, separator = find_header(lines, ",;\t|", score)
    try:
        tidied = [(n, list(map(tidy_cell, texts))) for n, texts in split_rows(lines, separator)]
    except csv.Error as error:
        raise ArenaError(f"{name}, {error}.") from None
    rows = [(line, texts) for line, texts in tidied if any(texts)]
    skipped = [f"line {line}" for line, texts in rows if line < start and _count_filled(texts) > 2]
    rest = (row for row in rows if row[0] >= start)
    line, titles = (0, list(map(tidy_cell, header))) if header else next(rest, (1, []))
    keys = [make_key(title) for title in titles if title]

    def list_body() -> Iterator[tuple[str, list[str]]]:
        for line, texts in rest:
            if _count_filled(texts) == 1 and texts[0].startswith("#"):
                continue
            # Files that were joined repeat their header.
            if texts[0].lower() == titles[0].lower() and [make_key(c) for c in texts if c] == keys:
                continue
            if any(texts[len(titles) :]):
                raise ArenaError(
                    f"{name}, line {line}: there are {len(texts)} cells under {len(titles)} "
                    f"columns; put quotes around any that holds {separator!r}."
                )
            yield f"line {line}", texts + [""] * (len(titles) - len(texts))

    top = "--header" if header else f"line {line}"
    return CsvTable(name, top, titles, list_body(), separator == ",", skipped)


def _list_cells(entry: dict[str, Any], titles: list[str]) -> list[str]:
    values = map(entry.get, titles)
    return ["" if v is None or isinstance(v, dict | list) else tidy_cell(str(v)) for v in values]


def split_json(name: str, content: str) -> CsvTable:
    """Reads a list of objects, or one object to a line, with their keys as the titles."""
    decoder, values, at = json.JSONDecoder(parse_int=str, parse_float=str), [], 0
    try:
        while start := re.compile(r"\S").search(content, at):  # one value, or one to a line
            value, at = decoder.raw_decode(content, start.start())
            values += value if isinstance(value, list) else [value]
    except json.JSONDecodeError as error:
        raise ArenaError(f"{name}, line {error.lineno}: this is not JSON: {error.msg}.") from None
    except RecursionError:
        raise ArenaError(
            f"{name} is nested too deeply; it must be a list of objects, of under 500 levels."
        ) from None
    if not values:
        raise ArenaError(f"{name} holds no games.")
    if not all(isinstance(value, dict) for value in values):
        raise ArenaError(f"{name} must be a list of objects, with one for each game or pair.")
    titles = list(dict.fromkeys(title for value in values for title in value))
    rows = ((f"entry {i}", _list_cells(value, titles)) for i, value in enumerate(values, 1))
    return CsvTable(name, "entry 1", titles, rows, commas_in_numbers=True)
