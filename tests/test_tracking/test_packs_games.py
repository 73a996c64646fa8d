import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from packing import fill, ledger, members, rows, store
from stocking import FULL, make_run

import arena
from arena import analysis
from tracking import maintenance, runs, stats, storage

LEDGER = "ledger.sqlite"


def enter(root, players, pairs):
    """Writes a ledger. `players` has a spec and names by id, and a pair is rules and two ids."""
    (root / LEDGER).write_bytes(ledger())
    with closing(sqlite3.connect(root / LEDGER)) as db, db:
        for player, (spec, *names) in players.items():
            db.execute("INSERT INTO players VALUES (?, ?)", (player, json.dumps(spec)))
            db.executemany("INSERT INTO names VALUES (?, ?)", [(player, name) for name in names])
        db.executemany("INSERT INTO results VALUES (?, ?, ?, 0, 0, 2, 1, 1, 0, 9, NULL)", pairs)
        db.executemany("INSERT INTO games VALUES (?, ?, ?, 0, 0, 1, '[]', NULL)", pairs)
        db.executemany("INSERT INTO forfeits VALUES (?, ?, ?, 0, 0, 0, 'slow', 1)", pairs)
        db.executemany("INSERT OR IGNORE INTO books VALUES (?, '[]')", [p[:1] for p in pairs])


def spec(run, idx, nodes=4):
    return {"kind": "snapshot", "sha256": storage.snapshots(run)[idx]["_sha256"], "nodes": nodes}


@pytest.mark.parametrize("renamed", [(), (0,), (1,), (0, 1)])
def test_a_pack_has_its_runs_games_and_nothing_of_a_run_with_a_twin_snapshot(
    root, tmp_path, renamed
):
    ours, other = names = [fill(weights=(1, 2)), fill("other", weights=(1, 3))]
    players = {
        "twin": (spec(ours, 0), f"{ours}:0@4", f"{other}:0@4", "their-champion"),
        "mine": (spec(ours, 1), f"{ours}:1@4"),
        "their-twin": (spec(other, 0, nodes=9), f"{other}:0@9"),
        "their-own": (spec(other, 1), f"{other}:1@4"),
        **{name: ({"kind": "agent"}, name) for name in ("low", "high", "top", "their-engine")},
    }
    needed = [("a", "twin", "mine"), ("a", "low", "mine"), ("a", "low", "high")]
    needed += [("a", "top", "high"), ("a/book-1", "mine", "top")]
    others = [("a", "mine", "their-own"), ("a", "their-twin", "low"), ("a", "their-own", "top")]
    others += [("a", "their-engine", "their-own"), ("their-league", "low", "high")]
    enter(root, players, needed + others)
    rating = {"eelo": 0.0, "stderr": 1.0, "nodes": 4, "rules": "a"}
    source = {"player": "twin", "anchor": "top"}
    storage.annotate(ours, 0, rated={"elo-top": [rating | {"source": source}]})
    for which in renamed:
        (root / "runs" / names[which]).rename(root / "runs" / f"renamed-{which}")
        names[which] = f"renamed-{which}"
    maintenance.pack("main/7", tmp_path / "pack")
    files = members(tmp_path / "pack")
    for table in ("results", "games", "forfeits"):
        assert rows(files[LEDGER], f"SELECT rules, player1, player2 FROM {table}") == sorted(needed)
    assert rows(files[LEDGER], "SELECT rules FROM books") == [("a",), ("a/book-1",)]
    assert set(rows(files[LEDGER], "SELECT * FROM names")) == {
        ("twin", f"{names[0]}:0@4"),
        ("mine", f"{names[0]}:1@4"),
        *((name, name) for name in ("low", "high", "top")),
    }
    everything = "".join(files).encode() + b"".join(files.values())
    for secret in (other, names[1], "their-", players["their-own"][0]["sha256"]):
        assert secret.encode() not in everything


def test_ratings_from_another_runs_snapshot_are_left_out_unless_it_is_packed(root, tmp_path):
    old, other = fill(), fill("other", weights=(3,))
    (root / "runs" / old).rename(root / "runs" / (run := "renamed"))
    own, foreign = f"elo-{old}:0@4", f"elo-{other}:0@4"
    storage.annotate(run, 1, rated={own: [{"eelo": 1}], foreign: [{"eelo": 2}]})
    with stats.to_run(run):
        stats.mean_std(own, 1, 0), stats.mean_std(foreign, 2, 0)
    (root / "runs" / run / "card.md").write_text(f"| {foreign} | 2 |")
    assert maintenance.pack("*", tmp_path / "both").notes == []
    report = maintenance.pack(run, tmp_path / "alone", remove=True)
    assert report.removed == [run] and foreign in report.notes[1]
    assert "card.md" in report.notes[0] and "only in the trash" in report.notes[2]
    files = members(tmp_path / "alone")
    assert other.encode() not in "".join(files).encode() + b"".join(files.values())
    maintenance.merge(tmp_path / "alone")
    assert set(stats.channels(run)) == {"loss", own}
    assert storage.snapshots(run)[1]["rated"] == {own: [{"eelo": 1}]}


def test_the_frozen_store_packs(root, tmp_path, pytestconfig):
    shutil.copytree(pytestconfig.rootpath / "tests/stores/1", root)
    maintenance.pack("*", tmp_path / "pack")
    query, whole = "SELECT * FROM results", (root / LEDGER).read_bytes()
    assert rows(members(tmp_path / "pack")[LEDGER], query) == rows(whole, query) != []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Perfect scores")
def test_after_a_round_trip_ratings_are_the_same_and_nothing_is_left_to_play(
    root, tmp_path, short_ladder
):
    def state():
        names = runs.select("main/*")
        records = [stats.records(run, "elo-reference").to_dict() for run in names]
        return [(runs.info(run), storage.snapshots(run)) for run in names], records

    def results(folder):
        return rows((folder / LEDGER).read_bytes(), "SELECT * FROM results")

    make_run(), make_run(snapshots=1)
    arena.play("main/*", **FULL)
    before, games, table = state(), results(root), analysis.snapshot_data("main/*")
    maintenance.pack("main/*", light := tmp_path / "light", snapshots=False)
    maintenance.pack("main/*", full := tmp_path / "full", remove=True)
    for folder, file in [(root, full), (tmp_path / "empty", full), (tmp_path / "bare", light)]:
        with store(folder):
            assert maintenance.merge(file).problems == [] and state() == before
            assert analysis.snapshot_data("main/*").equals(table) and maintenance.check() == []
            assert len(analysis.fit("main/*").table) >= 3
            arena.play("main/*", **FULL)
            assert results(folder) == games
    # Games with another run move the ratings, and stay in the ledger while the runs are away.
    make_run(snapshots=1, group="other")
    arena.play("*", **FULL)
    moved, games = state(), results(root)
    maintenance.pack("main/*", tmp_path / "later", remove=True)
    assert maintenance.merge(tmp_path / "later").results == 0 and state() == moved != before
    arena.play("*", **FULL)
    assert results(root) == games
