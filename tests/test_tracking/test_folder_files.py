"""`migrations.folders`: every file is accounted for, and goes to its own run."""

import json

import pytest
import torch
from importing import held, migrate
from repos import put
from torch.utils.tensorboard import SummaryWriter

from tracking import TrackingError, migrations, runs, stats

NOON = 1_700_000_000
CSV = "step,loss\n1,0.5\n"


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


def save(folder, name, x, width=2):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    torch.save({"fc.weight": torch.full((width, 2), float(x))}, folder / name)


def channels(run):
    tables = {name: stats.records(run, name) for name in stats.channels(run)}
    return {name: list(zip(t["step"], t["total"], strict=True)) for name, t in tables.items()}


def params(run):
    return runs.info(run)["params"]


def reasons(report, top):
    return {p.path.relative_to(top).as_posix(): p.reason for p in report.problems}


def test_each_lookalike_is_named_with_its_option(old):
    named = {
        "0.monitor.csv": "--logs",
        "learner.jsonl": "--logs",
        "run-abc.wandb": "W&B's",
        "history.parquet": "export it",
        "net_1.npz": "--checkpoints",
        "params.msgpack": "--checkpoints",
        "sweep.yaml": "--configs",
        "train.toml": "-p",
        "vendor/config.yaml": "--configs",
        "sacred/1/metrics.json": "--logs",
        "sacred/1/cout.txt": "printed",
    }
    put(old, dict.fromkeys([*named, "net_2.npz", "train.py", "README.md", "pyproject.toml"], "a"))
    with pytest.raises(TrackingError, match=r"not read: run-abc\.wandb, 0\.monitor\.csv, history"):
        migrate(old)
    save(old, "1.pt", 1)
    said = reasons(migrate(old), old)
    assert said.keys() == named.keys() and all(named[path] in said[path] for path in said)
    assert "1 more" in said["net_1.npz"]


def test_named_logs_and_configs_are_read_and_remembered(old):
    save(old, "checkpoints/a/1.pt", 1)
    texts = {
        "logs/a/training.csv": "training_steps,policy\n100,2.5\n200,1.5\n",
        "logs/a/0.monitor.csv": '#{"t_start": 1.5, "env_id": "Toy"}\nr,l\n1,12\n-1,9\n',
        "logs/a/learner.log": '{"step": 1, "loss": {"value": 0.9}}\n',
        "logs/a/mine.yml": "gamma: 0.97",
    }
    put(old, texts)
    report = migrate(old, logs=["*.csv", "learner.log"], configs="mine.yml")
    (run,), (problem,) = report.changed, report.problems
    assert "'training_steps'" in problem.reason and "--step-column" in problem.reason
    assert not migrate(old, step_column="training_steps").problems
    put(old, {"logs/a/training.csv": texts["logs/a/training.csv"] + "300,1\n"})
    put(old, {"logs/a/mine.yml": "gamma: 0.97\nn: 1"})
    report = migrate(old)
    assert report.changed == [run] and not report.problems
    assert params(run) == {"gamma": 0.97, "n": 1}
    assert channels(run) == {
        "policy": [(100, 2.5), (200, 1.5), (300, 1)],
        "r": [(1, 1), (2, -1)],
        "l": [(1, 12), (2, 9)],
        "loss/value": [(1, 0.9)],
    }
    assert "no log here has the column 'stpe'" in str(migrate(old, step_column="stpe").problems[0])
    assert len(migrate(old, logs="").problems) == len(migrate(old).problems) == 3


def test_a_new_step_column_moves_the_records(old):
    put(old, {"metrics.csv": "epoch,games,loss\n1,500,3\n2,1000,2\n"})
    (run,) = migrate(old).changed
    assert migrate(old, step_column="games").changed == [run] == migrate(old).unchanged
    assert channels(run)["loss"] == [(500, 3), (1000, 2)]
    assert migrate(old, step_column="epoch").changed == [run]  # and this is no restart
    assert list(stats.records(run, "loss", superseded=True)["step"]) == [1, 2]


def test_two_named_logs_of_one_name_are_two_channels(old):
    put(old, {"train.csv": CSV, "val.csv": "step,loss,acc\n1,2,3\n"})
    (run,) = migrate(old, logs="*.csv").changed
    assert channels(run) == {"train/loss": [(1, 0.5)], "val/loss": [(1, 2)], "acc": [(1, 3)]}


