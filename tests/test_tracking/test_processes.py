"""Real processes: many at once, killed, forked, short of disk and of permission."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tracking import files, logs, maintenance, runs, stats, storage
from tracking._store.runs import liveness

WRITERS = Path(__file__).parent / "killed_writers.py"


def start(code, *args):
    imports = "import os, sys, time\nfrom tracking import logs, runs, stats\nrun = sys.argv[-1]\n"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", imports + code, *args], **pipes)


@pytest.mark.slow
def test_sixteen_writers_killed_at_random_lose_nothing_acknowledged(python, tmp_path):
    run = runs.new_run(total=0)
    python(WRITERS, run, tmp_path, fresh=True)  # a small process forks sooner
    lines = [
        line.split() for path in tmp_path.glob("*.acks") for line in path.read_text().splitlines()
    ]
    said = {
        word: [tuple(map(int, rest)) for w, *rest in lines if w == word]
        for word in ("point", "snapshot", "update")
    }
    last_words = [path.read_text().splitlines()[-1].split()[0] for path in tmp_path.glob("*.acks")]
    assert {"saving", "updating"} <= set(last_words) and all(said.values())

    points = stats.records(run, "shared")
    stored = list(zip(points.total.astype(int), points["count"].astype(int), strict=True))
    assert len(set(stored)) == len(stored) and set(said["point"]) <= set(stored)
    held = {idx: storage.load_snapshot(run, idx) for idx in storage.snapshots(run)}
    assert all(held[idx]["who"] == (writer, i) for writer, i, idx in said["snapshot"])
    assert all((state["data"] == state["who"][1]).all() for state in held.values())
    info = runs.info(run)
    assert all(info[f"writer{writer}"] >= count for writer, count in said["update"])
    assert info["total"] == sum(value for key, value in info.items() if key.startswith("writer"))
    assert maintenance.check() == [] and runs.status(run) == "killed"


@pytest.mark.slow
def test_fifty_runs_made_at_one_moment_get_fifty_ids(python, tmp_path):
    code = """
import multiprocessing, random
from tracking import runs
from tracking._store.runs import provenance
provenance.collect()  # which looks up the versions once, before the forks
fork = multiprocessing.get_context("fork")
barrier = fork.Barrier(50)
def make():
    random.seed(0)
    barrier.wait()
    runs.new_run("same")
workers = [fork.Process(target=make) for _ in range(50)]
[worker.start() for worker in workers], [worker.join() for worker in workers]
"""
    python("-c", code, fresh=True, cwd=tmp_path)
    assert len(runs.pandas()) == 50


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("pass", "finished"),
        ("sys.exit(0)", "finished"),
        ("sys.exit(3)", "failed"),
        ("1 / 0", "failed"),
        ("os.kill(os.getpid(), 9)", "killed"),
        ("os.kill(os.getpid(), 15)", "killed"),
        ("raise KeyboardInterrupt", "killed"),
    ],
)
def test_status_tells_how_a_run_ended_and_a_reader_follows_it(ending, status):
    run = runs.new_run()
    assert runs.status(run) == "new"
    code = f"""
with stats.to_run(run):
    for i in 1, 2:
        stats.last("x", i), print(flush=True), input()
    {ending}
"""
    with start(code, run) as writer:
        for seen in ([1], [1, 2]):
            writer.stdout.readline()
            assert stats.pandas(run, "x", rule=None).tolist() == seen
            assert runs.pandas().status[run] == "running"
            print(file=writer.stdin, flush=True)
    assert runs.pandas().status[run] == status
    with stats.to_run(run):
        assert runs.status(run) == "running"
    assert runs.status(run) == "finished"


def test_children_write_too_and_their_exits_do_not_end_the_run(python, tmp_path):
    (script := tmp_path / "workers.py").write_text("""
import logging, multiprocessing, os, sys
from tracking import logs, runs, stats

def inherit(value):
    for step in range(50):
        stats.last("x", value, step=step)
    logging.info("child %s", value)

def reopen(run):
    with stats.to_run(run), logs.to_run(run):
        inherit(2.0)
        os.kill(os.getpid(), 9)

if __name__ == "__main__":
    run = sys.argv[1]
    with stats.to_run(run), logs.to_run(run):
        stats.last("x", 0.0)
        workers = [multiprocessing.get_context("fork").Process(target=inherit, args=(1.0,))]
        workers += [multiprocessing.get_context("spawn").Process(target=reopen, args=(run,))]
        [worker.start() for worker in workers], [worker.join() for worker in workers]
        if not os.fork():
            sys.exit(5)  # leaves the parent's block
        os.wait()
        assert runs.status(run) == "running"
        stats.last("x", 0.0)
