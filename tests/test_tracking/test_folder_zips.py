"""`migrations.folders` on the folders that real trainings with Stable-Baselines3 leave."""

import base64
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from importing import migrate
from repos import put
from sb3_training import SelfPlay, make_model, train
from stable_baselines3 import PPO
from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor

from tracking import runs, stats, storage
from tracking._store import layout
from tracking.migrations._importers.folders import configs, sb3

GAME = {"game": "pettingzoo:connect_four_v3"}


@pytest.fixture
def old(tmp_path):
    (folder := tmp_path / "sb3").mkdir()
    return folder


def import_cleanly(folder, **options):
    report = migrate(folder, **options)
    assert not report.problems and not report.failed
    return report.changed


def list_files(run):
    return [(about["step"], about["file"]) for about in storage.snapshots(run).values()]


def list_steps(run):
    return [step for step, _ in list_files(run)]


def read_params(run):
    return runs.info(run)["params"]


def evaluate_into(folder, every):
    options = {"best_model_save_path": str(folder), "log_path": str(folder), "verbose": 0}
    return EvalCallback(Monitor(SelfPlay()), n_eval_episodes=2, eval_freq=every, **options)


def close_logs(model):
    model.logger.close()
    for env in model.env.envs:
        env.close()


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
@pytest.mark.parametrize("parts", [". . . .", "checkpoints eval logs tb/PPO_1"])
def test_a_whole_folder_is_one_run_with_no_problems(old, algorithm, parts):
    saves, evaluations, episodes, logs = (old / part for part in parts.split())
    episodes.mkdir(exist_ok=True)
    model = make_model(algorithm, lambda env: Monitor(env, str(episodes)))
    model.set_logger(logger.configure(str(logs), ["csv", "tensorboard"]))
    train(model, saves, 64, callbacks=[evaluate_into(evaluations, 48)])
    close_logs(model)
    (run,) = import_cleanly(old, params=GAME)
    best = [(48, "best_model.zip")] * (algorithm == "DQN")  # PPO's has the weights of step 64
    last = [(64, "rl_model_64_steps.zip"), (64, "final_model.zip")]
    assert list_files(run) == [(32, "rl_model_32_steps.zip"), *best, *last]
    assert {"rollout/ep_rew_mean", "eval/mean_reward"} <= set(stats.channels(run))
    assert not import_cleanly(old, params=GAME)


def test_the_params_are_the_first_zips_and_more_training_adds_only_what_is_new(old):
    model = train("PPO", old, 64, clip_range=0.3, learning_rate=lambda left: (1 + left) / 100)
    (run,) = import_cleanly(old, params=GAME)
    params = read_params(run)
    assert params == {
        "algorithm": "PPO",
        "policy_class": "ActorCriticPolicy",
        "network": "sb3",
        **GAME,
        "net_arch": [64, 64],
        "activation": "Tanh",
        "seed": 0,
        "n_envs": 1,
        "n_steps": 32,
        "batch_size": 32,
        "n_epochs": 2,
        "gamma": 0.99,
        "gae_lambda": 0.95,
        "clip_range": 0.3,
        "ent_coef": 0,
        "vf_coef": 0.5,
        "max_grad_norm": 0.5,
        "normalize_advantage": True,
    }
    model = PPO.load(old / "final_model.zip", SelfPlay(), ent_coef=0.1)
    train(model, old, 64)
    assert import_cleanly(old) == [run] and read_params(run) == params
    assert list_steps(run) == [32, 64, 64, 96, 128, 128]


def test_a_copy_is_no_snapshot_and_evaluations_are_channels(old):
    model = train("A2C", old, 32, checkpoints=1, callbacks=[evaluate_into(old, 32)])
    model.save(old / "a2c_connect_four.zip")
    (run,) = import_cleanly(old)
    assert list_steps(run) == [32, 32]
    with np.load(old / "evaluations.npz") as saved:
        expected = saved["ep_lengths"].mean()
    points = stats.points(run, "eval/mean_ep_length", by="step")
    assert [list(points[key]) for key in ("step", "value")] == [[32], [expected]]


@pytest.mark.parametrize("is_imported_between", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("A2C", {}),
        ("A2C", {"prefix": "other"}),
        ("PPO", {"policy_kwargs": {"net_arch": [8]}}),
        ("PPO", {"prefix": "other", "seed": 1}),
    ],
)
def test_trainings_in_one_folder_are_different_runs(old, algorithm, options, is_imported_between):
    train("PPO", old, 64)
    before = import_cleanly(old) if is_imported_between else []
    model = train(algorithm, old, 96, checkpoints=2, **options)
    found = {list_steps(run)[0]: run for run in [*before, *import_cleanly(old)]}
    assert len(runs.select("*")) == 2 and not import_cleanly(old)
    assert list_steps(found[32]) == [32, 64, 64][: 2 + is_imported_between]
    assert list_steps(found[48]) == [48, 96, 96]
    assert [read_params(found[step])["algorithm"] for step in (32, 48)] == ["PPO", algorithm]
    for path in [*old.glob("*_32_steps.zip"), *old.glob("*_64_steps.zip")]:
        path.unlink()
    train(model, old, 32, checkpoints=1, prefix=options.get("prefix", "rl_model"))
    assert import_cleanly(old) == [found[48]]


