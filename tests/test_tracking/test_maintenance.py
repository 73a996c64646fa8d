import json
import shutil
import sqlite3
import tracemalloc
from contextlib import closing, contextmanager

import pytest
import torch
from commanding import read_refusal, run_command
from repos import contents

from arena import Result
from arena._ledger import Ledger
from tracking import TrackingError, files, maintenance, runs, stats, storage


@pytest.fixture
def other(tmp_path):
    return tmp_path / "other store?"


@pytest.fixture
def there(other):
    @contextmanager
    def switch():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TRACKING_ROOT", str(other))
            yield

    return switch


def fill(value, run=None):
    with stats.to_run(run := run or runs.new_run(description="main/3", params={"v": value})):
        stats.mean("x", value)
        storage.save_snapshot(run, value)
        storage.save_latest(run, value)
    return run


def test_merging_twice_gives_the_union_once(root, other, there):
    ours = fill(1)
    Ledger().record("r", 0, [Result(("a", "b"), (3, 1), 0, 20), Result(("b", "a"), (1, 1), 0, 9)])
    with there():
        theirs = fill(2)
        # The first is the same games as ours and four more. The others are new.
        Ledger().record(
            "r", 0, [Result(("a", "b"), (6, 2), 0, 40), Result(("a", "c"), (1, 0), 0, 5)]
        )
        Ledger().record("r", 1, [Result(("b", "a"), (0, 2), 0, 9)])
    before = contents(other)
    report = maintenance.merge(other)
    assert (report.added, report.results, report.problems) == ([theirs], 3, [])
    assert runs.pandas().status.to_dict() == {ours: "finished", theirs: "finished"}
    assert contents(root / "runs" / theirs) == contents(other / "runs" / theirs)
    assert Ledger().results("r").games.tolist() == [8, 1, 4]
    once = Ledger().results("r"), contents(root / "runs")
    assert maintenance.merge(other) == maintenance.Merged()
    assert Ledger().results("r").equals(once[0]) and contents(root / "runs") == once[1]
    assert contents(other) == before


def test_copies_of_a_run_that_went_separate_ways_lose_nothing(root, other, there):
    run = fill(0)
    shutil.copytree(root, other)
    fill(1, run)
    with stats.to_run(run), runs.update(run) as info:
        stats.max("clash", 1)
        info["note"] = "ours"
    with there():
        fill(2, run)
        child = runs.new_run(parent=run, parent_snapshot=1)
        storage.annotate(run, 0, keep=True)
        with stats.to_run(run), runs.update(run) as info:
            stats.mean("clash", 2)
            info.update(note="theirs", extra=1)
    report = maintenance.merge(other)
    assert report.updated == [run] and stats.pandas(run, "x", rule=None).tolist() == [0, 1, 2]
    assert [storage.load_snapshot(run, idx) for idx in storage.snapshots(run)] == [0, 1, 2]
    assert (runs.info(run)["note"], runs.info(run)["extra"]) == ("theirs", 1)  # the later edits
    assert runs.info(child)["parent_snapshot"] == 2 and storage.thin(run, []) == [1]
    assert storage.load_latest(run) == 2 and stats.pandas(run, "clash").tolist() == [1]
    kept = {path.name for path in contents(files.path(run, "conflicts"))}
    assert {"run.json", "latest.safetensors", "channel.json"} < kept
    assert maintenance.merge(other) == maintenance.Merged() and maintenance.check() == []


def test_a_run_merged_while_it_ran_catches_up(other, there, monkeypatch, root):
    with there():
        run = runs.new_run()
        writing = stats.to_run(run)
        writing.__enter__()
    stats.last("x", 1)
    maintenance.merge(other)
    stats.last("x", 2)
    writing.__exit__(None, None, None)
    assert maintenance.merge(other).updated == [run]
    assert stats.pandas(run, "x", rule=None).tolist() == [1, 2] and runs.status(run) == "finished"