def test_no_agent_gets_anothers_logs_or_config(old):
    for i, lr in enumerate((0.1, 0.2)):
        save(old, f"checkpoints/lr{lr}_step5.pt", i)
        texts = {"config.yaml": f"lr: {lr}", "metrics.csv": f"step,loss\n5,{i}\n"}
        put(old / f"runs/May01_1{i}-00-00_host", texts)
    report = migrate(old)
    first, second = report.changed
    assert not any([params(first), params(second), channels(first), channels(second)])
    assert len(report.problems) == 2 and all("1 more" in p.reason for p in report.problems)

    assert not migrate(old, logs="metrics.csv").changed  # which is whose is still unsaid
    migrate(old, checkpoints="lr0.1_*", logs="May01_10*/*", configs="May01_10*/*")
    (old / "runs/May01_11-00-00_host").rename(old / "runs/May01_11-00-00_host_lr0.2")
    put(old, {"runs/May01_10-00-00_host/metrics.csv": "step,loss\n5,0\n6,7\n"})
    assert not migrate(old).problems
    assert (params(first), channels(first)) == ({"lr": 0.1}, {"loss": [(5, 0), (6, 7)]})
    assert (params(second), channels(second)) == ({"lr": 0.2}, {"loss": [(5, 1)]})


def test_models_find_the_logs_that_came_before_them(old):
    for i, name in enumerate(("ppo_dense", "ppo_sparse")):
        put(old, {f"logs/{name}/progress.csv": f"time/total_timesteps,r\n9,{i}\n"})
    both = migrate(old).changed
    for i, name in ((1, "ppo_sparse"), (0, "ppo_dense")):
        save(old, f"models/{name}.pt", i)
        assert migrate(old).changed == [both[i]]
    for i, run in enumerate(both):
        assert held(run) == [(None, i)] and channels(run) == {"r": [(9, i)]}


def test_configs_go_to_their_own_runs(old):
    for name in ("a/1.pt", "a/tuned/1.pt", "b/1.pt", "Toy-v0_1/Toy-v0.pt"):
        save(old, name, 1)
    texts = {"a/config.yaml": "own: 1", "Toy-v0_1/Toy-v0/config.yml": "gamma: 0.97"}
    put(old, texts | {f"configs/{name}.yaml": f"net: {name}" for name in "abc"})
    report = migrate(old, configs="configs/*")
    expected = [{"gamma": 0.97}, {"own": 1, "net": "a"}, {}, {"net": "b"}]
    assert list(map(params, report.changed)) == expected
    assert list(reasons(report, old)) == ["configs/c.yaml"]


def test_a_second_agent_leaves_the_first_its_run(old):
    save(old, "step5_lr0.2.pt", 2)
    (first,) = migrate(old).changed
    save(old, "step5_lr0.1.pt", 1)
    (second,) = migrate(old).changed
    save(old, "step6_lr0.2.pt", 3)
    assert migrate(old).changed == [first]
    assert (held(first), held(second)) == ([(5, 2), (6, 3)], [(5, 1)])


def test_a_run_that_has_several_names_keeps_them(old):
    save(old, "odd0.1_epoch1.pt", 1)
    save(old, "odd0.3_epoch2.pt", 2)
    trial = migrate(old, dry_run=True)
    assert len(trial.changed) == 2 and "--one-run" in trial.problems[0].reason
    (run,) = migrate(old, one_run=True).changed
    assert not migrate(old).problems
    with runs.update(run) as info:  # as a release left it
        del info["_imported"]["one_run"]
        info["_imported"]["series"] = None
    save(old, "odd0.2_epoch3.pt", 3)
    save(old, "dqn.pt", 4)
    report = migrate(old)
    assert report.changed[0] == run and "--one-run" in report.problems[0].reason
    assert list(map(held, report.changed)) == [[(1, 1), (2, 2), (3, 3)], [(None, 4)]]
    assert set(migrate(old).unchanged) == set(report.changed)
    runs.delete(run)
    assert run in migrate(old).skipped
    parted = migrate(old, afresh=True).changed
    assert list(map(held, parted)) == [[(1, 1)], [(3, 3)], [(2, 2)]]
    assert set(migrate(old).unchanged) == {*parted, report.changed[1]}


def test_other_shapes_are_another_agent_unless_the_user_says_not(old):
    save(old, "model_64.pt", 1)
    (run,) = migrate(old).changed
    save(old, "model_128.pt", 2, width=3)
    assert "--one-run" in reasons(migrate(old), old)["model_128.pt"] and held(run) == [(64, 1)]
    assert not migrate(old, one_run=True).problems and held(run) == [(64, 1), (128, 2)]


