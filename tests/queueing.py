"""Small real jobs, and ways to wait for them."""

import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

from tracking import jobs

# Says that it is up, then waits for a file and exits with the number in it.
GATED = """
import os, pathlib, sys, time
print("up", os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES", ""))
gate = pathlib.Path(os.environ["TRACKING_ROOT"], os.environ["TRACKING_JOB"])
for _ in range(6000):
    if gate.exists():
        sys.exit(int(gate.read_text()))
    time.sleep(0.01)
"""


def script(code, *args):
    return [sys.executable, "-c", code, *args]


def release(root, name, code=0):
    (root / "draft").write_text(str(code))
    (root / "draft").rename(root / name)


def wait_for(condition, supervisor=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        if supervisor:
            supervisor.tick()
        time.sleep(0.01)


def wait_until_up(name, supervisor=None):
    wait_for(lambda: "up" in jobs.log(name), supervisor)
    return jobs.log(name).split()[1:]


def gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def edit_queue(root, statement, *values):
    with closing(sqlite3.connect(root / "jobs/queue.sqlite", isolation_level=None)) as db:
        db.execute(statement, values)


def kinds(name):
    return [event.kind for event in jobs.events(0, name)]
