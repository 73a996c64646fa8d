"""Copies rows between ledgers: into a pack, and from a pack or another store into ours.

The ledger knows a snapshot by its weights, and by the names that it had when it played. Neither is
enough alone: another run may hold the same weights, and a run's folder may have been renamed.
"""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tracking import TrackingError
from tracking._extension import stored_ratings
from tracking._extension.extensions import PackedSnapshots, Predicate
from tracking._shared import sqlite

from .checking import SoundRows, list_columns, list_seated, open_ledger
from .conditions import conditions_of
from .names import snapshot_name, split_name
from .schema import FORMATS, GAME, SCHEMA, code_of, subject_of

_Seat = tuple[str, str]  # a league's rules, and a player's id
# A rating that was stored without its source is of a player with none of these settings.
_UNUSUAL = {"precision", "agent", "greedy"}


def find_anchor(channel: str) -> tuple[str, int] | None:
    """Returns the run and number of the snapshot that a channel's ratings count from, if any."""
    found = split_name(stored_ratings.anchor_of(channel))
    return found[:2] if found else None


def _choose_players(
    rows: SoundRows, snapshots: PackedSnapshots, is_shared: Predicate, is_left_out: Predicate
) -> tuple[dict[str, list[str]], set[str], set[_Seat]]:
    """Returns the names of each player that a pack may hold, its own players, and its anchors."""
    holders: dict[str, list[tuple[str, int]]] = {}  # runs and numbers, by checksum
    runs, rated = set(), set()
    unsourced = set()  # checksums and nodes
    anchors = set()  # the rules, anchor's id and anchor's name of each rating that is packed
    for run, idx, metadata in snapshots:
        runs.add(run)
        holders.setdefault(metadata["_sha256"], []).append((run, idx))
        for channel, some in stored_ratings.read_stored(metadata).items():
            for rating in some:
                if source := rating.get("source") or {}:
                    rated.add(source["player"])
                else:
                    unsourced.add((metadata["_sha256"], rating.get("nodes")))
                if not is_left_out(channel):
                    name = stored_ratings.anchor_of(channel)
                    anchors.add((rating.get(stored_ratings.RULES), source.get("anchor"), name))
    known: dict[str, list[str]] = defaultdict(list)
    for player, name in rows.read("names"):
        known[player].append(name)
    names, own, anchor_names = {}, set(), {name for *_, name in anchors}
    for player, text, *_ in rows.read("players"):
        if "sha256" not in (spec := json.loads(text)):
            names[player] = known[player]
        elif (checksum := spec["sha256"]) in holders:
            ours = [n for n in known[player] if (found := split_name(n)) and found[0] in runs]
            usual = (checksum, spec["nodes"]) in unsourced and not spec.keys() & _UNUSUAL
            if ours or player in rated or usual or not is_shared(checksum):
                ours = ours or [snapshot_name(*held, spec["nodes"]) for held in holders[checksum]]
                # A rating's anchor is found by the name that it had then.
                names[player] = ours + [name for name in known[player] if name in anchor_names]
                own.add(player)
    ids = {name: player for player, some in names.items() for name in some}
    seats: set[Any] = {(rules, anchor or ids.get(name, "")) for rules, anchor, name in anchors}
    return names, own, {seat for seat in seats if seat[1] in names}


def _find_connected(
    db: sqlite3.Connection,
    tables: list[str],
    allowed: Iterable[str],
    own: set[str],
    anchors: set[_Seat],
) -> set[_Seat]:
    """Returns the players that games tie to `own` or to `anchors`, by way of `allowed` ones."""
    reached, allowed = set(anchors), set(allowed)
    opponents: dict[_Seat, set[str]] = {}
    query = "SELECT DISTINCT rules, player1, player2 FROM results"
    query += " UNION SELECT rules, 0, players FROM seatings" * ("seatings" in tables)
    for row in db.execute(query):
        if allowed.issuperset(seated := list_seated(row)):
            for player in seated:
                if own.intersection(seated):
                    reached.add((row[0], player))
                else:
                    opponents.setdefault((row[0], player), set()).update(seated)
    waiting = list(reached)
    while waiting:
        rules, _ = seat = waiting.pop()
        new = {(rules, opponent) for opponent in opponents.get(seat, ())} - reached
        reached |= new
        waiting += new
    return reached