def test_a_wider_network_in_the_same_file_is_a_run_of_its_own(old):
    save(old, "last.pt", 1)
    (run,) = migrate(old).changed
    save(old, "last.pt", 2, width=3)
    assert "--retrained" in reasons(migrate(old), old)["last.pt"]
    (wider,) = migrate(old, resumed=False).changed
    assert (held(run), held(wider)) == ([(None, 1)], [(None, 2)])


def test_add_hparams_gives_params_and_plain_channels(old):
    with SummaryWriter(old / "a") as writer:
        writer.add_scalar("loss", 3, 5)
        writer.add_hparams({"lr": 0.25, "net": "res", "n": 2}, {"final/wins": 0.75, "loss": 1})
    with SummaryWriter(old / "b") as writer:
        for lr in (1, 2):
            writer.add_hparams({"lr": lr}, {"wins": lr}, run_name=f"t{lr}")
    report = migrate(old)
    (a, b), (problem,) = report.changed, report.problems
    assert params(a) == {"lr": 0.25, "net": "res", "n": 2} and type(params(a)["n"]) is int
    assert channels(a) == {"loss": [(5, 3)], "final/wins": [(0, 0.75)], "hparams/loss": [(0, 1)]}
    assert not params(b) and set(channels(b)) == {"t1/wins", "t2/wins"} and "trials" in str(problem)


@pytest.mark.parametrize("stride", [1, 2])
def test_writers_at_the_same_time_are_no_restart(old, stride):
    for first in (0, 1):
        with SummaryWriter(old, filename_suffix=str(first)) as writer:
            for step in range(first, 6, stride):
                writer.add_scalar("x", 10 * first + step, step, walltime=NOON + step + first / 2)
    report = migrate(old)
    steps = [step for step, _ in channels(report.changed[0])["x"]]
    assert steps == sorted([*range(0, 6, stride), *range(1, 6, stride)])
    assert ["two runs" in problem.reason for problem in report.problems] == [True] * (stride == 1)


@pytest.mark.parametrize(
    "text",
    [
        "step,loss,acc\n1000,5,0.5\nstep,acc,loss\n2000,0.25,1500\n",
        "step,loss,acc\n1000,5,0.5\nacc,step,loss,x\n0.25,2000,1500,\n",
        "step,name,value\n1000,loss,5\n1000,acc,0.5\n2000,loss,1500\n2000,acc,0.25\n",
        "Step,Metric,Value\n1000,loss,5\n2000,loss,1500\n1000,acc,0.5\n2000,acc,0.25\n",
        "step;loss;acc\n1.000;5;0,5\n2.000;1.500;0,25\n",
        "step;loss;acc\n1,000;5.000;0.5\n2,000;1,500;0.25\n",
        'step,loss,acc\n"1,000",5.000,0.5\n"2,000","1,500.0",0.25\n',
        "loss,timesteps_total,acc\n5,1000,0.5\n1500,2000,0.25\n",
    ],
)
def test_one_table_in_many_forms(old, text):
    put(old, {"metrics.csv": text})
    report = migrate(old)
    expected = {"loss": [(1000, 5), (2000, 1500)], "acc": [(1000, 0.5), (2000, 0.25)]}
    assert channels(report.changed[0]) == expected and not report.problems


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('step,x,note\n1,5,"oops\n2,4,"ok"\n', "line 2: a quote is never closed"),
        ("step;loss\n1.000;5\n", "'1.000' on line 2 could be 1.0 or 1000"),
        ("step,loss\n1,5\niter,acc\n2,4\n", "line 3 has no number"),
    ],
)
def test_a_table_with_two_readings_is_refused(old, text, cause):
    put(old, {"metrics.csv": text})
    report = migrate(old)
    assert report.failed and cause in report.problems[0].reason


def test_a_spreadsheets_days_and_a_missing_step_are_named(old):
    put(old, {"metrics.csv": "step,timestamp,x\n1,46082.4,1\n,46083.4,2\n"})
    days, step = (problem.reason for problem in migrate(old).problems)
    assert "spreadsheet's days" in days and "line 3 has no step" in step


@pytest.mark.parametrize("importer", [migrations.folders, migrations.jsonl])
def test_json_lines_of_one_value_each(old, importer):
    long = [{"step": i // 2, "name": "ab"[i % 2], "value": i} for i in range(4)]
    wide = [{"step": i, "name": "mine", "value": i, "policy": 1} for i in range(2)]
    for folder, rows in (("long", long), ("wide", wide)):
        put(old, {f"{folder}/metrics.jsonl": "\n".join(map(json.dumps, rows))})
    long, wide = importer(old, progress=False).changed
    assert channels(long) == {"a": [(0, 0), (1, 2)], "b": [(0, 1), (1, 3)]}
    assert set(channels(wide)) == {"value", "policy"}
