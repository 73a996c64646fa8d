"""A default `arena.play` of 200 and of 2,000 snapshots of one run on 7×7 Hex.

Usage: many_snapshots.py [NODES]
"""

import itertools
import os
import sys
import tempfile
import time
from collections import Counter

from machine import processor

import arena
from arena import _loading, analysis
from arena._ledger import Ledger
from arena.evaluator import chunked

COUNTS, N_ENVS = (200, 2_000), 256
seconds = Counter()


def time_evaluator():
    """Counts the seconds in the evaluator, less those in which it waits for snapshots to load."""
    play, load = chunked.play, _loading.load_agent

    def timed_play(*args, **options):
        began = time.perf_counter()
        for step in play(*args, **options):
            seconds["evaluator"] += time.perf_counter() - began
            yield step
            began = time.perf_counter()

    def timed_load(*args, **options):
        began, agent = time.perf_counter(), load(*args, **options)
        seconds["evaluator"] -= time.perf_counter() - began
        return agent

    chunked.play, _loading.load_agent = timed_play, timed_load


def train(nodes):
    """Returns a run with a snapshot after every step."""
    options = {"samples": N_ENVS * max(COUNTS), "n_envs": N_ENVS, "snapshot_ratio": 1.0001}
    return arena.train(7, 64, 2, nodes, **options, seed=0, device="cpu", progress=False)


def measure(run, count):
    Ledger().path.unlink(missing_ok=True)
    seconds.clear()
    began = time.perf_counter()
    table = arena.play(run, snapshots=count, device="cpu", progress=False)
    whole = time.perf_counter() - began
    games = table.games.sum() // 2
    ours, fit = table[table.run == run].sort_values("snapshot"), analysis.fit(run)
    gap = max(2 * fit.difference(a, b)[1] for a, b in itertools.pairwise(ours.index))
    print(
        f"| {len(ours):,} | {games:,} | {whole:.0f} | {1 - seconds['evaluator'] / whole:.0%} "
        f"| ±{gap:.3f} | {ours.stderr.max():.2f} |",
        flush=True,
    )
    return whole


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        run = train(int(sys.argv[1]) if sys.argv[1:] else 64)
        arena.play(run, snapshots=2, games=1, device="cpu", progress=False)  # compiles
        time_evaluator()
        print(processor())
        print("| Snapshots | Games | Seconds | Outside the evaluator | Worst gap | Worst error |")
        few, many = (measure(run, count) for count in COUNTS)
        print(f"Ten times the snapshots take {many / few:.1f} times as long (target 12)")