def write_ledger(
    ledger: Path, path: Path, held: PackedSnapshots, shared: Predicate, lacks: Predicate
) -> list[str]:
    """Copies some snapshots' games, and those that their ratings rest on, as `Extension.pack`."""
    with open_ledger(ledger) as db:
        if not (source := SoundRows(db)).tables:
            return []
        # Another reader, since the faults that this finds may be other runs'.
        names, own, anchors = _choose_players(SoundRows(db), held, shared, lacks)
        if not own:
            return []
        seats = _find_connected(db, source.tables, names, own, anchors)
        players, leagues = own | {player for _, player in seats}, {rules for rules, _ in seats}
        specs = list(source.read("players", lambda row: row[0] in players))
        subjects = {GAME, *(subject_of(json.loads(row[1])) for row in specs)}
        subjects |= {json.loads(row[1]).get("agent") for row in specs}  # as simulators know them
        codes = {code_of(json.loads(row[1])) for row in specs}

        def is_between(row: tuple[str, ...]) -> bool:
            return all((row[0], player) in seats for player in list_seated(row))

        def is_played(game: str) -> bool:
            return any(f"{rules}/".startswith(f"{game}/") for rules in leagues)

        def is_observed(row: tuple[str, ...]) -> bool:
            return str(row[1]).partition("@")[0] in subjects and is_played(row[0])

        def is_sighted(row: tuple[str, ...]) -> bool:
            return row[0] in codes or is_played(str(row[0]).removeprefix(f"{GAME} "))

        rows = {
            "players": iter(specs),
            "behaviours": source.read("behaviours", is_observed),
            "sightings": source.read("sightings", is_sighted),
            "names": ((player, name) for player in sorted(players) for name in names[player]),
            "books": source.read("books", lambda row: row[0] in leagues),
        }
        path.touch()  # or SQLite's failure to make it would be blamed on the store's ledger
        with sqlite.explain_full_disk(path.parent), closing(sqlite3.connect(path)) as target:
            # The file is a draft, so it needs no journal.
            setup = ("PRAGMA journal_mode = OFF", f"PRAGMA user_version = {len(FORMATS)}", *SCHEMA)
            target.executescript(";".join(setup))
            for table in source.tables:
                _insert_rows(target, table, rows.get(table) or source.read(table, is_between))
            target.commit()
    return [f"Left out of {ledger}: {source.describe_faults()}"] if source.faults else []


def _insert_rows(db: sqlite3.Connection, table: str, rows: Iterable[Any]) -> int:
    """Adds the rows that one of eelo's tables lacks, and returns how many those are."""
    width = len(list_columns(table))
    statement = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * width)})"
    return max(db.executemany(statement, (row[:width] for row in rows)).rowcount, 0)


def merge(theirs: Path, ours: Path, *, packed: bool) -> tuple[int, list[str]]:
    """Adds the sound rows that our ledger lacks, and runs none of their ledger's own statements.

    Returns how many of them are match results, and a message about any rows that were left out.
    A `packed` ledger has passed `check`, so all its rows are sound.
    """
    added = {}
    with open_ledger(theirs, packed=packed) as db:
        source = SoundRows(db)
        with sqlite.transaction(ours, FORMATS, True, TrackingError) as target:
            for table in source.tables:
                rows = db.execute(f"SELECT * FROM {table}") if packed else source.read(table)
                added[table] = _insert_rows(target, table, rows)
    problems = [f"{theirs} was merged without {source.describe_faults()}."] if source.faults else []
    return added.get("results", 0) + added.get("seatings", 0), problems


def join_ratings(ours: Mapping[str, list[Any]], theirs: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Where both have a rating of the same channel, conditions and code, ours is kept."""

    def identify(rating: Mapping[str, Any]) -> tuple[Any, ...]:
        source = rating.get("source") or {}
        rules = rating.get(stored_ratings.RULES)
        return conditions_of(rating), rules, source.get("player"), source.get("anchor")

    both = dict(theirs)
    for channel, ratings in ours.items():
        held = set(map(identify, ratings))
        both[channel] = ratings + [r for r in theirs.get(channel, []) if identify(r) not in held]
    return both
