"""Keeps 16 writers on one run, and kills them at random moments, 40 times or more.

Each notes in a file of its own what it is about to do, and what has been acknowledged.
"""

import itertools
import os
import random
import signal
import sys
import time
from pathlib import Path

import numpy as np

from tracking import runs, stats, storage
from tracking._store.snapshots import tensor_files  # noqa: F401  (imported once, before the forks)

run, folder = sys.argv[1:]


def write(writer):
    notes = os.open(f"{folder}/{writer}.acks", os.O_WRONLY | os.O_APPEND)

    def note(*words):
        os.write(notes, " ".join(map(str, words)).encode() + b"\n")

    with stats.to_run(run):
        for i in itertools.count():
            stats.mean("shared", float(writer), count=i)
            note("point", writer, i)
            if i % 20 == 5:
                note("saving")
                state = {"who": (writer, i), "data": np.full(5000, i)}
                note("snapshot", writer, i, storage.save_snapshot(run, state))
            if i % 20 == 15:
                note("updating")
                with runs.update(run) as info:
                    info["total"] += 1
                    count = info[f"writer{writer}"] = info.get(f"writer{writer}", 0) + 1
                note("update", writer, count)


def start(writer):
    Path(folder, f"{writer}.acks").write_text("starting\n")
    if pid := os.fork():
        return pid
    try:
        write(writer)
    finally:
        os._exit(1)


rng, alive = random.Random(0), {start(writer): writer for writer in range(16)}
# It goes on until kills have come both during and after a save and an update.
wanted = {"saving", "updating", "snapshot", "update"}
try:
    for writer in range(16, 2000):
        time.sleep(rng.uniform(0, 0.04))
        pid = rng.choice(list(alive))
        os.kill(pid, signal.SIGKILL)
        notes = Path(folder, f"{alive.pop(pid)}.acks")
        assert os.waitpid(pid, 0)[1] == signal.SIGKILL, "a writer failed by itself"
        words = [line.split()[0] for line in notes.read_text().splitlines()]
        wanted -= {*words[-1:]} & {"saving", "updating"} | {*words} & {"snapshot", "update"}
        if writer >= 40 and not wanted:
            break
        alive[start(writer)] = writer
finally:
    for pid in alive:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
