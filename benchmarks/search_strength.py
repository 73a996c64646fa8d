"""Plays the tuned search against the plain reference search, with one network and 16 nodes.

The reference makes about a hundred moves a second on a core, so this takes some minutes.
"""

import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

import arena
from arena import ChunkEvaluator, common, ratings
from arena.search import reference
from arena.search.settings import Settings

BOARDSIZE, NODES, GAMES = 5, 16, 4000


def match(run, seed, games):
    torch.set_num_threads(1)
    tuned = common.agent(run, nodes=NODES)

    def plain(world, seeds):
        return reference.search(world, tuned.network, Settings(NODES), seeds)

    agents, results = {"tuned": tuned, "reference": plain}, []
    evaluator = ChunkEvaluator(lambda n: common.worlds(run, n), agents, games, seed=seed)
    while not evaluator.finished():
        results += evaluator.step()
    return results


def main():
    run = arena.train(BOARDSIZE, samples=50_000, seed=0, device="cpu", progress=False)
    cores = torch.get_num_threads()
    with ProcessPoolExecutor(cores, get_context("spawn")) as pool:
        parts = pool.map(match, [run] * cores, range(cores), [GAMES // 2 // cores] * cores)
    fit = ratings.fit([result for part in parts for result in part])
    gap, error = fit.difference("tuned", "reference")
    print(f"Tuned less reference: {gap:.3f} ± {error:.3f} eElo in {fit.table.games.iloc[0]} games")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = root
        main()
