"""What a ledger can tell of the games that a limit on moves has cut off."""

from __future__ import annotations

import re
from collections.abc import Sequence

from .reading import filter_league
from .tables import Ledger

# A result's cut-off games are counted in `forfeits`, under seat 0 and this reason.
CUT_OFF = "cut off at the limit on moves"
RANDOM_OPENING = "opened at random"  # likewise no forfeit, and with a row for each seat
_OLD_LIMIT = 400

# The pairs of the league `:old` that have no results in `:new`, and no draw that may be cut off:
# each result is too short in all to hold one, or its draws were all kept and are short.
_UNTOUCHED = """
    SELECT player1, player2 FROM results AS r WHERE rules = :old GROUP BY 1, 2
    HAVING min(moves + :opening < :limit OR draws <= (
        SELECT count(*) FROM games AS g
        WHERE (g.rules, g.player1, g.player2, g.seed) = (r.rules, r.player1, r.player2, r.seed)
        AND number >= r.start AND number < r.start + r.games
        AND winner IS NULL AND json_array_length(g.moves) < :limit
    ))
    EXCEPT SELECT player1, player2 FROM results WHERE rules = :new
"""


def count_cut_offs(ledger: Ledger, rules: str, among: Sequence[str], limit: int | None) -> int:
    """Returns how many games between these players were cut off.

    Older ledgers have no counts. With a `limit`, a pair that has none is estimated: of its draws,
    as large a share as of its kept draws.
    """
    where, values = filter_league(rules, among)
    counted = f"""SELECT player1, player2, sum(games) FROM forfeits
        WHERE {where} AND reason = :reason GROUP BY 1, 2"""
    kept = f"""SELECT player1, player2, avg(json_array_length(moves) >= :limit) AS share FROM games
        WHERE {where} AND winner IS NULL GROUP BY 1, 2 HAVING share > 0"""
    with ledger._open() as db:
        counts = {(a, b): n for a, b, n in db.execute(counted, values | {"reason": CUT_OFF})}
        rows = db.execute(kept, {**values, "limit": int(limit)}).fetchall() if limit else []
    if shares := {(a, b): share for a, b, share in rows if (a, b) not in counts}:
        draws = ledger.results(rules).set_index(["player1", "player2"])["draws"]
        counts |= {pair: share * draws.get(pair, 0) for pair, share in shares.items()}
    return round(sum(counts.values()))


def adopt_short_games(ledger: Ledger, rules: str) -> None:
    """Gives a league of OpenSpiel's the games that it has under a limit of 400, if they hold.

    A pair's games are copied only if none can have reached 400 moves, so the rest are played again.
    Go is left out, since its limit ends a game with a score and leaves no draw to find.
    """
    found = re.match(r"openspiel/(?!go\().*/max-(\d+)/", rules)
    if not found or int(found[1]) <= _OLD_LIMIT:
        return
    old = rules.replace(f"/max-{found[1]}/", f"/max-{_OLD_LIMIT}/")
    opening = max(map(len, ledger.openings(old)), default=0)
    values = {"old": old, "new": rules, "limit": _OLD_LIMIT, "opening": opening}
    with ledger._open() as db:
        if not db.execute(_UNTOUCHED, values).fetchone():
            return
    with ledger._open(write=True) as db:
        for table in ("games", "forfeits", "results"):  # results last, since it changes the pairs
            names = [column[1] for column in db.execute(f"PRAGMA table_info({table})")]
            columns = ", ".join(":new" if name == "rules" else name for name in names)
            copy = f"""INSERT OR IGNORE INTO {table} SELECT {columns} FROM {table}
                WHERE rules = :old AND (player1, player2) IN ({_UNTOUCHED})"""
            db.execute(copy, values)
