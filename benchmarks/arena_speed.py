"""The arena on the CPU, beside the network ceiling, pgx + mctx and OpenSpiel, in one run."""

import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from machine import processor
from workloads import Workload, ceiling, network

HERE = Path(__file__).parent
PEERS = HERE.parent / ".venv-arena-peers/bin/python"
SMALL = Workload()
WIDE = replace(SMALL, width=256, depth=4)
CROWD = replace(SMALL, agents=100, games=2)

# VmHWM, since ru_maxrss counts the parent's memory too.
FRESH = """
import json, re, sys, time
import torch
start = time.perf_counter()
from workloads import Workload
Workload(2, 1).evaluator().step()
first = time.perf_counter() - start
speed = Workload(**json.loads(sys.argv[1])).speed()
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(json.dumps([first, speed, peak]))
"""


def fresh(work):
    """Returns a new process's seconds from importing torch to a move, moves/s and peak MB."""
    command = [sys.executable, "-c", FRESH, json.dumps(asdict(work))]
    return json.loads(subprocess.check_output(command, cwd=HERE))


def peer(name):
    states = [network(SMALL.width, SMALL.depth, i).state_dict() for i in range(SMALL.agents)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.npz"
        np.savez(path, **{key: np.stack([state[key] for state in states]) for key in states[0]})
        return float(subprocess.check_output([PEERS, HERE / "peers.py", name, path]))


def row(name, speed, note=""):
    print(f"{name:44} {speed:9,.0f} moves/s  {note}", flush=True)


def against_ceiling(name, work, target):
    # Taken in turn, so that a change in the machine's load falls on both.
    pairs = [(work.speed(), ceiling(work.width, work.depth)) for _ in range(3)]
    speed, limit = map(statistics.median, zip(*pairs, strict=True))
    row(name, speed, f"{speed / limit:.0%} of the ceiling (target {target:.0%})")
    row("  its network ceiling", limit)
    return speed


def main():
    print(f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    replace(SMALL, games=2).speed()
    small = against_ceiling("Small workload", SMALL, 0.5)
    pairs = [(statistics.median(SMALL.speed() for _ in range(5)), peer("mctx")) for _ in range(2)]
    ours, theirs = map(statistics.mean, zip(*pairs, strict=True))
    row(
        "  pgx + mctx", theirs, f"eelo, timed in turn with it, is {ours / theirs:.0f}x (target 50x)"
    )
    row("  OpenSpiel", theirs := peer("openspiel"), f"eelo is {small / theirs:.0f}x")
    against_ceiling("Width 256, depth 4", WIDE, 0.85)
    speed = CROWD.speed()
    row(
        "100 agents, 2 games a pair",
        speed,
        f"{speed / small:.0%} of the small workload (target 60%)",
    )

    print("In a new process (targets: no slower when larger, under 1,000 MB, first move in 2 s)")
    for name, work in [
        ("Small workload", SMALL),
        ("Ten times the games", replace(SMALL, games=640)),
        ("Ten times the agents", replace(SMALL, agents=40)),
    ]:
        first, speed, peak = fresh(work)
        row(f"  {name}", speed, f"peak {peak:,.0f} MB, first move {first:.2f} s after torch")


if __name__ == "__main__":
    main()
