"""`migrations.folders`: checkpoints, layouts, importing again, and the command."""

import argparse
import json
import os
import shutil
import zipfile
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from importing import held, migrate, run_command
from repos import contents, put, unstamped

from tracking import TrackingError, files, maintenance, migrations, runs, stats, storage

NOON = 1_700_000_000
CSV = "step,loss\n1,0.5\n"


def net(x, prefix=""):
    return {f"{prefix}fc.weight": torch.full((2, 2), float(x)), f"{prefix}fc.bias": torch.zeros(2)}


def save(path, value, at=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    (safetensors.torch.save_file if path.suffix == ".safetensors" else torch.save)(value, path)
    if at is not None:
        os.utime(path, (NOON + at, NOON + at))
    return path


def reasons(report):
    return {problem.path.name: problem.reason for problem in report.problems}


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.makedirs, (str(self.path), 0o777, True)


def test_bare_and_wrapped_state_dicts_become_plain_ones_in_numeric_order(old):
    adam = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 1, "params": [0]}]}
    rest = {"optimizer": adam, "rng": torch.get_rng_state(), "note": "x", "ok": True}
    numbers = {"epoch": 3, "loss": torch.tensor(0.5), "acc": np.float64(0.25), "keep": 1}
    save(old / "a/ckpt_100.pth", {"state_dict": net(3, "module._orig_mod."), **rest, **numbers}, 30)
    save(old / "a/ckpt_9.pt", net(1, "module."), 10)
    save(old / "a/ckpt_10.safetensors", net(2, "_orig_mod."), 5)
    save(
        old / "a/ckpt_2.ckpt", {"net": net(4), "global_step": 200, "args": argparse.Namespace()}, 9
    )
    save(old / "a/ckpt_300.pth.tar", (net(5), adam), 40)
    save(old / "a/ckpt_4.pt", {**net(6), "step": 400}, 50)
    save(old / "a/ckpt_5.pt", adam, 60)
    report = migrate(old)
    (run,) = report.changed
    assert not report.problems and run.startswith("old-a-") and runs.status(run) == "finished"
    assert held(run) == [(9, 1), (10, 2), (100, 3), (200, 4), (300, 5), (400, 6)]
    for idx in range(6):
        torch.testing.assert_close(storage.load_snapshot(run, idx), {"agent": net(idx + 1)})
    about = storage.snapshots(run)[2]
    shown = {key: value for key, value in about.items() if not key.startswith("_")}
    assert shown == {"step": 100, "epoch": 3, "loss": 0.5, "acc": 0.25, "file": "ckpt_100.pth"}
    assert about["_created"] == "2023-11-14T22:13:50.000000+00:00"
    assert runs.info(run)["_created"] == "2023-11-14T22:13:25.000000+00:00"


def test_copies_are_not_imported_and_later_calls_never_renumber(old):
    folder = old / "temp"  # as alpha-zero-general leaves it
    for name, x in {"checkpoint_2": 2, "checkpoint_10": 10, "best": 10, "temp": 0}.items():
        save(folder / f"{name}.pth.tar", {"state_dict": net(x)})
    put(folder, {"checkpoint_2.pth.tar.examples": "x", "replay_buffer_3.pt": "x"})
    (folder / "latest.pt").symlink_to("checkpoint_10.pth.tar")
    first = migrate(old)
    (run,) = first.changed
    assert held(run) == [(2, 2), (10, 10)] and not first.problems
    assert "ignored by name: 2, such as replay_buffer_3.pt" in first.notes[run]

    save(folder / "best.pth.tar", net(11))  # a copy that comes before its original
    assert migrate(old).changed == [run]
    for step, x in ((11, 11), (5, 5), (12, 11)):
        save(folder / f"checkpoint_{step}.pth.tar", net(x))
    assert "goes back to step 5" in migrate(old).failed[run]
    migrate(old, resumed=True)
    assert held(run) == [(2, 2), (10, 10), (11, 11), (5, 5), (12, 11)]

    storage.thin(run, [1, 2])
    (folder / "checkpoint_11.pth.tar").unlink()
    files.path(run, "imported.json").write_text("{")
    os.utime(folder / "checkpoint_2.pth.tar", (2 * NOON, 2 * NOON))
    assert migrate(old).unchanged == [run] and held(run) == [(10, 10), (11, 11)]
    save(folder / "checkpoint_10.pth.tar", net(99))  # training was restarted
    assert (
        "other weights at step 10" in reasons(migrate(old, resumed=True))["checkpoint_10.pth.tar"]
    )
    assert list(storage.snapshots(run)) == [1, 2, 5]


