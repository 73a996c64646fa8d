"""Follows docs/checkpoints.md as a user would, with real shells, jobs and Dask workers."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
import torch
import yaml
from queueing import wait_for

from arena import analysis
from arena._ledger import Ledger
from tracking import jobs, runs, stats

PAGE = (Path(__file__).parents[2] / "docs/checkpoints.md").read_text()
MODEL = """
from torch import nn

class ResNet(nn.Module):
    def __init__(self, planes, channels, blocks):
        super().__init__()
        self.stem = nn.Conv2d(planes, channels, 3, padding=1)
        self.blocks = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in range(blocks))
        self.heads = nn.Linear(42 * channels, 8)

    def forward(self, obs):
        h = self.stem(obs).relu()
        for block in self.blocks:
            h = h + block(h).relu()
        out = self.heads(h.flatten(1))
        return out[:, :7], out[:, 7].tanh()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's folder, which is the working folder of a shell that has eelo on its path."""
    (folder := tmp_path / "my project").mkdir()
    (folder / "model.py").write_text(MODEL)
    (folder / "glue.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    exec(MODEL, names := {})
    for name, channels, blocks in [("small", 2, 1), ("large", 4, 2)]:
        (run := folder / "old" / name).mkdir(parents=True)
        shape = {"planes": 4, "channels": channels, "blocks": blocks}
        (run / "config.yaml").write_text(yaml.dump({"model": shape}))
        for step in (0, 100):
            torch.save({"model": names["ResNet"](**shape).state_dict()}, run / f"step_{step}.pt")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return folder


@pytest.mark.slow
def test_the_three_commands_work_as_jobs_on_workers_that_lack_the_code(
    project, python, start, root
):
    distributed = pytest.importorskip("distributed")
    migrate, play, plot = re.findall(r"^\$ (.*)", PAGE, re.MULTILINE)
    cluster = distributed.LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp"
    )
    with cluster:
        command = ["-m", "dask", "worker", cluster.scheduler_address, "--host", "127.0.0.1"]
        options = ["--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
        for _ in range(2):
            start(*command, *options, "--local-directory", project.parent, cwd=project.parent)
        python("-m", *shlex.split(migrate))
        wait_for(lambda: len(cluster.scheduler.workers) == 2)
        short = f"--games 8 --nodes 2 --anchor random --scheduler {cluster.scheduler_address}"
        job = jobs.submit(f"{play} {short}")
        jobs.Supervisor().work()
        assert jobs.job(job).status == "succeeded", jobs.log(job)
        assert cluster.scheduler.n_tasks > 1
    python("-m", *shlex.split(plot))
    data = analysis.snapshot_data("old", nodes=2).sort_values(["model.channels", "step"])
    assert data[["model.channels", "step"]].to_numpy().tolist() == [
        [2, 0],
        [2, 100],
        [4, 0],
        [4, 100],
    ]
    assert data.games.min() >= 48 and (project / "old.png").stat().st_size > 10_000
    assert stats.records(data.run.iloc[0], "elo-random").step.tolist() == [0, 100]
    assert len(Ledger().specs()) == 5


@pytest.mark.slow
def test_the_variable_reaches_training_and_its_watcher_and_a_later_error_says_so(
    project, python, refused
):
    own = "-p planes=4 -p channels=2 -p blocks=1 --network mine --game connect_four"
    words = f"-m arena train {own} --nodes 2 --samples 16 --n-envs 16 --watch --anchor random"
    run = python(*words.split(), env=os.environ | {"ARENA_PLUGINS": "glue.py"}).stdout.strip()
    assert runs.info(run)["params"]["channels"] == 2 and len(stats.records(run, "elo-random"))
    assert "'mine' is registered; pass --plugin glue.py, which" in refused("arena", "play", run)
