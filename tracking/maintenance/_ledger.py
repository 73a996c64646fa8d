"""Checks a ledger's rows against docs/format.md, and copies the sound ones to another ledger."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from .._errors import DamagedError, TrackingError
from .._store import layout
from .._support import sqlite
from .._support.ledger_schema import FORMATS

_HEX = re.compile(r"[0-9a-f]+")
_NULL = type(None)
_PAIR = {"rules": (str,), "player1": (str,), "player2": (str,), "seed": (int,)}


def _json(text: str) -> Any:
    """Returns the value that `text` holds, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= sqlite.MAX_INT


def _is_line(moves: Any) -> bool:
    return isinstance(moves, list) and all(type(move) in (str, int) for move in moves)


def _is_part(part: Any) -> bool:
    if not isinstance(part, list) or len(part) != 5:
        return False
    *counts, opening, game = part
    hashed = game is None or (isinstance(game, str) and bool(_HEX.fullmatch(game)))
    return hashed and all(map(_is_count, counts)) and (opening is None or _is_count(opening))


def _player(row: tuple[Any, ...]) -> str | None:
    spec = _json(row[1])
    if not isinstance(spec, dict):
        return "its spec is not a JSON object"
    if "sha256" in spec and (type(spec["sha256"]), type(spec.get("nodes"))) != (str, int):
        return "its spec lacks a snapshot's checksum or nodes"
    return None


def _result(row: tuple[Any, ...]) -> str | None:
    _, first, second, _, start, games, wins1, wins2, draws, moves, text = row
    if min(start, wins1, wins2, draws, moves) < 0:
        return "a count is negative"
    if wins1 + wins2 + draws != games:
        return f"its wins and draws add up to {wins1 + wins2 + draws}, not its {games} games"
    if "," in first + second:
        return "a player's id is damaged"
    if text is None:
        return None
    if not isinstance(parts := _json(text), list) or not all(map(_is_part, parts)):
        return "its parts are damaged"
    if [sum(part[i] for part in parts) for i in range(3)] != [wins1, wins2, draws]:
        return "its parts do not add up to its wins and draws"
    return None


def _game(row: tuple[Any, ...]) -> str | None:
    *_, winner, moves, _ = row
    if winner not in (None, 0, 1):
        return "its winner is not a seat"
    return None if _is_line(_json(moves)) else "its moves are damaged"


def _forfeit(row: tuple[Any, ...]) -> str | None:
    *_, seat, _, games = row
    return None if seat in (0, 1) and games >= 0 else "its seat or its count is damaged"


def _book(row: tuple[Any, ...]) -> str | None:
    lines = _json(row[1])
    return None if isinstance(lines, list) and all(map(_is_line, lines)) else "it is damaged"


def _behaviour(row: tuple[Any, ...]) -> str | None:
    return None if isinstance(_json(row[3]), dict) else "its sample is damaged"


def _typed(kind: type, *columns: str) -> dict[str, tuple[type, ...]]:
    return dict.fromkeys(columns, (kind,))


# Each table's columns with their types, and what says why a row of those types is damaged.
TABLES: dict[str, tuple[dict[str, Any], Callable[[tuple[Any, ...]], str | None]]] = {
    "players": (_typed(str, "id", "spec"), _player),
    "names": (_typed(str, "player", "name"), lambda row: None),
    "results": (
        _PAIR
        | _typed(int, "start", "games", "wins1", "wins2", "draws", "moves")
        | {"parts": (str, _NULL)},
        _result,
    ),
    "games": (
        _PAIR
        | {"number": (int,), "winner": (int, _NULL), "moves": (str,), "forfeit": (str, _NULL)},
        _game,
    ),
    "forfeits": (
        _PAIR | {"start": (int,), "seat": (int,), "reason": (str,), "games": (int,)},
        _forfeit,
    ),
    "books": (_typed(str, "rules", "openings"), _book),
    "behaviours": (_typed(str, "rules", "subject", "label", "sample"), _behaviour),
    "sightings": (
        {"code": (str,), "at": (int,), "label": (str,), "changed": (int,)},
        lambda _: None,
    ),
}


def _tables_of(db: sqlite3.Connection) -> list[str]:
    """Returns the names of the tables that a ledger of its format has."""
    return list(TABLES)[: sum(map(len, FORMATS[: sqlite.version(db)]))]


def _text(data: bytes) -> str | bytes:
    """Decodes a cell. One that is not UTF-8 stays as bytes, and so fails only its own row."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _quoted(table: str) -> str:
    return '"{}"'.format(table.replace('"', '""'))


def sound_rows(
    db: sqlite3.Connection,
    table: str,
    faults: list[str],
    wanted: Callable[[Any], bool] | None = None,
) -> Iterator[Any]:
    """Yields a table's sound rows, or the `wanted` ones. Each other is described in `faults`."""
    columns, fault_of = TABLES.get(table, ({}, lambda row: None))
    named = {player for (player,) in db.execute("SELECT player FROM names")}
    key = db.execute("SELECT cid, name FROM pragma_table_info(?) WHERE pk", [table]).fetchall()
    rows = db.execute(f"SELECT * FROM {_quoted(table)}")
    if [column[0] for column in rows.description[: len(columns)]] != list(columns):
        raise sqlite3.DatabaseError(f"the columns of `{table}` have changed")
    for row in filter(wanted, rows):
        if not all(map(isinstance, row, columns.values())):
            fault: str | None = "a value has the wrong type"
        elif table == "games" and not named.issuperset(row[1:3]):
            fault = "a player has no name"
        else:
            fault = fault_of(row[: len(columns)])
        if fault:
            where = " AND ".join(f"{name} = {row[i]!r:.200}" for i, name in key)
            faults.append(f"in `{table}` where {where}: {fault}")
        else:
            yield row


