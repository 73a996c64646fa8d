"""`migrations.folders`: logs and configs."""

import argparse
import collections
import json
import math
import os
import pathlib
import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from repos import put
from torch.utils.tensorboard import SummaryWriter

from tracking import migrations, runs, stats
from tracking._cli import migrate_commands

NOON = 1_700_000_000
CSV = "step,loss\n1,0.5\n"


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


def migrate(source, **options):
    return migrations.folders(source, progress=False, **options)


def imported(folder, texts, **options):
    """Writes files, imports their one run, and returns its name and the problems."""
    put(folder, texts)
    report = migrate(folder, **options)
    (run,) = report.changed
    return run, [problem.reason for problem in report.problems]


def values(run, name, **options):
    table = stats.records(run, name, **options)
    return list(zip(table["step"], table["total"], strict=True))


def log(folder, start, scalars, **options):
    """Logs with torch's writer, a second for each step from `start` seconds after NOON."""
    with SummaryWriter(folder, **options) as writer:
        for tag, points in scalars.items():
            for step, value in points:
                writer.add_scalar(tag, value, step, walltime=NOON + start + step)


def test_tensorboard_scalars_come_back_equal_across_a_restart(old):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    rng = np.random.default_rng(0)
    first, second = ([(step, rng.normal()) for step in steps] for steps in (range(9), range(5, 8)))
    log(old, 0, {"loss/train": first, "only before": first})
    next(old.iterdir()).rename(old / "events.out.tfevents.0")  # TensorBoard reads them by name
    (run,) = migrate(old).changed
    log(old, 100, {"loss/train": second}, purge_step=5)
    assert migrate(old).changed == [run] and migrate(old).unchanged == [run]

    theirs = EventAccumulator(str(old)).Reload()
    for tag in ("loss/train", "only before"):
        assert values(run, tag) == [(event.step, event.value) for event in theirs.Scalars(tag)]
    assert values(run, "loss/train") == [(s, float(np.float32(x))) for s, x in first[:5] + second]
    assert len(values(run, "loss/train", superseded=True)) == 12
    seconds = stats.records(run, "loss/train").index.total_seconds()
    assert list(seconds) == [0, 1, 2, 3, 4, 105, 106, 107]


def test_a_walltime_in_milliseconds_is_named_and_its_values_are_kept(old):
    log(old, 999 * NOON, {"a": [(0, 1), (1, 2)]})
    run, problems = imported(old, {})
    assert values(run, "a") == [(0, 1), (1, 2)]
    assert problems == ["the time 1700000000001.0 is not a date, and was left out"]


def test_a_restart_that_does_not_purge_supersedes_only_the_channels_it_logs(old):
    log(old / "runs/Jan01_10-00-00_host", 0, {"a": [(1, 1), (2, 2), (3, 3)], "b": [(3, 3)]})
    log(old / "runs/Jan01_09-00-00_host", 50, {"a": [(2, 4), (2, 6)], "c": [(0, math.nan)]})
    torch.save({"w": torch.ones(1)}, old / "1.pt")
    os.utime(old / "1.pt", (NOON - 5, NOON - 5))
    (run,) = migrate(old).changed
    assert values(run, "a") == [(1, 1), (2, 4), (2, 6)] and values(run, "b") == [(3, 3)]
    assert math.isnan(values(run, "c")[0][1])
    assert stats.records(run, "a").index[0].total_seconds() == 6  # the checkpoint came first


def test_second_writers_are_channels_of_the_run_and_other_summaries_are_passed_over(old):
    with SummaryWriter(old / "a") as writer:
        writer.add_scalars("loss/total", {"train": 1, "val": 2}, 1)
        writer.add_scalar("exact", 0.1, 1, new_style=True, double_precision=True)
        writer.add_histogram("histogram", np.arange(4.0), 1)
        writer.add_text("text", "1", 1)
    for i, split in enumerate(("train", "validation")):
        log(old / "keras" / split, 0, {"loss": [(1, i)]})
    a, keras = migrate(old).changed
    assert {name: values(a, name) for name in stats.channels(a)} == {
        "exact": [(1, 0.1)],
        "loss/total/train": [(1, 1)],
        "loss/total/val": [(1, 2)],
    }
    assert [values(keras, name) for name in ("loss", "validation/loss")] == [[(1, 0)], [(1, 1)]]


