"""Times board_runs, from the store to pixels, against matplotlib drawing the same lines."""

import os
import tempfile
import time

import numpy as np
import pandas as pd
from machine import processor
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from arena import analysis
from tracking import runs, stats

RUNS, POINTS, REPEATS = 500, 900, 5


def fill():
    rng, curves = np.random.default_rng(0), []
    minutes = np.arange(POINTS)
    for _ in range(RUNS):
        run = runs.new_run(params={"boardsize": 9})
        times = pd.Timestamp(runs.info(run)["_created"]) + pd.to_timedelta(minutes, "min")
        eelo = -10 * np.exp(-minutes / rng.uniform(50, 500)) + rng.normal(0, 0.2, POINTS)
        rows = [(at, None, (value, 0.2)) for at, value in zip(times, eelo, strict=True)]
        stats.replace(run, "elo-reference", "mean_std", rows, source="benchmark")
        curves.append(eelo)
    return np.array(curves).T


def seconds(draw):
    began, figure = time.perf_counter(), Figure()
    draw(figure.add_subplot())
    FigureCanvasAgg(figure).draw()
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        curves = fill()
        calls = {
            "matplotlib": lambda ax: ax.plot(curves, linewidth=0.7),
            "board_runs, every point": lambda ax: analysis.board_runs(9, rule="60s", ax=ax),
            "board_runs, its own bins": lambda ax: analysis.board_runs(9, ax=ax),
        }
        times = np.median([[seconds(call) for call in calls.values()] for _ in range(REPEATS)], 0)
    print(processor())
    for name, taken in zip(calls, times, strict=True):
        print(f"{name}: {taken:.2f} s, {taken / times[0]:.2f}x")
