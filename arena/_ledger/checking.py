"""Checks a ledger's rows against docs/format.md."""

from __future__ import annotations

import functools
import itertools
import json
import math
import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from tracking import DamagedError
from tracking._shared import sqlite

from .conditions import count_table_seats, is_scored
from .schema import FORMATS, RETURNS, SCHEMA

_HEX = re.compile(r"[0-9a-f]+")
_TYPES = {"TEXT": str, "INTEGER": int}
_TABLES = [statement.split()[2] for statement in SCHEMA]


def _parse(text: str) -> Any:
    """Returns the value that `text` holds, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value <= sqlite.MAX_INT


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < math.inf


def _is_line(moves: Any) -> bool:
    return isinstance(moves, list) and all(type(move) in (str, int) for move in moves)


def _is_part(part: Any) -> bool:
    if not isinstance(part, list) or len(part) != 5:
        return False
    *counts, opening, game = part
    hashed = game is None or (isinstance(game, str) and bool(_HEX.fullmatch(game)))
    return hashed and all(map(_is_count, counts)) and (opening is None or _is_count(opening))


def list_seated(row: tuple[Any, ...]) -> Sequence[str]:
    """Returns the players' ids in a row of games: a pair's, or a table's, which follow its deal."""
    return row[1:3] if isinstance(row[1], str) else str(row[2]).split(",")


def _check_result(row: tuple[Any, ...]) -> str | None:
    rules, first, second, _, start, games, wins1, wins2, draws, moves, text = row
    if min(start, wins1, wins2, draws, moves) < 0:
        return "a count is negative"
    if wins1 + wins2 + draws != games:
        return f"its wins and draws add up to {wins1 + wins2 + draws}, not its {games} games"
    if "," in first + second:
        return "a player's id is damaged"
    if is_scored(rules) and not (text or "").startswith("{"):
        return "it has no returns"
    if text is None:
        return None
    if isinstance(parts := _parse(text), dict):
        if not isinstance(returns := parts.get(RETURNS), list) or not all(map(_is_number, returns)):
            return "its returns are damaged"
        parts = [[int(x > 0), int(x < 0), int(x == 0), None, None] for x in returns]
    if not isinstance(parts, list) or not all(map(_is_part, parts)):
        return "its parts are damaged"
    if [sum(part[i] for part in parts) for i in range(3)] != [wins1, wins2, draws]:
        return "its parts do not add up to its wins and draws"
    return None


def _check_seating(row: tuple[Any, ...]) -> str | None:
    rules, deal, players, text, failure, moves, cut_off, _ = row
    if (seats := len(players.split(","))) != count_table_seats(rules) or seats < 2:
        return "it does not have a player for each seat"
    if min(deal, moves) < 0 or cut_off not in (0, 1):
        return "its deal or a count is damaged"
    if (text is None) == (failure is None):
        return "it must have either returns or a failure"
    returns = [0] * seats if text is None else _parse(text)
    if not isinstance(returns, list) or len(returns) != seats or not all(map(_is_number, returns)):
        return "its returns are damaged"
    return None


def _check_row(table: str, row: tuple[Any, ...]) -> str | None:
    """Says why a row is damaged though its values have the schema's types."""
    match table, row:
        case "results", _:
            return _check_result(row)
        case "seatings", _:
            return _check_seating(row)
        case "players", (_, text):
            if not isinstance(spec := _parse(text), dict):
                return "its spec is not a JSON object"
            if "sha256" in spec and (type(spec["sha256"]), type(spec.get("nodes"))) != (str, int):
                return "its spec lacks a snapshot's checksum or nodes"
        case "games", (*_, winner, _, _) if winner not in (None, 0, 1):
            return "its winner is not a seat"
        case "games", (*_, moves, _) if not _is_line(_parse(moves)):
            return "its moves are damaged"
        case "forfeits", (*_, seat, _, games) if seat not in (0, 1) or games < 0:
            return "its seat or its count is damaged"
        case "books", (_, text):
            if not isinstance(lines := _parse(text), list) or not all(map(_is_line, lines)):
                return "it is damaged"
        case "behaviours", (*_, sample) if not isinstance(_parse(sample), dict):
            return "its sample is damaged"
    return None


