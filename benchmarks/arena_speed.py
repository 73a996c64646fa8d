"""The arena on the CPU, beside the network ceiling, pgx + mctx and OpenSpiel, in one run.

Usage: arena_speed.py [hex] [games] [resnet] [large-resnet] [policies] [pettingzoo]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
from machine import processor
from users_code import connect_four
from workloads import Workload, ceiling

from arena.agents import ReferenceAgent

HERE = Path(__file__).parent
PEERS = HERE.parent / ".venv-arena-peers/bin/python"
SMALL = Workload()
WIDE = replace(SMALL, width=256, depth=4)
CROWD = replace(SMALL, agents=100, games=2)
CONNECT_FOUR = replace(SMALL, game="connect_four")
OTHELLO = replace(SMALL, game="othello", games=16)
RESNET = replace(CONNECT_FOUR, games=16, width=32, resnet=True)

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


def peer(name, work=SMALL, game=None):
    states = [work.network(i).state_dict() for i in range(work.agents)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.npz"
        np.savez(path, **{key: np.stack([state[key] for state in states]) for key in states[0]})
        command = [PEERS, HERE / "peers.py", name, path, game or work.game, str(work.games)]
        return float(subprocess.check_output(command))


def row(name, speed, note=""):
    print(f"{name:44} {speed:9,.0f} moves/s  {note}", flush=True)


def against_ceiling(name, work, target):
    # Taken in turn, so that a change in the machine's load falls on both.
    pairs = [(work.speed(), ceiling(work)) for _ in range(3)]
    speed, limit = map(statistics.median, zip(*pairs, strict=True))
    row(name, speed, f"{speed / limit:.0%} of the ceiling (target {target:.0%})")
    row("  its network ceiling", limit)
    return speed


def hex_rows():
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


def in_turn(*works):
    """Returns each workload's median speed. They are taken in turn, after a round that compiles."""
    rounds = [[work.speed() for work in works] for _ in range(6)]
    return map(statistics.median, zip(*rounds[1:], strict=True))


def against_peer(name, work, speed, target, note=""):
    theirs = peer("mctx", work)
    row(name, speed, f"{speed / theirs:.1f}x the peer (target {target}x){note}")
    row("  pgx + mctx", theirs)


def game_rows():
    kalah = replace(SMALL, game="kalah")
    on_hex, on_connect_four, on_othello, on_kalah = in_turn(SMALL, CONNECT_FOUR, OTHELLO, kalah)
    share = f", {on_connect_four / on_hex:.0%} of Hex's {on_hex:,.0f} (target 60%)"
    against_peer("Connect Four", CONNECT_FOUR, on_connect_four, 10, share)
    against_peer("Othello", OTHELLO, on_othello, 20)
    row(
        "Kalah, from the docs",
        on_kalah,
        f"{on_kalah / on_connect_four:.0%} of Connect Four (target 50%)",
    )

    world, agent, times = connect_four.initial(1), ReferenceAgent(), []
    for _ in range(21):
        start = time.perf_counter()
        agent(world)
        times.append(time.perf_counter() - start)
    milliseconds = 1000 * statistics.median(times)
    print(f"A reference move on a user's Connect Four: {milliseconds:.1f} ms (target 30)")


def resnet_rows(work):
    # Each is in a new process, so that preparing the networks is counted and nothing is remembered.
    replace(RESNET, agents=2, games=1).speed()  # compiles
    crowd = replace(work, agents=12, games=1)
    trials = [(*fresh(work)[1:], *fresh(crowd)[1:], ceiling(work)) for _ in range(3)]
    speed, peak, crowded, crowd_peak, limit = map(statistics.median, zip(*trials, strict=True))
    share = f", {speed / limit:.0%} of its ceiling, peak {peak:,.0f} MB"
    against_peer(f"Connect Four, ResNet {work.width}x{work.depth}", work, speed, 3, share)
    row("  its network ceiling", limit)
    row(
        "  12 agents, 1 game a pair",
        crowded,
        f"{crowded / limit:.0%} of it (target 100%), peak {crowd_peak:,.0f} MB",
    )


def policy_rows():
    policies = replace(CONNECT_FOUR, agents=16, mlp=True, searches=False)
    policies = replace(policies, game="pettingzoo:connect_four_v3")  # pgx's observations
    replace(policies, agents=2).speed()  # compiles
    for games, target in ((4096, 2), (64, 1.5)):
        work = replace(policies, games=games)
        speed = statistics.median(work.speed() for _ in range(3))
        theirs = peer("policies", work, "connect_four")
        note = f"{speed / theirs:.1f}x the peer (target {target}x)"
        row(f"Connect Four, 16 policies, {games:,} games a pair", speed, note)
        row("  pgx", theirs)
    searching = replace(CONNECT_FOUR, mlp=True)
    against_peer("Connect Four, that MLP with 64 nodes", searching, *in_turn(searching), 8)


def pettingzoo_rows():
    from pettingzoo_loop import WORK, UsersConnectFour, measure_speeds

    name = "connect_four_v3"
    compiled, real, own, loop = measure_speeds(name, name, WORK[name][0], UsersConnectFour)
    row(
        "pettingzoo:connect_four_v3, SB3's policies",
        compiled,
        f"{compiled / loop:.0f}x (target 50x)",
    )
    row("The same environment, not compiled", real, f"{real / loop:.2f}x (target 1x)")
    row("The same, as a user's own", own, f"{own / loop:.2f}x (target 1x)")
    row("  a batched loop on every core", loop)
    ours, loop = measure_speeds("leduc_holdem_v4", "leduc_holdem_v4")
    row("pettingzoo:leduc_holdem_v4, SB3's policies", ours, f"{ours / loop:.2f}x (target 1x)")
    row("  a batched loop on every core", loop)


PARTS = {
    "hex": hex_rows,
    "games": game_rows,
    "resnet": lambda: resnet_rows(RESNET),
    "large-resnet": lambda: resnet_rows(replace(RESNET, width=64, depth=5)),
    "policies": policy_rows,
    "pettingzoo": pettingzoo_rows,
}

if __name__ == "__main__":
    print(f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
