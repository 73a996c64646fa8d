"""The quick reading of the ledger, against a plain one."""

import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arena import Result
from arena._ledger import Ledger
from arena.evaluator.results import Part
from arena.ratings.results import tabulate_tallies

PLAYERS = st.permutations(["a", "b", "c", "d"]).map(lambda names: tuple(names[:2]))
COUNT = st.integers(0, 3)
PART = st.builds(
    Part,
    st.sampled_from([None, 0, 1]),
    st.tuples(st.integers(1, 3), COUNT),
    COUNT,
    st.sampled_from([None, "f" * 16, "0" * 16]),
)
BATCH = st.tuples(
    PLAYERS, st.sampled_from([0, 2**63 - 2, 2**63 - 1]), COUNT, st.lists(PART, max_size=2)
)


def result(names, start, parts):
    counted = parts or [Part(None, (start + 1, 2), 0, None)]
    wins = tuple(sum(part.wins[seat] for part in counted) for seat in (0, 1))
    return Result(names, wins, sum(part.draws for part in counted), 9, start, tuple(parts))


def plainly(ledger):
    longest = {}
    with ledger._open() as db:
        for row in db.execute("SELECT * FROM results WHERE rules = 'r' ORDER BY games"):
            longest[row[1:5]] = row
    return tabulate_tallies(
        (*row[1:3], *part)
        for row in longest.values()
        for part in (json.loads(row[10]) if row[10] else [(*row[6:9], None, None)])
    )


def rows(frame):
    frame = frame.assign(game=frame.game.notna(), opening=frame.opening.astype(float).fillna(-1))
    sums = frame.groupby(["player1", "player2", "opening", "game"], observed=True).sum()
    return sorted(map(tuple, sums.reset_index().values.tolist()))


@pytest.mark.slow
@given(st.lists(BATCH, max_size=12), st.lists(BATCH, max_size=4))
def test_a_reading_is_the_same_afresh_after_own_results_and_after_anothers(
    tmp_path_factory, merged, played
):
    path = tmp_path_factory.mktemp("ledger") / "ledger.sqlite"
    ours, theirs = Ledger(path), Ledger(path)
    assert ours.details("r").empty
    theirs.add("other", 0, [result(("a", "z"), 0, [])])
    with theirs._open(write=True) as db:  # as a merge would, with batches that overlap
        for names, seed, start, parts in merged:
            r = result(names, start, parts)
            text = json.dumps([(*p.wins, p.draws, p.opening, p.game) for p in parts])
            row = (*names, seed, start, r.games, *r.wins, r.draws, text if parts else None)
            db.execute("INSERT OR IGNORE INTO results VALUES ('r',?,?,?,?,?,?,?,?,9,?)", row)
    assert rows(ours.details("r")) == rows(plainly(ours))
    for names, _, _, parts in played:
        ours.record("r", 1, [result(names, int(theirs.games("r", names).loc[names]), parts)])
        assert rows(ours.details("r")) == rows(plainly(ours))


def test_a_longer_batch_of_shipped_games_replaces_a_shorter(tmp_path):
    ledger = Ledger(tmp_path / "ledger.sqlite")
    for wins, new in ((3, True), (3, False), (5, True)):
        assert ledger.add("r", 7, [Result(("a", "b"), (wins, 1), 0, 9)]) == new
        assert ledger.details("r").wins1.tolist() == [wins]


def test_a_name_of_several_players_means_the_one_that_played_most(tmp_path):
    ledger = Ledger(tmp_path / "ledger.sqlite")
    names = pd.DataFrame({"id": list("abc"), "spec": "", "name": ["same", "same", "other"]})
    ledger.enter(list(names.itertuples()))
    ledger.add("r", 0, [Result(("a", "c"), (5, 1), 0, 9), Result(("b", "c"), (1, 1), 0, 9)])
    assert ledger.ids() == {"same": "a", "other": "c"}
