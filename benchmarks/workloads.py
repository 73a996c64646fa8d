"""The work that the arena's benchmarks measure, and the ceiling that they are measured against."""

import statistics
import threading
import time
from dataclasses import dataclass

import torch

from arena import ChunkEvaluator
from arena.agents import FCModel, SearchAgent
from arena.worlds import Hex

BOARDSIZE, NODES, CEILING_BATCH = 7, 64, 768


def network(width, depth, seed=0):
    torch.manual_seed(seed)
    model = FCModel((BOARDSIZE, BOARDSIZE, 2), BOARDSIZE**2, width, depth)
    for block in model.blocks:
        block.alpha.data.fill_(0.5)
    return model.eval()


@dataclass(frozen=True)
class Workload:
    agents: int = 4
    games: int = 64
    width: int = 64
    depth: int = 2

    def players(self, device):
        return {
            i: SearchAgent(network(self.width, self.depth, i).to(device), NODES)
            for i in range(self.agents)
        }

    def evaluator(self, device="cpu", agents=None):
        agents = agents or self.players(device)
        return ChunkEvaluator(lambda n: Hex.initial(n, BOARDSIZE, device), agents, self.games)

    def speed(self, device="cpu"):
        """Returns moves/s for a whole round robin, with the evaluator's own set-up."""
        agents, moves = self.players(device), 0
        start = time.perf_counter()
        evaluator = self.evaluator(device, agents)
        while not evaluator.finished():
            moves += sum(result.moves for result in evaluator.step())
        return moves / (time.perf_counter() - start)


def _passes(model, threads, callers, seconds):
    obs = (torch.rand(CEILING_BATCH, BOARDSIZE, BOARDSIZE, 2) < 0.2).float()
    counts, start = [], time.perf_counter()

    def call():
        torch.set_num_threads(threads)
        count = 0
        with torch.inference_mode():
            while time.perf_counter() - start < seconds:
                model(obs)
                count += CEILING_BATCH
        counts.append(count)

    workers = [threading.Thread(target=call) for _ in range(callers)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return sum(counts) / (time.perf_counter() - start)


def ceiling(width, depth):
    """Returns the moves/s that plain fp32 PyTorch would allow if all but the network were free.

    It is the better of one caller with a thread per core, and one single-threaded caller per core.
    """
    model, cores = network(width, depth), torch.get_num_threads()
    try:
        ways = [(cores, 1), (1, cores)]
        rates = [statistics.median(_passes(model, *way, 0.3) for _ in range(3)) for way in ways]
    finally:
        torch.set_num_threads(cores)
    return max(rates) / NODES
