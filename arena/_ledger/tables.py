"""The ledger's tables, which docs/format.md describes."""

from __future__ import annotations

import functools
import hashlib
import json
import operator
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tracking import TrackingError, files
from tracking._extension.extensions import LEDGER
from tracking._shared import sqlite

from .. import schedules
from .._errors import ArenaError
from ..ratings.results import FIXED, list_tallies
from .conditions import BOOK_MARK, count_table_seats
from .reading import Reading, filter_league
from .schema import FORMATS, RETURNS
from .seatings import Seatings, list_player_columns
from .versions import Row, Sightings

if TYPE_CHECKING:
    from ..evaluator import Result
    from ..evaluator.tables import TableResult

# Raise this when the same games would get other ratings or errors, so that stored ones are redone.
_FIT = 3
_SNAPSHOT = '"kind": "snapshot"'  # in a spec

# Rows that agree in seed and start hold the same games, as far as the shorter goes. So only the
# longest counts: beside max(), SQLite gives the other columns of the row that has the maximum.
_BATCHES = """
    SELECT player1, player2, max(games) AS games, wins1, wins2, draws, moves, parts FROM results
    WHERE rules = ? {} GROUP BY player1, player2, seed, start
"""


def _dump_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _find_open_series(db: sqlite3.Connection, key: tuple[Any, ...], games: int) -> list[Any]:
    """Returns the row that a pair's next games extend, from `start` on.

    `key` is the rules, the players and the seed. The row is the one that ends where the pair's
    `games` do. If those end with another seed's, it is an empty row that starts there.
    """
    query = """SELECT start, games, wins1, wins2, draws, moves, parts FROM results
        WHERE (rules, player1, player2, seed) = (?, ?, ?, ?) AND start + games = ?"""
    row = games and db.execute(query, (*key, games)).fetchone()
    return list(row or (games, 0, 0, 0, 0, 0, None))


def _shorten_numbers(returns: Sequence[float]) -> list[Any]:
    """Returns 32-bit floats as the numbers that JSON writes in the fewest digits."""
    short = {x: int(x) if x.is_integer() else float(str(np.float32(x))) for x in set(returns)}
    return [short[x] for x in returns]


def _extend_row(row: Sequence[Any], result: Result) -> tuple[Any, ...]:
    """Returns a row, from `start` on, that has the games of `row` and then those of `result`."""
    start, *counts, text = row
    more = (result.games, *result.wins, result.draws, result.moves)
    parts = None
    if result.returns:
        listed = [*(json.loads(text)[RETURNS] if text else ()), *_shorten_numbers(result.returns)]
        parts = _dump_json({RETURNS: listed})
    elif text or result.parts:
        earlier = json.loads(text) if text else [(*counts[1:4], None, None)] * (counts[0] > 0)
        parts = _dump_json([*earlier, *(tally[2:] for tally in list_tallies(result))])
    return start, *map(operator.add, counts, more), parts


def _list_kept_rows(result: Result, lines: Iterator[Any]) -> Iterator[tuple[Any, ...]]:
    """Yields the rows of a result's kept games, from `number` on, and takes their moves."""
    # Kept games are the first that ended, by number, and so are the first returns.
    scores = _shorten_numbers(result.returns[: len(result.samples)] * result.has_scores)
    for i, sample in enumerate(result.samples):
        moves = [f"[deal: {sample.deal}]"] * (sample.deal is not None) + list(next(lines))
        moves += [f"[score: {score}]" for score in scores[i : i + 1]]
        yield sample.number, sample.winner, _dump_json(moves), sample.forfeit


def _make_seating_row(result: TableResult) -> tuple[Any, ...]:
    """Returns a game at a table as its row, from `deal` on."""
    (players, deal), actions = result.table, result.actions
    returns = result.returns and _dump_json(list(map(float, result.returns)))
    failure = None if returns else (result.failure or "failed").encode(errors="replace").decode()
    digest = None if actions is None else hashlib.sha256(repr(actions).encode()).hexdigest()[:16]
    seated = ",".join(map(str, players))
    return deal, seated, returns, failure, int(result.moves), int(result.is_cut_off), digest


