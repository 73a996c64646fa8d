"""Stable-Baselines3's policies on PettingZoo's environments: in eelo, and in a plain loop."""

import itertools
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import torch
from pettingzoo.classic.connect_four import connect_four
from pettingzoo.classic.rlcard_envs import leduc_holdem
from stable_baselines3 import PPO

from arena import common, evaluate
from arena.worlds import PettingZoo
from tracking import migrations, runs, storage

AGENTS = 8
# Each environment with none of its wrappers, which is the quickest way to step it, and the games
# for each pair. The seats take turns in both.
WORK = {
    "connect_four_v3": (connect_four.raw_env, 256),
    "leduc_holdem_v4": (leduc_holdem.raw_env, 1024),
}


class UsersConnectFour(connect_four.raw_env):
    """The same rules, where eelo cannot know whose code they are."""


class _Spaces(gymnasium.Env):
    def __init__(self, env):
        self.observation_space = env.observation_space("player_0")["observation"]
        self.action_space = env.action_space("player_0")


@torch.no_grad()
def _play_matches(name, paths, pairs, ready, results):
    torch.set_num_threads(1)
    make_env, games = WORK[name]
    policies, envs = [PPO.load(path).policy for path in paths], [make_env() for _ in range(games)]
    ready.wait()
    began, moves = time.perf_counter(), 0
    for pair in pairs:
        for env in envs:
            env.reset()  # a seed would make Leduc's several times slower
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


def time_loop(name, paths):
    """Returns the moves/s of a process for each core, leaving out their start."""
    context, cores = multiprocessing.get_context("spawn"), len(os.sched_getaffinity(0))
    ready, results = context.Barrier(cores), context.Queue()
    pairs = list(itertools.permutations(range(AGENTS), 2))
    for i in range(cores):
        work = name, paths, pairs[i::cores], ready, results
        context.Process(target=_play_matches, args=work).start()
    moves, seconds = zip(*(results.get() for _ in range(cores)), strict=True)
    return sum(moves) / max(seconds)


def time_eelo(run, game, games):
    agents = {idx: common.agent(run, idx) for idx in storage.snapshots(run)}
    began, played = time.perf_counter(), pd.DataFrame(0, list(agents), list(agents))
    steps = evaluate(lambda n: PettingZoo.initial(n, game), agents.get, played, n_envs_per=games)
    moves = sum(result.moves for results, _ in steps for result in results)
    return moves / (time.perf_counter() - began)


def measure_speeds(name, *forms):
    """Returns eelo's moves/s on each form of a game, a name or an environment, and the loop's."""
    make_env, games = WORK[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"] = str(Path(folder) / "store")
        paths = [Path(folder) / "sb3" / f"model_{i}_steps.zip" for i in range(AGENTS)]
        for i, path in enumerate(paths):
            model = PPO("MlpPolicy", _Spaces(make_env()), seed=i)
            model.num_timesteps, model.seed = i, 0
            path.parent.mkdir(exist_ok=True)
            model.save(path)
        migrations.folders(paths[0].parent, params={"game": f"pettingzoo:{name}"}, progress=False)
        run = runs.resolve(-1)
        # The first of each compiles, or starts the workers.
        ours = [[time_eelo(run, form, games) for _ in range(2)][1] for form in forms]
        return *ours, time_loop(name, paths)