def test_a_dry_run_and_a_second_call_change_nothing(old, root, monkeypatch):
    save(old / "a/1.pt", net(1))
    put(old, {"a/metrics.csv": CSV, "a/config.json": '{"x": NaN}'})
    source, dry = contents(old), migrate(old, dry_run=True)
    assert not root.exists()
    report = migrate(old)
    assert (dry.changed, dry.notes) == (report.changed, report.notes) and contents(old) == source
    stored = contents(root)
    save(old / "a/2.pt", net(2))
    assert migrate(old, dry_run=True, params={"x": 1}).changed == report.changed
    (old / "a/2.pt").unlink()
    monkeypatch.delattr(torch, "load")  # a file that has not changed is not read
    again = migrate(old / "a")
    assert again.unchanged == report.changed and not again.problems and contents(root) == stored
    runs.delete(report.changed[0])
    assert "in the trash" in migrate(old).skipped[report.changed[0]]


def test_bad_checkpoints_are_named_with_what_settles_them(old, tmp_path):
    whole = save(old / "1.pt", net(1)).read_bytes()
    save(old / "2.pt", {"model": net(2), "hook": Trap(tmp_path / "ran")})
    save(old / "3.pt", {"model": net(0), "ema": {"shadow": net(3)}})
    tensors = safetensors.torch.save(net(5))
    put(old, {"4.pt": whole[:-30], "5.safetensors": tensors[:-3], "6.pt": b""})
    put(old, {"7.pt": "version https://git-lfs.github.com/spec/v1\n"})
    save(old / "8.pt", [1, 2, 3])
    save(old / "9.pt", {"fc.weight": torch.ones(2, device="meta")})
    (old / "10.pt").symlink_to("gone")
    report = migrate(old)
    (run,), said = report.changed, reasons(report)
    assert held(run) == [(1, 1)] and not (tmp_path / "ran").exists()
    assert "makedirs" in said["2.pt"] and "--allow-pickle" in said["2.pt"]
    assert "'model', 'ema.shadow'" in said["3.pt"] and "--weights KEY" in said["3.pt"]
    assert all("half written" in said[name] for name in ("4.pt", "5.safetensors", "6.pt"))
    assert "git lfs pull" in said["7.pt"] and "no state dict" in said["8.pt"]
    assert "Cannot store" in said["9.pt"] and "No such file" in said["10.pt"]
    assert migrations.prune(fewer_snapshots_than=9, progress=False).skipped == {
        run: "it is damaged"
    }

    save(old / "4.pt", net(4))
    migrate(old, weights="ema")
    assert held(run) == [(1, 1), (3, 3), (4, 4)] and not (tmp_path / "ran").exists()
    save(old / "11.pt", {"model": net(0), "ema": net(11)})
    save(old / "12.pt", torch.nn.ModuleDict({"fc": torch.nn.Linear(2, 2)}))
    migrate(old, allow_pickle=True)  # `weights` is remembered
    assert held(run)[3:5] == [(2, 2), (11, 11)] and held(run)[5][0] == 12


def test_paths_among_hparams_need_no_pickle(old):
    hparams = {"data": Path("/data"), "theirs": PureWindowsPath("C:/data")}
    save(old / "1.ckpt", {"state_dict": net(1), "hyper_parameters": hparams})
    report = migrate(old)
    assert held(report.changed[0]) == [(1, 1)] and not report.problems


def test_a_folder_with_nothing_readable_fails_and_the_others_import(old):
    put(old, {"a/1.pt": "torn", "c/metrics.csv": "step,loss\n"})
    save(old / "b/1.pt", net(1))
    report = migrate(old)
    assert str(report) == "Runs: 1 done, 0 done before, 1 skipped, 1 failed. Problems with files: 1"
    assert runs.select("*") == report.changed


def test_a_later_strip_mends_the_snapshots_that_are_not_rated(old):
    for step in (1, 2):
        save(old / f"{step}.ckpt", {"state_dict": net(step, "model._orig_mod.") | net(0, "loss.")})
    (run,) = migrate(old).changed
    storage.annotate(run, {0: {"rated": True}, 1: {"mine": 7}})
    report = migrate(old, strip="model.")
    assert "snapshot 0 is rated" in reasons(report)["1.ckpt"] and "loss.fc" in report.notes[run]
    assert "model.fc.weight" in storage.load_snapshot(run, 0)["agent"]
    save(old / "3.ckpt", {"state_dict": net(3, "model.")})
    migrate(old)
    assert list(storage.snapshots(run)) == [0, 1, 2] and storage.snapshots(run)[1]["mine"] == 7
    for idx in (1, 2):
        torch.testing.assert_close(storage.load_snapshot(run, idx)["agent"], net(idx + 1))