@functools.cache
def list_columns(table: str) -> dict[str, Any]:
    """Returns the columns that the schema gives a table, each with the type of its values."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join(SCHEMA))
        found = db.execute('SELECT name, type, "notnull" FROM pragma_table_info(?)', [table])
        return {name: _TYPES[kind] if full else _TYPES[kind] | None for name, kind, full in found}


def _list_tables(db: sqlite3.Connection) -> list[str]:
    """Returns the tables that a ledger of its format has."""
    return _TABLES[: sum(map(len, FORMATS[: sqlite.version(db)]))]


def _decode(data: bytes) -> str | bytes:
    """Decodes a cell. One that is not UTF-8 stays as bytes, and so fails only its own row."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


class SoundRows:
    """Reads a ledger's sound rows. Making one raises DatabaseError if the tables are not right."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.faults: list[str] = []  # a description of each damaged row that has been passed over
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        found = {name for (name,) in db.execute(query)}
        if missing := sorted(set(_list_tables(db)) - found):
            raise sqlite3.DatabaseError(f"it has no table `{missing[0]}`")
        self.tables = [table for table in _TABLES if table in found]
        db.text_factory = _decode
        for table in self.tables:
            columns = db.execute("SELECT name FROM pragma_table_xinfo(?)", [table])
            expected = list(list_columns(table))
            if [name for (name,) in columns][: len(expected)] != expected:
                raise sqlite3.DatabaseError(f"the columns of `{table}` have changed")

    def read(self, table: str, wanted: Callable[[Any], bool] | None = None) -> Iterator[Any]:
        """Yields a table's sound rows, or the `wanted` ones."""
        db, types = self._db, list_columns(table).values()
        named = {player for (player,) in db.execute("SELECT player FROM names")}
        key = db.execute("SELECT cid, name FROM pragma_table_info(?) WHERE pk", [table]).fetchall()
        for row in filter(wanted, db.execute(f"SELECT * FROM {table}")):
            if not all(map(isinstance, row, types)):
                fault: str | None = "a value has the wrong type"
            elif table in ("games", "seatings") and not named.issuperset(list_seated(row)):
                fault = "a player has no name"
            else:
                fault = _check_row(table, row[: len(types)])
            if fault:
                where = " AND ".join(f"{name} = {row[i]!r:.200}" for i, name in key)
                self.faults.append(f"in `{table}` where {where}: {fault}")
            else:
                yield row

    def describe_faults(self) -> str:
        count = len(self.faults)
        more = f"; and {count - 3:,} more" * (count > 3)
        return f"{count:,} damaged row{'s' * (count > 1)}: {'; '.join(self.faults[:3])}{more}"


def open_ledger(path: Path, *, packed: bool = False) -> AbstractContextManager[sqlite3.Connection]:
    """Opens a ledger to read. Verifying a `packed` one could run the file's own SQL."""
    return sqlite.connect(path, "untouched") if packed else sqlite.open_verified(path, len(FORMATS))


def check(path: Path, *, packed: bool) -> None:
    """Raises DamagedError if any of a ledger is damaged. A `packed` one may hold nothing else."""
    try:
        with open_ledger(path, packed=packed) as db:
            if packed:  # first, since reading a view or a generated column runs the file's own SQL
                sqlite.refuse_newer(db, path, len(FORMATS))
                tables = [(table, 1) for table in sorted(_list_tables(db))]
                query = "SELECT name, type = 'table' AND rootpage > 0 FROM sqlite_master"
                if not tables or sorted(db.execute(query)) != tables:
                    raise sqlite3.DatabaseError("its tables are not a ledger's")
                for table, _ in tables:
                    found = db.execute("SELECT name, hidden FROM pragma_table_xinfo(?)", [table])
                    if found.fetchall() != [(column, 0) for column in list_columns(table)]:
                        raise sqlite3.DatabaseError(f"the columns of `{table}` have changed")
            rows = SoundRows(db)
            for _ in itertools.chain.from_iterable(map(rows.read, rows.tables)):
                continue
    except sqlite3.DatabaseError as error:
        raise DamagedError(f"{path} is damaged ({error})") from None
    if rows.faults:
        fix = "" if packed else ". Delete them, or restore the file from a backup."
        raise DamagedError(f"{path} has {rows.describe_faults()}{fix}")
