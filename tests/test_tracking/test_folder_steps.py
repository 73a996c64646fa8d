"""`migrations.folders`: which number is the step, and which files are no checkpoints."""

import os

import pytest
import torch
from importing import held, migrate

from tracking import runs

NOON = 1_700_000_000
GAMES = {"obs": torch.zeros(5, 3, 3), "pi": torch.zeros(5, 9), "z": torch.zeros(5)}


@pytest.fixture
def old(tmp_path):
    return tmp_path / "old"


def net(x):
    return {"fc.weight": torch.full((2, 2), float(x))}


def save(path, value, at=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(value, path)
    os.utime(path, (NOON + at, NOON + at))


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("epoch=1-step=20.ckpt epoch=1-step=30-v1.ckpt", [20, 30]),
        ("val_loss=0.32-epoch=2.ckpt val_loss=0.11-epoch=10.ckpt", [2, 10]),
        ("connect4_500k.pt connect4_1.5M.pt", [500_000, 1_500_000]),
        ("az9.pt az10.pt", [9, 10]),
        ("model_64_900.pt model_64_1000.pt", [900, 1000]),
        ("ckpt_9_elo_1500.pt ckpt_10_elo_1400.pt", [9, 10]),
        ("net_20240101_120000_7.pt net_20240101_130000_8.pt", [7, 8]),
        ("rl_model_64_steps.pt rl_model_128_steps.pt", [64, 128]),
        ("global_step9/model.pt global_step10/model.pt", [9, 10]),
        ("checkpoints/9/model.pt checkpoints/10/model.pt", [9, 10]),
        ("model_rank0_3.pt model_rank0_4.pt", [3, 4]),
        ("model_and_optimizer_3.pt", [3]),
        ("resnet18.pt best_0.93.pt", [None, None]),
        ("checkpoint-0.pt checkpoint-100.pt checkpoint--1.pt", [0, 100, None]),
        ("checkpoint-5/model.pt checkpoint--1/model.pt", [5, None]),
        ("acc0.93_epoch3.pt acc0.95_epoch4.pt best_acc.pt", [3, 4, None]),
        ("epoch=1-odd=0.3.ckpt epoch=2-odd=0.2.ckpt", [1, 2]),
        ("ppo_5.pt ppo_6.pt agent.pt", [5, 6, None]),
        ("ckpt_100_000.pt ckpt_200_000.pt ckpt_1_000_000.pt", [100_000, 200_000, 1_000_000]),
        ("ckpt_500.pt ckpt_1_000.pt ckpt_1_500.pt", [500, 1000, 1500]),
        ("connect4_100_000.pt connect4_200_000.pt", [100_000, 200_000]),
        ("step_102_400/model.pt step_1_024_000/model.pt", [102_400, 1_024_000]),
        ("epoch_3_000.pt epoch_4_100.pt", [3, 4]),
        ("model_3_100.pt model_3_200.pt", [100, 200]),
        ("run_1_000.pt run_1_001.pt", [0, 1]),
        ("seed_1_100_000.pt seed_1_200_000.pt", [100_000, 200_000]),
        ("net_0001_3ade68b1.pt net_0002_75bcd162.pt net_0010_24681357.pt", [1, 2, 10]),
        ("net_7_123e4567-e89b-12d3-a456-426614174000.pt", [7]),
        ("ckpt_500.pt ckpt_1,000.pt ckpt_1e6.pt ckpt_2.5e+06.pt", [500, 1000, 10**6, 2_500_000]),
        ("lr1e-3_5.pt lr1e-3_6.pt", [5, 6]),
        ("model.1.pt model.10.pt", [1, 10]),
        ("model_init.pt model_100.pt model_final.pt", [0, 100, None]),
        ("net_64_untrained.pt net_64_100.pt net_64_200.pt", [0, 100, 200]),
        ("initial.pt step_0.pt step_5.pt", [0, 0, 5]),
        ("checkpoint-init/model.pt checkpoint-5/model.pt", [0, 5]),
        ("zero_init_100.pt zero_init_200.pt", [100, 200]),
    ],
)
def test_the_step_comes_from_the_name(old, names, steps):
    for i, name in enumerate(names.split()):
        save(old / name, net(i), i)
    (run,) = migrate(old).changed
    assert held(run) == [(step, i) for i, step in enumerate(steps)]