def test_shards_are_read_whole_or_named(old):
    for step in (5, 10):
        for i, (key, tensor) in enumerate(net(step).items(), 1):
            save(old / f"checkpoint-{step}/model-0000{i}-of-00002.safetensors", {key: tensor})
    put(
        old,
        {"checkpoint-5/trainer_state.json": '{"global_step": 5, "epoch": 0.5, "log_history": []}'},
    )
    last = old / "checkpoint-10/model-00002-of-00002.safetensors"
    data = last.read_bytes()
    last.unlink()
    for rank in (0, 1):
        save(old / f"checkpoint-15/model_rank_{rank}.pt", net(rank))
    report = migrate(old)
    (run,), said = report.changed, reasons(report)
    torch.testing.assert_close(storage.load_snapshot(run)["agent"], net(5))
    assert storage.snapshots(run)[0]["epoch"] == 0.5
    assert "1 of its 2 shards" in said["model-00001-of-00002.safetensors"]
    assert "one rank's part" in said["model_rank_0.pt"]
    last.write_bytes(data)
    migrate(old)
    migrate(old, checkpoints="*rank_1.pt")
    assert held(run) == [(5, 5), (10, 10), (15, 1)]


def test_stable_baselines_zips_are_checkpoints_and_other_zips_are_not(old, tmp_path):
    old.mkdir()
    with zipfile.ZipFile(old / "code.zip", "w") as archive:
        archive.writestr("train.py", "")
    with zipfile.ZipFile(old / "ppo.zip", "w") as archive:
        archive.write(save(tmp_path / "p.pth", net(1)), "policy.pth")
        archive.writestr("data", '{"num_timesteps": 64}')
    report = migrate(old)
    assert held(report.changed[0]) == [(64, 1)] and not report.problems


def save_onnx(path, x, **options):
    make, path = onnx.helper, Path(path)
    weight = onnx.numpy_helper.from_array(np.full((32, 32), x, np.float32), "w")
    a, b = (make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 32]) for name in "ab")
    graph = make.make_graph([make.make_node("MatMul", ["a", "w"], ["b"])], "g", [a], [b], [weight])
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(make.make_model(graph), path, location=f"{path.name}.data", **options)
    return path


def test_onnx_files_are_stored_whole_and_never_beside_torch_weights(old):
    plain = save_onnx(old / "net_1.onnx", 1)
    for step in (2, 3):
        save_onnx(old / f"net_{step}.onnx", step, save_as_external_data=True)
    put(old, {"net_3.onnx.data": "cut", "net_4.onnx": "", "config.json": '{"network": "resnet"}'})
    report = migrate(old, params={"network": "mine"})
    (run,), said = report.changed, reasons(report)
    assert runs.info(run)["params"] == {"network": "onnx", "config_network": "resnet"}
    first, second = (storage.load_snapshot(run, idx)["onnx"] for idx in storage.snapshots(run))
    assert first.dtype == np.uint8 and first.tobytes() == plain.read_bytes()
    (weight,) = onnx.load_from_string(second.tobytes()).graph.initializer
    assert np.frombuffer(weight.raw_data, np.float32).tolist() == [2] * 1024
    assert "external data" in said["net_3.onnx"] and "half written" in said["net_4.onnx"]

    save(old / "net_1.pt", net(1))
    report = migrate(old, params={"network": "mine"})
    (other,) = report.changed
    assert held(other) == [(1, 1)] and runs.info(other)["params"]["network"] == "mine"
    assert "--checkpoints '*.onnx'" in reasons(report)["net_1.onnx"]
    assert migrate(old, checkpoints="*.onnx").unchanged == [run]


