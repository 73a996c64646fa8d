"""A write that finds no room says where, and is never taken for damage."""

import os
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from packing import fill, ledger

from tracking import DamagedError, TrackingError, jobs, maintenance, storage

ROOM = 64_000


def enter_games(root, run):
    """Gives a run's snapshot a ledger that is several times `ROOM`."""
    (root / "ledger.sqlite").write_bytes(ledger())
    spec = f'{{"sha256": "{storage.snapshots(run)[0]["_sha256"]}", "nodes": 4}}'
    with closing(sqlite3.connect(root / "ledger.sqlite")) as db, db:
        db.executemany("INSERT INTO players VALUES (?, ?)", [("a", spec), ("b", "{}")])
        db.executemany("INSERT INTO names VALUES (?, ?)", [("a", f"{run}:0@4"), ("b", "random")])
        row = "INSERT INTO results VALUES ('hex-3/v1', 'a', 'b', ?, 0, 2, 1, 1, 0, 9, NULL)"
        db.executemany(row, [(seed,) for seed in range(10_000)])


@pytest.fixture
def cramped(python):
    """Runs `tracking` where no file can grow past `ROOM`, and returns its error."""
    code = f"""
import resource, sys
sys.dont_write_bytecode = True
from tracking._cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({ROOM}, {ROOM}))
main()
"""
    return lambda *args: python("-c", code, *args, status=1).stderr


@pytest.mark.parametrize("large", ["games", "weights"])
def test_a_pack_that_does_not_fit_names_its_folder(tmp_path, root, cramped, large):
    run = fill()
    if large == "games":
        enter_games(root, run)
    else:
        storage.save_snapshot(run, np.random.default_rng(0).random(ROOM), n_samples=9)
    (cold := tmp_path / "cold").mkdir()
    error = cramped("pack", run, cold / "runs.tgz", "--remove")
    assert error.startswith(f"Error: The disk for {cold} is full") and error.count("\n") == 1
    assert os.listdir(cold) == [] and (root / "runs" / run).exists() and not maintenance.check()


def test_a_merge_that_does_not_fit_names_the_store(tmp_path, root, cramped):
    enter_games(root, fill())
    root.rename(tmp_path / "theirs")
    error = cramped("merge", tmp_path / "theirs")
    assert f"The disk for {root} is full" in error and "tracking check" not in error


def test_a_full_queue_is_not_damaged(root, monkeypatch):
    def connect(*args, connect=sqlite3.connect, **options):
        (db := connect(*args, **options)).execute("PRAGMA max_page_count = 1")
        return db

    first = jobs.submit("true")
    with monkeypatch.context() as patch, pytest.raises(TrackingError) as caught:
        patch.setattr(sqlite3, "connect", connect)
        jobs.submit(["echo", "long " * 5000])
    assert str(caught.value).startswith(f"The disk for {root / 'jobs'} is full")
    assert not isinstance(caught.value, DamagedError) and list(jobs.jobs()) == [first]
