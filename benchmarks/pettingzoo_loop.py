"""Stable-Baselines3's policies on PettingZoo's Connect Four: in eelo, and in a plain loop."""

import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from pettingzoo.classic.connect_four.connect_four import raw_env
from stable_baselines3 import PPO

from arena import ChunkEvaluator, common
from arena.worlds import PettingZoo
from tracking import migrations, runs, storage

AGENTS, GAMES = 8, 256


class _Spaces(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (6, 7, 2), np.int8)
    action_space = gymnasium.spaces.Discrete(7)


def make_env():
    """The environment with none of its wrappers, which is the quickest way to step it."""
    return raw_env()


@torch.no_grad()
def _play_matches(paths, pairs, ready, results):
    torch.set_num_threads(1)
    policies, envs = [PPO.load(path).policy for path in paths], [make_env() for _ in range(GAMES)]
    ready.wait()
    began, moves = time.perf_counter(), 0
    for pair in pairs:
        for env in envs:
            env.reset()
        going = envs
        for ply in itertools.count():
            seen = [env.observe(env.agent_selection) for env in going]
            obs = torch.from_numpy(np.stack([one["observation"] for one in seen]))
            legal = torch.from_numpy(np.stack([one["action_mask"] for one in seen])).bool()
            logits = policies[pair[ply % 2]].get_distribution(obs).distribution.logits
            actions = logits.masked_fill(~legal, -torch.inf).softmax(1).multinomial(1)[:, 0]
            for env, action in zip(going, actions.tolist(), strict=True):
                env.step(action)
            moves += len(going)
            if not (going := [env for env in going if not env.terminations["player_0"]]):
                break
    results.put((moves, time.perf_counter() - began))


def time_loop(paths):
    """Returns the moves/s of a process for each core, leaving out their start."""
    context, cores = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    ready, results = context.Barrier(cores), context.Queue()
    pairs = list(itertools.permutations(range(AGENTS), 2))
    for i in range(cores):
        context.Process(target=_play_matches, args=(paths, pairs[i::cores], ready, results)).start()
    moves, seconds = zip(*(results.get() for _ in range(cores)), strict=True)
    return sum(moves) / max(seconds)


def time_eelo(run, game):
    agents = {idx: common.agent(run, idx) for idx in storage.snapshots(run)}
    began, moves = time.perf_counter(), 0
    evaluator = ChunkEvaluator(lambda n: PettingZoo.initial(n, game), agents, GAMES)
    while not evaluator.finished():
        moves += sum(result.moves for result in evaluator.step())
    return moves / (time.perf_counter() - began)


def measure_speeds():
    """Returns the moves/s of the compiled game, the real environment in eelo, and the loop."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"] = str(Path(folder) / "store")
        paths = [Path(folder) / "sb3" / f"model_{i}_steps.zip" for i in range(AGENTS)]
        for i, path in enumerate(paths):
            model = PPO("MlpPolicy", _Spaces(), seed=i)
            model.num_timesteps, model.seed = i, 0
            path.parent.mkdir(exist_ok=True)
            model.save(path)
        name = "pettingzoo:connect_four_v3"
        migrations.folders(paths[0].parent, params={"game": name}, progress=False)
        run = runs.resolve(-1)
        # The first of each compiles, or starts the workers.
        compiled, real = ([time_eelo(run, game) for _ in range(2)][1] for game in (name, make_env))
        return compiled, real, time_loop(paths)
