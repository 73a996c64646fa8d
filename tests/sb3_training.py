"""Trains Stable-Baselines3's algorithms by self-play on PettingZoo's Connect Four, as users do."""

from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import CheckpointCallback

_PPO = {"n_steps": 32, "batch_size": 32, "n_epochs": 2}
# Each algorithm's class, and options under which a few dozen steps change its weights.
ALGORITHMS = {
    "PPO": (PPO, _PPO),
    "MaskablePPO": (MaskablePPO, _PPO),
    "A2C": (A2C, {"n_steps": 8}),
    "DQN": (DQN, {"learning_starts": 8, "buffer_size": 10_000}),
    "RecurrentPPO": (RecurrentPPO, _PPO),
}


def make_game():
    return pettingzoo.make("aec", "classic/connect_four_v3")


class SelfPlay(gymnasium.Env):
    """One seat of Connect Four, against the model in `opponent`, or with None against random play.

    The learner's illegal move loses. The opponent's is replaced by a random one.
    """

    def __init__(self):
        self.game, self.opponent = make_game(), None
        self.observation_space = self.game.observation_space("player_0")["observation"]
        self.action_space = gymnasium.spaces.Discrete(7)

    def _observe(self):
        return self.game.observe(self.seat)["observation"]

    def action_masks(self):
        return self.game.observe(self.game.agent_selection)["action_mask"].astype(bool)

    def _reply(self):
        mask, action = self.action_masks(), None
        if self.opponent:
            obs = self.game.observe(self.game.agent_selection)["observation"]
            masks = {"action_masks": mask} if isinstance(self.opponent, MaskablePPO) else {}
            action, self.memory = self.opponent.predict(obs, self.memory, **masks)
        if action is None or not mask[action]:
            action = self.np_random.choice(np.flatnonzero(mask))
        self.game.step(int(action))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.game.reset()
        self.seat, self.memory = self.game.agents[self.np_random.integers(2)], None
        if self.game.agent_selection != self.seat:
            self._reply()
        return self._observe(), {}

    def step(self, action):
        if not self.action_masks()[action]:
            return self._observe(), -1.0, True, False, {}
        self.game.step(int(action))
        if not self.game.terminations[self.seat]:
            self._reply()
        reward, is_over = self.game.rewards[self.seat], self.game.terminations[self.seat]
        return self._observe(), float(reward), is_over, False, {}


def make_model(algorithm, wrap=lambda env: env, policy=None, **options):
    """Returns an untrained model that plays itself, unless `wrap` changes its environment."""
    kind, usual = ALGORITHMS[algorithm]
    policy = policy or ("MlpLstmPolicy" if kind is RecurrentPPO else "MlpPolicy")
    wrapped = wrap(env := SelfPlay())
    model = kind(policy, wrapped, **{"seed": 0, "device": "cpu", **usual, **options})
    env.opponent = model if wrapped is env else None
    return model


def train(algorithm, folder, steps, checkpoints=2, callbacks=(), prefix="rl_model", **options):
    """Trains for `steps` more, and returns the model. `algorithm` is a name, or a model to resume.

    It saves `checkpoints` files such as `rl_model_32_steps.zip`, and then `final_model.zip`.
    `options` are those of `make_model`.
    """
    model = make_model(algorithm, **options) if isinstance(algorithm, str) else algorithm
    saver = CheckpointCallback(steps // checkpoints, str(folder), prefix, save_replay_buffer=True)
    model.learn(steps, callback=[saver, *callbacks], reset_num_timesteps=not model.num_timesteps)
    model.save(Path(folder, "final_model.zip"))
    return model