def test_training_another_algorithm_over_the_same_files_makes_a_new_run(old):
    train("PPO", old, 64)
    (first,) = import_cleanly(old, params=GAME)
    train("A2C", old, 64)
    (second,) = import_cleanly(old)
    assert [read_params(run)["algorithm"] for run in (first, second)] == ["PPO", "A2C"]
    assert list_steps(first) == list_steps(second) and read_params(second)["game"]
    assert not import_cleanly(old)


def test_the_users_network_wins_and_a_configs_does_not(old):
    make_model("PPO").save(old / "model.zip")
    put(old, {"config.yaml": "network: mlp\nepsilon: 0.2\ngreedy: true"})
    (run,) = import_cleanly(old)
    moved = {
        "network": "sb3",
        "config_network": "mlp",
        "config_epsilon": 0.2,
        "config_greedy": True,
    }
    assert moved.items() <= read_params(run).items()
    assert not {"epsilon", "greedy"} & set(read_params(run))
    import_cleanly(old, params={"network": "mine", "epsilon": 0.05})
    assert not import_cleanly(old)
    assert (moved | {"network": "mine", "epsilon": 0.05}).items() <= read_params(run).items()


@pytest.mark.parametrize("name", ["rl_model_64_steps.zip", "final_model.zip"])
@pytest.mark.parametrize("damage", ["cut", "empty", "no weights", "cut data"])
def test_a_half_written_zip_is_named_and_is_imported_once_it_is_whole(old, name, damage):
    train("A2C", old, 64)
    whole = (path := old / name).read_bytes()
    if damage in ("cut", "empty"):
        path.write_bytes(whole[: len(whole) // 2 * (damage == "cut")])
    else:
        rewrite_zip(
            path, lambda data: data[: 100 if damage == "cut data" else None], damage == "cut data"
        )
    report = migrate(old)
    (run,), (problem,) = report.changed, report.problems
    assert problem.path == path and "half written" in problem.reason and len(list_files(run)) == 2
    path.write_bytes(whole)
    assert import_cleanly(old) == [run] and list_steps(run) == [32, 64, 64]


def rewrite_zip(path, change_data, keeps_weights=True):
    with zipfile.ZipFile(path) as archive:
        data, weights = archive.read("data"), archive.read("policy.pth")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data", change_data(data))
        if keeps_weights:
            archive.writestr("policy.pth", weights)


def test_no_pickle_is_loaded(old, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    def plant_traps(text):
        trap, data = (
            {":serialized:": base64.b64encode(pickle.dumps(Trap())).decode()},
            json.loads(text),
        )
        return json.dumps({k: v | trap if isinstance(v, dict) else v for k, v in data.items()})

    make_model("DQN").learn(4).save(old / "model.zip")
    rewrite_zip(old / "model.zip", plant_traps)
    assert import_cleanly(old, allow_pickle=True) and not (tmp_path / "ran").exists()


@pytest.fixture
def import_as_bare(monkeypatch):
    """Imports as a release did that read only weights, and gave `epsilon` no meaning."""

    def run(folder, **options):
        with monkeypatch.context() as patch:
            patch.setattr(sb3, "read", lambda path: None)
            patch.delitem(configs._TYPES, "epsilon")
            return migrate(folder, **options).changed

    return run


def test_a_run_of_bare_weights_goes_on_as_it_was_until_it_is_given_the_network(
    old, root, import_as_bare
):
    model = train("A2C", old, 32)
    put(old, {"config.yaml": "epsilon: 0.2"})
    (run,) = import_as_bare(old)
    (root / "runs" / run / layout.IMPORTED).unlink()  # so that every file is read again
    report = migrate(old)
    assert report.unchanged == [run] and "-p network=sb3" in report.notes[run]
    train(model, old, 32)
    assert import_cleanly(old) == [run] and read_params(run) == {"epsilon": 0.2}
    assert list_steps(run) == [16, 32, 32, 48, 64, 64]
    assert import_cleanly(old, params={"network": "sb3"}) == [run]
    described = ["sb3" in storage.load_snapshot(run, idx) for idx in storage.snapshots(run)]
    assert described == [True, True, False, True, True, True]  # one's file has been overwritten
    params = read_params(run)
    assert params["algorithm"] == "A2C" and "epsilon" not in params and params["config_epsilon"]
    assert not import_cleanly(old)


def test_any_new_runs_config_gives_no_epsilon(old):
    put(old, {"config.yaml": "epsilon: 0.2", "metrics.csv": "step,loss\n1,0.5\n"})
    (run,) = import_cleanly(old)
    assert not import_cleanly(old) and read_params(run) == {"config_epsilon": 0.2}
