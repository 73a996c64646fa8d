"""Counts a game once where a table lists it twice, from each player's side.

Two rows with the players swapped and the same winner may also be two games, one from each seat. So
they are one only if they share an id, or if the user says so.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ..._errors import ArenaError
from .text import Found

Row = tuple[Any, ...]  # in the order of results.COLUMNS, and then perhaps who moved first
# Titles of columns that tell one game from another, and of those that may also number its rounds.
GAME_IDS = {"gameid", "gameuid", "gameuuid", "idgame", "gameurl", "battleid"}
POSSIBLE_IDS = {"id", "uuid", "game", "match", "matchid", "episode", "episodeid", "gameindex"}
POSSIBLE_IDS |= {"gameidx", "gameno", "gamenum", "gamenumber", "matchno", "matchnumber"}
_CONVINCING = 8  # upsets that all come twice, which separate games would do less than 1 time in 256
_CHOICE = "give --rows-per-game 2 if each game is there twice, or 1 if every row is its own game"


def _mirror(row: Row) -> Row:
    """Returns a row's players and counts as the other player would list them."""
    return row[1], row[0], row[3], row[2], row[4]


def _orient(row: Row) -> Row:
    """Returns a row with its players in an order that says nothing of their seats."""
    return row if row[0] <= row[1] else (*_mirror(row), *row[5:])


def _count_upsets(rows: Iterable[Row]) -> int:
    """Returns how many rows differ from the commonest outcome of their two players."""
    seen, usual = Counter(_orient(row)[:5] for row in rows), dict[Row, int]()
    for row, times in seen.items():
        usual[row[:2]] = max(usual.get(row[:2], 0), times)
    return seen.total() - sum(usual.values())


def _find_twins(rows: list[Row], ids: Sequence[str], seated: bool) -> list[tuple[int, int]]:
    """Returns the pairs of rows that share their players and an id, if no three do."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for i, (row, label) in enumerate(zip(rows, ids, strict=True)):
        if label and row[0] != row[1]:
            groups.setdefault((label, *(row if seated else _orient(row))[:2]), []).append(i)
    if any(len(group) > 2 for group in groups.values()):
        return []
    return [(group[0], group[1]) for group in groups.values() if group[1:]]


def join_by_id(name: str, found: Found, rows_per_game: int | None) -> None:
    """Keeps one of every two rows that a column of ids shows to be one game."""
    rows = found.rows
    for title, (certain, ids) in found.ids.items():
        twins = _find_twins(rows, ids, found.order == "seats")
        if not twins or not (certain or 4 * len(twins) >= len(rows)):
            continue
        clashes = [(i, j) for i, j in twins if _orient(rows[i])[:5] != _orient(rows[j])[:5]]
        swapped = all(rows[i][0] != rows[j][0] for i, j in twins)
        views = found.order == "views" and swapped
        if clashes and certain and (views or rows_per_game):
            raise ArenaError(
                f"{name}: two rows whose {title!r} is {ids[clashes[0][0]]!r} disagree on the "
                "result; mend them, or give --rows-per-game 1 if every row is its own game."
            )
        if clashes:
            continue
        if views or rows_per_game or _count_upsets(rows[i] for i, _ in twins) >= _CONVINCING:
            seconds = {j for _, j in twins}
            found.rows = [row for i, row in enumerate(rows) if i not in seconds]
            if any(rows[i][0] != rows[j][0] for i, j in twins):
                found.rows, found.seats = list(map(_orient, found.rows)), False
            if not rows_per_game:
                found.doubts.append(
                    f"rows that share their players and {title!r} count once, which leaves "
                    f"{len(found.rows):,} of {len(rows):,}; give --rows-per-game 2 to confirm, or "
                    "1 to count them all."
                )
            found.order = "joined"
            return
        if certain:
            raise ArenaError(
                f"{name}: two rows have the same players and result, and the {title!r} "
                f"{ids[twins[0][0]]!r}; {_CHOICE}."
            )


def _find_unmirrored(rows: list[Row]) -> Row | None:
    """Returns a row that is there more often than its mirror image."""
    seen = Counter(row[:5] for row in rows if row[0] != row[1])
    return next((row for row, times in seen.items() if times > seen[_mirror(row)]), None)


def join_mirrors(files: dict[str, Found], rows_per_game: int | None) -> None:
    """Halves the rows that no id has joined if told to, or else raises if they may need that.

    The files are taken together, since each player's side may have its own.
    """
    left = {name: found for name, found in files.items() if found.order != "joined"}
    if rows_per_game == 2:
        if lone := _find_unmirrored([row for found in left.values() for row in found.rows]):
            raise ArenaError(
                f"A result of {lone[0]!r} against {lone[1]!r} is not there from the other side; "
                "add it or a game_id column, or leave out --rows-per-game."
            )
        for found in left.values():
            found.rows, found.seats = [row for row in found.rows if row[0] <= row[1]], False
    elif rows_per_game is None:
        views = {name: found.rows for name, found in left.items() if found.order == "views"}
        together = [row for rows in views.values() for row in rows]
        sets = (*views.items(), (" and ".join(views), together))
        played = [(name, rows) for name, rows in sets if any(row[0] != row[1] for row in rows)]
        doubled = [name for name, rows in played if not _find_unmirrored(rows)]
        doubled += [n for n, f in left.items() if f.order == "unknown" and _is_interleaved(f.rows)]
        if doubled:
            raise ArenaError(f"{doubled[0]}: every result is there from both sides; {_CHOICE}.")


def seat_players(found: Found) -> None:
    """Puts the first mover first, where a column told the seats. It follows the joining of rows."""
    if movers := [row[7] for row in found.rows if row[7:]]:
        found.seats = all(movers)
        found.rows = [
            (*_mirror(row), *row[5:7]) if row[7] == row[1] else row[:7] for row in found.rows
        ]


def _is_interleaved(rows: list[Row]) -> bool:
    """Tells whether each row is followed by its mirror image, too often for chance."""
    firsts, seconds = rows[::2], [row[:5] for row in rows[1::2]]
    return list(map(_mirror, firsts)) == seconds and _count_upsets(firsts) >= _CONVINCING
