"""How much of `arena.play`'s time the workers spend in a simulator's games of 50 ms.

Usage: simulator_speed.py [BUDGET] [SNAPSHOTS]. The time includes starting the workers, trying the
code, scheduling, recording and fitting.
"""

import os
import random
import sys
import tempfile
import time
from pathlib import Path

from machine import processor

from arena import common, play
from arena._kernels import threads
from tracking import runs, storage

SECONDS = 0.05


def main(budget=2400, snapshots=12):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"], log = f"{folder}/store", Path(folder, "games")

        def race(players, seed):
            began = time.perf_counter()
            while time.perf_counter() < began + SECONDS:
                pass
            with log.open("a") as file:
                file.write(".")
            return [random.gauss(skill, 1) for skill in players]

        common.register_simulator("race", race, seats=4)
        common.register_agent("runner", lambda state, params, device: state["skill"])
        run = runs.new_run(params={"game": "race", "agent": "runner"})
        for idx in range(snapshots):
            storage.save_snapshot(run, {"skill": idx / snapshots})
        began = time.perf_counter()
        play(run, budget=budget, progress=False)
        seconds, games = time.perf_counter() - began, log.stat().st_size
    busy = games * SECONDS / (seconds * threads.n_threads())
    print(f"{games:,} games in {seconds:.1f} s: the workers were busy for {busy:.1%} (target 90%)")


if __name__ == "__main__":
    print(f"{processor()}, {threads.n_threads()} workers")
    main(*map(int, sys.argv[1:]))
