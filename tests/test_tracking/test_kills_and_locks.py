"""What a kill leaves in a store's databases and folders, and file systems with no locks."""

import errno
import os
import subprocess
import sys

import pytest
from repos import contents

from arena import ArenaError
from arena._ledger import Ledger
from arena.ratings.results import COLUMNS
from tracking import TrackingError, files, jobs, maintenance, runs
from tracking._support import disk

# The kernel kills this when its commit, having overwritten some pages, first makes the file grow.
KILLED_IN_COMMIT = """
import os, resource, signal, sqlite3, sys
db = sqlite3.connect(sys.argv[1])
for statement in (sys.argv[2], "CREATE TABLE big AS SELECT zeroblob(500000)"):
    db.execute(statement)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sys.argv[1]),) * 2)
db.commit()
"""
POWERLESS = """
import ctypes, os
from arena._ledger import Ledger
from tracking import jobs, maintenance
if os.geteuid() == 0:  # gives up root's power to ignore permissions
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0
"""
WRITING = """
import pathlib, sys, tracking._support.disk
with tracking._support.disk.replace_atomically(pathlib.Path(sys.argv[1])) as draft:
    draft.write_text("whole")
    print(draft, flush=True)
    input()
"""


class Result:
    names, wins, draws, games, moves = ("a", "b"), (3, 1), 0, 4, 20


@pytest.fixture
def killed(root, python):
    """Leaves a ledger of four games and a queue of one job, each killed in mid-commit."""
    jobs.submit("true")
    Ledger().add("r", 0, [Result])
    changes = {
        "ledger.sqlite": "UPDATE results SET wins1 = 99",
        "jobs/queue.sqlite": "DELETE FROM jobs",
    }
    for name, statement in changes.items():
        before = (root / name).read_bytes()
        python("-c", KILLED_IN_COMMIT, root / name, statement, status=-25)
        assert (root / name).read_bytes() != before and (root / f"{name}-journal").exists()
    return contents(root)


def test_a_kill_in_mid_commit_is_no_damage_and_merges_whole(killed, root, monkeypatch, tmp_path):
    assert maintenance.check() == []
    with monkeypatch.context() as patch:
        patch.setenv("TRACKING_ROOT", str(tmp_path / "new"))
        assert maintenance.merge(root) == maintenance.Merged(results=1)
        assert Ledger().results("r").wins1.tolist() == [3]
    assert contents(root) == killed
    assert Ledger().details("r")[COLUMNS[2]].tolist() == [3] and len(jobs.jobs()) == 1


@pytest.mark.slow
def test_it_reads_in_a_store_that_cannot_be_rolled_back(killed, root, python, tmp_path):
    code = f"""{POWERLESS}
from pathlib import Path
root = Path(os.environ["TRACKING_ROOT"])
for locked in (["*.sqlite"], ["*-journal"], [], ["*.*"]):
    for path in root.rglob("*.*"):
        path.chmod(0o444 if any(map(path.match, locked)) else 0o644)
    for folder in (root, root / "jobs"):
        folder.chmod(0o555)
    print(Ledger().results("r").wins1.item(), len(jobs.jobs()), maintenance.check())
os.environ["TRACKING_ROOT"] = {str(tmp_path / "new")!r}
print(maintenance.merge(root).results)
"""
    try:
        assert python("-c", code).stdout == "3 1 []\n" * 4 + "1\n"
    finally:
        for folder in (root, root / "jobs"):
            folder.chmod(0o755)


def test_clean_removes_a_killed_writers_file_and_not_a_live_ones(start, capsys):
    from tracking._cli import commands

    run, pipes = runs.new_run(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    live, dead = (start("-c", WRITING, files.path(run, name), **pipes) for name in "ab")
    kept, left = (files.path(run) / writer.stdout.readline().strip() for writer in (live, dead))
    dead.kill(), dead.wait()
    assert maintenance.check() == [] and maintenance.clean(dry_run=True) == [left]
    for clean in (False, True):
        assert left.exists()
        with pytest.raises(commands.Exit) as ended:
            commands.check(clean=clean)
        assert ended.value.exit_code == 0 and str(left) in capsys.readouterr().err
    assert kept.exists() and not left.exists()
    live.communicate("\n")
    assert files.path(run, "a").read_text() == "whole"


def test_an_unknown_writer_gets_a_day_and_a_users_file_stays(root, monkeypatch):
    run = runs.new_run()
    files.path(run, ".tmp-notes").write_text("mine")
    (unnamed := root / "runs/.tmp-0123456789ab").mkdir()
    (unnamed / "run.json").write_text("{")
    (elsewhere := files.path(run) / ".tmp-0123456789ab-0123456789ab-999999999").write_text("")
    assert maintenance.clean() == []
    monkeypatch.setattr("tracking.maintenance._cleaning.IDLE_SECONDS", -1)
    assert maintenance.clean(run) == [elsewhere] and maintenance.clean() == [unnamed]
    assert not unnamed.exists() and files.path(run, ".tmp-notes").exists()


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_with_no_locks_is_named(root, monkeypatch, tmp_path, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    name, run = jobs.submit([sys.executable, "-V"]), runs.new_run()
    monkeypatch.setattr("fcntl.flock", refuse)
    for call in (jobs.Supervisor().tick, disk.hold_lock(files.path(run), "info").__enter__):
        with pytest.raises(TrackingError, match="cannot lock .*TRACKING_ROOT"):
            call()
    assert jobs.job(name).status == "fresh"
    monkeypatch.setattr("fcntl.lockf", refuse)
    with pytest.raises(ArenaError, match="cannot lock"):
        Ledger().add("r", 0, [Result])
