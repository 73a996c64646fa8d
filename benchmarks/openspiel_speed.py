"""The search on OpenSpiel's own games: 4 small networks, 64 nodes and 16 games a pair, of 16 moves.
Then 4 policies of 64x2 at backgammon, 256 games a pair, against a batched loop on every core.

Usage: openspiel_speed.py [CHECKOUT]

With another checkout of eelo, it runs that one in turn with this one.
"""

import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyspiel
import torch
from machine import processor
from torch import nn

import arena
from arena.agents import PolicyAgent
from arena.worlds import OpenSpiel

POLICIES, PAIR_GAMES = 4, 256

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


def make_policies(n_inputs, n_actions):
    torch.manual_seed(0)
    return [
        nn.Sequential(
            nn.Linear(n_inputs, 64),
            nn.Tanh(),
            nn.Linear(64, 64),
            nn.Tanh(),
            nn.Linear(64, n_actions),
        )
        for _ in range(POLICIES)
    ]


def roll_dice(state):
    while state.is_chance_node():
        state.apply_action(random.choices(*zip(*state.chance_outcomes(), strict=True))[0])
    return state


@torch.no_grad()
def play_loop(pairs, games, ready, results):
    """Plays each pair's games at once, with one call of a network for all that it is to move in."""
    torch.set_num_threads(1)
    game = pyspiel.load_game("backgammon")
    policies = make_policies(game.observation_tensor_size(), game.num_distinct_actions())
    ready.wait()
    began, moves = time.perf_counter(), 0
    for pair in pairs:
        going = [roll_dice(game.new_initial_state()) for _ in range(games)]
        while going := [state for state in going if not state.is_terminal()]:
            for player in (0, 1):
                if not (states := [state for state in going if state.current_player() == player]):
                    continue
                obs = np.array([state.observation_tensor(player) for state in states], np.float32)
                logits = policies[pair[player]](torch.from_numpy(obs)).numpy()
                legal = [state.legal_actions() for state in states]
                counts = list(map(len, legal))
                rows, actions = np.repeat(np.arange(len(states)), counts), np.concatenate(legal)
                # Gumbel's trick, over the legal actions alone.
                draws = np.full(logits.shape, -np.inf, np.float32)
                draws[rows, actions] = logits[rows, actions] + np.random.gumbel(size=len(rows))
                for state, action in zip(states, draws.argmax(1).tolist(), strict=True):
                    state.apply_action(action)
                    roll_dice(state)
                moves += len(states)
    results.put((moves, time.perf_counter() - began))


def time_loop(games=PAIR_GAMES):
    """Returns the moves/s of a process for each core, leaving out their start."""
    context, cores = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    ready, results = context.Barrier(cores), context.Queue()
    pairs = list(itertools.permutations(range(POLICIES), 2))
    shares = [(pairs[i::cores], games, ready, results) for i in range(cores)]
    processes = [context.Process(target=play_loop, args=share) for share in shares]
    for process in processes:
        process.start()
    moves, seconds = zip(*(results.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    return sum(moves) / max(seconds)


def time_eelo(games=PAIR_GAMES):
    def worlds(n):
        return OpenSpiel.initial(n, "backgammon")

    agents = list(map(PolicyAgent, make_policies(*worlds(1).obs_shape, worlds(1).n_actions)))
    played, began = pd.DataFrame(0, range(POLICIES), range(POLICIES)), time.perf_counter()
    steps = arena.evaluate(worlds, agents.__getitem__, played, n_envs_per=games)
    moves = sum(result.moves for results, _ in steps for result in results)
    return moves / (time.perf_counter() - began)


if __name__ == "__main__":
    print(processor())
    checkouts = [Path(__file__).resolve().parent.parent, *sys.argv[1:]]
    for game in GAMES:
        trials = [[speed(checkout, game) for checkout in checkouts] for _ in range(3)]
        ours, *others = map(statistics.median, zip(*trials, strict=True))
        ratios = (f"{ours / other:.1f}x the other's {other:,.0f} (target 2x)" for other in others)
        print(f"{game:32} {ours:7,.0f} moves/s", *ratios, flush=True)
    time_eelo(1)
    trials = [(time_eelo(), time_loop()) for _ in range(3)]
    ours, loop = map(statistics.median, zip(*trials, strict=True))
    ratio = f"{ours / loop:.2f}x the loop's {loop:,.0f} (target 1x)"
    print(f"{'backgammon, policies':32} {ours:7,.0f} moves/s", ratio)