def opened_tables(db: sqlite3.Connection) -> dict[str, str]:
    """Returns the statement that made each table, and sets the connection up for `sound_rows`."""
    found = dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
    if missing := sorted(_tables_of(db) - found.keys()):
        raise sqlite3.DatabaseError(f"it has no table `{missing[0]}`")
    db.text_factory = _text
    return found


def summary(faults: list[str]) -> str:
    more = f"; and {len(faults) - 3:,} more" * (len(faults) > 3)
    return f"{len(faults):,} damaged row{'s' * (len(faults) > 1)}: {'; '.join(faults[:3])}{more}"


def verify(path: Path) -> None:
    """Raises DamagedError if a ledger, or any row of it, is damaged."""
    faults: list[str] = []
    with sqlite.verified(path, len(FORMATS)) as db:
        for table in opened_tables(db):
            for _ in sound_rows(db, table, faults):
                continue
    if faults:
        raise DamagedError(
            f"{path} has {summary(faults)}. Delete them, or restore the file from a backup."
        )


def verify_plain(path: Path) -> None:
    """As `verify`, but the ledger may hold nothing besides eelo's tables and their columns."""
    # The schema is checked first: reading a view or a generated column runs the file's own SQL.
    try:
        with sqlite.connected(path, "untouched") as db:
            layout.check_format(sqlite.version(db), path, len(FORMATS))
            query = "SELECT name, type = 'table' AND rootpage > 0 FROM sqlite_master"
            if sorted(db.execute(query)) != [(table, 1) for table in sorted(_tables_of(db))]:
                raise sqlite3.DatabaseError("its tables are not a ledger's")
            for table in _tables_of(db):
                found = db.execute("SELECT name, hidden FROM pragma_table_xinfo(?)", [table])
                if found.fetchall() != [(column, 0) for column in TABLES[table][0]]:
                    raise sqlite3.DatabaseError(f"the columns of `{table}` have changed")
            faults: list[str] = []
            for table in opened_tables(db):
                for _ in sound_rows(db, table, faults):
                    continue
    except sqlite3.DatabaseError as error:
        raise DamagedError(f"{path} is damaged ({error})") from None
    if faults:
        raise DamagedError(f"{path} has {summary(faults)}")


def add_packed(theirs: Path, ours: Path) -> int:
    """Adds the rows of a ledger that passed `verify_plain`, and counts the new match results.

    None of its own statements is run: a new ledger gets eelo's schema.
    """
    added = 0
    with (
        sqlite.transaction(theirs, FORMATS, False, TrackingError) as source,
        sqlite.transaction(ours, FORMATS, True, TrackingError) as target,
    ):
        for table in TABLES:
            count = insert(target, table, source.execute(f"SELECT * FROM {table}"))
            added += count if table == "results" else 0
    return added


def insert(db: sqlite3.Connection, table: str, rows: Iterable[Any]) -> int:
    """Adds the rows that one of eelo's tables lacks, and returns how many those are."""
    width = len(TABLES[table][0])
    statement = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * width)})"
    return max(db.executemany(statement, (row[:width] for row in rows)).rowcount, 0)


def merge(theirs: Path, ours: Path) -> tuple[int, list[str]]:
    """Adds the sound rows that our ledger lacks. Every table has a key that identifies a row.

    Returns how many of them are match results, and a message about any rows that were left out.
    """
    added, faults = 0, list[str]()
    with sqlite.verified(theirs, len(FORMATS)) as source:
        definitions = opened_tables(source)
        try:
            with sqlite.connected(ours, "write") as target:
                version, mine = sqlite.version(source), sqlite.version(target)
                layout.check_format(mine or 1, ours, len(FORMATS))
                for definition in () if mine else definitions.values():
                    target.execute(definition)
                target.execute(f"PRAGMA user_version = {int(mine or version)}")
                sqlite.upgrade(target, FORMATS, mine or version)
                for name in definitions:
                    width = len(source.execute(f"SELECT * FROM {_quoted(name)}").description)
                    marks = ", ".join("?" * width)
                    statement = f"INSERT OR IGNORE INTO {_quoted(name)} VALUES ({marks})"
                    done = target.executemany(statement, sound_rows(source, name, faults))
                    added += max(done.rowcount, 0) if name == "results" else 0
                target.execute("COMMIT")
        except sqlite3.DatabaseError as error:
            raise TrackingError(f"{error}; run `tracking check` on both stores") from None
    return added, [f"{theirs} was merged without {summary(faults)}."] if faults else []
