"""Policies that are rebuilt from imported zips, against Stable-Baselines3's own."""

import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.wrappers import FlattenObservation, TransformAction, TransformObservation
from importing import migrate
from sb3_training import ALGORITHMS, make_game, make_model, train
from stable_baselines3.common import policies
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from arena import ArenaError
from arena.networks.sb3 import rebuild_policy
from tracking import migrations, runs, storage

SHAPE = (6, 7, 2)


def import_last(folder, **options):
    report = migrate(folder, **options)
    assert not report.problems and not report.failed
    (run,) = report.changed
    return run, storage.load_snapshot(run, max(storage.snapshots(run)))


def save_state(model, folder, steps=0):
    (folder / "sb3").mkdir()
    (model.learn(steps) if steps else model).save(folder / "sb3" / "model.zip")
    return import_last(folder / "sb3")[1]


@functools.cache
def play_games():
    """Returns what the first mover sees in three random games, and its masks: [move, game, ...]."""
    game, rng, games = make_game(), np.random.default_rng(0), []
    for _ in range(3):
        game.reset()
        games.append(seen := [])
        while not any(game.terminations.values()):
            seen.append(game.observe(game.agent_selection))
            game.step(int(rng.choice(np.flatnonzero(seen[-1]["action_mask"]))))
    moves = range(0, max(map(len, games)), 2)  # a game that is over stays as it ended
    turns = [[seen[min(move, len(seen) - 1)] for seen in games] for move in moves]
    keys = ("observation", "action_mask")
    return [np.array([[each[key] for each in turn] for turn in turns]) for key in keys]


@torch.no_grad()
def compare_along_games(model, ours):
    policy, theirs, state = model.policy, None, None
    policy.set_training_mode(False)
    for boards, masks in zip(*play_games(), strict=True):
        obs = torch.tensor(boards).float()
        given = boards.reshape(3, *model.observation_space.shape)
        seen = policy.obs_to_tensor(given)[0]
        if ours.outputs == "q":
            torch.testing.assert_close(ours(obs), policy.q_net(seen))
            assert [*ours(obs).argmax(1)] == [*model.predict(given, deterministic=True)[0]]
            continue
        if hasattr(policy, "lstm_actor"):
            theirs = theirs or (torch.zeros(policy.lstm_hidden_state_shape).repeat(1, 3, 1),) * 2
            expected, theirs = policy.get_distribution(seen, theirs, torch.zeros(3))
            logits, state = ours(obs, state or ours.initial_state(3))
            assert [len(part) for part in state] == [3, 3]
        elif "Maskable" in type(model).__name__:
            expected = policy.get_distribution(seen, masks)
            logits = ours(obs).masked_fill(torch.tensor(masks) == 0, -torch.inf)
        else:
            expected, logits = policy.get_distribution(seen), ours(obs)
        torch.testing.assert_close(
            logits.softmax(1), expected.distribution.probs, atol=1e-6, rtol=0
        )


@pytest.mark.slow
@pytest.mark.parametrize("is_default", [True, False])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_rebuilt_policy_computes_what_the_library_does(tmp_path, algorithm, is_default):
    options = {}
    if not is_default:
        layers = [24, 12, 9] if algorithm == "DQN" else {"pi": [24, 12, 9], "vf": [5]}
        options = {"net_arch": layers, "activation_fn": nn.ELU}
        if algorithm == "RecurrentPPO":
            options |= {"lstm_hidden_size": 10, "n_lstm_layers": 2, "enable_critic_lstm": False}
    model = train(algorithm, tmp_path / "sb3", 32, policy_kwargs=options, learning_rate=0.01)
    run, state = import_last(tmp_path / "sb3")
    draws = torch.get_rng_state()
    ours = rebuild_policy(state, SHAPE, 7)
    assert torch.equal(draws, torch.get_rng_state())
    compare_along_games(model, ours)
    assert ours.outputs == ("q" if algorithm == "DQN" else "policy")
    assert (type(ours) is nn.Sequential) == (algorithm != "RecurrentPPO")
    params = runs.info(run)["params"]
    assert (params["algorithm"], params["network"]) == (algorithm, "sb3")
    assert params["activation"] == model.policy.activation_fn.__name__
    assert params["net_arch"] == options.get("net_arch", [64, 64])


def observe_as(space, change):
    return lambda env: TransformObservation(env, change, space)


def normalise(dtype, **options):
    cast = observe_as(Box(0, 1, SHAPE, dtype), lambda obs: obs.astype(dtype))
    return lambda env: VecNormalize(DummyVecEnv([lambda: cast(env)]), **options)


