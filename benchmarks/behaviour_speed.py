"""What the check of behaviour adds to an `arena play` with nothing to do, among 1,000 snapshots."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ledger_speed
import numpy as np
from machine import processor

from arena.agents import ResNet

PLUGIN = """
from arena import common
from arena.agents import ResNet
from arena.worlds import Hex

class Mine(ResNet):
    pass

common.register_network("mine", Mine)
common.register_game("my-hex", Hex.initial)
"""
# A user's game is tested by `check_world` with or without the check, so that is not counted.
COMMAND = """
import atexit, sys, time
from arena import _registry
from arena._cli import main
from arena.tournament.players.recognition import Recognizer

spent, depth = 0.0, 0

def time_calls(function, sign):
    def timed(*args, **kwargs):
        global spent, depth
        depth, began = depth + 1, time.perf_counter()
        try:
            return function(*args, **kwargs)
        finally:
            depth -= 1
            spent += sign * (time.perf_counter() - began) * (sign < 0 or not depth)
    return timed

for name in ("identify_game", "identify_players", "withdraw_outdated"):
    setattr(Recognizer, name, time_calls(getattr(Recognizer, name), 1))
_registry.check_game = time_calls(_registry.check_game, -1)
atexit.register(lambda: print(spent, file=sys.stderr))
main()
"""


def time_play():
    """Returns the command's seconds outside the check, and those within it."""
    began, command = time.perf_counter(), [sys.executable, "-P", "-c", COMMAND, *ledger_speed.PLAY]
    told = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    check = float(told.split()[-1])
    return time.perf_counter() - began - check, check, "no games to play" in told


def main(folder):
    (plugin := Path(folder, "glue.py")).write_text(PLUGIN)
    os.environ |= {"TRACKING_ROOT": f"{folder}/store", "ARENA_PLUGINS": str(plugin)}
    ledger_speed.fill(ResNet, game="my-hex", network="mine")
    time_play()  # which plays the ladder's games, and puts every snapshot on record
    rest, check, idle = np.median([time_play() for _ in range(5)], 0)
    assert idle
    print(f"{processor()}: {ledger_speed.RUNS} runs of a user's game and network. Medians of five")
    print(f"The check takes {check:.2f} s, and the rest {rest:.1f} s: it adds {check / rest:.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