@dataclass(frozen=True)
class Identity:
    """Who a player is in the ledger. Players with the same `spec` are one, whatever their names."""

    name: str
    spec: str  # all that decides how it plays, as canonical JSON

    @functools.cached_property
    def id(self) -> str:
        return hashlib.sha256(self.spec.encode()).hexdigest()[:20]


def spec_of(**fields: Any) -> str:
    """Returns an `Identity.spec`: the fields as canonical JSON."""
    return json.dumps(fields, sort_keys=True)


class Ledger:
    """A store's games. Players are known by their ids, and a league by its `rules`."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or files.root() / LEDGER
        self._reading: Reading | None = None
        # The rules of `_reading`, and how many rows `results` had when that was last current.
        self._read = ("", 0)
        self._noting = threading.Lock()
        self._seatings: dict[tuple[Any, ...], Seatings] = {}  # the last read, by what it was of

    @contextmanager
    def _open(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self.explain_damage(), sqlite.transaction(self.path, FORMATS, write, ArenaError) as db:
            yield db

    def _select(self, query: str, values: Any = ()) -> list[Any]:
        with self._open() as db:
            return db.execute(query, values).fetchall()

    def _insert(self, statement: str, rows: Iterable[Sequence[Any]]) -> int:
        """Adds the rows that the ledger lacks, and returns how many those are."""
        with self._open(write=True) as db:
            return db.executemany(f"INSERT OR IGNORE INTO {statement}", rows).rowcount

    @contextmanager
    def explain_damage(self) -> Iterator[None]:
        """Turns a failure to make sense of the rows, within the block, into an error for users."""
        try:
            yield
        except (ArenaError, TrackingError):
            raise
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            raise ArenaError(
                f"{self.path} has a damaged row ({error!s:.80}); `tracking check` names it."
            ) from error

    def enter(self, players: Sequence[Identity]) -> None:
        """Adds the players' specs and names, where the ledger lacks them."""
        with self._open(write=True) as db:
            specs, names = ((p.id, p.spec) for p in players), ((p.id, p.name) for p in players)
            db.executemany("INSERT OR IGNORE INTO players VALUES (?, ?)", specs)
            db.executemany("INSERT OR IGNORE INTO names VALUES (?, ?)", names)

    def enter_book(self, rules: str, openings: Sequence[Any]) -> None:
        """Adds the openings of the book that `rules` names, if the ledger lacks them."""
        self._insert("books VALUES (?, ?)", [(rules, _dump_json(openings))])

    def enter_behaviours(self, rules: str, rows: Sequence[tuple[str, str, Any]]) -> None:
        """Adds rows of a subject, a label and a sample, unless the ledger has them."""
        values = ((rules, subject, label, _dump_json(sample)) for subject, label, sample in rows)
        self._insert("behaviours VALUES (?, ?, ?, ?)", values)

    def behaviours(self, rules: str) -> dict[str, dict[str, str]]:
        """Returns the JSON of the samples of a game and its players, by subject and label."""
        found: dict[str, dict[str, str]] = {}
        query = "SELECT subject, label, sample FROM behaviours WHERE rules = ?"
        for subject, label, sample in self._select(query, (rules,)):
            found.setdefault(subject, {})[label] = sample
        return found

    def enter_sightings(self, rows: Sequence[Row]) -> None:
        self._insert("sightings VALUES (?, ?, ?, ?)", rows)

    def sightings(self) -> Sightings:
        with self._open() as db:
            return Sightings(db.execute("SELECT code, at, label, changed FROM sightings"))

    def has_league(self, rules: str) -> bool:
        """Tells whether a game has results, with a book of openings or without."""
        table = "seatings" if count_table_seats(rules) else "results"
        query = f"SELECT 1 FROM {table} WHERE rules = ?1 OR rules BETWEEN ?2 AND ?2 || '~' LIMIT 1"
        return bool(self._select(query, (rules, rules + BOOK_MARK)))

    def series_starts(
        self, rules: str, seed: int, pairs: Sequence[tuple[str, str, int]]
    ) -> list[int]:
        """Returns where each pair's series began. A pair is two ids and its games so far."""
        with self._open() as db:
            return [_find_open_series(db, (rules, *ids, seed), games)[0] for *ids, games in pairs]

    def record(
        self, rules: str, seed: int, results: Sequence[Result], moves: Sequence[Any] = ()
    ) -> int:
        """Adds results, and returns how many it refused because another job had got there first.

        `moves` has a list of moves for each of the results' samples, in order. A top-up's row holds
        its whole series so far, so a merged ledger that has the same games counts them once.
        """
        added, lines = [], iter(moves)
        query = f"SELECT total(games) FROM ({_BATCHES.format('AND player1 = ? AND player2 = ?')})"
        with self._open(write=True) as db:
            for r in results:
                key = (rules, *r.names, seed)
                kept = [key + row for row in _list_kept_rows(r, lines)]
                if db.execute(query, key[:3]).fetchone()[0] != r.start:
                    continue
                added.append(r)
                row = _extend_row(_find_open_series(db, key, r.start), r)
                db.execute(f"INSERT INTO results VALUES ({', '.join('?' * 11)})", key + row)
                db.executemany("INSERT OR IGNORE INTO games VALUES (?, ?, ?, ?, ?, ?, ?, ?)", kept)
                lost = [(*key, r.start, *forfeit) for forfeit in r.forfeits]
                db.executemany("INSERT INTO forfeits VALUES (?, ?, ?, ?, ?, ?, ?, ?)", lost)
        with self._noting:  # so that `details` need not read them again
            if self._reading and self._read[0] == rules and added:
                self._reading.add(added)
                self._read = rules, self._read[1] + len(added)
        return len(results) - len(added)

    def add(self, rules: str, seed: int, results: Sequence[Result]) -> bool:
        """Adds games that were played elsewhere with this seed, and tells whether any were new."""
        rows = ((rules, *r.names, seed, 0, r.games, *r.wins, r.draws, r.moves) for r in results)
        return self._insert(f"results VALUES ({'?, ' * 10}NULL)", rows) > 0

    def record_tables(self, rules: str, results: Sequence[TableResult]) -> None:
        """Adds games at tables, but for any that another job has added first."""
        rows = [(rules, *_make_seating_row(result)) for result in results]
        self._insert("seatings VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def seatings(self, rules: str, among: Sequence[str] = ()) -> Seatings:
        """Returns a league's games at tables. Until one is added, the same object comes back."""
        with self._open() as db:
            count = db.execute("SELECT count(*) FROM seatings WHERE rules = ?", [rules]).fetchone()
            if (key := (rules, count, *among)) not in self._seatings:
                self._seatings = {key: Seatings(db, rules, among)}
        return self._seatings[key]

    def details(self, rules: str, among: Sequence[str] = ()) -> pd.DataFrame:
        """Returns results by player id as `ratings.fit` takes them, with openings and repeats.

        The players' columns are categorical. Until a result is added, the same frame comes back.
        A league that is played at tables has a row for each seat of each game.
        """
        if count_table_seats(rules):
            return self.seatings(rules, among).frame
        with self._open() as db:
            if among:
                return Reading(db, rules, among).frame()
            # Rows are only ever added, so their count tells whether another job has added any.
            (count,) = db.execute("SELECT count(*) FROM results").fetchone()
            if self._reading is None or self._read != (rules, count):
                self._reading = None  # so that the two are not in memory together
                self._reading, self._read = Reading(db, rules, ()), (rules, count)
        return self._reading.frame()

    def details_by_name(self, rules: str, names: Mapping[str, str] | None = None) -> pd.DataFrame:
        """Returns `details` by the players' names."""
        frame, labels = self.details(rules), self.names(names)
        seats = {c: frame[c].cat.rename_categories(labels) for c in list_player_columns(frame)}
        frame = frame.assign(**seats)
        frame.attrs[FIXED] = [labels[player] for player in self.list_fixed() if player in labels]
        return frame

    def list_fixed(self) -> list[str]:
        """Returns the ids of the players that are no snapshots, such as rungs and engines."""
        return [player for player, spec in self.specs().items() if _SNAPSHOT not in spec]

    def results(self, rules: str) -> pd.DataFrame:
        """Returns one league's totals for each ordered pair of player ids."""
        counts = ["games", "wins1", "wins2", "draws", "moves"]
        sums = ", ".join(f"sum({count})" for count in counts)
        query = f"SELECT player1, player2, {sums} FROM ({_BATCHES.format('')}) GROUP BY 1, 2"
        return pd.DataFrame(self._select(query, (rules,)), columns=["player1", "player2", *counts])

    def games(self, rules: str, ids: Sequence[str]) -> pd.DataFrame:
        """Returns the square table of games that `evaluate` takes."""
        return schedules.played(ids, self.details(rules, ids))

    def fingerprint(self, rules: str) -> str:
        """Returns a short text that changes whenever a league gains results."""
        query = "SELECT count(*), total(moves), total(wins1) FROM results WHERE rules = ?"
        if count_table_seats(rules):
            query = query.replace("wins1", "deal % 65521").replace("results", "seatings")
        return "{}-{:.0f}-{:.0f}-v{}".format(*self._select(query, (rules,))[0], _FIT)

    def specs(self) -> dict[str, str]:
        """Returns each player's `Identity.spec`, by id."""
        return dict(self._select("SELECT id, spec FROM players"))

    def rules(self) -> list[str]:
        """Returns the rules of every league that has results."""
        both = "SELECT DISTINCT rules FROM results UNION SELECT DISTINCT rules FROM seatings"
        query = f"SELECT rules FROM ({both}) ORDER BY length(rules), rules"
        return [rules for (rules,) in self._select(query)]

    def names(self, preferred: Mapping[str, str] | None = None) -> dict[str, str]:
        """Returns a name for each player id, and no two alike.

        Of identical snapshots, the first names them all. A name that has stood for several players,
        as when a network's version was raised, is followed by the start of each one's id, unless
        only that player's code is current.
        """
        names = dict(self._select("SELECT player, min(name) FROM names GROUP BY player"))
        names |= (preferred := dict(preferred or {}))
        uses, holders = Counter(names.values()), set(preferred)
        if shared := [player for player, name in names.items() if uses[name] > 1]:
            with self.explain_damage():
                specs, seen = self.specs(), self.sightings()
                unnamed = (p for p in shared if p not in preferred)
                held = {p for p in unnamed if seen.holds_player(json.loads(specs.get(p, "{}")))}
            held |= holders.intersection(shared)
            rivals = Counter(names[player] for player in held)
            holders |= {player for player in held if rivals[names[player]] == 1}
        return {
            player: name if uses[name] == 1 or player in holders else f"{name}#{player[:6]}"
            for player, name in names.items()
        }

    def entries(self) -> list[tuple[str, str]]:
        """Returns each player's id with each name that it has played under."""
        return self._select("SELECT player, name FROM names")

    def ids(self) -> dict[str, str]:
        """Returns the player id for each name. Of ids that share a name, the most played wins."""
        query = """
            SELECT name, player FROM names
            ORDER BY iif(
                name IN (SELECT name FROM names GROUP BY name HAVING count(*) > 1),
                (SELECT total(games) FROM results WHERE player1 = player)
                    + (SELECT count(*) FROM seatings WHERE instr(players, player)),
                0
            )
        """
        return dict(self._select(query))

    def list_kept_games(self, rules: str, among: Sequence[str] = ()) -> list[tuple[Any, ...]]:
        """Returns each kept game's players, winning seat, reason for a forfeit, and moves."""
        where, values = filter_league(rules, among)
        query = f"SELECT player1, player2, winner, forfeit, moves FROM games WHERE {where}"
        with self._open() as db:
            return [(*row, json.loads(moves)) for *row, moves in db.execute(query, values)]

    def openings(self, rules: str) -> list[list[Any]]:
        """Returns the moves of each opening in the book that `rules` names, if it names one."""
        rows = self._select("SELECT openings FROM books WHERE rules = ?", (rules,))
        return json.loads(rows[0][0]) if rows else []

    def forfeits(self, rules: str, among: Sequence[str] = ()) -> list[tuple[str, str, int]]:
        """Returns rows of a player id, a reason, and the games forfeited, the commonest first."""
        where, values = filter_league(rules, among)
        query = f"""SELECT iif(seat, player2, player1), reason, sum(games) FROM forfeits
            WHERE {where} GROUP BY 1, 2 ORDER BY 3 DESC"""
        return self._select(query, values)