AS_IMAGE = observe_as(Box(0, 255, (2, 6, 7), np.uint8), lambda o: o.T.reshape(2, 6, 7).astype("B"))
PLAYABLE = {
    "flattened": ("PPO", {"wrap": FlattenObservation}),
    "no hidden layer": ("A2C", {"policy_kwargs": {"net_arch": []}}),
    "only rewards normalised": ("PPO", {"wrap": normalise(np.float32, norm_obs=False)}),
    "floats": ("DQN", {"wrap": observe_as(Box(0, 1, SHAPE), lambda obs: obs.astype("f"))}),
    "bytes": ("PPO", {"wrap": observe_as(Box(0, 1, SHAPE, np.uint8), lambda o: o.astype("B"))}),
}


@pytest.mark.parametrize(("algorithm", "options"), PLAYABLE.values(), ids=PLAYABLE)
def test_harmless_wrappers_are_not_refused(tmp_path, algorithm, options):
    state = save_state(model := make_model(algorithm, **options), tmp_path, 32)
    compare_along_games(model, rebuild_policy(state, SHAPE, 7))


@torch.no_grad()
def test_discrete_observations_are_one_hot(tmp_path):
    model = make_model("DQN", observe_as(Discrete(43), np.sum))
    ours = rebuild_policy(save_state(model, tmp_path), (43,), 7)
    torch.testing.assert_close(ours(torch.eye(43)), model.q_net(torch.arange(43)))


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


class ReLU(nn.Tanh):
    pass


def make_local_policy():
    class ActorCriticPolicy(policies.ActorCriticPolicy):
        pass

    return ActorCriticPolicy


def build_with(**options):
    return {"policy_kwargs": options}


REFUSED = {
    "class is custom": ("PPO", {"policy": make_local_policy()}),
    "class is .*MultiInput": (
        "MaskablePPO",
        {
            "policy": "MultiInputPolicy",
            "wrap": observe_as(Dict(board=Box(0, 1, SHAPE)), lambda obs: {"board": obs}),
        },
    ),
    "class is .*Cnn": (
        "DQN",
        {"policy": "CnnPolicy", "wrap": observe_as(Box(0, 255, (1, 36, 36), np.uint8), None)},
    ),
    "extractor is .*Doubling": ("PPO", build_with(features_extractor_class=Doubling)),
    "activation is .*test_sb3.ReLU": ("DQN", build_with(activation_fn=ReLU)),
    "activation is custom": ("A2C", build_with(activation_fn=functools.partial(nn.ELU, 0.5))),
    "option 'batch_first'": (
        "RecurrentPPO",
        build_with(lstm_hidden_size=4, lstm_kwargs={"batch_first": True}),
    ),
    "actions are a Box": ("PPO", {"wrap": lambda env: TransformAction(env, int, Box(0, 6, (7,)))}),
    "are a MultiDiscrete": ("PPO", {"wrap": observe_as(MultiDiscrete([2] * 42), np.ravel)}),
    "divides by 255": ("PPO", {"wrap": AS_IMAGE}),
    r"shape \(2, 6, 7\)": (
        "PPO",
        {
            "wrap": observe_as(Box(0, 255, SHAPE, np.uint8), np.uint8),
            **build_with(normalize_images=False),
        },
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_compute_something_else_is_refused_with_its_weights_kept(tmp_path, cause):
    algorithm, options = REFUSED[cause]
    state = save_state(model := make_model(algorithm, **options), tmp_path)
    outputs = "q" if algorithm == "DQN" else "policy"
    with pytest.raises(ArenaError, match=f'{cause}.*outputs="{outputs}".*-p network=NAME'):
        rebuild_policy(state, SHAPE, 7)
    torch.testing.assert_close(state["agent"], dict(model.policy.state_dict()))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_normalised_observations_are_refused(tmp_path, algorithm, dtype):
    state = save_state(make_model(algorithm, normalise(dtype)), tmp_path, 32)
    with pytest.raises(ArenaError, match="VecNormalize"):
        rebuild_policy(state, SHAPE, 7)


def test_generations_keep_their_order_when_each_restarts_its_steps(tmp_path):
    model = make_model("PPO")
    (tmp_path / "sb3").mkdir()
    for generation, steps in enumerate((96, 32, 64), 1):
        model.learn(steps).save(tmp_path / "sb3" / f"gen_{generation}")
    migrations.folders(tmp_path / "sb3", progress=False)
    found = [(about["file"], about["step"]) for about in storage.snapshots(-1).values()]
    assert found == [("gen_1.zip", 1), ("gen_2.zip", 2), ("gen_3.zip", 3)]


def test_another_game_and_altered_weights_are_refused(tmp_path):
    model = make_model("PPO")
    model.policy.mlp_extractor.policy_net.append(nn.LayerNorm(64))
    state = save_state(model, tmp_path)
    for given, shape, n_actions, cause in [
        (state, (3, 3, 2), 7, r"the game has \(3, 3, 2\)"),
        (state, SHAPE, 9, "with 7 actions"),
        (state, SHAPE, 7, "not those of a plain MlpPolicy"),
        ({"agent": state["agent"]}, SHAPE, 7, "does not describe a policy"),
    ]:
        with pytest.raises(ArenaError, match=cause):
            rebuild_policy(given, shape, n_actions)
