"""The work that the arena's benchmarks measure, and the ceiling that they are measured against."""

import statistics
import threading
import time
from dataclasses import dataclass

import torch
from users_code import Mlp, ResNet, kalah

from arena import ChunkEvaluator
from arena.agents import FCModel, PolicyAgent, SearchAgent
from arena.worlds import ConnectFour, Hex, LeducPoker, OpenSpiel, Othello, PettingZoo

BOARDSIZE, NODES = 7, 64
GAMES = {
    "hex": lambda n, device: Hex.initial(n, BOARDSIZE, device),
    "connect_four": lambda n, device: ConnectFour.initial(n, None, device),
    "othello": lambda n, device: Othello.initial(n, None, device),
    "leduc_poker": lambda n, device: LeducPoker.initial(n, None, device),
    "kalah": lambda n, device: kalah().initial(n, None, device),
}


def network(width, depth, seed=0, game="hex", resnet=False):
    world = worlds(game, 1, "cpu")
    torch.manual_seed(seed)
    if resnet:
        return ResNet(world.obs_shape, world.n_actions, width, depth).eval()
    model = FCModel(world.obs_shape, world.n_actions, width, depth)
    for block in model.blocks:
        block.alpha.data.fill_(0.5)
    return model.eval()


def worlds(game, n, device):
    if game.startswith("pettingzoo:"):
        return PettingZoo.initial(n, game, device)
    return GAMES[game](n, device) if game in GAMES else OpenSpiel.initial(n, game, device)


@dataclass(frozen=True)
class Workload:
    agents: int = 4
    games: int = 64
    width: int = 64
    depth: int = 2
    game: str = "hex"
    resnet: bool = False
    mlp: bool = False
    searches: bool = True

    def network(self, seed=0):
        if self.mlp:
            torch.manual_seed(seed)
            world = worlds(self.game, 1, "cpu")
            return Mlp(world.obs_shape, world.n_actions, self.width)
        return network(self.width, self.depth, seed, self.game, self.resnet)

    def players(self, device):
        networks = (self.network(i).to(device) for i in range(self.agents))
        make = (lambda network: SearchAgent(network, NODES)) if self.searches else PolicyAgent
        return dict(enumerate(map(make, networks)))

    def evaluator(self, device="cpu", agents=None):
        agents = agents or self.players(device)
        return ChunkEvaluator(lambda n: worlds(self.game, n, device), agents, self.games)

    def speed(self, device="cpu"):
        """Returns moves/s for a whole round robin, with the evaluator's own set-up."""
        agents, moves = self.players(device), 0
        start = time.perf_counter()
        evaluator = self.evaluator(device, agents)
        while not evaluator.finished():
            moves += sum(result.moves for result in evaluator.step())
        return moves / (time.perf_counter() - start)


def _passes(model, obs, threads, callers, seconds):
    counts, start = [], time.perf_counter()

    def call():
        torch.set_num_threads(threads)
        count = 0
        with torch.inference_mode():
            while time.perf_counter() - start < seconds:
                model(obs)
                count += len(obs)
        counts.append(count)

    workers = [threading.Thread(target=call) for _ in range(callers)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    return sum(counts) / (time.perf_counter() - start)


def ceiling(work):
    """Returns the moves/s that plain fp32 PyTorch would allow if all but the network were free.

    It is the best of two sizes of batch, for one caller with a thread per core and for one
    single-threaded caller per core.
    """
    model, cores = work.network(), torch.get_num_threads()
    obs = (torch.rand(768, *worlds(work.game, 1, "cpu").obs_shape) < 0.2).float()
    try:
        ways = [(batch, *way) for batch in (obs, obs[:64]) for way in [(cores, 1), (1, cores)]]
        rates = [statistics.median(_passes(model, *way, 0.3) for _ in range(3)) for way in ways]
    finally:
        torch.set_num_threads(cores)
    return max(rates) / NODES
