"""What the commands cost with 1,000 snapshots, whose ledger has a million rows.

Usage: ledger_speed.py [CHECKOUT]

With another checkout of eelo, it runs that one's commands in turn with this one's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from machine import processor

from arena import common, evaluate, schedules
from arena._ledger import Ledger
from arena.agents import FCModel
from arena.search.settings import RUNS_OWN
from arena.tournament.players import ladders, leagues
from tracking import runs, storage

RUNS, SNAPSHOTS, GAMES = 50, 20, 2
PLAY = ["play", "main/*", "--games", str(GAMES), "--device", "cpu"]
# VmHWM, since ru_maxrss counts the parent's memory too.
COMMAND = """
import atexit, re, sys
status = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(status(), file=sys.stderr))
from arena._cli import main
main()
"""


def add_snapshot(run, i, kind=FCModel):
    weights = kind((7, 7, 2), 49, 16, 1).state_dict()
    storage.save_snapshot(run, {"agent": weights}, n_samples=2**i, n_flops=2 ** (i + 10), runtime=i)


def fill(kind=FCModel, **more):
    """Makes real snapshots, and a simulated round robin with a kept game for each ordered pair."""
    for _ in range(RUNS):
        params = {"boardsize": 7, "width": 16, "depth": 1, "nodes": 4, **more}
        run = runs.new_run(description="main/7", params=params)
        for i in range(SNAPSHOTS):
            add_snapshot(run, i, kind)
    (league,) = leagues.group_runs(["main/*"], [RUNS_OWN], {})
    everyone, rng = [*league.snapshots, *ladders.make_ladder()], np.random.default_rng(0)
    Ledger().enter(everyone)
    eelo = np.r_[rng.uniform(-14, -6, len(league.snapshots)), np.linspace(-14, 0, 12)]
    first, second = np.nonzero(1 - np.eye(len(everyone)))
    wins = rng.binomial(GAMES, 1 / (1 + np.exp(eelo[second] - eelo[first]))).tolist()
    pairs = [(everyone[i].id, everyone[j].id) for i, j in zip(first, second, strict=True)]
    moves = json.dumps([f"{'abcdefg'[i % 7]}{i // 7 + 1}" for i in range(30)])
    with Ledger()._open(write=True) as db:
        db.executemany(
            "INSERT INTO results VALUES (?, ?, ?, 0, 0, ?, ?, ?, 0, 60, NULL)",
            ((league.rules, *p, GAMES, w, GAMES - w) for p, w in zip(pairs, wins, strict=True)),
        )
        kept = ((league.rules, *pair, moves) for pair in pairs)
        db.executemany("INSERT INTO games VALUES (?, ?, ?, 0, 0, 0, ?, NULL)", kept)


def cost(checkout, store, words):
    """Returns a command's seconds, its CPU-seconds and its peak MB."""
    env = os.environ | {"TRACKING_ROOT": store, "PYTHONPATH": str(checkout)}
    began, before = time.perf_counter(), sum(os.times()[2:4])
    command = [sys.executable, "-P", "-c", COMMAND, *words]
    peak = subprocess.run(command, env=env, check=True, capture_output=True).stderr.split()[-1]
    return time.perf_counter() - began, sum(os.times()[2:4]) - before, int(peak) / 1024


def games_alone():
    """Returns the seconds that the bare evaluator takes over the newest snapshot's games."""
    names = [(run, idx) for run in runs.pandas().index for idx in storage.snapshots(run)]
    totals = schedules.gauntlet(names[-1:], names[:-1], GAMES)
    began = time.perf_counter()
    for _ in evaluate(
        lambda n: common.worlds(-1, n),
        lambda name: common.agent(*name),
        0 * totals,
        n_envs_per=totals,
    ):
        pass
    return time.perf_counter() - began


def main(folder, *others):
    checkouts = [Path(__file__).parent.parent, *others]
    stores = [f"{folder}/{i}" for i in range(len(checkouts))]
    os.environ["TRACKING_ROOT"] = stores[0]
    fill()
    cost(checkouts[0], stores[0], PLAY)
    for store in stores[1:]:
        shutil.copytree(stores[0], store)
    print(f"{processor()}: {RUNS * SNAPSHOTS:,} snapshots. Medians of three")
    tasks = {"nothing to do": PLAY, "a new snapshot, with its games": PLAY, "report": ["report"]}
    for name, words in tasks.items():
        trials = []
        for i in range(3):
            for store in stores if "new" in name else ():
                os.environ["TRACKING_ROOT"] = store
                add_snapshot(-1, SNAPSHOTS + i)
            trials.append([cost(*place, words) for place in zip(checkouts, stores, strict=True)])
        ours, *theirs = np.median(trials, 0)
        print("{:32} {:5.1f} s {:5.1f} CPU-s {:6,.0f} MB".format(name, *ours))
        for other in theirs:
            print(
                "  the other checkout's: {:15.1f} s {:5.1f} CPU-s {:6,.0f} MB".format(*other),
                end="",
            )
            print(
                "; this takes {:.0%}, {:.0%} and {:.0%} of those".format(*ours / other), flush=True
            )
        if "new" in name:
            games = np.median([games_alone() for _ in range(3)])
            shares = [f"{(ours[0] - games) / (other[0] - games):.0%}" for other in theirs]
            print(f"  less the games' {games:.1f} s: {ours[0] - games:.1f} s", *shares)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder, *sys.argv[1:])