def test_dates_in_names_order_those_with_no_step(old):
    dates = ["20260301-090000", "2026-03-01_12-00-00", "20260302-080000", "20260303"]
    for i, at in enumerate((5, 9, 1, 7)):
        save(old / f"{dates[i]}.pt", net(i), at)
    (run,) = migrate(old).changed
    assert held(run) == [(None, i) for i in range(4)]


def test_an_epoch_is_the_step_only_where_the_others_count_epochs(old):
    for folder, number in (("epochs", 1), ("steps", 1000)):
        save(old / f"by_{folder}/ckpt_{number}.pt", {"model": net(1), "epoch": 1})
        save(old / f"by_{folder}/last.pt", {"model": net(2), "epoch": 2})
    assert list(map(held, migrate(old).changed)) == [[(1, 1), (2, 2)], [(1000, 1), (None, 2)]]


@pytest.mark.parametrize("key", ["total_steps", "n_steps", "iterations", "step"])
@pytest.mark.parametrize("apart", [False, True])
def test_a_counter_that_stands_still_loses_to_the_names(old, key, apart):
    save(old / "checkpoint_1000.pt", {"model": net(1), key: 128})
    save(old / "best.pt", {"model": net(3), key: 128})
    if apart:
        migrate(old)
    save(old / "checkpoint_2000.pt", {"model": net(2), key: 128})
    report = migrate(old)
    ((run, note),) = report.notes.items()
    assert set(held(run)) == {(1000, 1), (2000, 2), (None, 3)} and not report.problems
    assert ("steps: 2,000; steps corrected: 2" if apart else "steps: 1,000 to 2,000;") in note
    assert migrate(old).unchanged == [run]


def test_a_raised_total_is_no_step_and_a_repeated_step_is_one(old):
    for i, count in enumerate((50, 50, 90), 1):
        save(old / f"a/ckpt_{i}.pt", {"model": net(i), "total_steps": count})
        save(old / f"b/ckpt_{i}.pt", {"model": net(i), "step": count})
    steps = [[step for step, _ in held(run)] for run in migrate(old).changed]
    assert steps == [[1, 2, 3], [50, 50, 90]]


@pytest.mark.parametrize("names", ["actor critic", "3ade68b1 75bcd162"])
def test_initial_weights_belong_to_their_series(old, names):
    for name in names.split():
        for i, step in enumerate(("init", 5, 6)):
            save(old / f"{name}_{step}.pt", net(i))
    assert list(map(held, migrate(old).changed)) == [[(0, 0), (5, 1), (6, 2)]] * 2


@pytest.mark.parametrize("data", [GAMES, {"x": GAMES["obs"], "y": GAMES["z"]}, [(1, 2)] * 20])
def test_examples_make_no_run_and_do_not_rename_one(old, data):
    for i in (1, 2):
        save(old / f"az_{i}.pt", {"model": net(i), "batch": GAMES})
        save(old / f"games_{i}.pt", data)
    save(old / "best.pt", net(3))
    report = migrate(old)
    (run,) = runs.select("old")
    assert report.changed == [run] and not (report.problems or report.skipped or report.failed)
    assert held(run) == [(1, 1), (2, 2), (None, 3)] and "no weights: 2" in report.notes[run]


def test_bare_parameters_are_weights_and_so_are_those_that_are_named(old):
    save(old / "a/1.pt", {"w": torch.zeros(2, 2), "b": torch.zeros(2)})
    save(old / "b/1.pt", GAMES)
    assert len(migrate(old).changed) == len(migrate(old, weights=".").changed) == 1