def test_a_torn_event_file_is_named_and_read_when_it_is_whole(old):
    log(old, 0, {"a": [(1, 1), (2, 2)]})
    (path,) = old.iterdir()
    data = path.read_bytes()
    run, (problem,) = imported(old, {path.name: data[:-5]})
    assert "half written" in problem and values(run, "a") == [(1, 1)]
    assert imported(old, {path.name: data}) == (run, []) and values(run, "a") == [(1, 1), (2, 2)]


def test_without_tensorboard_the_rest_imports_and_one_line_names_the_extra(old, monkeypatch):
    for name in "ab":
        log(old / name, 0, {"x": [(1, 1)]})
        put(old / name, {"metrics.csv": CSV})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorboard", None)
        report = migrate(old)
    (problem,) = report.problems
    assert "pip install tensorboard" in problem.reason and len(report.changed) == 2
    assert migrate(old).changed == report.changed and values(report.changed[1], "x") == [(1, 1)]
    assert stats.records(report.changed[1], "x").index[0].total_seconds() == 0


def test_records_stay_when_their_files_are_removed_or_rewritten(old):
    log(old, 0, {"a": [(1, 1), (2, 2)], "b": [(1, 1)]})
    run, _ = imported(old, {"metrics.csv": "step,c\n1,1\n2,2\n3,3\n"})
    shutil.rmtree(old)
    log(old, 50, {"a": [(3, 3)]})
    imported(old, {"metrics.csv": "step,c\n2,5\n"})
    assert values(run, "a") == [(1, 1), (2, 2), (3, 3)] and values(run, "b") == [(1, 1)]
    assert values(run, "c") == [(1, 1), (2, 5)] and len(values(run, "c", superseded=True)) == 4


def test_of_two_logs_of_one_channel_the_second_adds_only_earlier_steps(old):
    log(old, 0, {"loss": [(2, 0.25)]})
    run, _ = imported(old, {"metrics.csv": CSV + "2,0.25\n"})
    assert values(run, "loss") == [(1, 0.5), (2, 0.25)]


LIGHTNING = "epoch,step,loss,val_loss\n0,1,0.5,\n0,1,,2.5\n1,3,0.25,\n0,0,,\n"


@pytest.mark.parametrize(
    "text",
    [
        LIGHTNING,
        LIGHTNING.replace("\n", "\r\n").encode("utf-16"),
        "My run;;;\n" + LIGHTNING.replace(",", ";").replace(".", ",") + ";;;\n",
        "\n" + LIGHTNING.replace(",", ", ").strip(),
    ],
    ids=["plain", "windows", "spreadsheet", "typed"],
)
def test_lightnings_csv(old, text):
    run, _ = imported(old, {"metrics.csv": text})  # `validate` logged the last row, at step 0
    assert values(run, "loss") == [(1, 0.5), (3, 0.25)] and values(run, "val_loss") == [(1, 2.5)]


def test_faulty_tables_are_named(old):
    texts = {
        "a/metrics.csv": "step,x,y\n1,2,oops\n2,3",
        "b/metrics.csv": "1,2\n3,4\n",
        "c/trainer_state.json": '{"log_history": [',
        "d/metrics.csv": "step,x\n1,1\n2,1\n3,1\n1,2\n",
    }
    put(old, texts)
    report = migrate(old)
    said = [problem.reason for problem in report.problems]
    parts = ["line 3 has 2 cells", "'y' is no number", "first row", "half written", "hides 3 of 4"]
    assert all(part in reason for part, reason in zip(parts, said, strict=True))
    assert values(report.changed[0], "x") == [(1, 2)] and len(report.failed) == 2


