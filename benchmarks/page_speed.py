"""The run browser's size, and its cost beside reading the channels that it shows.

The store has 1,000 runs of 10 channels with 10,000 points each, which takes 3.2 GB in the temporary
folder. Every channel has its own steps, times and values, so the page can share none. Reading is
`stats.pandas(run, name, rule=None)` for each. It exits with 1 if the page is over 30 MB, or takes
over three times as long as the reading.
"""

import logging
import os
import shutil
import sys
import tempfile
import time

import numpy as np
from machine import processor

from arena import analysis
from tracking import files, logs, runs, stats, storage

RUNS, POINTS, REPEATS = 1_000, 10_000, 3
CHANNELS = [f"loss.{i}" for i in range(10)]
MOST_BYTES, MOST_RATIO = 30e6, 3


def fill():
    """Logs one run, and makes the others from it by rewriting their records."""
    rng = np.random.default_rng(0)
    with stats.to_run(first := runs.new_run()), logs.to_run(first):
        for step in range(POINTS):
            for name in CHANNELS:
                stats.mean(name, 0.0, step=step)
            if step % 100 == 0:
                logging.info("Reached step %d", step)
    for i in range(RUNS):
        params = {"lr": 10 ** -(1 + i % 20 / 5), "batch": 2 ** (i // 20 % 10), "seed": i // 200}
        run = runs.new_run(description="sweep", params=params)
        for part in ("stats", "logs"):
            shutil.copytree(files.path(first, part), files.path(run, part), dirs_exist_ok=True)
        for path in files.path(run, "stats").glob("*/*.bin"):
            rows = np.fromfile(path, "<i8").reshape(-1, 4)  # time, step, total and count
            rows[:, 0] = time.time() * 1e6 + rng.integers(1, 10**6, POINTS).cumsum()
            rows[:, 1] = rng.integers(1, 10, POINTS).cumsum()
            rows.view("<f8")[:, 2] = 1 / (1 + rows[:, 1] * params["lr"]) + rng.normal(
                0, 0.02, POINTS
            )
            rows.tofile(path)
        storage.save_snapshot(run, np.zeros(1), step=50_000, n_flops=1e12 + i, n_samples=10**6 + i)
    os.sync()


def read():
    for run in runs.select("sweep"):
        for name in CHANNELS:
            assert len(stats.pandas(run, name, rule=None)) == POINTS


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"] = folder
        fill()
        times = [(seconds(read), seconds(lambda: analysis.report("sweep"))) for _ in range(REPEATS)]
        size = (files.root() / "report.html").stat().st_size
    reading, building = np.median(times, axis=0)
    print(f"{RUNS:,} runs of {len(CHANNELS)} channels and {POINTS:,} points, on {processor()}")
    print(f"Reading {reading:.1f} s, building {building:.1f} s: {building / reading:.2f}x")
    print(f"The page is {size / 1e6:.1f} MB")
    sys.exit(bool(size > MOST_BYTES or building > MOST_RATIO * reading))
