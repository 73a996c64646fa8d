"""The statements that set up a ledger. docs/format.md describes its tables."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

# Rows are only ever added, and each has a key that says what it is, so the union of two ledgers is
# a ledger. `tracking merge` relies on that.
_FIRST = (
    "CREATE TABLE players (id TEXT PRIMARY KEY, spec TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE names (
        player TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (player, name)
    ) WITHOUT ROWID""",
    """CREATE TABLE results (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL,
        seed INTEGER NOT NULL, start INTEGER NOT NULL, games INTEGER NOT NULL,
        wins1 INTEGER NOT NULL, wins2 INTEGER NOT NULL, draws INTEGER NOT NULL,
        moves INTEGER NOT NULL, parts TEXT,
        PRIMARY KEY (rules, player1, player2, seed, start, games)
    ) WITHOUT ROWID""",
    """CREATE TABLE games (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL,
        seed INTEGER NOT NULL, number INTEGER NOT NULL, winner INTEGER, moves TEXT NOT NULL,
        forfeit TEXT, PRIMARY KEY (rules, player1, player2, seed, number)
    ) WITHOUT ROWID""",
    """CREATE TABLE forfeits (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL, seed INTEGER NOT NULL,
        start INTEGER NOT NULL, seat INTEGER NOT NULL, reason TEXT NOT NULL, games INTEGER NOT NULL,
        PRIMARY KEY (rules, player1, player2, seed, start, seat, reason)
    ) WITHOUT ROWID""",
    "CREATE TABLE books (rules TEXT PRIMARY KEY, openings TEXT NOT NULL) WITHOUT ROWID",
)
_SECOND = (
    """CREATE TABLE behaviours (
        rules TEXT NOT NULL, subject TEXT NOT NULL, label TEXT NOT NULL, sample TEXT NOT NULL,
        PRIMARY KEY (rules, subject, label)
    ) WITHOUT ROWID""",
    """CREATE TABLE sightings (
        code TEXT NOT NULL, at INTEGER NOT NULL, label TEXT NOT NULL, changed INTEGER NOT NULL,
        PRIMARY KEY (code, at, label)
    ) WITHOUT ROWID""",
    """CREATE TABLE seatings (
        rules TEXT NOT NULL, deal INTEGER NOT NULL, players TEXT NOT NULL, returns TEXT,
        failure TEXT, moves INTEGER NOT NULL, cut_off INTEGER NOT NULL, digest TEXT,
        PRIMARY KEY (rules, deal, players)
    ) WITHOUT ROWID""",
)
FORMATS = (_FIRST, _SECOND)  # what each format adds to the one before
SCHEMA = (*_FIRST, *_SECOND)

RETURNS = "returns"  # the one key of `parts`, in a game with chance or scores
GAME = "game"  # the subject of a game's own behaviour
LABEL = "behaviour"  # in a player's spec
# The fields of a spec that say how a player was asked to play, and not who it is.
CONDITIONS = ("nodes", "greedy", "precision", "random")


def code_of(spec: Mapping[str, Any]) -> str:
    """Returns the key of a player's rows in `sightings`, which all who run its code share."""
    for key in ("agent", "network"):
        if key in spec:
            return f"{key} {str(spec[key]).rpartition('/v')[0]}"
    kind = spec.get("kind")
    return f"{kind} {spec.get('name') if kind == 'agent' else subject_of(spec)}"


def subject_of(spec: Mapping[str, Any]) -> str:
    """Returns the key of a player's rows in `behaviours`, which is the same in any conditions."""
    fields = {key: value for key, value in spec.items() if key not in (LABEL, *CONDITIONS)}
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:20]
