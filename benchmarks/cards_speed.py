"""A round robin of policies at Leduc poker on the kit, beside pgx with whole matches jitted.

Usage: cards_speed.py [AGENTS] [GAMES]. Chance is no move. eelo's time includes its set-up and its
results, and pgx's leaves out compiling.
"""

import statistics
import sys
from dataclasses import replace

import torch
from arena_speed import peer, row
from machine import processor
from workloads import Workload


def main(agents=16, games=4096):
    work = Workload(agents, games, game="leduc_poker", mlp=True, searches=False)
    replace(work, agents=2).speed()  # compiles
    # Taken in turn, so that a change in the machine's load falls on both.
    pairs = [
        (statistics.median(work.speed() for _ in range(3)), peer("policies", work, "leduc_holdem"))
        for _ in range(3)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    note = f"{ours / theirs:.1f}x the peer (target 1.5x)"
    row(f"Leduc, {agents} policies, {games:,} games a pair", ours, note)
    row("  pgx", theirs)


if __name__ == "__main__":
    print(f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    main(*map(int, sys.argv[1:]))