""")
    python(script, run := runs.new_run(), fresh=True)
    assert stats.records(run, "x").x.value_counts().to_dict() == {0: 2, 1: 50, 2: 50}
    assert runs.status(run) == "finished" and logs.read(run).count("child") == 2


def test_an_orphan_does_not_keep_a_killed_run_running():
    code = "with stats.to_run(run):\n if not os.fork(): print(flush=True)\n input()"
    with start(code, run := runs.new_run()) as parent:
        parent.stdout.readline()
        parent.send_signal(signal.SIGKILL)
        parent.wait()
        assert runs.status(run) == "killed"


def test_a_writer_on_another_machine_goes_by_its_heartbeat(monkeypatch):
    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.01)
    with stats.to_run(run := runs.new_run()):
        (path,) = files.path(run, "writers").iterdir()
        os.utime(path, (0, 0))
        deadline = time.monotonic() + 30
        while path.stat().st_mtime == 0:
            assert time.monotonic() < deadline
    other = path.with_name("0001-main-elsewhere.running")
    other.write_text(json.dumps({"host": "elsewhere", "pid": 1}))
    assert runs.status(run) == "running"
    os.utime(other, (time.time() - 121,) * 2)
    assert runs.status(run) == "killed"


@pytest.mark.slow
def test_a_full_disk_is_an_error_and_leaves_earlier_data_whole(python):
    # A limit on file size cuts a write short and then fails the next, as a full disk does.
    code = """
import itertools, resource, signal, sys, pytest, torch
sys.dont_write_bytecode = True
from tracking import runs, stats, storage
run = sys.argv[1]
storage.save_snapshot(run, 1), storage.save_latest(run, 1)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, -1))
with stats.to_run(run):
    with pytest.raises(OSError):
        for i in itertools.count():
            stats.last("x", float(i))
    for save in (storage.save_snapshot, storage.save_latest):
        pytest.raises(OSError, save, run, torch.ones(10_000))
    with pytest.raises(OSError), runs.update(run) as info:
        info["big"] = "x" * 20_000
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    stats.last("x", -1.0)
print(i)
"""
    written = int(python("-c", code, run := runs.new_run()).stdout)
    assert stats.pandas(run, "x", rule=None).tolist() == [*range(written), -1] and written == 416
    assert storage.load_snapshot(run) == storage.load_latest(run) == 1
    assert "big" not in runs.info(run) and not list(files.path(run).rglob(".tmp-*"))


@pytest.mark.slow
def test_a_read_only_store_can_be_read(python, root):
    with stats.to_run(run := runs.new_run()), logs.to_run(run):
        stats.mean("x", 1)
        storage.save_snapshot(run, [7])
    for path in [root, *root.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    code = """
import ctypes, os, pytest
from tracking import logs, maintenance, runs, stats, storage
if os.geteuid() == 0:  # gives up root's power to ignore permissions
    header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert ctypes.CDLL(None).capset(header, none) == 0
print(runs.pandas().status.item(), stats.pandas(-1, "x").item(), storage.load_snapshot(-1))
print(logs.read(-1), maintenance.check())
pytest.raises(PermissionError, runs.new_run)
"""
    try:
        assert python("-c", code).stdout.split() == ["finished", "1.0", "[7]", "[]"]
    finally:
        for path in [root, *root.rglob("*")]:
            path.chmod(0o755)


def test_a_new_writer_does_not_look_through_the_earlier_ones(monkeypatch):
    with start("with stats.to_run(run): os.kill(os.getpid(), 9)", run := runs.new_run()):
        pass
    with monkeypatch.context() as patch:
        listed, listdir = [], os.listdir
        patch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
        for _ in range(2):
            with stats.to_run(run), stats.to_run(run):
                pass
    assert "writers" not in map(os.path.basename, listed)
    names = sorted(path.name.rpartition("-")[0] for path in files.path(run, "writers").iterdir())
    assert names == ["0001-main", "0002-helper", "0002-main", "0003-helper", "0003-main"]


@pytest.mark.parametrize("cache", [None, b"", b"[1, 2, 3]", b"{}", b"[" * 100_000])
def test_a_new_writer_sees_one_that_was_copied_in(cache):
    with stats.to_run(run := runs.new_run()):
        pass
    writers = files.path(run, "writers")
    before = writers.stat().st_ctime_ns
    while writers.stat().st_ctime_ns == before:  # a file system's clock may be coarse
        (writers / "0007-main-copied.failed").write_text("{}")
        writers.touch()
    if cache is not None:
        (writers.parent / ".writers-cache.lock").write_bytes(cache)
    with stats.to_run(run):
        assert list(writers.glob("0008-main-*.running"))