def test_thinned_snapshots_stay_thinned_and_their_numbers_taken(other, there):
    with there():
        run = fill(2, fill(1, fill(0)))
        storage.thin(run, [0, 1])
    maintenance.merge(other)
    storage.thin(run, [1])
    maintenance.merge(other)
    assert list(storage.snapshots(run)) == [1] and storage.save_snapshot(run, 3) == 3


def test_a_merge_goes_on_past_damage_and_refuses_what_is_no_other_store(root, other, there):
    with there():
        bad, good = fill(1), fill(2)
        files.path(bad, "run.json").write_text("{")
        (other / "ledger.sqlite").write_text("not a database" * 20)
    report = maintenance.merge(other)
    assert report.added == [good] and bad in report.problems[0] and "ledger" in report.problems[1]
    for path, complaint in [(root, "is this store"), (root / "nowhere", "is not a store")]:
        with pytest.raises(TrackingError, match=complaint):
            maintenance.merge(path)


@pytest.mark.parametrize(
    "pattern",
    [
        "run.json",
        "channel.json",
        "*.bin",
        "000000.json",
        "0*.safetensors",
        "latest.*",
        "*.resume",
        "*.sqlite",
    ],
)
def test_check_names_the_damaged_file(root, pattern):
    with stats.to_run(fill(1), resume_step=5):
        Ledger().record("r", 0, [])
    assert maintenance.check() == []
    (path,) = root.rglob(pattern)
    path.write_bytes(b"\x7f" * path.stat().st_size)
    assert [damage.path for damage in maintenance.check()] == [path]


def test_check_notices_a_snapshot_that_lost_its_metadata():
    (path := files.path(fill(1), "snapshots/000000.json")).unlink()
    assert [damage.path for damage in maintenance.check()] == [path]


def test_the_commands(other, there):
    def tracking(*args, **options):
        return run_command("tracking", *args, **options).stdout

    with there():
        first, second = fill(1), fill(2)
        with stats.to_run(second):
            stats.mean_percent("\x1b[31m", 0.25)
            stats.silent("hidden", 1)
    assert tracking("merge", other).startswith("2 new runs")
    assert [(r["run"], r["v"]) for r in json.loads(tracking("ls", "--format", "json"))] == [
        (first, 1),
        (second, 2),
    ]
    shown = tracking("show", "-1")
    assert "25.0%" in shown and r"\x1b[31m" in shown and "hidden" not in shown
    assert json.loads(tracking("show", first, "--format", "json"))["channels"][0]["last"] == 1
    with stats.to_run(second):
        assert f"{second} is running" in read_refusal("tracking", "rm", "main/*")
    assert first in tracking("ls", "--trash") and first not in tracking("ls")
    assert first in tracking("restore", first) and tracking("check") == ""
    files.path(first, "snapshots/000000.safetensors").unlink()
    assert "000000.safetensors" in tracking("check", status=1)
    assert "No run 'nope'" in read_refusal("tracking", "show", "nope")
    assert "no option --al" in read_refusal("tracking", "ls", "--al", status=2)


def test_the_words_that_name_a_damaged_row_select_it_alone():
    runs.new_run(), fill_ledger()
    with closing(sqlite3.connect(Ledger().path)) as db:
        db.executescript("UPDATE results SET wins1 = 1 WHERE games = 4")
        where = maintenance.check()[0].problem.partition(" where ")[2].partition(":")[0]
        db.executescript(f"DELETE FROM results WHERE {where}")
        assert sorted(db.execute("SELECT games FROM results")) == [(1,), (2,)]
    assert maintenance.check() == []


def test_a_new_ledger_gets_only_eelos_tables_and_columns(other, there):
    with there():
        runs.new_run(), fill_ledger()
        with closing(sqlite3.connect(Ledger().path)) as db:
            db.executescript("CREATE TABLE mine (x); ALTER TABLE results ADD COLUMN note")
    for results in (3, 0):
        report = maintenance.merge(other)
        assert (report.results, report.problems) == (results, [])
    assert Ledger().add("r", 9, [Result(("a", "b"), (1, 0), 0, 5)])


