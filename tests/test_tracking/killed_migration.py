"""Runs a migration on copies of a store: once unbroken, and then killed at random and run again.

A kill falls just before one of the migration's operations on files, which an audit hook counts.
"""

import gc
import importlib
import os
import random
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import filelock  # noqa: F401

from tracking import NotFoundError, maintenance, migrations, runs, stats
from tracking.migrations._applying import load_script

kind, source, start, ends = sys.argv[1:]
# What each kind imports as it goes is imported once here, and not after each fork.
TENSORS = [
    "bs4",
    "tracking._store.snapshots.tensor_files",
    "tracking.migrations._importers.folders.loading",
]
LATE = {
    "folders": TENSORS,
    "pavlov": [*TENSORS, "tracking.migrations._importers.pavlov_files"],
    "jsonl": ["bs4"],
    "afresh": ["bs4"],
    "apply": ["bs4"],
    "prune": ["tracking._store.runs.run_table", "tracking.stats._frames"],
    "empty": ["pandas"],
    "tags": ["git"],
}
for module in LATE.get(kind, ()):
    importlib.import_module(module)


def migrate(store, fatal):
    """Returns the number of operations, or None if the migration was killed at number `fatal`."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        os.environ["TRACKING_ROOT"], seen = store, []

        def count(event, args):
            if event in ("open", "os.rename", "os.mkdir") and str(args[0]).startswith(store):
                seen.append(event)
                if len(seen) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        if kind == "prune":
            migrations.prune(before="2021-01-05", yes=True, progress=False)
        elif kind == "apply":
            assert not migrations.apply("m", load_script(Path(source)), progress=False).failed
        elif kind == "undo":
            with suppress(NotFoundError):  # the killed call had finished
                assert not migrations.undo("m", progress=False).failed
        elif kind == "rename":
            for run in runs.select("*"):
                with suppress(NotFoundError):
                    stats.rename(run, "loss", "loss/train")
        elif kind == "tag":
            runs.tag("*", add="paper")
        elif kind == "empty":
            maintenance.empty_trash(0)
        elif kind == "afresh":
            migrations.jsonl(source, afresh=True, progress=False)
        else:
            getattr(migrations, kind)(source, progress=False)
        os.write(writing, str(len(seen)).encode())
        os._exit(0)
    os.close(writing)
    assert os.waitpid(pid, 0)[1] in (0, signal.SIGKILL)
    said = os.read(reading, 20)
    return int(said) if said else None


gc.freeze()  # or each fork would copy the pages that its collector reads
total, rng = migrate(shutil.copytree(start, f"{ends}/0"), None), random.Random(0)
for trial in range(1, 9):
    store = shutil.copytree(start, f"{ends}/{trial}")
    assert migrate(store, rng.randint(total // 3, total)) is None
    migrate(store, rng.randint(1, total))
    assert migrate(store, None)