LAYOUTS = {
    "sweep": ("a/1.pt a/2.pt a/metrics.csv b/nets/1.pt c/metrics.csv", "a:2+ b:1 c:0+"),
    "parallel": (
        "checkpoints/a/1.pt logs/a/metrics.csv checkpoints/b/1.pt b_logs/metrics.csv",
        "checkpoints/a:1+ checkpoints/b:1+",
    ),
    "two trees": ("runs/a/1.pt outputs/a/1.pt", "outputs/a:1 runs/a:1"),
    "lightning": (
        "lightning_logs/version_9/checkpoints/1.ckpt lightning_logs/version_9/metrics.csv "
        "lightning_logs/version_10/checkpoints/1.ckpt",
        "lightning_logs/version_9:1+ lightning_logs/version_10:1",
    ),
    "hydra": (
        "x/0/.hydra/config.yaml x/0/model.pt x/1/checkpoints/1.pt x/1/csv/version_0/metrics.csv",
        "x/0:1 x/1:1+",
    ),
    "hugging face": (
        "a/checkpoint-5/model.pt a/checkpoint-10/pytorch_model.bin a/checkpoint-5/optimizer.pt "
        "a/checkpoint-5/rng_state_0.pth a/final_model/model.pt",
        "a:3",
    ),
    "numbered runs": (
        "epochs_5/config.yaml epochs_5/ckpt/1.pt checkpoints/0/5.pt checkpoints/1/5.pt",
        "checkpoints/0:1 checkpoints/1:1 epochs_5:1",
    ),
    "stable baselines": (
        "tb/PPO_1/progress.csv tb/PPO_2/progress.csv best.pt",
        ":1 tb/PPO_1:0+ tb/PPO_2:0+",
    ),
    "odd names": ("a/config.yaml a/brains/1.pt a/curves/metrics.csv", "a/brains:1+"),
    "flat sweep": ("lr0.1_step5.pt lr0.1_step9.pt lr0.01_step5.pt", "lr0.01:1 lr0.1:2"),
    "two networks": ("step_1/actor.pt step_1/critic.pt metrics.csv", "actor:1+ critic:1+"),
    "three agents": ("models/a2c_seed_0.pt models/ppo_seed_0.pt", "a2c-seed-0:1 ppo-seed-0:1"),
    "seeds": ("seed_1.pt seed_2.pt", "seed-1:1 seed-2:1"),
    "seats": ("player_0.pt player_1.pt metrics.csv", "player-0:1+ player-1:1+"),
    "one step each": ("dqn_5.pt ppo_9.pt ppo_final.pt", "dqn:1 ppo:2"),
    "finals": ("dqn_final.pt ppo_final.pt", "dqn:1 ppo:1"),
    "named last": ("step5_lr0.1.pt step5_lr0.2.pt step9_lr0.1.pt", "lr0.1:2 lr0.2:1"),
    "an opponent": ("1.pt 2.pt best.pt opponent.pt metrics.csv", "checkpoint:3+ opponent:1"),
    "zoo": ("Pong_1/Pong.pt Pong_1/best_model.pt Pong_1/rl_model_5_steps.pt", "Pong_1:3"),
    "namesakes": (
        "models/a.pt models/b.pt tb/a_1/progress.csv tb/c_1/progress.csv",
        "a:1+ b:1 tb/c_1:0+",
    ),
    "rivals": ("config.yaml checkpoints/a/1.pt logs/b/metrics.csv", "checkpoints/a:1 logs/b:0+"),
    "not searched": ("1.pt .cache/1.pt env/pyvenv.cfg env/x/1.pt a/site-packages/a.pth", ":1"),
}