def test_the_other_text_logs(old):
    def state(last):
        history = [{"step": step, "loss": 1 / step, "epoch": 0.5} for step in range(1, last + 1)]
        return json.dumps({"log_history": history})

    history = [
        {"_step": 0, "_timestamp": NOON + 0.5, "_runtime": 1, "step": 9, "eval": {"acc": 0.5}},
        {"_step": 1, "_timestamp": NOON + 2, "eval": {"acc": 1}, "p": {"_type": "image", "w": 3}},
    ]
    wandb = "wb/wandb/run-20240101_120000-abc/files"
    config = "wandb_version: 1\n_wandb:\n  value: {t: 1}\nnet:\n  desc: null\n  value: {w: 3}\n"
    texts = {
        **{f"hf/checkpoint-{step}/trainer_state.json": state(step) for step in (1, 2, 10)},
        "hf/trainer_state.json": state(4),
        "own/metrics.jsonl": '{"type": "config", "lr": 1}\n{"type": "val", "iter": 3, "x": 2}\n',
        "sb3/progress.csv": "time/iterations,time/total_timesteps,r\n1,64,2\n",
        f"{wandb}/wandb-history.jsonl": "\n".join(map(json.dumps, history)),
        f"{wandb}/config.yaml": config,
    }
    put(old, texts)
    report = migrate(old)
    hf, own, sb3, wb = report.changed
    assert values(hf, "loss") == [(step, 1 / step) for step in range(1, 11)] and not report.problems
    assert values(own, "val/x") == [(3, 2)] and values(sb3, "r") == [(64, 2)]
    assert list(stats.channels(wb)) == ["eval/acc", "step"]
    assert list(stats.records(wb, "eval/acc").index.total_seconds()) == [0, 1.5]
    assert runs.info(wb)["params"] == {"net": {"w": 3}}
    migrate(old, params={"lr": 2})
    assert runs.info(own)["params"] == {"lr": 2, "config_lr": 1}


@pytest.mark.parametrize(
    ("case", "name", "last"),
    [("split", "val/loss", (40, 3.5)), ("resumed", "loss", None), ("iter", "loss", (4, 1))],
)
def test_metrics_jsonl_reads_alike_by_either_command(data, root, case, name, last):
    (ours,) = migrate(data / "cases" / case).changed
    read = [values(ours, name, superseded=hidden) for hidden in (False, True)]
    shutil.rmtree(root)
    assert migrations.jsonl(data / "cases" / case, progress=False).changed == [ours]
    assert [values(ours, name, superseded=hidden) for hidden in (False, True)] == read
    assert last in (None, values(ours, name)[-1])


def params_of(folder, texts, **options):
    run, problems = imported(folder, {"metrics.csv": CSV} | texts, **options)
    return runs.info(run)["params"], problems


def test_yaml_is_read_as_its_writer_meant_it(old):
    text = """
        lr: 1e-3
        clock: 1:30
        agent_id: 007
        hash: 1234e567
        day: 2024-01-01
        quoted: '1e-3'
        flags: [no, On, 'no', n, =]
        twice: 1
        twice: 2
        base: &base {width: 64}
        model: {<<: *base, name: 'r${model.width}', inner: '${wide}'}
        wide: ${base.width}
        home: ${oc.env:HOME}
        loop: ${loop}
    """
    assert params_of(old, {".hydra/config.yaml": text}) == (
        {
            "lr": 0.001,
            "clock": "1:30",
            "agent_id": "007",
            "hash": "1234e567",
            "day": "2024-01-01",
            "quoted": "1e-3",
            "flags": [False, True, "no", "n", "="],
            "twice": 2,
            "base": {"width": 64},
            "model": {"width": 64, "name": "r64", "inner": 64},
            "wide": 64,
            "home": "${oc.env:HOME}",
            "loop": "${loop}",
        },
        [],
    )


