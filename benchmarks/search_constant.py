"""Measures which c makes the search strongest, in self-play training and in matches."""

import os
import tempfile

import pandas as pd

import arena
from arena import ChunkEvaluator, common, ratings
from arena.worlds import Hex

BOARDSIZE = 7


def rate(agents, games):
    evaluator = ChunkEvaluator(lambda n: Hex.initial(n, BOARDSIZE), agents, games)
    results = []
    while not evaluator.finished():
        results += evaluator.step()
    return ratings.fit(results).table


def main():
    trained = {
        (c, seed): arena.train(BOARDSIZE, samples=400_000, c=c, seed=seed, progress=False)
        for c in (1 / 8, 1 / 4, 1 / 2, 1, 2)
        for seed in (0, 1)
    }
    table = rate({key: common.agent(run, c=1 / 8) for key, run in trained.items()}, 256)
    table.index = pd.MultiIndex.from_tuples(table.index, names=["training c", "seed"])
    print(table.eelo.unstack().round(2), f"\nstandard error {table.stderr.max():.2f}\n", flush=True)

    best = trained[table.eelo.idxmax()]
    for nodes in (16, 64, 256):
        agents = {c: common.agent(best, nodes=nodes, c=c) for c in (2.0**i for i in range(-6, 2))}
        table = rate(agents, 256).sort_index().rename_axis(f"c at {nodes} nodes")
        print(table.round(2), "\n", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        main()
