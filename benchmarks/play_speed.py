"""`arena play` from start to end, beside its snapshots' games alone, and beside the full ladder.

Usage: play_speed.py [DEVICE]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from machine import processor

import arena
from arena import common, schedules
from arena._ledger import Ledger
from arena.tournament.players import shipped_games
from arena.worlds import Hex
from tracking import storage

BOARDSIZE, GAMES = 7, 64
# The games alone, as a command too, so that both pay for starting Python and importing torch.
ALONE = "import sys, play_speed; play_speed.games_alone(sys.argv[1], sys.argv[2:])"


def games_alone(device, runs):
    """Plays the snapshots' round robin with the bare evaluator, and returns its moves."""
    names = [(run, idx) for run in runs for idx in storage.snapshots(run)]
    steps = arena.evaluate(
        lambda n: Hex.initial(n, BOARDSIZE, device),
        lambda name: common.agent(*name, device),
        schedules.played(names, []),
        n_envs_per=GAMES,
    )
    return sum(result.moves for results, _ in steps for result in results)


def timed(function, *args, **options):
    Ledger().path.unlink(missing_ok=True)
    start = time.perf_counter()
    value = function(*args, **options)
    return time.perf_counter() - start, value


def command(*words):
    here = os.path.dirname(os.path.abspath(__file__))
    path = os.pathsep.join([here, os.path.dirname(here)])
    env = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, *words], env=env, check=True, capture_output=True)


def count_moves():
    """Returns the moves in the ledger, but for those of the games that eelo ships."""
    with Ledger()._open() as db:
        query = "SELECT total(moves) FROM results WHERE seed = ?"
        (free,) = db.execute(query, [shipped_games.SEED]).fetchone()
    return sum(Ledger().results(rules).moves.sum() for rules in Ledger().rules()) - free


def main(device="cpu"):
    options = {"device": device, "progress": False}
    runs = [
        arena.train(BOARDSIZE, width, depth, samples=2**18, n_envs=256, seed=seed, **options)
        for seed, (width, depth) in enumerate([(64, 2), (32, 1)])
    ]
    arena.play(runs, games=1, **options)  # compiles
    trials = []
    for seed in range(3):  # taken in turn, so that a change in the machine's load falls on all
        alone, moves = timed(games_alone, device, runs)
        whole, table = timed(arena.play, runs, seed=seed, **options)
        alone_command, _ = timed(command, "-c", ALONE, device, *runs)
        whole_command, _ = timed(command, "-m", "arena", "play", "main/*", "--device", device)
        speeds = moves / alone, count_moves() / whole_command
        trials.append((alone, whole, alone_command, whole_command, *speeds))
    alone, whole, alone_command, whole_command, bare, overall = map(
        statistics.median, zip(*trials, strict=True)
    )
    near = table[table.run != ""]
    print(f"{processor()}, {device}: {len(near)} snapshots, {GAMES} games for each ordered pair")
    print(f"Their games alone: {alone:.1f} s, {bare:,.0f} moves/s")
    print(f"arena.play: {whole:.1f} s, {whole / alone:.2f}x (target 1.6x)")
    print(
        f"The command: {whole_command:.1f} s, {overall:,.0f} moves/s, "
        f"{whole_command / alone_command:.2f}x the games alone as a command"
    )
    print(f"Worst error: {near.stderr.max():.2f} (target 0.3)", flush=True)

    seconds, full = timed(arena.play, runs, ladder="full", seed=3, **options)
    full = full.loc[near.index]
    apart = (near.eelo - full.eelo).abs()
    print(
        f"The full ladder: {seconds:.1f} s, {seconds / alone:.1f}x, worst error "
        f"{full.stderr.max():.2f}. Ratings differ by at most {apart.max():.2f} eElo, or "
        f"{(apart / np.hypot(near.stderr, full.stderr)).max():.1f} errors"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        main(*sys.argv[1:])