@pytest.mark.parametrize(("paths", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(old, paths, expected):
    """A run is shown as its path, its count of snapshots, and + if it has metrics."""
    for i, path in enumerate(paths.split()):
        if path.endswith((".csv", ".yaml", ".cfg")):
            put(old, {path: CSV if path.endswith(".csv") else "a: 1"})
        else:
            save(old / path, net(i))
    report = migrate(old)
    shown = [
        f"{runs.info(run)['description'][4:]}:{len(storage.snapshots(run))}"
        + "+" * stats.exists(run, "loss")
        for run in report.changed
    ]
    assert shown == expected.split() and not report.problems and not report.failed
    assert migrate(old).unchanged == report.changed


def test_a_run_in_progress_stays_one_run_as_its_folders_appear(old):
    put(old, {"logs/a/metrics.csv": CSV, "hf/runs/Dec29_04-30-06_vm/metrics.csv": CSV})
    hf, a = migrate(old).changed
    save(old / "checkpoints/a/actor_1.pt", net(1))
    save(old / "hf/checkpoint-2/model.pt", net(2))
    assert migrate(old).changed == [a, hf] and (held(a), held(hf)) == ([(1, 1)], [(2, 2)])
    save(old / "checkpoints/a/critic_1.pt", net(3))
    (critic,) = migrate(old).changed
    assert "a-critic" in critic and (held(a), held(critic)) == ([(1, 1)], [(1, 3)])


def test_links_are_followed_once_and_the_store_is_not_searched(old, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKING_ROOT", str(old / "output"))
    save(tmp_path / "elsewhere/1.pt", net(1))
    save(old / "output/runs/b/1.pt", net(2))
    for name, target in {"a": "elsewhere", "same": "elsewhere", "up": ".", "in": "old"}.items():
        (old / name).symlink_to(tmp_path / target)
    made = migrate(old).changed
    assert list(map(held, made)) == [[(1, 1)], [(1, 2)]]
    again = migrate(old)
    assert again.unchanged == made and not again.changed and not again.problems


def test_a_glob_reads_other_suffixes_and_ignored_names(old):
    save(old / "a/net_1.model", net(1))
    save(old / "b/replay_2.pt", net(2))
    with pytest.raises(TrackingError, match=r"no checkpoints or logs.*--checkpoints"):
        migrate(old)
    for pattern, step in (("*.model", 1), ("replay_*", 2)):
        assert list(map(held, migrate(old, checkpoints=pattern).changed)) == [[(step, step)]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoints": "x*"}, "No checkpoint under"),
        ({"checkpoints": ""}, "must be a glob"),
        ({"logs": "x.csv"}, "No log under"),
        ({"configs": ["x.toml"]}, "No JSON or YAML file under"),
        ({"step_column": 1}, "step_column must be a string"),
        ({"description": 1}, "description must be a string"),
        ({"params": ["a=1"]}, "params must be a dict"),
        ({"params": {"a": object()}}, "Cannot store"),
    ],
)
def test_bad_arguments_are_refused(old, root, options, message):
    save(old / "1.pt", net(1))
    with pytest.raises(TrackingError, match=message):
        migrate(old, **options)
    assert not root.exists()


@pytest.mark.slow
def test_killed_at_random_and_run_again_it_ends_as_an_unbroken_one(old, root, python, tmp_path):
    save(old / "a/1.pt", net(1), 1)
    save(old / "a/best.pt", net(2), 2)
    put(old, {"a/metrics.csv": CSV + "2,0.4\n3,0.3\n"})
    migrate(old)
    for step in range(2, 5):  # one folder has grown, and the other is new
        save(old / f"a/{step}.pt", net(step), step)
    put(old, {"a/metrics.csv": "step,loss\n2,0.2\n", "a/config.json": json.dumps({"lr": 1})})
    shutil.copytree(old / "a", old / "b")
    python(Path(__file__).parent / "killed_migration.py", "folders", old, root, tmp_path / "ends")

    def visible(folder):
        return {k: v for k, v in unstamped(folder).items() if ".tmp-" not in str(k)}

    unbroken, *broken = sorted((tmp_path / "ends").iterdir())
    assert visible(unbroken) != visible(root) and len(broken) >= 4
    assert all(visible(store) == visible(unbroken) for store in broken)


def test_a_snapshot_whose_saving_was_killed_leaves_no_gap(old):
    save(old / "1.pt", net(1))
    (run,) = migrate(old).changed
    put(files.path(run), {"snapshots/000001.pending": "{}", "snapshots/000001.safetensors": "x"})
    save(old / "2.pt", net(2))
    migrate(old)
    assert list(storage.snapshots(run)) == [0, 1] and not maintenance.check()


def test_the_command(old):
    save(old / "a/1.pt", {"net": net(1, "model."), "ema": net(0)})
    put(old, {"a/2.pt": "torn", "a/t.csv": "training_steps,x\n7,1\n", "a/mine.json": '{"lr": 2}'})
    options = "--description old -p game=go -p nodes=8 --weights net --strip model."
    options += " --logs t.csv --step-column training_steps --configs mine.json --one-run"
    done = run_command("migrate", "folders", old, *options.split())
    assert "1 done" in done.stdout and "2.pt: it is half written" in done.stderr
    (run,) = runs.select("old")
    assert runs.info(run)["params"] == {"game": "go", "nodes": 8, "lr": 2} and held(run) == [(1, 1)]
    assert list(stats.records(run, "x")["step"]) == [7]
    put(old, {"a/t.csv": "training_steps,x\n7,1\n8,2\n"})
    assert migrate(old).changed == [run] and list(stats.records(run, "x")["step"]) == [7, 8]
