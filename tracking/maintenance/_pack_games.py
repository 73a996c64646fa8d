"""Writes the ledger of a pack: the games of its runs, and those that their ratings rest on."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from .._support import sqlite
from .._support.ledger_schema import FORMATS, GAME, SCHEMA, code_of, subject_of
from . import _ledger
from ._packs.packed_runs import Owners

_Seat = tuple[str, str]  # a league's rules, and a player's id


def _allowed(db: sqlite3.Connection, owners: Owners) -> tuple[dict[str, list[str]], set[str]]:
    """Returns the names of each player that a pack may hold, and which are its snapshots."""
    known: dict[str, list[str]] = {}
    for player, name in _ledger.sound_rows(db, "names", []):
        known.setdefault(player, []).append(name)
    names, own = {}, set()
    anchors = {name for *_, name in owners.anchors()}
    for player, text, *_ in _ledger.sound_rows(db, "players", []):
        if "sha256" not in (spec := json.loads(text)):
            names[player] = known.get(player, [])
        elif ours := owners.names(player, spec, known.get(player, [])):
            # A rating's anchor is found by the name that it had then.
            names[player] = ours + [name for name in known.get(player, []) if name in anchors]
            own.add(player)
    return names, own


def _connected(
    db: sqlite3.Connection, allowed: Iterable[str], own: set[str], anchors: set[_Seat]
) -> set[_Seat]:
    """Returns the players that games tie to `own` or to `anchors`, by way of `allowed` ones."""
    reached, allowed = set(anchors), set(allowed)
    opponents: dict[_Seat, set[str]] = {}
    for rules, first, second in db.execute("SELECT DISTINCT rules, player1, player2 FROM results"):
        if first in allowed and second in allowed:
            for player, opponent in ((first, second), (second, first)):
                if player in own or opponent in own:
                    reached.add((rules, player))
                else:
                    opponents.setdefault((rules, player), set()).add(opponent)
    waiting = list(reached)
    while waiting:
        rules, _ = seat = waiting.pop()
        new = {(rules, opponent) for opponent in opponents.get(seat, ())} - reached
        reached |= new
        waiting += new
    return reached


def write(ledger: Path, owners: Owners, path: Path) -> list[str]:
    """Copies the pack's part of a ledger to a new file, unless it has none.

    Returns a note about any rows that were left out because they are damaged.
    """
    faults: list[str] = []
    with sqlite.verified(ledger, len(FORMATS)) as source:
        if not (tables := _ledger.opened_tables(source)):
            return []
        names, own = _allowed(source, owners)
        if not own:
            return []
        ids = {name: player for player, some in names.items() for name in some}
        anchors = {(rules, anchor or ids.get(name, "")) for rules, anchor, name in owners.anchors()}
        seats = _connected(source, names, own, {seat for seat in anchors if seat[1] in names})
        players, leagues = own | {player for _, player in seats}, {rules for rules, _ in seats}

        def between(row: tuple[str, ...]) -> bool:
            return (row[0], row[1]) in seats and (row[0], row[2]) in seats

        specs = list(_ledger.sound_rows(source, "players", faults, lambda r: r[0] in players))
        subjects = {GAME, *(subject_of(json.loads(row[1])) for row in specs)}
        codes = {code_of(json.loads(row[1])) for row in specs}

        def is_played(game: str) -> bool:
            return any(f"{rules}/".startswith(f"{game}/") for rules in leagues)

        def observed(row: tuple[str, ...]) -> bool:
            return str(row[1]).partition("@")[0] in subjects and is_played(row[0])

        def sighted(row: tuple[str, ...]) -> bool:
            return row[0] in codes or is_played(str(row[0]).removeprefix(f"{GAME} "))

        rows = {
            "players": iter(specs),
            "behaviours": _ledger.sound_rows(source, "behaviours", faults, observed),
            "sightings": _ledger.sound_rows(source, "sightings", faults, sighted),
            "names": ((player, name) for player in sorted(players) for name in names[player]),
            "books": _ledger.sound_rows(source, "books", faults, lambda r: r[0] in leagues),
        }
        path.touch()  # or SQLite's failure to make it would be blamed on the store's ledger
        with sqlite.explain_full_disk(path.parent), closing(sqlite3.connect(path)) as target:
            # The file is a draft, so it needs no journal.
            setup = ("PRAGMA journal_mode = OFF", f"PRAGMA user_version = {len(FORMATS)}", *SCHEMA)
            target.executescript(";".join(setup))
            for table in filter(tables.__contains__, _ledger.TABLES):
                some = rows.get(table) or _ledger.sound_rows(source, table, faults, between)
                _ledger.insert(target, table, some)
            target.commit()
    return [f"Left out of {ledger}: {_ledger.summary(faults)}"] if faults else []
