"""Writes the ledger of a pack: the games of its runs, and those that their ratings rest on.

The ledger knows a snapshot by its weights, and by the names that it had when it played. Neither is
enough alone: another run may hold the same weights, and a run's folder may have been renamed.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from tracking._extension import stored_ratings
from tracking._shared import sqlite

from .checking import SoundRows
from .merging import insert_rows
from .names import snapshot_name, split_name
from .schema import FORMATS, GAME, SCHEMA, code_of, subject_of

_Seat = tuple[str, str]  # a league's rules, and a player's id
# A rating that was stored without its source is of a player with none of these settings.
_UNUSUAL = {"precision", "agent", "greedy"}


def find_anchor(channel: str) -> tuple[str, int] | None:
    """Returns the run and number of the snapshot that a channel's ratings count from, if any."""
    found = split_name(stored_ratings.anchor_of(channel))
    return found[:2] if found else None


class PackedPlayers:
    """Tells which of the ledger's players are a pack's, from the arguments of `Extension.pack`.

    Attributes:
        anchors: The rules, anchor's id and anchor's name of each rating that is packed.
    """

    def __init__(
        self,
        snapshots: Iterable[tuple[str, int, Mapping[str, Any]]],
        is_shared: Callable[[str], bool],
        is_left_out: Callable[[str], bool],
    ) -> None:
        self.anchors: set[tuple[Any, Any, str]] = set()
        self._is_shared, self._runs = is_shared, set[str]()
        self._holders: dict[str, list[tuple[str, int]]] = {}  # runs and numbers, by checksum
        self._rated: set[str] = set()
        self._unsourced: set[tuple[str, Any]] = set()  # checksums and nodes
        for run, idx, metadata in snapshots:
            self._runs.add(run)
            self._holders.setdefault(metadata["_sha256"], []).append((run, idx))
            for channel, some in stored_ratings.read_stored(metadata).items():
                for rating in some:
                    if source := rating.get("source") or {}:
                        self._rated.add(source["player"])
                    else:
                        self._unsourced.add((metadata["_sha256"], rating.get("nodes")))
                    if not is_left_out(channel):
                        name = stored_ratings.anchor_of(channel)
                        self.anchors.add(
                            (rating.get(stored_ratings.RULES), source.get("anchor"), name)
                        )

    def list_names(self, player: str, spec: Mapping[str, Any], known: Sequence[str]) -> list[str]:
        """Returns a snapshot player's names in the pack, or none if it is another run's.

        `known` are its names in the ledger.
        """
        checksum, nodes = spec["sha256"], spec["nodes"]
        today = [snapshot_name(run, idx, nodes) for run, idx in self._holders.get(checksum, ())]
        if not today:
            return []
        if own := [
            name for name in known if (found := split_name(name)) and found[0] in self._runs
        ]:
            return own
        usual = (checksum, nodes) in self._unsourced and not spec.keys() & _UNUSUAL
        return today if player in self._rated or usual or not self._is_shared(checksum) else []


def _choose_names(rows: SoundRows, packed: PackedPlayers) -> tuple[dict[str, list[str]], set[str]]:
    """Returns the names of each player that a pack may hold, and which are its snapshots."""
    known: dict[str, list[str]] = {}
    for player, name in rows.read("names"):
        known.setdefault(player, []).append(name)
    names, own = {}, set()
    anchors = {name for *_, name in packed.anchors}
    for player, text, *_ in rows.read("players"):
        if "sha256" not in (spec := json.loads(text)):
            names[player] = known.get(player, [])
        elif ours := packed.list_names(player, spec, known.get(player, [])):
            # A rating's anchor is found by the name that it had then.
            names[player] = ours + [name for name in known.get(player, []) if name in anchors]
            own.add(player)
    return names, own


def _find_connected(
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


def write_ledger(ledger: Path, path: Path, packed: PackedPlayers) -> list[str]:
    """Copies the pack's part of a ledger to a new file, unless it has none.

    Returns a note about any rows that were left out because they are damaged.
    """
    with sqlite.open_verified(ledger, len(FORMATS)) as db:
        if not (source := SoundRows(db)).tables:
            return []
        names, own = _choose_names(SoundRows(db), packed)  # whose faults may be other runs'
        if not own:
            return []
        ids = {name: player for player, some in names.items() for name in some}
        anchors = {(rules, anchor or ids.get(name, "")) for rules, anchor, name in packed.anchors}
        seats = _find_connected(db, names, own, {seat for seat in anchors if seat[1] in names})
        players, leagues = own | {player for _, player in seats}, {rules for rules, _ in seats}
        specs = list(source.read("players", lambda row: row[0] in players))
        subjects = {GAME, *(subject_of(json.loads(row[1])) for row in specs)}
        codes = {code_of(json.loads(row[1])) for row in specs}

        def is_between(row: tuple[str, ...]) -> bool:
            return (row[0], row[1]) in seats and (row[0], row[2]) in seats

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
                insert_rows(target, table, rows.get(table) or source.read(table, is_between))
            target.commit()
    return [f"Left out of {ledger}: {source.describe_faults()}"] if source.faults else []
