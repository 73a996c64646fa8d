"""The search on OpenSpiel's own games: 4 small networks, 64 nodes and 16 games a pair, of 16 moves.

Usage: openspiel_speed.py [CHECKOUT]

With another checkout of eelo, it runs that one in turn with this one.
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from machine import processor

GAMES = ["breakthrough(rows=6,columns=6)", "go(board_size=7)", "chess"]
PLAY = """
import sys, time, torch
from arena import ChunkEvaluator
from arena.agents import FCModel, SearchAgent
from arena.worlds import OpenSpiel

def speed(games, max_moves):
    def worlds(n):
        return OpenSpiel.initial(n, sys.argv[1], max_moves=max_moves)

    torch.manual_seed(0)
    sizes = worlds(1).obs_shape, worlds(1).n_actions
    agents = {i: SearchAgent(FCModel(*sizes).eval()) for i in range(4)}
    start, evaluator, moves = time.perf_counter(), ChunkEvaluator(worlds, agents, games), 0
    while not evaluator.finished():
        moves += sum(result.moves for result in evaluator.step())
    return moves / (time.perf_counter() - start)

speed(1, 2)
print(speed(16, 16))
"""


def speed(checkout, game):
    env = os.environ | {"PYTHONPATH": str(checkout)}
    return float(subprocess.check_output([sys.executable, "-c", PLAY, game], cwd=checkout, env=env))


if __name__ == "__main__":
    print(processor())
    checkouts = [Path(__file__).resolve().parent.parent, *sys.argv[1:]]
    for game in GAMES:
        trials = [[speed(checkout, game) for checkout in checkouts] for _ in range(3)]
        ours, *others = map(statistics.median, zip(*trials, strict=True))
        ratios = (f"{ours / other:.1f}x the other's {other:,.0f} (target 2x)" for other in others)
        print(f"{game:32} {ours:7,.0f} moves/s", *ratios, flush=True)