def test_python_tags_are_described_and_never_run(old, tmp_path):
    from omegaconf import OmegaConf

    hparams = {
        "shape": (3, 4),
        "path": pathlib.Path("/a/b"),
        "args": argparse.Namespace(x=1),
        "decay": np.float32(0.5),
        "act": torch.nn.Tanh,
        "device": torch.device("cpu"),
        "ordered": collections.OrderedDict(a=1),
        "cfg": OmegaConf.create({"a": {"b": [1]}}),
    }
    text = yaml.dump(hparams) + f"trap: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n"
    assert params_of(old, {"hparams.yaml": text}) == (
        {
            "shape": [3, 4],
            "path": "/a/b",
            "args": {"x": 1},
            "decay": 0.5,
            "act": "torch.nn.modules.activation.Tanh",
            "device": "cpu",
            "ordered": {"a": 1},
            "cfg": {"a": {"b": [1]}},
            "trap": f"{tmp_path}/ran",
        },
        [],
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.json", '{"a": 1,', "line 1"),
        ("config.json", "[1]", "holds a list"),
        ("config.json", "[" * 100_000, "nested too deeply"),
        ("config.yaml", "a: 1\n b: 2", "on line 2"),
        ("config.yaml", "a: &a [*a]", "contains itself"),
        ("config.json", json.dumps({"a": "x" * 500_000}), "'a' was left out"),
    ],
    ids=range(6),
)
def test_a_bad_config_is_named_and_the_rest_imports(old, name, text, cause):
    params, (problem,) = params_of(old, {name: text, "args.json": '{"z": 1}'})
    assert params == {"z": 1} and cause in problem


def test_a_sweeps_config_is_inherited_and_a_runs_own_wins(old):
    own = {"a/config.json": '{"net": {"w": 2}}', "a/metrics.csv": CSV, "b/metrics.csv": CSV}
    put(old, {"config.yaml": "net: {w: 1, d: 3}", **own})
    widths = [runs.info(run)["params"]["net"] for run in migrate(old).changed]
    assert widths == [{"w": 2, "d": 3}, {"w": 1, "d": 3}]


def test_given_params_win_and_later_calls_update_them(old):
    config = {
        "game": "Go",
        "network": {"w": 1},
        "nodes": "8",
        "boardsize": 9.0,
        "m": {"a": 1},
        "x": 1,
    }
    given = {"game": "go", "x": 1, "m.a": 2}
    params, _ = params_of(old, {"config.json": json.dumps(config)}, params=given, description="d")
    kept = {"config_game": "Go", "config_network": {"w": 1}, "config_nodes": "8", "config_m.a": 1}
    assert params == {"game": "go", "boardsize": 9, "m": {"a": 2}, "x": 1, **kept}
    assert type(params["boardsize"]) is int
    (run,) = runs.select("d")
    with runs.update(run) as info:
        info["params"]["boardsize"] = 7
    assert migrate(old).unchanged == [run] == migrate(old, params=given).unchanged
    put(old, {"config.json": json.dumps(config | {"game": "Baduk", "new": 1})})
    assert migrate(old, params={"x": 5}).changed == [run]
    assert runs.info(run)["params"] == params | {"boardsize": 7, "x": 5, "config_x": 1}
    assert migrate(old, resumed=True).changed == [run]
    changes = {"boardsize": 7, "x": 5, "config_x": 1, "config_game": "Baduk", "new": 1}
    assert runs.info(run)["params"] == params | changes and runs.info(run)["description"] == "d"
    assert migrate(old, description="e").changed == [run] == runs.select("e")


def test_a_configs_secret_is_not_stored(old, root):
    secret = "hf_" + "a1" * 17
    with pytest.warns(UserWarning, match="looks like a secret"):
        run, _ = imported(old, {"metrics.csv": CSV, "config.yaml": f"token: {secret}"})
    assert not any(secret in path.read_text("latin1") for path in root.rglob("*.json"))
    assert migrate(old).unchanged == [run]


@pytest.mark.parametrize("nothing", ["null", "None"])
def test_a_param_can_be_removed(old, nothing):
    texts = {"metrics.csv": CSV, "config.json": '{"max_moves": 9, "net": {"a": 1, "b": 2}}'}
    run, _ = imported(old, texts, params={"hidden": 4, "never": None})
    names = ("hidden", "max_moves", "net.a")
    migrate_commands.folders(old, params=[f"{name}={nothing}" for name in names])
    left = {"net": {"b": 2}, "config_max_moves": 9, "config_net.a": 1}
    assert migrate(old).unchanged == [run] and runs.info(run)["params"] == left
    migrate(old, params={"hidden": 8})
    assert runs.info(run)["params"] == left | {"hidden": 8}
