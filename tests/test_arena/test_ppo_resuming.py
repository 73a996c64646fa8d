import shutil

import pytest
import torch
from toys import Fixed

import arena
from arena import ArenaError, common
from arena.training import ppo_learner
from tracking import files, runs, stats, storage

QUIET = {"progress": False, "device": "cpu"}
SMALL = QUIET | {"boardsize": 3, "n_envs": 8, "horizon": 4, "epochs": 1, "seed": 0}


@pytest.fixture(autouse=True)
def no_source(monkeypatch, tmp_path):
    """Works in an empty folder, or each new run would archive this project."""
    monkeypatch.chdir(tmp_path)


def interrupt_after(monkeypatch, updates):
    collect, left = ppo_learner.PPOLearner.collect, [updates]

    def interrupted(self):
        left[0] -= 1
        if left[0] == -1:
            raise KeyboardInterrupt
        return collect(self)

    monkeypatch.setattr(ppo_learner.PPOLearner, "collect", interrupted)


def adam_steps(run):
    return {int(moments["step"]) for moments in storage.load_latest(run)["moments"].values()}


def samples(run):
    return [about["n_samples"] for about in storage.snapshots(run).values()]


def test_an_interrupted_run_finishes_its_budget_with_its_optimizer(monkeypatch, capsys):
    interrupt_after(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        arena.ppo("hex", "reference-2", samples=256, gamma=0.5, **SMALL | {"progress": True})
    run = runs.resolve(-1)
    assert f"arena ppo --resume {run}" in capsys.readouterr().err
    params, stopped = runs.info(run)["params"], storage.load_latest(run)["agent"]
    assert (samples(run), adam_steps(run)) == ([0, 32, 64, 96], {3})
    assert arena.ppo(resume=-1, **QUIET) == run and runs.status(run) == "finished"
    assert (samples(run), adam_steps(run)) == ([0, 32, 64, 96, 192, 256], {8})
    assert stats.records(run, "kl").step.tolist() == list(range(32, 257, 32))
    moved = (common.agent(run).state_dict()["policy.weight"] - stopped["policy.weight"]).abs()
    assert 0 < moved.max() < 5 * 2e-3  # Adam moves a weight by about lr at each of five steps
    assert runs.info(run)["params"] == params and "moments" not in storage.load_snapshot(run, -1)
    with pytest.raises(ArenaError, match=r"has gamma=0\.5, not 0\.99"):
        arena.ppo(resume=run, gamma=0.99, samples=1)
    with pytest.raises(ArenaError, match="has had all its 256 samples"):
        arena.ppo(resume=run, **QUIET)
    arena.ppo("hex", "reference-2", resume=run, samples=32, gamma=0.5, **SMALL)
    assert samples(run)[-1] == runs.info(run)["target_samples"] == 288


def test_a_run_with_only_snapshots_goes_on_from_the_newest():
    run = arena.ppo(samples=64, **SMALL)
    files.path(run, "latest.safetensors").unlink()
    arena.ppo(resume=run, samples=32, **QUIET)
    assert (samples(run), adam_steps(run)) == ([0, 32, 64, 96], {1})


def test_a_resumed_run_keeps_its_params_and_its_opponent():
    run = arena.ppo("hex", Fixed(), samples=32, **SMALL)
    for options, told in [
        ({}, "played against Fixed; give that opponent again"),
        ({"opponent": "random"}, "played against Fixed, not random"),
        ({"game": "othello"}, "has game=hex, not othello"),
        ({"lam": 0.5}, "has lam=0.95, not 0.5"),
        ({"prompt": "?"}, "has prompt=None"),
        ({"description": "x"}, "takes no description"),
        ({"resume": arena.train(3, nodes=2, samples=1, **QUIET)}, "try `arena train --resume`"),
    ]:
        with pytest.raises(ArenaError, match=told):
            arena.ppo(**{"resume": run, "samples": 32} | QUIET | options)
    with pytest.raises(ArenaError, match="use `arena ppo --resume`"):
        arena.train(resume=run)
    assert samples(arena.ppo(opponent=Fixed(), resume=run, samples=32, **QUIET)) == [0, 32, 64]


def test_a_language_model_resumes_from_its_run_alone(tiny, tmp_path):
    model, options = shutil.copytree(tiny, tmp_path / "model"), SMALL | {"n_envs": 1, "horizon": 5}
    run = arena.ppo(model=model, prompt="{legal}", samples=2, **options)
    shutil.rmtree(model)
    arena.ppo(resume=run, samples=2, **QUIET)
    before, after = (common.agent(run, idx) for idx in (-2, -1))
    assert (samples(run), adam_steps(run), after.prompt) == ([0, 5, 10], {2}, "{legal}")
    assert not torch.equal(before.network.value.weight, after.network.value.weight)
