"""What a million samples teach with 256 games at once, as on a CPU, and with a GPU's 8,192.

Usage: learning_by_envs.py [BOARDSIZE]
"""

import os
import sys
import tempfile

import arena
from arena import ChunkEvaluator, common, ratings
from arena.agents import ReferenceAgent

SEEDS, GAMES = (0, 1), 256


def main(boardsize=5):
    runs = {
        (n_envs, seed): arena.train(boardsize, n_envs=n_envs, seed=seed, progress=False)
        for n_envs in (256, 8192)
        for seed in SEEDS
    }
    agents = {key: common.agent(run) for key, run in runs.items()}
    agents["reference-64"] = ReferenceAgent(64)
    evaluator, results = ChunkEvaluator(lambda n: common.worlds(-1, n), agents, GAMES), []
    while not evaluator.finished():
        results += evaluator.step()
    fit = ratings.fit(results, "reference-64")
    print(fit.table)
    gap = sum(fit.difference((8192, seed), (256, seed))[0] for seed in SEEDS) / len(SEEDS)
    print(
        f"On {boardsize}x{boardsize}, 8,192 less 256: {gap:+.2f} eElo (target: within 0.5 on 5x5)"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        main(*map(int, sys.argv[1:]))