def test_checking_the_latest_state_does_not_load_it():
    storage.save_latest(runs.new_run(), {"x": torch.zeros(5_000_000)})
    maintenance.check()  # so that its imports are not counted
    tracemalloc.start()
    found, peak = maintenance.check(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == [] and peak < 5_000_000


def fill_ledger():
    """Stores overlapping rows, a negative seed, parts, a kept game, a forfeit and a book."""
    Ledger().enter([])
    with closing(sqlite3.connect(Ledger().path)) as db:
        db.executescript("""
            INSERT INTO players VALUES ('a', '{"sha256": "00", "nodes": 8}'), ('b', '{}');
            INSERT INTO names VALUES ('a', 'A'), ('b', 'B');
            INSERT INTO results VALUES ('r', 'a', 'b', 0, 0, 2, 1, 1, 0, 9, NULL),
                ('r', 'a', 'b', 0, 0, 4, 2, 1, 1, 20, '[[1,1,0,null,null],[1,0,1,3,"0f"]]'),
                ('r', 'b', 'a', -1, 0, 1, 1, 0, 0, 5, NULL);
            INSERT INTO games VALUES ('r', 'a', 'b', 0, 0, NULL, '["a1",7]', NULL);
            INSERT INTO forfeits VALUES ('r', 'a', 'b', 0, 0, 1, 'resigned', 1);
            INSERT INTO books VALUES ('r/book-0', '[["a1"]]');
        """)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ("results SET wins1 = 1 WHERE games = 4", "add up to 3, not its 4 games"),
        ("results SET wins1 = 4, draws = -1 WHERE games = 4", "negative"),
        ("results SET moves = 'many' WHERE games = 4", "wrong type"),
        ("results SET parts = substr(parts, 1, 9)", "parts are damaged"),
        ("results SET parts = replace(parts, '0f', 'zz')", "parts are damaged"),
        ("results SET parts = replace(parts, '[1,0,1', '[1,1,0')", "parts do not add up"),
        ("games SET moves = '[[1]]'", "moves are damaged"),
        ("games SET moves = CAST(x'ff' AS TEXT)", "wrong type"),
        ("games SET winner = 2", "not a seat"),
        ("games SET player2 = 'c'", "no name"),
        ("forfeits SET seat = 5", "seat"),
        ("books SET openings = '[1]'", "`books`"),
        ("players SET spec = '[' WHERE id = 'b'", "spec"),
    ],
)
def test_a_damaged_ledger_row_is_named_and_is_not_merged(other, there, change, complaint):
    with there():
        runs.new_run(), fill_ledger()
        assert maintenance.check() == []
        with closing(sqlite3.connect(Ledger().path)) as db:
            db.executescript(f"UPDATE {change}")
        (damage,) = maintenance.check()
    assert damage.path == other / "ledger.sqlite" and complaint in damage.problem
    report = maintenance.merge(other)
    assert report.results == 3 - change.startswith("results") and complaint in report.problems[0]
    assert maintenance.check() == []


@pytest.mark.parametrize(
    ("pattern", "change"),
    [
        ("run.json", {"_created": "0001-01-01T00:00:00+09:00"}),
        ("000000.json", {"_created": "yesterday"}),
        ("000000.json", {"_created": "2026-01-01"}),
        ("000000.json", {"rated": {"elo-reference": [{"eelo": "high"}]}}),
        ("channel.json", {"name": "y"}),
    ],
)
def test_check_names_valid_json_that_a_command_cannot_use(root, pattern, change):
    fill(1)
    (path,) = root.rglob(pattern)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert [damage.path for damage in maintenance.check()] == [path]


@pytest.mark.parametrize("name", ["logs/a.log", "archive.json", "snapshots/000009.removed"])
def test_check_names_a_folder_that_stands_in_for_a_file(name):
    (path := files.path(fill(1)) / name).mkdir(parents=True)
    assert [damage.path for damage in maintenance.check()] == [path]
